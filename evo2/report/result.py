"""A run as plain records. `--json` prints these, and the Python API returns them."""

from pathlib import Path
from statistics import fmean

from evo2.core.adapters import ADAPTERS, promoted
from evo2.core.errors import BadInput
from evo2.core.experience import FILE
from evo2.core.records import SEED, Iteration, Node, Record, TaskCard, Trial, Usage, Verdict
from evo2.evaluate.breakdown import by_kind
from evo2.search.added import added_warnings
from evo2.search.objective import built_in_objective
from evo2.search.progress_metrics import anytime_score, frontier, saturation
from evo2.search.selection import leader as search_leader
from evo2.store.run import RunStore
from evo2.store.state import Comparison
from evo2.train.agent.records import Consolidation, EpisodeBatch, HeldOutEval
from evo2.train.records import EvolverScore, TrainStep, WarmStart


class RunResult(Record):
    """What every result has: the `run` folder, the suite's scoring `protocol`, why it stopped, and its bill."""

    run: str
    protocol: str
    stopped: str | None
    """A word, such as `done` or `budget`; docs/commands.md lists them. None while it runs."""
    stopped_because: str
    usage: Usage
    warnings: list[str]


class EvalResult(RunResult):
    """The score of one harness, or of a file of predictions, with each trial."""

    score: float | None
    """The mean over tasks, from 0 to 1. It is None until every trial is scored, unlike `score_so_far`."""
    score_so_far: float | None
    official_score: float | None
    """The score by the benchmark's own verdicts alone, where Evo2 adds checks to them."""
    tasks: int
    trials: list[Trial]
    by_kind: dict[str, tuple[float, int]]
    """The mean and the count for each type of task or question, if there are several."""
    against: Comparison | None = None
    """The comparison with a base run, if one was asked for and every trial is scored."""


class Training(Record):
    adapter: str | None
    """The folder of the last promoted adapter."""
    promoted: list[str]
    warm_start: WarmStart | None
    steps: list[TrainStep]


class TrainResult(RunResult):
    """The training of an evolver, with the variants that it made on the way as `nodes`."""

    training: Training
    nodes: list[Node]


class CompareResult(RunResult):
    """How well each evolver edited the same `parents` harnesses. `standings` is empty until the run has finished."""

    standings: list[EvolverScore]
    parents: int


class AgentResult(RunResult):
    """An agent's learning or training: its `batches` of episodes, and its test-set evaluations as `exams`."""

    adapter: str | None
    """The folder of the last promoted adapter."""
    warm_start: WarmStart | None
    batches: list[EpisodeBatch]
    exams: list[HeldOutEval]
    looks: int
    """How many times the test tasks were evaluated after GRPO."""
    experience: str | None
    """The file that holds its Experience."""
    experience_sizes: list[dict[str, int]]
    """The number of entries of each kind, at the start and after each batch."""
    consolidations: int
    failed_consolidations: list[str]
    """The reason for each failure."""


class SearchResult(RunResult):
    """A search: its variants as `nodes`, the best of them, and the `verdict` on whether its gain is real."""

    nodes: list[Node]
    best: str
    """The winner's id; before the verdict, an earlier winner, or else the leader on the search tasks."""
    verdict: Verdict
    iterations: list[Iteration]
    edits: str
    """What the evolver was allowed: `any`, `write` or `adopt`."""
    skipped: list[str]
    """The tasks that were left out, since a check found them unfit."""
    flagged: dict[str, int]
    """For each variant that has any, how many trials went after the grader."""
    method: str
    anytime: float | None
    """The best search score so far, averaged over the variants."""
    frontier: list[str]
    """The variants that no cheaper one matches, cheapest first."""
    saturation: str
    """A sentence, if more budget has stopped buying gain."""
    trials: int
    """How many ran on the search tasks."""
    by_kind: dict[str, dict[str, tuple[float, int]]]
    """For the seed harness and the winner, the mean and count for each type of test task."""
    training: Training | None = None
    """Only `coevolve` has this."""


AnyResult = EvalResult | SearchResult | TrainResult | CompareResult | AgentResult


def read_run(folder: str | Path) -> AnyResult:
    """Return the result so far of the run in a folder, even while it runs. Raises BadInput if there is none."""
    with RunStore(folder) as run:
        return read_result(run)


def read_result(run: RunStore) -> AnyResult:
    with run.db.transaction():
        if not run.state.kind or not (nodes := run.nodes()):
            raise BadInput(f"{run.folder} holds no results yet; run `evo2 eval` or `evo2 search` on it")
        stopped, because = run.state.stopped, run.state.stopped_because
        if not stopped:
            live = run.is_live()
            stopped, because = (None, "still running") if live else ("killed", "its process ended without notice")
        shared = RunResult(
            run=str(run.folder),
            protocol=run.state.protocol,
            stopped=stopped,
            stopped_because=because,
            usage=run.usage(),
            warnings=run.state.warnings + added_warnings(run),
        )
        match run.state.kind:
            case "eval":
                return _eval(run, shared)
            case "train":
                return TrainResult(**vars(shared), training=_training(run), nodes=nodes)
            case "agent":
                return _agent(run, shared)
            case "compare":
                standings = list(map(EvolverScore.model_validate, run.state.standings))
                return CompareResult(**vars(shared), standings=standings, parents=run.state.parents)
        return _search(run, shared, nodes)


def _training(run: RunStore) -> Training:
    names = promoted(run.folder)
    return Training(
        adapter=str(run.folder / ADAPTERS / names[-1]) if names else None,
        promoted=names,
        warm_start=run.record(WarmStart, "warm start"),
        steps=run.records(TrainStep, "step"),
    )


def _agent(run: RunStore, shared: RunResult) -> AgentResult:
    training, consolidations = _training(run), run.records(Consolidation, "consolidation")
    return AgentResult(
        **vars(shared),
        adapter=training.adapter,
        warm_start=training.warm_start,
        batches=run.records(EpisodeBatch, "batch"),
        exams=run.records(HeldOutEval, "exam"),
        looks=run.state.looks,
        experience=str(run.folder / FILE) if run.state.experience_sizes else None,
        experience_sizes=run.state.experience_sizes,
        consolidations=len(consolidations),
        failed_consolidations=[each.problem for each in consolidations if each.problem],
    )


def _by_kind(run: RunStore, trials: list[Trial]) -> dict[str, tuple[float, int]]:
    cards = filter(None, (run.record(TaskCard, f"task/{task}") for task in {trial.task for trial in trials}))
    return by_kind(trials, {card.id: card.kind for card in cards})


def _eval(run: RunStore, shared: RunResult) -> EvalResult:
    from evo2.evaluate.evaluator import task_scores  # it imports all that runs a trial, which takes half a second

    order = {task: place for place, task in enumerate(run.state.tasks)}
    trials = [trial for trial in run.trials(run.nodes()[0].harness) if trial.task in order]
    scores = task_scores(trials)
    mean = fmean(scores.values()) if scores else None
    is_whole = sum(trial.score is not None for trial in trials) == len(order) * run.state.config.tasks.repeats
    trials.sort(key=lambda trial: order[trial.task])
    has_official = is_whole and any(trial.official is not None for trial in trials)
    return EvalResult(
        **vars(shared),
        score=mean if is_whole else None,
        score_so_far=mean,
        official_score=fmean(trial.official or 0 for trial in trials) if has_official else None,
        tasks=len(order),
        trials=trials,
        by_kind=_by_kind(run, trials),
        against=run.state.against if is_whole else None,
    )


def _search(run: RunStore, shared: RunResult, nodes: list[Node]) -> SearchResult:
    state, note = run.state, "the finals are not done"
    config, searched = state.config.search, state.split.search
    objective = built_in_objective(config, nodes)
    leader = search_leader(nodes, objective).id
    leader = next((node.id for node in nodes if node.origin == "control"), leader)
    for earlier in state.earlier_verdicts[-1:]:
        leader, gain = earlier.winner or leader, earlier.gain
        by = f"a saving of {earlier.cost.saving:.0%}" if earlier.cost else f"{100 * (gain or 0):+.1f} points"
        found = "" if gain is None else f" by {by} ({'shown' if earlier.shown else 'not shown'})"
        note += f"; before the run was extended, {leader} won{found}"
    verdict = state.verdict or Verdict(
        note=note, margin=config.cost_margin, looks=len(state.tested) + state.other_looks
    )
    tasks = sum(node.tasks or len(searched) for node in nodes if node.score is not None)
    flags, tests, kinds = run.flag_counts(), set(state.split.test), {}
    for node in nodes if verdict.tasks else ():
        if node.id in (SEED, verdict.winner):
            kinds[node.id] = _by_kind(run, [trial for trial in run.trials(node.harness) if trial.task in tests])
    return SearchResult(
        **vars(shared),
        method=config.method.rpartition(":")[2],
        anytime=anytime_score(nodes, config.variants),
        frontier=[node.id for node in frontier(nodes)],
        saturation=saturation(nodes, config.saturation, objective),
        trials=tasks * state.config.tasks.repeats,
        nodes=nodes,
        best=verdict.winner or leader,
        verdict=verdict,
        iterations=run.iterations(),
        edits=config.edits,
        training=_training(run) if state.training else None,
        by_kind=kinds if any(kinds.values()) else {},
        skipped=[*(state.skipped or []), *state.skipped_test],
        flagged={node.id: flags[node.harness] for node in nodes if node.harness in flags},
    )
