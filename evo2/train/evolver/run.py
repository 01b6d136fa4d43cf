"""`evo2 train` and `evo2 coevolve`."""

from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.adapters import promoted
from evo2.core.errors import BadInput
from evo2.core.progress import ProgressCallback
from evo2.search.context import SearchContext
from evo2.search.inputs import SearchInputs, check_rewards_are_scores
from evo2.search.loop import run_iterations
from evo2.search.methods import load_method
from evo2.search.reserve import BudgetReserve
from evo2.search.run import search_to_verdict
from evo2.search.seed import score_seed
from evo2.store.run import RunStore
from evo2.train.common import SftDataset, ZeroAdvantageError, check_has_stage, record_ending
from evo2.train.evolver.import_variants import import_runs
from evo2.train.evolver.parents import add_parent, checked_parents, load_parent
from evo2.train.evolver.sft_examples import SftExamples
from evo2.train.evolver.sft_mix import NoSftData, evolver_sft_dataset
from evo2.train.evolver.trainer import EvolverTrainer
from evo2.train.student import Student


def train(campaign: Campaign, out: Path, on_progress: ProgressCallback | None) -> None:
    config = campaign.train
    if config.sft.epochs and not _sources(campaign, out):
        raise BadInput("there is no run to learn from; name some, or set train.sft.epochs=0 to skip the warm start")
    check_has_stage(config)
    inputs, student, dataset = _load_inputs(campaign, out)
    parents = checked_parents(inputs, {source: load_parent(inputs, source) for source in config.parents})
    with SearchContext.open(inputs, out, "train", on_progress) as context:
        trainer = EvolverTrainer(context, student)
        with record_ending(context, goal="training ended", done="training is done"):
            _warm_start(context, trainer, dataset)
            if config.grpo.rounds:
                import_runs(context, _sources(campaign, out))
                score_seed(context)
                for source, harness in parents.items():
                    add_parent(context, source, harness)
                trainer.check_prompt()
            for number in range(1, config.grpo.rounds + 1):
                trainer.run_round(number)


def coevolve(campaign: Campaign, out: Path, on_progress: ProgressCallback | None) -> None:
    """Run a search, and pause it at even intervals for each round of training."""
    config, iterations = campaign.train, campaign.search.iterations
    if (campaign.search.method, campaign.search.evolver) != ("evo2", "model"):
        raise BadInput("coevolve trains the model evolver of search.method evo2; use `evo2 search` for any other")
    if config.parents:
        raise BadInput("coevolve trains on its own search's variants; remove train.parents, or use `evo2 train`")
    method = load_method(campaign.search)
    inputs, student, dataset = _load_inputs(campaign, out)
    with SearchContext.open(inputs, out, "coevolve", on_progress) as context:
        trainer = EvolverTrainer(context, student)
        method.bind(context)

        def search(reserve: BudgetReserve, until: int) -> None:
            context.evolver_model.policy = context.evolver_model.load(trainer.checkpoints.adapter())
            run_iterations(context, method, reserve, until)

        def warm_start_from_own_search() -> None:
            try:
                (examples := SftExamples()).read(context.run, campaign)
                trainer.checkpoints.warm_start(evolver_sft_dataset(student, campaign, examples))
            except NoSftData as cause:
                context.warn(f"there was no warm start: {cause}")

        def iterate(reserve: BudgetReserve) -> None:
            trainer.check_prompt()
            _warm_start(context, trainer, dataset)
            rounds = config.grpo.rounds
            try:
                for number in range(1, max(1, rounds) + 1):
                    search(reserve, -(-iterations * number // (max(1, rounds) + 1)))
                    reserve.hold()
                    if config.sft.epochs and trainer.can_warm_start:
                        warm_start_from_own_search()
                    if rounds:
                        trainer.run_round(number, reserve.hold)
            except ZeroAdvantageError as flat:
                context.warn(f"training stopped, and the search went on with the last good adapter: {flat}")
            search(reserve, iterations)

        search_to_verdict(context, iterate, also=[config.grpo.rounds, config.grpo.flat_steps])


def _sources(campaign: Campaign, out: Path) -> list[Path]:
    """Return the runs to learn from, without this one, which a pattern such as `runs/*` matches on a resume."""
    return [path for path in dict.fromkeys(campaign.train.runs) if path.resolve() != out.resolve()]


def _warm_start(context: SearchContext, trainer: EvolverTrainer, dataset: SftDataset | None) -> None:
    run, campaign = context.run, context.campaign
    names = [path.name for path in _sources(campaign, run.folder)]
    if dataset and trainer.can_warm_start:
        run.state.teachers = names
        trainer.checkpoints.warm_start(dataset)
    elif campaign.train.sft.epochs and set(names) - set(run.state.teachers):
        context.warn("training is past its warm start, so the runs added since teach nothing; use a new --out")


def _load_inputs(campaign: Campaign, out: Path) -> tuple[SearchInputs, Student, SftDataset | None]:
    """Load the inputs, with every check that can be made before a model is loaded or a run folder exists."""
    check_rewards_are_scores(campaign)
    inputs, student = SearchInputs.load(campaign), Student(campaign, campaign.evolver_model, "evolver")
    if not (runs := _sources(campaign, out)) or promoted(out):
        return inputs, student, None
    examples = SftExamples()
    for path in runs:
        with RunStore(path) as run:
            examples.read(run, campaign, inputs.barred)
    dataset = evolver_sft_dataset(student, campaign, examples)
    return inputs, student, dataset if dataset.rows else None
