"""`evo2 train` and `evo2 coevolve`."""

import contextlib
from pathlib import Path

from evo2.core.adapters import promoted
from evo2.core.config import Campaign
from evo2.core.errors import BadInput
from evo2.evaluate.progress import Watcher
from evo2.search.campaign import score_seed, search_to_verdict
from evo2.search.context import Context
from evo2.search.loop import run_iterations
from evo2.search.plan import Plan, note_seen, open_context
from evo2.search.reserve import Reserve
from evo2.store.run import Run
from evo2.train.common import Flat, check_has_stage, ending
from evo2.train.course import Course, NoCourse, evolver_course
from evo2.train.examples import Lessons, check_source
from evo2.train.graft import graft
from evo2.train.student import Student
from evo2.train.tide import Tide


def train(campaign: Campaign, out: Path, watcher: Watcher | None) -> None:
    config = campaign.train
    if config.sft.epochs and not _sources(campaign, out):
        raise BadInput("there is no run to learn from; name some, or set train.sft.epochs=0 to skip the warm start")
    check_has_stage(config)
    plan, student, course = _prepare(campaign, out)
    with open_context(plan, out, "train", watcher) as context, contextlib.ExitStack() as stack:
        tide = Tide(context, student, plan.adapter, stack)
        with ending(context.session, goal="training ended", done="training is done"):
            _warm_start(context, tide, course)
            if config.grpo.rounds:
                _graft_runs(context, plan)
                score_seed(context)
                tide.check_prompt()
            for number in range(1, config.grpo.rounds + 1):
                tide.round(number)


def coevolve(campaign: Campaign, out: Path, watcher: Watcher | None) -> None:
    """The iterations are cut into one more stretch than there are rounds, with a round between each two."""
    config, iterations = campaign.train, campaign.search.iterations
    if campaign.search.method != "evo2":
        raise BadInput("coevolve trains the two roles of search.method evo2; use `evo2 search` for another method")
    plan, student, course = _prepare(campaign, out)
    with open_context(plan, out, "coevolve", watcher) as context, contextlib.ExitStack() as stack:
        session, tide = context.session, Tide(context, student, plan.adapter, stack)

        def search(reserve: Reserve, until: int) -> None:
            context.evolver.policy = context.evolver.load(tide.in_use())
            run_iterations(context, plan.method(context), reserve, until)

        def learn_from_itself() -> None:
            try:
                (lessons := Lessons()).read(context.run, campaign)
                tide.warm_start(evolver_course(student, campaign, lessons))
            except NoCourse as cause:
                session.warn(f"there was no warm start: {cause}")

        def iterate(reserve: Reserve) -> None:
            tide.check_prompt()
            _warm_start(context, tide, course)
            rounds = config.grpo.rounds
            try:
                for number in range(1, max(1, rounds) + 1):
                    search(reserve, -(-iterations * number // (max(1, rounds) + 1)))
                    reserve.hold()
                    if config.sft.epochs and tide.can_warm_start:
                        learn_from_itself()
                    if rounds:
                        tide.round(number, reserve.hold)
            except Flat as flat:
                session.warn(f"training stopped, and the search went on with the last good adapter: {flat}")
            search(reserve, iterations)

        search_to_verdict(context, plan, iterate, also=[config.grpo.rounds, config.grpo.flat_steps])


def _sources(campaign: Campaign, out: Path) -> list[Path]:
    """By a resume, a pattern such as `runs/*` matches the run itself."""
    return [path for path in dict.fromkeys(campaign.train.runs) if path.resolve() != out.resolve()]


def _warm_start(context: Context, tide: Tide, course: Course | None) -> None:
    run, campaign = context.run, context.session.campaign
    names = [path.name for path in _sources(campaign, run.folder)]
    if course and tide.can_warm_start:
        run.set(teachers=names)
        tide.warm_start(course)
    elif campaign.train.sft.epochs and set(names) - set(run.get("teachers", [])):
        context.session.warn("training is past its warm start, so the runs added since teach nothing; use a new --out")


def _prepare(campaign: Campaign, out: Path) -> tuple[Plan, Student, Course | None]:
    """All that can be refused before a model is loaded or a run folder made."""
    plan, student, lessons = Plan.load(campaign), Student(campaign, campaign.evolver_model, "evolver"), Lessons()
    if not (runs := _sources(campaign, out)) or promoted(out):
        return plan, student, None
    for path in runs:
        with Run(path) as run:
            lessons.read(run, campaign, plan.barred)
    course = evolver_course(student, campaign, lessons)
    return plan, student, course if course.rows else None


def _graft_runs(context: Context, plan: Plan) -> None:
    """Once, or a resumed step would meet another pool."""
    if context.run.get("grafted"):
        return
    apart = []
    for number, path in enumerate(_sources(plan.inputs.campaign, context.run.folder), 1):
        with Run(path) as source:
            seen = check_source(source, plan.barred)
            if graft(context, source, f"r{number}"):
                note_seen(context.run, seen)
            else:
                apart.append(path.name)
    if apart:
        context.session.warn(
            f"{len(apart)} runs, such as {apart[0]}, give no parents: their executor, search tasks or limits differ"
        )
    context.run.set(grafted=True)
