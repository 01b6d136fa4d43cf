"""The commands as functions. Each `on_progress` is called with a Progress as work goes on, from any thread."""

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
from evo2.core.paths import write_atomically
from evo2.core.progress import ProgressCallback
from evo2.evaluate import check
from evo2.evaluate.against import MARKDOWN
from evo2.evaluate.check import CheckResult
from evo2.evaluate.predictions import grade_predictions
from evo2.evaluate.run import evaluate_harness
from evo2.models.providers.vllm.pool import SERVERS, keep_servers
from evo2.report import export
from evo2.report.bundle.verify import VerifyResult, verify
from evo2.report.comparison import against_markdown
from evo2.report.result import AgentResult, CompareResult, EvalResult, RunResult, SearchResult, TrainResult, read_result
from evo2.report.viewer.page import write_report
from evo2.router.run import CostWeights, RouteResult, route_runs, route_table
from evo2.search import added
from evo2.search.added import AddResult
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
    campaign: Campaign,
    out: str | Path,
    *,
    split: str | None = None,
    against: str | Path | None = None,
    on_progress: ProgressCallback | None = None,
) -> EvalResult:
    """Score the campaign's harness, and return its score and trials.

    `split` limits it to the `search`, `select` or `test` tasks. The run is kept in the folder `out`. `against` is the
    folder of an earlier eval: its calls are replayed, and the comparison with it is in the result's `against` and in
    `out`/against.md. Raises BadInput for unusable settings, and Outage if a server or sandbox fails; the same call then
    resumes.
    """
    base = None if against is None else Path(against)
    result = _run(EvalResult, out, lambda: evaluate_harness(campaign, Path(out), split, on_progress, base))
    if result.against:
        write_atomically(Path(out, MARKDOWN), against_markdown(result.against, result.warnings).encode())
    return result


def run_search(campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None) -> SearchResult:
    """Search for a better harness, test the winner, and return the variants and the verdict.

    The run is kept in the folder `out`, and the same call resumes it, or extends it under a larger budget. Raises
    BadInput for unusable settings, and Outage if a server or sandbox fails.
    """
    return _run(SearchResult, out, lambda: search(campaign, Path(out), on_progress))


def add_variant(folder: str | Path, harness: str | Path, *, parent: str | None = None, reason: str = "") -> AddResult:
    """Add your own `harness`, a folder or `library:NAME`, to the search in `folder`, and return its id there.

    `parent` is the variant that it builds on, by default the seed harness, and the evolver reads the `reason`. A
    running search scores it at its next iteration, and any other when it is run again. Raises BadInput if the search
    has this harness already, or if it needs other dependencies.
    """
    return added.add_variant(Path(folder), str(harness), parent, reason)


def run_train(campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None) -> TrainResult:
    """Train the evolver by SFT on the searches in `train.runs` and then GRPO, and return its steps and adapter.

    The result's `stopped` is `flat` if the rewards gave no signal. It uses `out` and raises as `run_search` does.
    """
    with keep_servers(campaign, on_progress):
        return _run(TrainResult, out, lambda: train(campaign, Path(out), on_progress))


def run_coevolve(campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None) -> SearchResult:
    """Search and train the evolver in turn under one budget, test the winner, and return the search's result.

    Its `training` field has the training. It uses `out` and raises as `run_search` does.
    """
    with keep_servers(campaign, on_progress):
        return _run(SearchResult, out, lambda: coevolve(campaign, Path(out), on_progress))


def run_compare(campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None) -> CompareResult:
    """Have each of `compare.evolvers` edit the same harnesses, which none was trained on, and return their scores.

    It uses `out` and raises as `run_search` does.
    """
    return _run(CompareResult, out, lambda: compare(campaign, Path(out), on_progress))


def learn_experience(
    campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None
) -> AgentResult:
    """Run the search tasks in batches, consolidate the agent's Experience after each, and return those batches.

    No weights change. The result's `experience` names the file. It uses `out` and raises as `run_search` does.
    """
    return _run(AgentResult, out, lambda: agent.learn(campaign, Path(out), on_progress))


def train_agent(campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None) -> AgentResult:
    """Train the executor by SFT on a teacher's successes and then multi-turn GRPO, and return its adapter and scores.

    The result's `stopped` is `flat` if the rewards gave no signal. It uses `out` and raises as `run_search` does.
    """
    with keep_servers(campaign, on_progress):
        return _run(AgentResult, out, lambda: agent.train_agent(campaign, Path(out), on_progress))


def train_consolidator(
    campaign: Campaign, out: str | Path, *, on_progress: ProgressCallback | None = None
) -> AgentResult:
    """Train `bpe.consolidator` on the consolidations in `train.runs`, and return its adapter and losses.

    It uses `out` and raises as `run_search` does.
    """
    with keep_servers(campaign, on_progress):
        return _run(AgentResult, out, lambda: agent.train_consolidator(campaign, Path(out), on_progress))


def run_study(study: Study, out: str | Path, *, on_progress: ProgressCallback | None = None) -> StudyResult:
    """Run every search of a study from `load_study`, and return its tables.

    The runs, tables and plots are written in the folder `out`. It resumes and raises as `run_search` does.
    """
    with SERVERS.hold():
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
    """Find the tasks that tell harnesses apart, write a split of them to the new file `to`, and return that split.

    They are found from `outcomes`, a CSV of systems by tasks, or by scoring as many as `harnesses` variants of earlier
    `runs` in the run folder `out`. The test tasks are random, unless `sensitive_test` is set. Raises BadInput unless
    one of those two sources is given.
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
    """Grade a file of predictions, in JSON or JSON Lines as SWE-bench takes them, and return the score and trials.

    It calls no model but a suite's judge. It uses `split` and `out`, and raises, as `run_eval` does.
    """
    return _run(EvalResult, out, lambda: grade_predictions(campaign, Path(predictions), Path(out), split, on_progress))


def check_tasks(
    campaign: Campaign,
    out: str | Path | None = None,
    *,
    repeats: int = 3,
    cheats: bool = True,
    on_progress: ProgressCallback | None = None,
) -> CheckResult:
    """Find and return the tasks that are broken, flaky or open to a cheat. Later searches skip them.

    Each reference answer runs `repeats` times, and the known cheats are tried if `cheats` is set. With a run folder
    `out`, the same call resumes. Raises BadInput if the tasks cannot be loaded.
    """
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
    """Add tasks from the git repository `repo` to the jsonl file `to`, and return counts of what was made and dropped.

    `options` are those of `evo2 tasks mine`, with `source` for --from and `timeout_s` for --timeout. A `campaign` gives
    the sandbox's settings, and the evolver for `instructions="model"`. The same `to` resumes. Raises BadInput if no
    task can be made.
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
    """Write a part of the run in `folder` to `to`, which must be a new or empty folder, or a new file for predictions.

    `what` is the `harness`, `predictions`, `atif` or `spans` of the winner, or of the variant `node`; or the run's
    `library`, `exchanges`, `sft` data or `bundle`. For `sft`, the prompts are those of the `student` campaign, or else
    the run's own. Spans may go to an OTLP `endpoint`, and then need no `to`. Raises BadInput if the run has no such
    part, or if the export would publish a secret.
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


def audit_runs(
    runs: Sequence[str | Path],
    *,
    nodes: Sequence[str] = (),
    split: str | None = None,
    judge: str | Path | None = None,
    out: str | Path | None = None,
) -> AuditResult:
    """Measure the stored trials of evals or searches, and return the metrics by model, harness and type of task.

    It reads each run's seed harness and winner, or the variants `nodes`, on one `split` if that is given. `judge` is a
    YAML file that names a model to judge the traces, and its budget. The files go to `out`, or else to `audit` in the
    first run. Raises BadInput if there are no such trials.
    """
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
    """Learn which model and harness to use for each task, and return how that compares with the best single choice.

    The choices are those of `runs`, or their variants `nodes`; or the systems of a CSV of `outcomes` on the tasks of a
    `campaign`. `token_price` and `usd_price` are the score that 1,000 tokens and a dollar cost. A router from runs is
    written as a harness to the new folder `to`, if given. Raises BadInput if the two sources are mixed.
    """
    weights = CostWeights(token_price, usd_price)
    if outcomes and campaign and not (runs or nodes or to):
        return route_table(Path(outcomes), campaign, weights)
    if outcomes or campaign:
        raise BadInput("--outcomes and --config go together; a table has no harnesses, so give no run, --node or --to")
    if to and Path(to).exists() and (not Path(to).is_dir() or any(Path(to).iterdir())):
        raise BadInput(f"{to} exists and is not an empty folder; choose another --to")
    return route_runs(list(map(Path, runs)), nodes, weights, Path(to) if to else None)


def verify_bundle(
    bundle: str | Path,
    overrides: Sequence[str] = (),
    *,
    digest: str | None = None,
    regrade: bool = True,
    out: str | Path | None = None,
    on_progress: ProgressCallback | None = None,
) -> VerifyResult:
    """Check a bundle's hashes, grade its answers again, and return its recomputed result with any problems.

    `overrides` give the user's copy of the tasks, as in `tasks.path=FILE`, and only they can load a plug-in. `digest`
    is the one that its maker published. Without `regrade`, scores are taken as stated. With a run folder `out`,
    regrading resumes. Raises BadInput if a file was changed, added or removed.
    """
    with tempfile.TemporaryDirectory() as scratch:
        return verify(Path(bundle), overrides, digest, Path(out or scratch) if regrade else None, on_progress)


def _run(kind: type[R], out: str | Path, work: Callable[[], None]) -> R:
    """Do the work, write its report and return its result. A run that pauses or fails gets its report too."""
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
