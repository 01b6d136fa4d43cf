"""`evo2 promote`: a campaign's winner, merged onto the live version and sent through the gate."""

from collections.abc import Collection
from pathlib import Path

from evo2.core.errors import BadInput, BudgetReached
from evo2.core.files import Files, changes_between, files_digest
from evo2.core.records import SEED, Node, Record, Verdict
from evo2.core.text import suggest
from evo2.report.comparison import gain_text, saving_sentence
from evo2.report.summary import verdict_claim
from evo2.search.edits.merge import merge
from evo2.search.tree import Tree
from evo2.service import gate
from evo2.service.commit_message import commit_message
from evo2.service.jobs import RunningJob
from evo2.service.lineage import Lineage
from evo2.service.records import GateAttempt
from evo2.service.regression_run import open_regression_run
from evo2.service.scoring import score_if_due
from evo2.store.run import RunStore


class GateResult(Record):
    """A change's `attempt` at the gate, which says in `state` whether it is on the live `branch`."""

    attempt: GateAttempt
    branch: str
    message: str
    """The commit message, which holds the evidence."""
    staged: str | None
    """The folder of the candidate's files, while it waits for approval."""
    warnings: list[str]


def gate_result(lineage: Lineage, attempt: GateAttempt, warnings: Collection[str] = ()) -> GateResult:
    folder = str(gate.staged(lineage, attempt)) if attempt.state in ("waiting", "passed") else None
    message, branch = commit_message(attempt), lineage.config.branch
    return GateResult(attempt=attempt, branch=branch, message=message, staged=folder, warnings=list(warnings))


def promote(lineage: Lineage, job: RunningJob, folder: Path, node_id: str | None) -> GateResult:
    lineage.check_can_land()
    lineage.check_committed()
    with RunStore(folder) as run:
        tree, verdict = Tree(run), run.state.verdict or Verdict()
        node = _chosen_variant(run, tree, verdict, node_id)
        seed, winner, seen = tree.harness(tree[SEED]).files, tree.harness(node).files, run.state.tasks_seen
        reason = "\n".join(each.reason for each in tree.ancestry(node.id)[:0:-1])
        origin, margin = _origin(run, node, verdict), _allowed_margin(lineage, node, verdict)
    with open_regression_run(lineage, job, [folder]) as regression:
        gate.check_settings(regression)
        if leaked := sorted(regression.context.inputs.barred.intersection(seen)):
            raise BadInput(
                f"{folder} searched on {len(leaked)} tasks that the lineage holds out, such as {leaked[0]}; "
                "give both the same tasks.split and random seed"
            )
        files = _merged(lineage, regression.harness.files, seed, winner)
        new = GateAttempt(
            version=regression.version.number, reason=reason, origin=origin, harness=files_digest(files), margin=margin
        )
        # The same command resumes an attempt that has not ended.
        unfinished = (each for each in lineage.ledger.all(GateAttempt) if each.state not in gate.ENDED)
        same = (each for each in unfinished if not each.cycle and each.harness == new.harness)
        attempt = next(same, None) or lineage.ledger.write(new)
        try:
            if attempt.state == "open":
                attempt = gate.submit(regression, attempt, files)
            elif attempt.state == "passed":
                attempt = gate.land(lineage, attempt)
        except BudgetReached as cap:
            raise BadInput(f"the lineage has reached its {cap}; raise it, and run this again to go on") from None
    warnings = score_if_due(lineage, job, [folder]) if attempt.state == "landed" else []
    is_cheaper = verdict.shown and verdict.margin is not None and node.id == verdict.winner
    if is_cheaper and not margin and (attempt.state, attempt.stage) == ("blocked", "regression"):
        warnings = ["the gate allows a cheaper variant its margin only if the lineage has search.objective: cost too"]
    return gate_result(lineage, attempt, warnings)


def _allowed_margin(lineage: Lineage, node: Node, verdict: Verdict) -> float:
    """Return the fall in score that a winner shown to be cheaper may have. The lineage's owner must allow it too."""
    if not verdict.shown or node.id != verdict.winner:
        return 0
    return min(verdict.margin or 0, lineage.campaign.search.cost_margin or 0)


def _chosen_variant(run: RunStore, tree: Tree, verdict: Verdict, node_id: str | None) -> Node:
    names = [node.id for node in tree.nodes() if node.parent]
    if not names:
        raise BadInput(f"{run.folder} has no variants; give the --out of a search")
    if node_id and node_id not in names:
        raise BadInput(f"{run.folder} has no variant '{node_id}'; {suggest(node_id, names)}")
    if not node_id and verdict.winner not in names:
        why = verdict.note or "its finals are not done"
        raise BadInput(f"{run.folder} has no winner ({why}); name a variant with --node")
    return tree[str(node_id or verdict.winner)]


def _origin(run: RunStore, node: Node, verdict: Verdict) -> list[str]:
    executor = run.state.config.executor.model
    source = f"Variant {node.id} of the campaign {run.folder.resolve().name}, with {executor} ({run.state.protocol})."
    if node.id != verdict.winner or verdict.gain is None or verdict.low is None or verdict.high is None:
        return [source, "That campaign did not test it, so it has no verdict."]
    claim = verdict_claim(verdict) if verdict.shown or verdict.margin else "gain NOT shown"
    gain = gain_text(verdict.gain, verdict.low, verdict.high, None if verdict.margin else verdict.p, verdict.level)
    return [
        source,
        f"Its verdict: {claim}. On {verdict.tasks} test tasks, its gain over that campaign's seed is {gain}.",
        *([saving_sentence(verdict.cost)] if verdict.cost else []),
    ]


def _merged(lineage: Lineage, live: Files, seed: Files, winner: Files) -> Files:
    branch, files = lineage.config.branch, merge(live, seed, winner)
    if files is None:
        changed = changes_between(seed, winner)
        clashes = [path for path in changed if merge(live, _only(seed, path), _only(winner, path)) is None]
        raise BadInput(
            f"the campaign and {branch} have changed {', '.join(clashes[:5])} in ways that conflict; search again "
            "from `evo2 lineage snapshot`, or merge `evo2 export RUN harness` into that branch by hand"
        )
    if files == dict(live):
        raise BadInput(f"{branch} has this change already")
    return files


def _only(files: Files, path: str) -> Files:
    return {path: files[path]} if path in files else {}
