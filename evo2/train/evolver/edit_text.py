"""The change between two harnesses, written as the reply that a Proposer should have given."""

import difflib

from evo2.core.files import Files, changes_between
from evo2.core.harness import Harness
from evo2.search.edits.actions import EditError
from evo2.search.edits.apply import apply_action, plain_text
from evo2.search.edits.parse import parse_edits
from evo2.search.edits.syntax import split_lines
from evo2.traces.transcript import fence

CONTEXTS = (0, 1, 3, None)
"""How many lines to quote around each change, from the shortest reply to the surest. None is the whole file."""


def reply_makes(reply: str, before: Harness, after: Harness) -> bool:
    """Say whether the reply turns `before` into `after`, with no recovery and no library."""

    def no_library(name: str, files: Files) -> Files:
        raise EditError("forbidden", name)

    try:
        for action in parse_edits(reply, before.files).actions:
            before = apply_action(before, action, no_library)
    except EditError:
        return False
    return before.digest == after.digest


def write_reply(reason: str, before: Harness, after: Harness) -> str | None:
    """Return a reply that makes this change, or None if edit actions cannot express it, as with a binary file."""
    changes = changes_between(before.files, after.files)
    for context in CONTEXTS:
        parts = [
            _actions(path, plain_text(before.files.get(path)), plain_text(file), context) if file else f"delete {path}"
            for path, file in sorted(changes.items())
        ]
        if reply_makes(reply := "\n\n".join(filter(None, [reason.strip(), *parts])), before, after):
            return reply
    return None


def _actions(path: str, old: str, new: str, context: int | None) -> str:
    if context is None or not old.strip():
        return f"{path}\n{fence(new)}"
    olds, news = split_lines(old), split_lines(new)
    blocks = []
    for steps in difflib.SequenceMatcher(None, olds, news, autojunk=False).get_grouped_opcodes(context):
        searched, put = "".join(olds[steps[0][1] : steps[-1][2]]), "".join(news[steps[0][3] : steps[-1][4]])
        blocks.append(f"{path}\n<<<<<<< SEARCH\n{searched}=======\n{put}>>>>>>> REPLACE")
    return "\n\n".join(blocks)
