"""Running a study's searches and tests. Each has a run folder of its own, so a study resumes as they do."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean

from evo2.config.budget import BudgetConfig
from evo2.config.campaign import Campaign
from evo2.config.search import SearchConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.harness import Harness
from evo2.core.progress import Progress, ProgressCallback
from evo2.core.records import Trial, Usage
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.run import score_tasks
from evo2.models.prices import Prices
from evo2.models.providers.vllm.pool import SERVERS
from evo2.report.result import SearchResult, read_result
from evo2.report.viewer.page import write_report
from evo2.search.inputs import SearchInputs
from evo2.search.methods.test_time_scaling import tries_of
from evo2.search.run import check_search, search
from evo2.search.tree import Tree
from evo2.store.run import DATABASE, RunStore
from evo2.store.state import check_unchanged
from evo2.study.design import Arm, Study, model_override
from evo2.suites.split import split_tasks

MARKER = ".study"
MAY_CHANGE = {
    "search": {"iterations", "variants", "saturation", "concurrency", "adaptive_test"},
    "evolver": {
        "base_url",
        "engine",
        "gpus",
        "engine_args",
        "replicas",
        "api_key_env",
        "price",
        "timeout_s",
        "retries",
    },
}


@dataclass(frozen=True)
class FinishedSearch:
    result: SearchResult
    campaign: Campaign
    seed: Harness
    winner: Harness

    @property
    def is_priced(self) -> bool:
        models = [self.campaign.executor, *[self.campaign.evolver_model] * bool(self.result.usage.evolver_calls)]
        return all(Prices(model).known for model in models)


@dataclass(frozen=True)
class HeldOutScores:
    """A harness's scores on the test tasks of one random seed."""

    scores: dict[str, float]
    groups: dict[str, str]
    tokens_per_task: float


class StudyRunner:
    def __init__(self, study: Study, out: Path, on_progress: ProgressCallback | None) -> None:
        self.study, self._out, self._on_progress = study, out, on_progress
        self.searches: dict[tuple[str, str, int], FinishedSearch] = {}
        """The finished searches, by suite, arm and random seed."""
        self._tests: dict[tuple[str, str, int, str], HeldOutScores] = {}
        self._inputs: dict[str, RunInputs] = {}
        self._controls: set[str] = set()

    def check(self) -> None:
        """Make every check that can be made before anything is spent, and create the study's folder."""
        study, first, out = self.study, self.study.seeds[0], self._out
        if out.exists() and not (out / MARKER).exists() and (out.is_file() or any(out.iterdir())):
            raise BadInput(f"{out} holds other files and is not a study's folder; choose another --out")
        for seed in study.seeds:
            loaded = {suite: SearchInputs.load(study.campaign(suite, seed)) for suite in study.file.suites}
            for suite, inputs in loaded.items():
                self._inputs[suite] = inputs
                if not inputs.split.test:
                    raise BadInput(f"the campaign of {suite} has no test tasks; raise tasks.split.test")
                for source, other in loaded.items() if study.file.transfer else ():
                    if source != suite and (leaked := _leaks(other, inputs.split.test)):
                        raise BadInput(f"{source} learns from {leaked[0]}, a test task of {suite}; set transfer: false")
            for suite, arm in product(loaded, study.arms):
                _check_row_unchanged(study.campaign(suite, seed, arm.sets), self._search_folder(suite, arm, seed))
        for (name, model), suite in product(study.file.executors.items(), study.file.suites):
            sets = [model_override("executor", model, study.folder)]
            self._inputs[suite].check_model(study.campaign(suite, first, sets).executor, name)
        out.mkdir(parents=True, exist_ok=True)
        (out / MARKER).touch()
        for suite, arm in product(study.file.suites, study.arms):
            SERVERS.keep_only(campaign := study.campaign(suite, first, arm.sets))
            check_search(campaign, self._search_folder(suite, arm, first))

    def search_all(self) -> None:
        """Run the searches one random seed at a time, so that a study which is cut short has whole comparisons."""
        study = self.study
        cells = [(suite, arm, seed) for seed in study.seeds for suite in study.file.suites for arm in study.arms]
        for number, (suite, arm, seed) in enumerate(cells, 1):
            self._log(f"Search {number} of {len(cells)}: {arm.name} on {suite}, seed {seed}")
            folder, campaign = self._search_folder(suite, arm, seed), study.campaign(suite, seed, arm.sets)
            # A call that another search has made is not made again, but it is billed, or later arms would get more.
            # Such replay would also save time, so it is off under a budget of hours.
            replay_from = [] if campaign.budget.hours else self._other_runs(suite, seed, folder) + campaign.replay_from
            rivals = set(replay_from) - set(campaign.replay_from)
            # The tables compare every arm on the same test tasks, all of them.
            whole_test = campaign.search.model_copy(update={"adaptive_test": False})
            campaign = campaign.model_copy(
                update={"replay_from": replay_from, "bill_replayed": True, "search": whole_test}
            )
            SERVERS.keep_only(campaign)
            search(campaign, folder, self._on_progress, rivals)
            with RunStore(folder) as run:
                write_report(run)
                result, tree = read_result(run), Tree(run)
                assert isinstance(result, SearchResult)
                harnesses = tree.harness(result.nodes[0]), tree.harness(tree[result.best])
            self._controls.update(node.harness for node in result.nodes if node.origin == "control")
            self.searches[suite, arm.name, seed] = FinishedSearch(result, campaign, *harnesses)

    def test(self, harness: Harness, suite: str, seed: int, executor: str = "") -> HeldOutScores:
        """Score a harness on a suite's test tasks, with the suite's own executor unless one is named."""
        if (key := (suite, executor, seed, harness.digest)) in self._tests:
            return self._tests[key]
        sets = [model_override("executor", self.study.file.executors[executor], self.study.folder)] if executor else []
        campaign = self.study.campaign(suite, seed, sets)
        tasks = split_tasks(self._inputs[suite].suite.tasks, campaign.tasks, seed).test
        groups, folder = {task.id: task.group for task in tasks}, self._out / "tests" / suite / str(seed)
        folder /= "-".join(filter(None, [executor, harness.digest[:12]]))

        def stored(folders: Sequence[Path]) -> list[Trial]:
            for each in folders:
                with RunStore(each) as run:
                    trials = [t for t in run.trials(harness.digest) if t.task in groups and t.score is not None]
                if len(trials) == len(tasks) * campaign.tasks.repeats:
                    return trials
            return []

        if not (trials := [] if executor else stored(self._other_runs(suite, seed, folder, "searches"))):
            self._log(f"Testing {harness.digest[:12]} on {suite}, seed {seed}{executor and ', with '}{executor}")
            replay_from = self._other_runs(suite, seed, folder) + campaign.replay_from
            limits = campaign.sandbox.times(tries_of(harness)) if harness.digest in self._controls else campaign.sandbox
            changes = {"budget": BudgetConfig(), "replay_from": replay_from, "sandbox": limits}
            inputs = RunInputs(campaign.model_copy(update=changes), harness, self._inputs[suite].suite)
            SERVERS.keep_only(campaign)
            score_tasks(inputs, tasks, folder, "eval", self._on_progress)
            trials = stored([folder])
        self._tests[key] = HeldOutScores(task_scores(trials), groups, fmean(trial.tokens for trial in trials))
        return self._tests[key]

    def usage(self) -> Usage:
        """Return the bill over all the study's runs."""
        total = Usage()
        for path in self._out.glob(f"*/*/*/*/{DATABASE}"):
            with RunStore(path.parent) as run:
                total += run.usage()
        return total

    def _search_folder(self, suite: str, arm: Arm, seed: int) -> Path:
        return self._out / "searches" / suite / str(seed) / arm.name

    def _other_runs(self, suite: str, seed: int, own: Path, kind: str = "*") -> list[Path]:
        found = (path.parent for path in sorted(self._out.glob(f"{kind}/{suite}/{seed}/*/{DATABASE}")))
        return [folder for folder in found if folder != own]

    def _log(self, message: str) -> None:
        if self._on_progress:
            self._on_progress(Progress("", 0, 0, None, Usage(), None, message))


def _leaks(source: SearchInputs, tests: Sequence[Task]) -> list[str]:
    """Return the test tasks that shape the source's search, or whose relatives do."""
    groups = {task.group for task in source.split.search + source.split.select}
    shaping = {task for strategy in source.strategies for task in strategy.about.tasks}
    shaping.update(source.adapter.tasks if source.adapter else ())
    return [task.id for task in tests if task.group in groups or task.id in shaping]


def _without_former_defaults(stored: SearchConfig, now: SearchConfig) -> SearchConfig:
    """Unset what a stored run holds only because it was the default then, where the campaign leaves it unset."""
    for section, key, former in (("racing", "first", 8), ("pool", "rule", "paper")):
        was = getattr(stored, section)
        if getattr(was, key) == former and getattr(getattr(now, section), key) is None:
            stored = stored.model_copy(update={section: was.model_copy(update={key: None})})
    return stored


def _check_row_unchanged(campaign: Campaign, folder: Path) -> None:
    """Refuse changed settings. A search could resume under them, but its row's name would then be misleading."""
    if not (folder / DATABASE).exists():
        return
    with RunStore(folder) as run:
        before = run.state.config if run.has_paid() else campaign
    before = before.model_copy(update={"search": _without_former_defaults(before.search, campaign.search)})
    for name, section in (("search", "search"), ("evolver", "evolver_model")):
        old, new = getattr(before, section), getattr(campaign, section)
        was = {f"{name}.{key}": value for key, value in old if key in old.model_fields_set - MAY_CHANGE[name]}
        check_unchanged(folder, was, {f"{name}.{key}": value for key, value in new}, "rename the row")
