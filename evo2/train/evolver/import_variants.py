"""Bringing the variants of earlier runs into a training run's tree, with their trials, at no cost."""

from evo2.core.records import Node
from evo2.core.text import Json
from evo2.evaluate import limits
from evo2.search.context import SearchContext
from evo2.search.tree import Tree
from evo2.store.run import RunStore

MAY_DIFFER = ("command", "harness", "tasks.split", "tasks.split_file", "search.method")


def _terms(run: RunStore) -> Json:
    return {key: value for key, value in run.state.identity.items() if key not in MAY_DIFFER}


def import_variants(context: SearchContext, source: RunStore, prefix: str) -> bool:
    """False if the run's scores cannot be compared with this one's. Its seed becomes one more root."""
    run, tree, theirs = context.run, context.tree, Tree(source)
    # Lower limits made no difference to a run in which no trial hit them.
    raised, differs = limits.compare(_terms(source), _terms(run))
    was_limited = any(raised & limits.limits_hit(trial) for node in theirs.scored() for trial in theirs.trials(node))
    installs = [each.harness(each.nodes()[0]).dependencies for each in (tree, theirs)]
    is_alike = run.state.split.search == source.state.split.search and installs[0] == installs[1]
    if differs or was_limited or not is_alike:
        return False
    placed = dict[str, Node]()
    for node in theirs.scored():
        harness = theirs.harness(node)
        if not (copy := tree.holder_of(harness)):
            fields = node.model_dump(include={"origin", "adopted", "recovery", "ran"})
            donor = placed[node.donor].id if node.donor in placed else node.donor
            parent = placed[node.parent] if node.parent else None
            copy = tree.add(f"{prefix}-{node.id}", parent, harness, reason=node.reason, donor=donor, **fields)
        if copy.score is None:
            for trial in theirs.trials(node):
                run.save_trial(
                    trial.model_copy(update={"replayed_calls": 0, "replayed_tokens": 0}), source.trace(trial)
                )
            tree.forget_outcomes([copy])
            scores = node.model_dump(include={"score", "exact", "tasks", "tokens_per_task"})
            copy = tree.save(copy.model_copy(update=scores))
        placed[node.id] = copy
    return True
