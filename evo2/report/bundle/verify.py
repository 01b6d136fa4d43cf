"""`evo2 verify`: grade a bundle's answers again, and work its result out again."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from evo2.audit.summary import MAX_PROBLEMS, _warnings
from evo2.config.campaign import Campaign
from evo2.config.search import SearchConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput, one_line
from evo2.core.progress import ProgressCallback
from evo2.core.records import Node, Record, Verdict
from evo2.core.text import Json
from evo2.report.bundle.read import Place, needs_answer, read_bundle
from evo2.report.bundle.regrade import bundle_campaign, regrade
from evo2.report.bundle.write import ABOUT, ANSWERS, OUTCOMES, BundleInfo, Finals
from evo2.report.summary import verdict_lines
from evo2.search.objective import Objective, Score
from evo2.search.selection import judge_winner, rank_finalists

RESAMPLED = {"low", "high", "p"}
SLACK = 0.02
"""For what is resampled: another release of NumPy may draw other numbers."""


class VerifyResult(Record):
    ok: bool
    digest: str
    files: int
    protocol: str
    images: list[str]
    """Those that the answers were graded in again."""
    regraded: int
    not_regraded: int
    """Trials behind the result whose scores were taken as the bundle states them."""
    score: float | None
    verdict: Verdict | None
    """Both as they were worked out here."""
    problems: list[str]
    warnings: list[str]


def verify(
    folder: Path, overrides: Sequence[str], expected: str | None, out: Path | None, on_progress: ProgressCallback | None
) -> VerifyResult:
    """With no `out`, nothing is graded again."""
    bundle = read_bundle(folder, expected)
    about, problems, warnings = bundle.about, list[str](), list[str]()
    if about.finals and about.finals.objective != "score":
        warnings.append("a plug-in objective chose the winner, so that choice is taken as stated")
    campaign = bundle_campaign(about, overrides, folder)
    scores = {place: trial.score or 0 for place, trial in bundle.trials.items()}
    used: set[Place] = set()
    for difference in _differences(about, *_work_out(about, campaign, scores, used)):
        problems.append(f"{ABOUT} does not follow from {OUTCOMES}: {difference}")
    again, images = regrade(bundle, used, campaign, out, on_progress) if out else ({}, {})
    if other := [task for task, image in images.items() if image not in about.images.get(task, [])]:
        warnings.append(f"{len(other)} tasks were graded in another image than the bundle's, such as {other[0]}")
    names = {node.harness: node.id for node in about.nodes}
    for place in sorted(used) if out else ():
        trial, what = bundle.trials[place], f"{names[place[0]]} on {one_line(place[1], 100)}"
        if place in again and not math.isclose(again[place], scores[place], abs_tol=1e-6):
            problems.append(f"{OUTCOMES} gives {what} {scores[place]:g}, and its answer scores {again[place]:g}")
        elif place not in again and needs_answer(trial):
            problems.append(f"{ANSWERS} has no answer of {what} to grade; --no-regrade takes the scores as stated")
    # A score that differs may send another winner to the test tasks, which it never ran.
    score, verdict = _work_out(about, campaign, scores if problems else scores | again, set())
    return VerifyResult(
        ok=not problems,
        digest=bundle.digest,
        files=bundle.files,
        protocol=about.protocol,
        images=sorted(set(images.values())),
        regraded=len(again),
        not_regraded=len(used) - len(again),
        score=score,
        verdict=verdict,
        problems=problems,
        warnings=warnings,
    )


def _work_out(
    about: BundleInfo, campaign: Campaign, scores: Mapping[Place, float], used: set[Place]
) -> tuple[float | None, Verdict | None]:
    """The trials that it rests on are added to `used`."""
    repeats = range(campaign.tasks.repeats)

    def mean(node: Node, task: Task) -> float:
        for repeat in repeats:
            if (node.harness, task.id, repeat) not in scores:
                raise BadInput(f"{OUTCOMES} lacks the trial of {node.id} on {one_line(task.id, 100)}")
            used.add((node.harness, task.id, repeat))
        return fmean(scores[node.harness, task.id, repeat] for repeat in repeats)

    def score(side: str, nodes: Sequence[Node], tasks: Sequence[Task]) -> list[dict[str, float]]:
        return [{task.id: mean(node, task) for task in tasks} for node in nodes]

    sides = {side: [Task(task, "", about.tasks[task].group) for task in ids] for side, ids in about.split.items()}
    seed, finals, nodes = about.nodes[0], about.finals, {node.id: node for node in about.nodes}
    if not finals:
        return fmean([mean(seed, task) for task in sides["test"]] or [0]), None
    entrants, objective = [nodes[name] for name in finals.entrants], _objective(finals, about.verdict)
    ranking = rank_finalists(seed, entrants, sides["select"], score, objective)
    terms: Json = {"top_two": finals.top_two, "other_looks": finals.other_looks}
    test = set(about.split["test"])
    on_test = {harness for harness, task, _ in scores if task in test} - {seed.harness}
    tested = sorted({*finals.tested, *(node.id for node in about.nodes if node.harness in on_test)})
    return None, judge_winner(ranking, sides["test"], score, tested, campaign.seed, **terms)


def _objective(finals: Finals, stated: Verdict | None) -> Objective:
    """A bundle may name no code to run, so a plug-in's choice is taken as stated."""

    class Stated(Objective):
        def value(self, variant: Node) -> float:
            return 2 if stated and variant.id == stated.winner else variant.id in finals.tested

    return Score(SearchConfig(token_price=finals.token_price)) if finals.objective == "score" else Stated()


def _differences(about: BundleInfo, score: float | None, verdict: Verdict | None) -> list[str]:
    def figures(score: float | None, verdict: Verdict | None) -> Json:
        fields = verdict.model_dump(exclude={"seed_tokens", "winner_tokens", "note"}) if verdict else {}
        return {"score": score, **{f"select {key}": value for key, value in fields.pop("select", {}).items()}, **fields}

    def agree(name: str, one: object, other: object) -> bool:
        if isinstance(one, int | float) and isinstance(other, int | float):
            return abs(one - other) <= (SLACK if name in RESAMPLED else 1e-9)
        return one == other

    stated, found = figures(about.score, about.verdict), figures(score, verdict)
    return [
        f"its {name} is {stated.get(name)}, and should be {found.get(name)}"
        for name in {**stated, **found}
        if not agree(name, stated.get(name), found.get(name))
    ]


def verify_summary(result: VerifyResult) -> str:
    lines = [f"FAIL  {problem}" for problem in result.problems[:MAX_PROBLEMS]]
    lines += [f"and {len(result.problems) - MAX_PROBLEMS} more"] * (len(result.problems) > MAX_PROBLEMS)
    if result.ok:
        lines.append(
            f"The bundle holds: its {result.files} files match their hashes, and its result follows from them."
        )
        lines += verdict_lines(result.verdict) if result.verdict else [f"Score: {result.score or 0:.1%}"]
    lines.append(f"Graded again: {result.regraded} trials. Taken as stated: {result.not_regraded}.")
    if result.images:
        more = f", and {len(result.images) - 1} more" * (len(result.images) > 1)
        lines.append(f"Graded in: {one_line(result.images[0], 200)}{more}")
    return "\n".join([*lines, f"Protocol: {result.protocol}", f"Digest: {result.digest}", *_warnings(result.warnings)])
