"""Bringing the variants of earlier runs into a training run's tree, with their trials, at no cost."""

from pathlib import Path

from evo2.core.records import SEED, Node
from evo2.evaluate import limits
from evo2.search.context import SearchContext
from evo2.search.inputs import note_seen
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.train.evolver.sft_examples import check_source

MAY_DIFFER = ("command", "harness", "tasks.split", "tasks.split_file", "search.method")


def import_runs(context: SearchContext, runs: list[Path]) -> None:
    """Import the runs' variants. This is done only once, or a resumed step would draw from another pool of parents."""
    if context.run.state.grafted:
        return
    skipped = []
    for number, path in enumerate(runs, 1):
        with RunStore(path) as source:
            seen = check_source(source, context.inputs.barred)
            if _import_run(context, source, f"r{number}"):
                note_seen(context.run, seen)
            else:
                skipped.append(path.name)
    if skipped:
        why = "their executor, search tasks or limits differ"
        context.warn(f"{len(skipped)} runs, such as {skipped[0]}, give no parents: {why}")
    context.run.state.grafted = True


def _import_run(context: SearchContext, source: RunStore, prefix: str) -> bool:
    """Import a run, whose seed harness becomes one more root. Return False if its scores are not comparable."""
    run, tree, theirs = context.run, context.tree, Tree(source)
    settings = [{k: v for k, v in each.state.identity.items() if k not in MAY_DIFFER} for each in (source, run)]
    raised, differs = limits.compare(*settings)
    # Lower limits made no difference to a run in which no trial hit them.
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
                unbilled = trial.model_copy(update={"replayed_calls": 0, "replayed_tokens": 0})
                run.save_trial(unbilled, source.trace(trial))
            if copy.id == SEED:  # the replies stay in the other run, so a dry run here would miss them all
                run.state.self_divergence = source.state.self_divergence or 0
            tree.forget_outcomes([copy])
            scores = node.model_dump(include={"score", "exact", "tasks", "tokens_per_task"})
            copy = tree.save(copy.model_copy(update=scores))
        placed[node.id] = copy
    return True
