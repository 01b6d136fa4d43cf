"""A run as plain records. `--json` prints these, and the Python API returns them."""

from statistics import fmean

from evo2.core.adapters import ADAPTERS, promoted
from evo2.core.config import SearchConfig
from evo2.core.errors import BadInput
from evo2.core.records import Iteration, Node, Record, Trial, Usage, Verdict
from evo2.core.training import Standing, TrainStep, WarmStart
from evo2.evaluate.evaluator import task_scores
from evo2.search.returns import anytime_score, frontier, saturation
from evo2.store.run import Run


class Result(Record):
    run: str
    protocol: str
    stopped: str | None
    """A word, such as `done` or `budget`; docs/commands.md lists them. None while it runs."""
    stopped_because: str
    usage: Usage
    warnings: list[str]


class EvalResult(Result):
    score: float | None
    """None until every trial is scored."""
    score_so_far: float | None
    official_score: float | None
    """By the benchmark's own verdicts, where ours add checks to them."""
    tasks: int
    trials: list[Trial]


class Training(Record):
    adapter: str | None
    """The folder of the last promoted adapter."""
    promoted: list[str]
    warm_start: WarmStart | None
    steps: list[TrainStep]


class TrainResult(Result):
    training: Training
    nodes: list[Node]


class CompareResult(Result):
    standings: list[Standing]
    """Empty until it is finished."""
    parents: int


class SearchResult(Result):
    nodes: list[Node]
    best: str
    """The winner's id; before the verdict, an earlier winner, or else the leader on the search tasks."""
    verdict: Verdict
    iterations: list[Iteration]
    edits: str
    """What the evolver was allowed: `any`, `write` or `adopt`."""
    skipped: list[str]
    """The search and select tasks that were left out, since a check found them unfit."""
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
    """On search tasks."""
    training: Training | None = None
    """From `coevolve`."""


AnyResult = EvalResult | SearchResult | TrainResult | CompareResult


def read_result(run: Run) -> AnyResult:
    with run.db.transaction():
        if not run.get("kind") or not run.nodes():
            raise BadInput(f"{run.folder} holds no results yet; run `evo2 eval` or `evo2 search` on it")
        stopped, because = run.get("stopped"), run.get("stopped_because")
        if not stopped:
            live = run.is_live()
            stopped, because = (None, "still running") if live else ("killed", "its process ended without notice")
        shared = Result(
            run=str(run.folder),
            protocol=run.get("protocol"),
            stopped=stopped,
            stopped_because=because,
            usage=run.usage(),
            warnings=run.get("warnings"),
        )
        match run.get("kind"):
            case "eval":
                return _eval(run, shared)
            case "train":
                return TrainResult(**vars(shared), training=_training(run), nodes=run.nodes())
            case "compare":
                return CompareResult(**vars(shared), standings=run.get("standings", []), parents=run.get("parents", 0))
        return _search(run, shared)


def _training(run: Run) -> Training:
    names = promoted(run.folder)
    return Training(
        adapter=str(run.folder / ADAPTERS / names[-1]) if names else None,
        promoted=names,
        warm_start=run.record(WarmStart, "warm start"),
        steps=run.records(TrainStep, "step"),
    )


def _eval(run: Run, shared: Result) -> EvalResult:
    order = {task: place for place, task in enumerate(run.get("tasks", []))}
    trials = [trial for trial in run.trials(run.nodes()[0].harness) if trial.task in order]
    scores = task_scores(trials)
    mean = fmean(scores.values()) if scores else None
    is_whole = sum(trial.score is not None for trial in trials) == len(order) * run.get("config")["tasks"]["repeats"]
    trials.sort(key=lambda trial: order[trial.task])
    has_official = is_whole and any(trial.official is not None for trial in trials)
    return EvalResult(
        **vars(shared),
        score=mean if is_whole else None,
        score_so_far=mean,
        official_score=fmean(trial.official or 0 for trial in trials) if has_official else None,
        tasks=len(order),
        trials=trials,
    )


def _search(run: Run, shared: Result) -> SearchResult:
    nodes = run.nodes()
    pending = {"note": "the finals are not done", "looks": len(run.get("tested", []))}
    price = run.get("config")["search"].get("token_price", 0)
    leader = max(nodes, key=lambda node: node.merit(price)).id
    leader = next((node.id for node in nodes if node.origin == "control"), leader)
    if earlier := [Verdict.model_validate(each) for each in run.get("earlier_verdicts", [])[-1:]]:
        leader, gain = earlier[0].winner or leader, earlier[0].gain
        found = "" if gain is None else f" by {100 * gain:+.1f} points ({'shown' if earlier[0].shown else 'not shown'})"
        pending["note"] = f"{pending['note']}; before the run was extended, {leader} won{found}"
    verdict = Verdict.model_validate(run.get("verdict") or pending)
    config, searched = SearchConfig.model_validate(run.get("config")["search"]), run.get("split", {}).get("search", [])
    tasks = sum(node.tasks or len(searched) for node in nodes if node.score is not None)
    flags = run.flag_counts()
    return SearchResult(
        **vars(shared),
        method=config.method.rpartition(":")[2],
        anytime=anytime_score(nodes, config.variants),
        frontier=[node.id for node in frontier(nodes)],
        saturation=saturation(nodes, config.saturation),
        trials=tasks * run.get("config")["tasks"]["repeats"],
        nodes=nodes,
        best=verdict.winner or leader,
        verdict=verdict,
        iterations=run.iterations(),
        edits=config.edits,
        training=_training(run) if run.get("training") else None,
        skipped=run.get("skipped", []),
        flagged={node.id: flags[node.harness] for node in nodes if node.harness in flags},
    )
