"""Claiming a run folder: beginning a new run in it, or checking that the campaign can resume the one it holds."""

from evo2.core.adapters import ADAPTERS
from evo2.core.errors import BadInput
from evo2.core.records import SEED, Node
from evo2.core.registry import plugin_label
from evo2.core.text import Json
from evo2.evaluate import limits
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.provenance import record_provenance
from evo2.sandboxes.base import SandboxBackend
from evo2.store.run import RunStore
from evo2.store.state import check_unchanged

KINDS = {
    **dict.fromkeys(("search", "coevolve", "lineage"), "search"),
    **dict.fromkeys(("agent learn", "agent train", "agent train-consolidator"), "agent"),
    "train": "train",
    "compare": "compare",
}


def claim_run_folder(run: RunStore, inputs: RunInputs, command: str, backend: SandboxBackend) -> None:
    """Record the campaign in the run. Raises BadInput if stored results were made with other settings."""
    campaign, state, kind = inputs.campaign, run.state, KINDS.get(command, "eval")
    method = {"search.method": plugin_label(campaign.search.method)} if kind == "search" else {}
    identity: Json = {"command": command, **method, **inputs.identity(backend)}
    before = state.identity or identity
    raised, changed = limits.compare(before, identity)
    if changed:
        key = changed[0]
        if before["command"] in ("grade", "check") and any(run.trials(node.harness) for node in run.nodes()):
            what = "tasks or answers" if key == "tasks" else key
            raise BadInput(f"{run.folder} holds grades that were made with other {what}; choose a new --out")
        if run.has_paid() or len(run.nodes()) > 1 or any((run.folder / ADAPTERS).glob("*")):
            hint = "; limits may only be raised" if key.removeprefix("sandbox.") in limits.LIMIT_NOTES else ""
            fix = f"choose a new --out and name this run in replay_from{hint}"
            check_unchanged(run.folder, {key: before.get(key)}, identity, fix)
        run.clear()
    # An agent's training has already learnt from its episodes, so they cannot be run again.
    elif raised and state.kind != "agent":
        limits.reopen_trials(run, raised, {task.id: task for task in inputs.suite.tasks})
    with run.db.transaction():
        state.identity, state.config = identity, campaign
    if not run.nodes():
        commit = run.harnesses.commit(inputs.harness, SEED, None, "The seed harness")
        run.save_node(Node(id=SEED, harness=inputs.harness.digest, commit=commit))
    with run.db.transaction():
        state.kind, state.protocol, state.caps = kind, inputs.protocol, backend.caps()
        state.stopped, state.warnings = None, []
    record_provenance(run, inputs.suite.tasks, campaign.tasks.suite)
