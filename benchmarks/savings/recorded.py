"""A search method that makes recorded edits again, in their order."""

from pydantic import BaseModel

import evo2
from evo2.search.draft import Draft
from evo2.search.edits.parse import parse_edits


class Recorded(evo2.Method):
    concurrent = False

    class Options(BaseModel):
        edits: list[tuple[str, str]]
        """Each one's parent, and the reply that makes it. The first makes `1a`."""

    def parent(self, number):
        return self._context.tree[self.options.edits[number - 1][0]]

    def iterate(self, number, parent):
        tree, name = self._context.tree, f"{number}a"
        if name not in tree:
            draft = Draft.on(self._context, tree.harness(parent))
            for action in parse_edits(self.options.edits[number - 1][1], draft.harness.files).actions:
                draft.apply(action)
            draft.admit(name, parent, None)
        self.score(tree[name])
