"""What the commands do, as functions."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from evo2.audit.run import AuditResult, audit
from evo2.config.campaign import Campaign
from evo2.config.loading import validate
from evo2.core.errors import BadInput, Evo2Error, Outage
from evo2.core.progress import ProgressCallback
from evo2.evaluate import check
from evo2.evaluate.check import CheckResult
from evo2.evaluate.predictions import grade_predictions
from evo2.evaluate.run import evaluate_harness
from evo2.report import export
from evo2.report.bundle.verify import VerifyResult, verify
from evo2.report.result import AgentResult, CompareResult, EvalResult, RunResult, SearchResult, TrainResult, read_result
from evo2.report.viewer.page import write_report
from evo2.report.viewer.server import serve
from evo2.router.run import CostWeights, RouteResult, route_runs, route_table
from evo2.search.run import search
from evo2.store.run import RunStore
from evo2.study.design import Study
from evo2.study.run import run_all_searches
from evo2.study.splitting import PANEL, SplitResult, make_split
from evo2.study.tables import StudyResult
from evo2.suites.mining import command
from evo2.suites.mining.options import MineOptions, MineResult
from evo2.train.agent import run as agent
from evo2.train.evolver.compare import compare
from evo2.train.evolver.run import coevolve, train
from evo2.train.evolver.sft_mix import export_sft

R = TypeVar("R", bound=RunResult)


def run_eval(
    campaign: Campaign, out: str | Path, *, split: str | None = None, on_progress: ProgressCallback | None = None
) -> EvalResult:
    """Score the campaign's harness, on one side of the split if `split` names one. The same `out` resumes."""
    return _run(EvalResult, out, lambda: evaluate_harness(campaign, Path(out), split, on_progress))


def run_search(campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None) -> SearchResult:
    """Search for a better harness and test the winner. The same `out` resumes."""
    return _run(SearchResult, out, lambda: search(campaign, Path(out), on_progress))


def run_train(campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None) -> TrainResult:
    """Train the evolver: a warm start from `train.runs`, then GRPO. The same `out` resumes."""
    return _run(TrainResult, out, lambda: train(campaign, Path(out), on_progress))


def run_coevolve(campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None) -> SearchResult:
    """Search and train in turn under one budget, and test the winner. The same `out` resumes."""
    return _run(SearchResult, out, lambda: coevolve(campaign, Path(out), on_progress))


def run_compare(campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None) -> CompareResult:
    """Have several evolvers edit the same parents, which none was trained on. The same `out` resumes."""
    return _run(CompareResult, out, lambda: compare(campaign, Path(out), on_progress))


def learn_experience(
    campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None
) -> AgentResult:
    """Play the search tasks in batches, and consolidate Experience after each. The same `out` resumes."""
    return _run(AgentResult, out, lambda: agent.learn(campaign, Path(out), on_progress))


def train_agent(campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None) -> AgentResult:
    """Train the executor: SFT on a teacher's successes, then multi-turn GRPO. The same `out` resumes."""
    return _run(AgentResult, out, lambda: agent.train_agent(campaign, Path(out), on_progress))


def train_consolidator(
    campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None
) -> AgentResult:
    """Train `bpe.consolidator` on the consolidations of `train.runs`. The same `out` resumes."""
    return _run(AgentResult, out, lambda: agent.train_consolidator(campaign, Path(out), on_progress))


def run_study(study: Study, out: str | Path, *, on_progress: ProgressCallback | None = None) -> StudyResult:
    """Run every search of a study, and write its tables and plots. The same `out` resumes."""
    return run_all_searches(study, Path(out), on_progress)


def split_tasks(
    campaign: Campaign,
    to: str | Path,
    *,
    outcomes: str | Path | None = None,
    runs: Sequence[str | Path] = (),
    out: str | Path | None = None,
    harnesses: int = PANEL,
    sensitive_test: bool = False,
    on_progress: ProgressCallback | None = None,
) -> SplitResult:
    """Write a split of the tasks that tell harnesses apart.

    They are found from a table of `outcomes`, or by scoring some `harnesses` of earlier `runs`, in the folder `out`.
    The test side is random, unless `sensitive_test` is set.
    """
    table, folder = (Path(path) if path else None for path in (outcomes, out))
    return make_split(campaign, Path(to), table, list(map(Path, runs)), folder, harnesses, sensitive_test, on_progress)


def run_grade(
    campaign: Campaign,
    predictions: str | Path,
    out: str | Path,
    *,
    split: str | None = None,
    on_progress: ProgressCallback | None = None,
) -> EvalResult:
    """Score a file of predictions on the campaign's tasks. The same `out` resumes."""
    return _run(EvalResult, out, lambda: grade_predictions(campaign, Path(predictions), Path(out), split, on_progress))


def check_tasks(
    campaign: Campaign,
    out: str | Path | None = None,
    *,
    repeats: int = 3,
    cheats: bool = True,
    on_progress: ProgressCallback | None = None,
) -> CheckResult:
    """Find the tasks that are broken, flaky or open to a cheat. Later searches skip them. The same `out` resumes."""
    with tempfile.TemporaryDirectory() as scratch:
        return check.check_tasks(campaign, Path(out or scratch), repeats, cheats, on_progress)


def mine_tasks(
    repo: str | Path,
    to: str | Path,
    *,
    campaign: Campaign | None = None,
    on_progress: ProgressCallback | None = None,
    **options: object,
) -> MineResult:
    """Add tasks from the git repository `repo` to the jsonl file `to`. The same `to` resumes.

    `options` are those of `evo2 tasks mine`, with `source` for --from and `timeout_s` for --timeout. A `campaign` gives
    the sandbox's settings, and the evolver for `instructions="model"`. Raises BadInput if no task can be made.
    """
    return command.mine_tasks(Path(repo), Path(to), validate(MineOptions, options, "tasks mine"), campaign, on_progress)


def export_run(
    folder: str | Path,
    what: str,
    to: str | Path | None,
    *,
    node: str | None = None,
    student: Campaign | None = None,
    endpoint: str | None = None,
) -> None:
    """Write the `library`, the `exchanges`, `sft` data or a `bundle`; or the `harness`, `predictions`, `atif` or
    `spans` of the winner, or of `node`.

    For `sft`, the prompts are those of the `student` campaign; by default, the run's own. Spans may go to an OTLP
    `endpoint`, and then need no `to`.
    """
    if endpoint and what != "spans":
        raise BadInput("--endpoint goes with `spans` only")
    if not (to or endpoint):
        raise BadInput("there is nowhere to export to; give a folder")
    if student and what != "sft":
        raise BadInput("--student goes with `sft` only")
    with RunStore(folder) as run:
        spans = functools.partial(export.spans, endpoint=endpoint)
        if not to:
            return spans(run, None, node)
        more: dict[str, export.Exporter] = {"sft": lambda run, into, _: export_sft(run, into, student), "spans": spans}
        return export.export(run, what, Path(to), node, more)


def view_run(folder: str | Path, *, port: int = 0) -> contextlib.AbstractContextManager[str]:
    """Serve a live page of a run on loopback while the block lasts. Gives its address."""
    return serve(Path(folder), port)


def audit_runs(
    runs: Sequence[str | Path],
    *,
    nodes: Sequence[str] = (),
    split: str | None = None,
    judge: str | Path | None = None,
    out: str | Path | None = None,
) -> AuditResult:
    """Measure the stored trials of each run's seed and winner, or of `nodes`. `judge` is a YAML file."""
    return audit(list(map(Path, runs)), Path(out) if out else None, nodes, split, Path(judge) if judge else None)


def learn_router(
    runs: Sequence[str | Path] = (),
    *,
    nodes: Sequence[str] = (),
    token_price: float = 0,
    usd_price: float = 0,
    to: str | Path | None = None,
    outcomes: str | Path | None = None,
    campaign: Campaign | None = None,
) -> RouteResult:
    """Learn which pair to use for each task, and write it as a harness to the new folder `to`.

    The pairs come from `runs`, or from a table of `outcomes` on the tasks of a `campaign`.
    """
    terms = CostWeights(token_price, usd_price)
    if outcomes and campaign and not (runs or nodes or to):
        return route_table(Path(outcomes), campaign, terms)
    if outcomes or campaign:
        raise BadInput("--outcomes and --config go together; a table has no harnesses, so give no run, --node or --to")
    if to and Path(to).exists() and not (Path(to).is_dir() and not any(Path(to).iterdir())):
        raise BadInput(f"{to} exists and is not an empty folder; choose another --to")
    return route_runs(list(map(Path, runs)), nodes, terms, Path(to) if to else None)


def verify_bundle(
    bundle: str | Path,
    overrides: Sequence[str] = (),
    *,
    digest: str | None = None,
    regrade: bool = True,
    out: str | Path | None = None,
    on_progress: ProgressCallback | None = None,
) -> VerifyResult:
    """Check a bundle's hashes, grade its answers again, and work out its result. A changed file raises BadInput.

    The `overrides` say where the tasks are, as in `tasks.path=FILE`.
    """
    with tempfile.TemporaryDirectory() as scratch:
        return verify(Path(bundle), overrides, digest, Path(out or scratch) if regrade else None, on_progress)


def _run(kind: type[R], out: str | Path, work: Callable[[], None]) -> R:
    """A run that pauses, or that stops on a broken setup, gets its report too."""
    try:
        work()
    except (BadInput, Outage, KeyboardInterrupt) as error:
        with contextlib.suppress(Evo2Error, OSError), RunStore(out) as run:
            if not isinstance(error, BadInput) or run.state.stopped == "error":
                write_report(run)
        raise
    with RunStore(out) as run:
        try:
            write_report(run)
        except OSError as error:
            raise Outage(f"cannot write the report in {out}: {error.strerror}; free some space") from error
        result = read_result(run)
    assert isinstance(result, kind)
    return result
