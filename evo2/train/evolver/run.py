"""`evo2 train` and `evo2 coevolve`."""

import contextlib
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.adapters import promoted
from evo2.core.errors import BadInput
from evo2.core.progress import ProgressCallback
from evo2.search.context import SearchContext
from evo2.search.inputs import SearchInputs, note_seen
from evo2.search.loop import run_iterations
from evo2.search.methods import load_method
from evo2.search.reserve import BudgetReserve
from evo2.search.run import search_to_verdict
from evo2.search.seed import score_seed
from evo2.store.run import RunStore
from evo2.train.common import ZeroAdvantageError, check_has_stage, ending
from evo2.train.evolver.import_variants import import_variants
from evo2.train.evolver.sft_dataset import NoSftData, SftDataset, evolver_sft_dataset
from evo2.train.evolver.sft_examples import SftExamples, check_source
from evo2.train.evolver.trainer import EvolverTrainer
from evo2.train.student import Student


def train(campaign: Campaign, out: Path, on_progress: ProgressCallback | None) -> None:
    config = campaign.train
    if config.sft.epochs and not _sources(campaign, out):
        raise BadInput("there is no run to learn from; name some, or set train.sft.epochs=0 to skip the warm start")
    check_has_stage(config)
    inputs, student, course = _prepare(campaign, out)
    with SearchContext.open(inputs, out, "train", on_progress) as context, contextlib.ExitStack() as stack:
        tide = EvolverTrainer(context, student, inputs.adapter, stack)
        with ending(context, goal="training ended", done="training is done"):
            _warm_start(context, tide, course)
            if config.grpo.rounds:
                _graft_runs(context, inputs)
                score_seed(context)
                tide.check_prompt()
            for number in range(1, config.grpo.rounds + 1):
                tide.round(number)


def coevolve(campaign: Campaign, out: Path, on_progress: ProgressCallback | None) -> None:
    """The iterations are cut into one more stretch than there are rounds, with a round between each two."""
    config, iterations = campaign.train, campaign.search.iterations
    if (campaign.search.method, campaign.search.evolver) != ("evo2", "model"):
        raise BadInput(
            "coevolve trains the two roles of search.method evo2; use `evo2 search` for a plug-in or another method"
        )
    method = load_method(campaign.search)
    inputs, student, course = _prepare(campaign, out)
    with SearchContext.open(inputs, out, "coevolve", on_progress) as context, contextlib.ExitStack() as stack:
        tide = EvolverTrainer(context, student, inputs.adapter, stack)
        method.bind(context)

        def search(reserve: BudgetReserve, until: int) -> None:
            context.evolver_model.policy = context.evolver_model.load(tide.in_use())
            run_iterations(context, method, reserve, until)

        def learn_from_itself() -> None:
            try:
                (lessons := SftExamples()).read(context.run, campaign)
                tide.warm_start(evolver_sft_dataset(student, campaign, lessons))
            except NoSftData as cause:
                context.warn(f"there was no warm start: {cause}")

        def iterate(reserve: BudgetReserve) -> None:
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
            except ZeroAdvantageError as flat:
                context.warn(f"training stopped, and the search went on with the last good adapter: {flat}")
            search(reserve, iterations)

        search_to_verdict(context, iterate, also=[config.grpo.rounds, config.grpo.flat_steps])


def _sources(campaign: Campaign, out: Path) -> list[Path]:
    """By a resume, a pattern such as `runs/*` matches the run itself."""
    return [path for path in dict.fromkeys(campaign.train.runs) if path.resolve() != out.resolve()]


def _warm_start(context: SearchContext, tide: EvolverTrainer, course: SftDataset | None) -> None:
    run, campaign = context.run, context.campaign
    names = [path.name for path in _sources(campaign, run.folder)]
    if course and tide.can_warm_start:
        run.state.teachers = names
        tide.warm_start(course)
    elif campaign.train.sft.epochs and set(names) - set(run.state.teachers):
        context.warn("training is past its warm start, so the runs added since teach nothing; use a new --out")


def _prepare(campaign: Campaign, out: Path) -> tuple[SearchInputs, Student, SftDataset | None]:
    """All that can be refused before a model is loaded or a run folder made."""
    inputs, student, lessons = (
        SearchInputs.load(campaign),
        Student(campaign, campaign.evolver_model, "evolver"),
        SftExamples(),
    )
    if not (runs := _sources(campaign, out)) or promoted(out):
        return inputs, student, None
    for path in runs:
        with RunStore(path) as run:
            lessons.read(run, campaign, inputs.barred)
    course = evolver_sft_dataset(student, campaign, lessons)
    return inputs, student, course if course.rows else None


def _graft_runs(context: SearchContext, inputs: SearchInputs) -> None:
    """Once, or a resumed step would meet another pool."""
    if context.run.state.grafted:
        return
    apart = []
    for number, path in enumerate(_sources(inputs.campaign, context.run.folder), 1):
        with RunStore(path) as source:
            seen = check_source(source, inputs.barred)
            if import_variants(context, source, f"r{number}"):
                note_seen(context.run, seen)
            else:
                apart.append(path.name)
    if apart:
        context.warn(
            f"{len(apart)} runs, such as {apart[0]}, give no parents: their executor, search tasks or limits differ"
        )
    context.run.state.grafted = True
