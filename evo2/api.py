"""What the commands do, as functions."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from evo2.core.config import Campaign
from evo2.core.errors import Evo2Error, Outage
from evo2.evaluate import check
from evo2.evaluate.check import CheckResult
from evo2.evaluate.predictions import grade_predictions
from evo2.evaluate.progress import Watcher
from evo2.evaluate.single import evaluate_harness
from evo2.report import export
from evo2.report.html import write_report
from evo2.report.result import EvalResult, SearchResult, read_result
from evo2.search.campaign import search
from evo2.store.run import Run


def run_eval(
    campaign: Campaign, out: str | Path, *, split: str | None = None, on_progress: Watcher | None = None
) -> EvalResult:
    """Score the campaign's harness, on one side of the split if `split` names one. The same `out` resumes."""
    with _reporting(out):
        evaluate_harness(campaign, Path(out), split, on_progress)
    result = read_run(out)
    assert isinstance(result, EvalResult)
    return result


def run_search(campaign: Campaign, out: str | Path, *, on_progress: Watcher | None = None) -> SearchResult:
    """Search for a better harness and test the winner. The same `out` resumes."""
    with _reporting(out):
        search(campaign, Path(out), on_progress)
    result = read_run(out)
    assert isinstance(result, SearchResult)
    return result


def run_grade(
    campaign: Campaign,
    predictions: str | Path,
    out: str | Path,
    *,
    split: str | None = None,
    on_progress: Watcher | None = None,
) -> EvalResult:
    """Score a file of predictions on the campaign's tasks. The same `out` resumes."""
    with _reporting(out):
        grade_predictions(campaign, Path(predictions), Path(out), split, on_progress)
    result = read_run(out)
    assert isinstance(result, EvalResult)
    return result


def check_tasks(
    campaign: Campaign,
    out: str | Path | None = None,
    *,
    repeats: int = 3,
    cheats: bool = True,
    on_progress: Watcher | None = None,
) -> CheckResult:
    """Find the tasks that are broken, flaky or open to a cheat. Later searches skip them. The same `out` resumes."""
    with tempfile.TemporaryDirectory() as scratch:
        return check.check_tasks(campaign, Path(out or scratch), repeats, cheats, on_progress)


def read_run(folder: str | Path) -> EvalResult | SearchResult:
    """The state of a run, which may still be going."""
    with Run(folder) as run:
        return read_result(run)


def export_run(folder: str | Path, what: str, to: str | Path, *, node: str | None = None) -> None:
    """Write the `harness` or `predictions` (of the winner, or `node`), the `library` or the `exchanges`."""
    with Run(folder) as run:
        export.export(run, what, Path(to), node)


@contextlib.contextmanager
def _reporting(out: str | Path) -> Iterator[None]:
    """A run that pauses gets its report too."""
    try:
        yield
    except (Outage, KeyboardInterrupt):
        with contextlib.suppress(Evo2Error, OSError), Run(out) as run:
            write_report(run)
        raise
    with Run(out) as run:
        try:
            write_report(run)
        except OSError as error:
            raise Outage(f"cannot write the report in {out}: {error.strerror}; free some space") from error
