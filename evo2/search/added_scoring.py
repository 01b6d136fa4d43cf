"""The search's side of `evo2 add`: it takes in the variants that wait, and scores them."""

import contextlib
from pathlib import Path

from evo2.core.errors import BadInput, BudgetReached, one_line
from evo2.core.files import from_saved
from evo2.core.harness import Harness
from evo2.core.locks import lock_file
from evo2.core.records import Node
from evo2.core.secrets import check_no_secret
from evo2.evaluate.inputs import private_paths
from evo2.search.added import FOLDER, AddRefusal, read_added, waiting_variants
from evo2.search.context import SearchContext
from evo2.store.reader import RunReader


def score_added(context: SearchContext) -> None:
    """Put the waiting variants in the tree and score them. One that the budget cannot pay for goes on waiting."""
    if not waiting_variants(context.run):
        return
    lock = context.run.folder / FOLDER / "scoring.lock"
    # Iterations run side by side, and one of them does this while the others go on.
    with contextlib.suppress(BlockingIOError, BudgetReached), lock_file(lock, wait=False):
        for name in waiting_variants(context.run):
            try:
                node = context.tree[name] if name in context.tree else _admit(context, name)
            except BadInput as error:
                context.run.save_record(f"{FOLDER}/{name}", AddRefusal(node=name, why=one_line(error, 600)))
                context.log(f"{name}: refused, {one_line(error, 600)}")
            else:
                context.scorer.score(node)


def _admit(context: SearchContext, name: str) -> Node:
    added, tree, private = read_added(context.run, name), context.tree, private_paths(context.campaign)
    # Only the search knows where its campaign file is, which may be beside the harness's own files.
    stored = from_saved(added.files)
    files = {path: file for path, file in stored.items() if file and Path(added.source, path) not in private}
    harness, parent = Harness.from_files(files), RunReader(context.run).variant(added.parent)
    check_no_secret(files, context.campaign.not_secret, "sent to the evolver")
    if leak := context.guard.find(tree.harness(parent).files, files):
        raise BadInput(leak)
    with tree.lock:
        if twin := tree.holder_of(harness):
            raise BadInput(f"it is the same harness as {twin.id}")
        return tree.add(name, parent, harness, reason=added.reason, origin="user")
