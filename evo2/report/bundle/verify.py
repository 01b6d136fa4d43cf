"""`evo2 verify`: grade a bundle's answers again, and recompute its result."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from evo2.config.campaign import Campaign
from evo2.config.search import SearchConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput, one_line
from evo2.core.progress import ProgressCallback
from evo2.core.records import Node, Record, Verdict
from evo2.core.text import Json
from evo2.evaluate.comparison import Outcomes
from evo2.report.bundle.read import Bundle, TrialKey, needs_answer, read_bundle
from evo2.report.bundle.regrade import bundle_campaign, regrade
from evo2.report.bundle.write import ABOUT, ANSWERS, OUTCOMES, BundleInfo, Finals
from evo2.report.summary import verdict_lines
from evo2.search.objective import BUILT_IN, Objective, built_in_objective
from evo2.search.selection import rank_finalists
from evo2.search.verdict import VerdictRules, judge_winner

MAX_PROBLEMS = 10
UNCHECKED = ("seed_tokens", "winner_tokens")
"""No answer bears these out, so a recomputed verdict leaves them empty."""
RESAMPLED = {"low", "high", "p", "p_margin", "cost low", "cost high", "cost p"}
RESAMPLING_TOLERANCE = 0.02
"""Another release of NumPy may draw other random numbers."""


class VerifyResult(Record):
    """The check of a bundle, with its `score` or `verdict` as recomputed. It is `ok` if there are no `problems`."""

    ok: bool
    digest: str
    files: int
    protocol: str
    images: list[str]
    """The images that the answers were regraded in."""
    regraded: int
    not_regraded: int
    """How many of the trials behind the result kept the score that the bundle states."""
    score: float | None
    verdict: Verdict | None
    problems: list[str]
    warnings: list[str]


def verify(
    folder: Path, overrides: Sequence[str], expected: str | None, out: Path | None, on_progress: ProgressCallback | None
) -> VerifyResult:
    """Check a bundle, regrading its answers in the run folder `out` if there is one."""
    bundle = read_bundle(folder, expected)
    about, problems, warnings = bundle.about, list[str](), list[str]()
    if about.finals and about.finals.objective not in BUILT_IN:
        warnings.append("a plug-in objective chose the winner, so that choice is taken as stated")
    if about.finals and about.finals.margin is not None:
        warnings.append("the cost of each trial is taken as stated")
    if about.finals and about.finals.weights:
        warnings.append("the test tasks were sampled by an outcome table, and their weights are taken as stated")
    campaign = bundle_campaign(about, overrides, folder)
    scores = {key: trial.score or 0 for key, trial in bundle.trials.items()}
    used: set[TrialKey] = set()
    for difference in _differences(about, *_recompute(bundle, campaign, scores, used)):
        problems.append(f"{ABOUT} does not follow from {OUTCOMES}: {difference}")
    regraded, images = regrade(bundle, used, campaign, out, on_progress) if out else ({}, {})
    if other := [task for task, image in images.items() if image not in about.images.get(task, [])]:
        warnings.append(f"{len(other)} tasks were graded in another image than the bundle's, such as {other[0]}")
    names = {node.harness: node.id for node in about.nodes}
    for key in sorted(used) if out else ():
        trial, what = bundle.trials[key], f"{names[key[0]]} on {one_line(key[1], 100)}"
        if key in regraded and not math.isclose(regraded[key], scores[key], abs_tol=1e-6):
            problems.append(f"{OUTCOMES} gives {what} {scores[key]:g}, and its answer scores {regraded[key]:g}")
        elif key not in regraded and needs_answer(trial):
            problems.append(f"{ANSWERS} has no answer of {what} to grade; --no-regrade takes the scores as stated")
    # A score that differs may send another winner to the test tasks, which it never ran.
    score, verdict = _recompute(bundle, campaign, scores if problems else scores | regraded, set())
    return VerifyResult(
        ok=not problems,
        digest=bundle.digest,
        files=bundle.files,
        protocol=about.protocol,
        images=sorted(set(images.values())),
        regraded=len(regraded),
        not_regraded=len(used) - len(regraded),
        score=score,
        verdict=verdict,
        problems=problems,
        warnings=warnings,
    )


def _recompute(
    bundle: Bundle, campaign: Campaign, scores: Mapping[TrialKey, float], used: set[TrialKey]
) -> tuple[float | None, Verdict | None]:
    """Return an eval's score or a search's verdict, and add the trials that it depends on to `used`."""
    about, repeats = bundle.about, range(campaign.tasks.repeats)

    def mean(node: Node, task: Task) -> float:
        for repeat in repeats:
            if (node.harness, task.id, repeat) not in scores:
                raise BadInput(f"{OUTCOMES} lacks the trial of {node.id} on {one_line(task.id, 100)}")
            used.add((node.harness, task.id, repeat))
        return fmean(scores[node.harness, task.id, repeat] for repeat in repeats)

    def score(side: str, nodes: Sequence[Node], tasks: Sequence[Task]) -> list[dict[str, float]]:
        return [{task.id: mean(node, task) for task in tasks} for node in nodes]

    def outcomes(nodes: Sequence[Node], tasks: Sequence[Task]) -> list[Outcomes]:
        found = []
        for node, means in zip(nodes, score("test", nodes, tasks), strict=True):
            trials = (bundle.trials[node.harness, task.id, repeat] for task in tasks for repeat in repeats)
            found.append(dataclasses.replace(Outcomes.of(trials), scores=means))
        return found

    sides = {side: [Task(task, "", about.tasks[task].group) for task in ids] for side, ids in about.split.items()}
    seed, finals, nodes = about.nodes[0], about.finals, {node.id: node for node in about.nodes}
    if not finals:
        return fmean([mean(seed, task) for task in sides["test"]] or [0]), None
    entrants, objective = [nodes[name] for name in finals.entrants], _objective(finals, about.verdict, seed)
    ranking = rank_finalists(seed, entrants, sides["select"], score, objective, finals.raced)
    test = set(about.split["test"])
    on_test = {harness for harness, task, _ in scores if task in test} - {seed.harness}
    tested = sorted({*finals.tested, *(node.id for node in about.nodes if node.harness in on_test)})
    rules = VerdictRules(
        campaign.seed, tested, finals.other_looks, finals.top_two, finals.margin, finals.stop_early, finals.weights
    )
    verdict = judge_winner(ranking, sides["test"], outcomes, rules)
    return None, verdict.model_copy(update=dict.fromkeys(UNCHECKED))


def _objective(finals: Finals, stated: Verdict | None, seed: Node) -> Objective:
    """Return the objective to rank by. A bundle may not load a plug-in, so a plug-in's choice is taken as stated."""

    class Stated(Objective):
        def value(self, variant: Node) -> float:
            return 2 if stated and variant.id == stated.winner else variant.id in finals.tested

    if finals.objective not in BUILT_IN:
        return Stated()
    margin = {} if finals.margin is None else {"margin": finals.margin}
    settings = {"objective": finals.objective, "token_price": finals.token_price, **margin}
    return built_in_objective(SearchConfig.model_validate(settings), [seed])


def _differences(about: BundleInfo, score: float | None, verdict: Verdict | None) -> list[str]:
    def figures(score: float | None, verdict: Verdict | None) -> Json:
        fields = verdict.model_dump(exclude={*UNCHECKED, "note"}) if verdict else {}
        inner = {
            f"{name} {key}": each for name in ("select", "cost") for key, each in (fields.pop(name, 0) or {}).items()
        }
        return {"score": score, **inner, **fields}

    def agree(name: str, one: object, other: object) -> bool:
        if isinstance(one, int | float) and isinstance(other, int | float):
            return math.isclose(one, other, abs_tol=RESAMPLING_TOLERANCE if name in RESAMPLED else 1e-9)
        return one == other

    stated, found = figures(about.score, about.verdict), figures(score, verdict)
    return [
        f"its {name} is {stated.get(name)}, and should be {found.get(name)}"
        for name in {**stated, **found}
        if not agree(name, stated.get(name), found.get(name))
    ]


def verify_lines(result: VerifyResult) -> list[str]:
    lines = [f"FAIL  {problem}" for problem in result.problems[:MAX_PROBLEMS]]
    lines += [f"and {len(result.problems) - MAX_PROBLEMS} more"] * (len(result.problems) > MAX_PROBLEMS)
    if result.ok:
        lines += [f"The bundle holds: its {result.files} files match their hashes, and its result follows from them."]
        lines += verdict_lines(result.verdict) if result.verdict else [f"Score: {result.score or 0:.1%}"]
    lines.append(f"Graded again: {result.regraded} trials. Taken as stated: {result.not_regraded}.")
    if result.images:
        more = f", and {len(result.images) - 1} more" * (len(result.images) > 1)
        lines.append(f"Graded in: {one_line(result.images[0], 200)}{more}")
    return [*lines, f"Protocol: {result.protocol}", f"Digest: {result.digest}"]
