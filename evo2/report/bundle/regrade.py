"""Grading a bundle's answers again, on its reader's own copy of the tasks."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.config.loading import NOTHING_TO_RUN, campaign_from
from evo2.core.episode import Answer
from evo2.core.errors import BadInput, one_line
from evo2.core.files import from_saved, is_inside
from evo2.core.progress import ProgressCallback
from evo2.core.registry import plugin_file
from evo2.core.text import Json, digest
from evo2.evaluate.answers import GivenAnswer, inputs_for_answers
from evo2.evaluate.inputs import SCORING_TASKS
from evo2.evaluate.run import score_tasks
from evo2.evaluate.setup_check import SetupCheck
from evo2.report.bundle.read import Bundle, Place
from evo2.report.bundle.write import ABOUT, ANSWERS, SANDBOX_KEYS, BundleInfo, SavedAnswer
from evo2.sandboxes.backends import BACKENDS
from evo2.store.run import RunStore
from evo2.suites import SUITES, load_suite
from evo2.suites.base import Suite, hooks

NETWORK = "grading_network"
IMAGE_OPTIONS = ("image", "images", "base_image")


def bundle_campaign(about: BundleInfo, overrides: Sequence[str], folder: Path) -> Campaign:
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
    sandbox = only(about.settings.get("sandbox"), SANDBOX_KEYS)
    if str(sandbox.get("backend")) not in BACKENDS.built_in:
        sandbox["backend"] = "auto"
    settings = {
        "tasks": tasks,
        "sandbox": sandbox,
        "seed": about.settings.get("seed"),
    }
    return campaign_from({**NOTHING_TO_RUN, **settings}, overrides, Path(folder.name or ABOUT))


def _options(tasks: object) -> Json:
    return tasks["options"] if isinstance(tasks, dict) and isinstance(tasks.get("options"), dict) else {}


def _same_suite(about: BundleInfo, campaign: Campaign) -> Suite:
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
    if campaign.tasks.suite in SUITES.built_in and options != ours:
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


def regrade(
    bundle: Bundle, places: set[Place], campaign: Campaign, out: Path, on_progress: ProgressCallback | None
) -> tuple[dict[Place, float], dict[str, str]]:
    """The new scores, and each task's image."""
    suite = _same_suite(bundle.about, campaign)
    tasks = {task.id: task for task in suite.tasks}
    given, keys = dict[str, GivenAnswer](), dict[Place, str]()
    for place in sorted(places & bundle.answers.keys()):
        saved = bundle.answers[place]
        if (answer := _answer(saved, takes_patches=bool(hooks(suite, tasks[saved.task]).grade_patch))) is not None:
            keys[place] = f"{saved.task} {digest(saved.patch, saved.files)[:12]}"
            given[keys[place]] = GivenAnswer(tasks[saved.task], answer)
    if not given:
        return {}, {}
    once = campaign.model_copy(update={"tasks": campaign.tasks.model_copy(update={"repeats": 1})})
    inputs = inputs_for_answers(once, suite, given, SetupCheck(once, suite).confirm)
    score_tasks(inputs, inputs.suite.tasks, out, "grade", on_progress)
    with RunStore(out) as run:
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
