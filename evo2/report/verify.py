"""`evo2 verify`: grade a bundle's answers again, and work its result out again."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from evo2.core.config import Campaign
from evo2.core.config_file import NOTHING_TO_RUN, campaign_from
from evo2.core.episode import Answer, Suite, Task
from evo2.core.errors import BadInput, one_line
from evo2.core.files import from_saved, is_inside
from evo2.core.plugins import plugin_file
from evo2.core.records import Node, Record, Verdict
from evo2.core.text import Json, digest
from evo2.evaluate.answers import Given, answering
from evo2.evaluate.inputs import SCORING_TASKS
from evo2.evaluate.progress import Watcher
from evo2.evaluate.single import score_tasks
from evo2.report.bundle import ABOUT, ANSWERS, OUTCOMES, SANDBOX_KEYS, About, SavedAnswer
from evo2.report.bundle_reader import Bundle, Place, needs_answer, read_bundle
from evo2.search.selection import decide
from evo2.store.run import Run
from evo2.suites import SUITES, load_suite, patch_grader
from evo2.suites.split import Split

RESAMPLED = {"low", "high", "p"}
SLACK = 0.02
"""For what is resampled: another release of NumPy may draw other numbers."""
NETWORK = "grading_network"
IMAGE_OPTIONS = ("image", "images", "base_image")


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
    folder: Path, overrides: Sequence[str], expected: str | None, out: Path | None, watcher: Watcher | None
) -> VerifyResult:
    """With no `out`, nothing is graded again."""
    bundle = read_bundle(folder, expected)
    about, problems, warnings = bundle.about, list[str](), list[str]()
    campaign = _campaign(about, overrides, folder)
    scores = {place: trial.score or 0 for place, trial in bundle.trials.items()}
    used: set[Place] = set()
    for difference in _differences(about, *_work_out(about, campaign, scores, used)):
        problems.append(f"{ABOUT} does not follow from {OUTCOMES}: {difference}")
    again, images = _regrade(bundle, used, campaign, out, watcher) if out else ({}, {})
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


def _campaign(about: About, overrides: Sequence[str], folder: Path) -> Campaign:
    """A bundle may choose no path, network or code of the host's. Only its reader's overrides may."""

    def only(given: object, keys: Iterable[str]) -> Json:
        return {key: given[key] for key in keys if key in given} if isinstance(given, dict) else {}

    def suite(given: object) -> Json:
        named = only(given, ["suite"])
        if plugin_file(str(named.get("suite"))):
            named["suite"] = f"{named['suite']} (not run)".replace(":", " ")
        return named | {"options": {key: value for key, value in _options(given).items() if key != NETWORK}}

    stated = about.settings.get("tasks")
    tasks = (
        only(stated, SCORING_TASKS)
        | suite(stated)
        | {key: suite(other) for key, other in only(stated, ["test_on"]).items()}
    )
    settings = {
        "tasks": tasks,
        "sandbox": only(about.settings.get("sandbox"), SANDBOX_KEYS),
        "seed": about.settings.get("seed"),
    }
    return campaign_from({**NOTHING_TO_RUN, **settings}, overrides, Path(folder.name or ABOUT))


def _options(tasks: object) -> Json:
    return tasks["options"] if isinstance(tasks, dict) and isinstance(tasks.get("options"), dict) else {}


def _work_out(
    about: About, campaign: Campaign, scores: Mapping[Place, float], used: set[Place]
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
    entrants, split = [nodes[name] for name in finals.entrants], Split(sides["search"], sides["select"], sides["test"])
    terms: Json = {"top_two": finals.top_two, "token_price": finals.token_price}
    test = set(about.split["test"])
    on_test = {harness for harness, task, _ in scores if task in test} - {seed.harness}
    tested = sorted({*finals.tested, *(node.id for node in about.nodes if node.harness in on_test)})
    return None, decide(seed, entrants, split, score, tested, campaign.seed, **terms)


def _differences(about: About, score: float | None, verdict: Verdict | None) -> list[str]:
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


def _same_suite(about: About, campaign: Campaign) -> Suite:
    """The checker's copy of the bundle's tasks. Only their images may have other names, as in a mirror."""
    if campaign.tasks.suite.endswith("(not run)"):
        raise BadInput(
            f"the bundle's suite is {one_line(about.settings['tasks']['suite'], 80)}, a program that would run on "
            "this machine; if you trust your copy of it, give --set tasks.suite=FILE.py:Name"
        )
    theirs, ours = _options(about.settings.get("tasks")), campaign.tasks.options
    if theirs.get(NETWORK) and not ours.get(NETWORK):
        raise BadInput(
            f"the answers were graded with a network; to give them yours, add --set tasks.options.{NETWORK}=true"
        )
    suite = as_made = load_suite(campaign.tasks)
    options = {key: value for key, value in ours.items() if key not in IMAGE_OPTIONS}
    options |= {key: theirs[key] for key in IMAGE_OPTIONS if key in theirs}
    if campaign.tasks.suite in SUITES and options != ours:
        as_made = load_suite(campaign.tasks.model_copy(update={"options": options}))
    tasks = {task.id: task for task in as_made.tasks}
    for name, stamp in about.tasks.items():
        if name not in tasks or (tasks[name].fingerprint, tasks[name].group) != (stamp.fingerprint, stamp.group):
            raise BadInput(
                f"your copy of the task {one_line(name, 100)} is missing, or is not the one in {ABOUT}; "
                "name the same data with --set tasks.path=PATH"
            )
    if suite.protocol != about.protocol:
        raise BadInput(f"{ABOUT} states another protocol than its settings give, which is '{suite.protocol}'")
    return suite


def _regrade(
    bundle: Bundle, places: set[Place], campaign: Campaign, out: Path, watcher: Watcher | None
) -> tuple[dict[Place, float], dict[str, str]]:
    """The new scores, and each task's image."""
    suite = _same_suite(bundle.about, campaign)
    tasks = {task.id: task for task in suite.tasks}
    given, keys = dict[str, Given](), dict[Place, str]()
    for place in sorted(places & bundle.answers.keys()):
        saved = bundle.answers[place]
        if (answer := _answer(saved, takes_patches=bool(patch_grader(suite, tasks[saved.task])))) is not None:
            keys[place] = f"{saved.task} {digest(saved.patch, saved.files)[:12]}"
            given[keys[place]] = Given(tasks[saved.task], answer)
    if not given:
        return {}, {}
    once = campaign.model_copy(update={"tasks": campaign.tasks.model_copy(update={"repeats": 1})})
    inputs = answering(once, suite, given)
    score_tasks(inputs, inputs.suite.tasks, out, "grade", watcher)
    with Run(out) as run:
        trials = {trial.task: trial for trial in run.trials(inputs.harness.digest)}
        images = {given[key].task.id: run.trace(trials[key]).image for key in given}
    scores = {place: trials[key].score or 0 for place, key in keys.items()}
    return scores, {task: image for task, image in images.items() if image}


def _answer(saved: SavedAnswer, *, takes_patches: bool) -> Answer | str | None:
    if saved.patch is not None and takes_patches:
        return saved.patch
    if saved.files is None:
        return None
    try:
        if all(map(is_inside, saved.files)):
            return Answer(from_saved(saved.files))
    except UnicodeError:
        pass
    raise BadInput(f"{ANSWERS} has an answer to {one_line(saved.task, 100)} that no workspace could hold")
