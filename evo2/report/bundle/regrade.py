"""Grading a bundle's answers again, on the user's own copy of the tasks."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.config.loading import NOTHING_TO_RUN, campaign_from
from evo2.core.episode import Answer
from evo2.core.errors import BadInput, one_line
from evo2.core.files import from_saved, is_inside
from evo2.core.progress import ProgressCallback
from evo2.core.text import Json, digest
from evo2.evaluate.answers import GivenAnswer, inputs_for_answers
from evo2.evaluate.inputs import SCORING_TASKS
from evo2.evaluate.run import score_tasks
from evo2.evaluate.setup_check import SetupCheck
from evo2.report.bundle.read import Bundle, TrialKey
from evo2.report.bundle.write import ABOUT, ANSWERS, SANDBOX_KEYS, BundleInfo, SavedAnswer
from evo2.sandboxes.backends import BACKENDS
from evo2.sandboxes.task_needs import WITH_INTERNET, stated_protocol
from evo2.store.run import RunStore
from evo2.suites import SUITES, load_suite
from evo2.suites.base import Suite, hooks

NETWORK = "grading_network"
IMAGE_OPTIONS = ("image", "images", "base_image")
UNTRUSTED = "untrusted "
"""Is put before the name of a suite that is not built in, whether that is a file or an installed entry point."""


def bundle_campaign(about: BundleInfo, overrides: Sequence[str], folder: Path) -> Campaign:
    """Return the campaign to regrade with. Only the user's `overrides` may name a path, a network or a plug-in."""

    def only(section: object, keys: Iterable[str]) -> Json:
        return {key: section[key] for key in keys if key in section} if isinstance(section, dict) else {}

    def suite(section: object) -> Json:
        name = str(only(section, ["suite"]).get("suite"))
        options = {key: value for key, value in _options(section).items() if key != NETWORK}
        return {"suite": name if name in SUITES.built_in else UNTRUSTED + name.replace(":", " "), "options": options}

    stated = about.settings.get("tasks")
    test_on = {key: suite(other) for key, other in only(stated, ["test_on"]).items()}
    sandbox = only(about.settings.get("sandbox"), SANDBOX_KEYS)
    if str(sandbox.get("backend")) not in BACKENDS.built_in:
        sandbox["backend"] = "auto"
    tasks = only(stated, [*SCORING_TASKS, "skip_shared"]) | suite(stated) | test_on
    settings = {**NOTHING_TO_RUN, "tasks": tasks, "sandbox": sandbox, "seed": about.settings.get("seed")}
    return campaign_from(settings, overrides, Path(folder.name or ABOUT))


def _options(tasks: object) -> Json:
    return tasks["options"] if isinstance(tasks, dict) and isinstance(tasks.get("options"), dict) else {}


def _load_same_suite(about: BundleInfo, campaign: Campaign) -> Suite:
    """Load the user's copy of the bundle's tasks, which may differ only in their image names, as with a mirror."""
    for key, part in zip(("tasks.suite", "tasks.test_on.suite"), campaign.tasks.parts, strict=False):
        if part.suite.startswith(UNTRUSTED):
            raise BadInput(
                f"the bundle's suite is {one_line(part.suite.removeprefix(UNTRUSTED), 80)}, a program that would run "
                f"on this machine; if you trust your copy of it, give --set {key}=NAME, or --set {key}=FILE.py:Name"
            )
    theirs, ours = _options(about.settings.get("tasks")), campaign.tasks.options
    if theirs.get(NETWORK) and not ours.get(NETWORK):
        raise BadInput(
            f"the answers were graded with a network; to give them yours, add --set tasks.options.{NETWORK}=true"
        )
    if about.protocol.endswith(WITH_INTERNET) and not campaign.sandbox.internet:
        raise BadInput("the tasks had the internet; to give it to them here, add --set sandbox.internet=true")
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
    if (protocol := stated_protocol(suite.protocol, suite.tasks, campaign.sandbox)) != about.protocol:
        raise BadInput(f"{ABOUT} states another protocol than its settings give, which is '{protocol}'")
    return suite


def regrade(
    bundle: Bundle, wanted: set[TrialKey], campaign: Campaign, out: Path, on_progress: ProgressCallback | None
) -> tuple[dict[TrialKey, float], dict[str, str]]:
    """Return the new score of each `wanted` trial that has an answer, and the image that each task was graded in."""
    suite = _load_same_suite(bundle.about, campaign)
    tasks = {task.id: task for task in suite.tasks}
    given, keys = dict[str, GivenAnswer](), dict[TrialKey, str]()
    for trial_key in sorted(wanted & bundle.answers.keys()):
        saved = bundle.answers[trial_key]
        if (answer := _answer(saved, takes_patches=bool(hooks(suite, tasks[saved.task]).grade_patch))) is not None:
            keys[trial_key] = f"{saved.task} {digest(saved.patch, saved.files)[:12]}"
            given[keys[trial_key]] = GivenAnswer(tasks[saved.task], answer)
    if not given:
        return {}, {}
    once = campaign.model_copy(update={"tasks": campaign.tasks.model_copy(update={"repeats": 1})})
    inputs = inputs_for_answers(once, suite, given, SetupCheck(once, suite).confirm)
    score_tasks(inputs, inputs.suite.tasks, out, "grade", on_progress)
    with RunStore(out) as run:
        trials = {trial.task: trial for trial in run.trials(inputs.harness.digest)}
        images = {given[key].task.id: run.trace(trials[key]).image for key in given}
    scores = {trial_key: trials[key].score or 0 for trial_key, key in keys.items()}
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
