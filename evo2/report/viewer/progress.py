"""Whether a run is alive, and how far it has come."""

from evo2.report.viewer.html import render
from evo2.store.run import RunStore
from evo2.store.snapshot import UNFINISHED


def run_state(run: RunStore) -> str:
    """Return `live`, `finished`, `stopped` by a fault, Ctrl-C or its budget before it had a result, or `died`."""
    # The lock is read first: a run that ends between the two reads must not seem to have died.
    is_live, stopped = run.is_live(), run.state.stopped
    if not stopped:
        return "live" if is_live else "died"
    is_cut_short = stopped == "budget" and not run.state.verdict
    return "stopped" if is_cut_short or stopped in UNFINISHED else "finished"


def progress_card(run: RunStore) -> str:
    """Render what the terminal shows of an unfinished run. A finished one has no card."""
    if (state := run_state(run)) == "finished" or not run.state.kind:
        return ""
    values = {"progress": run.state.progress, "usage": run.usage(), "budget": run.state.config.budget}
    return render("_progress.j2", {"state": state, "is_spent": run.state.stopped == "budget", **values})
