"""`evo2 compare`: evolvers side by side, each editing the same parents."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from evo2.config.campaign import Campaign
from evo2.config.models import EvolverConfig
from evo2.core.adapters import Adapter, read_adapter
from evo2.core.episode import Task
from evo2.core.errors import BadInput, Outage
from evo2.core.harness import Harness
from evo2.core.progress import ProgressCallback
from evo2.core.records import Interval, Node
from evo2.core.text import digest
from evo2.core.threads import parallel_map
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.hidden_paths import open_confined
from evo2.evaluate.stats import mean_interval
from evo2.search.context import SearchContext
from evo2.search.inputs import SearchInputs, check_adapter, check_rewards_are_scores
from evo2.search.prompting.evolver_model import EvolverModel
from evo2.search.seed import score_seed
from evo2.search.tree import Tree
from evo2.store.run import DATABASE, RunStore
from evo2.store.state import check_unchanged
from evo2.train.common import record_ending
from evo2.train.evolver.parents import add_parent, checked_parents, load_parent
from evo2.train.evolver.rewards import RewardScorer
from evo2.train.evolver.rollouts import score_edits
from evo2.train.evolver.sampling import sample_replies
from evo2.train.evolver.sft_examples import check_source
from evo2.train.records import EvolverScore, RolloutGroup, ScoredReply

PARENTS_AT_ONCE = 8
INVESTIGATION = {"turns", "tries", "investigation_tokens"}
"""The settings of the campaign's `evolver` that hold for all evolvers of a comparison."""


def compare(campaign: Campaign, out: Path, on_progress: ProgressCallback | None) -> None:
    check_rewards_are_scores(campaign)
    evolvers, inputs = _evolvers(campaign), SearchInputs.load(campaign)
    adapters = {name: read_adapter(config.adapter) for name, config in evolvers.items() if config.adapter}
    for name, config in evolvers.items():
        inputs.check_model(config, f"compare.evolvers.{name}")
    harnesses = _parents(campaign, inputs, list(adapters.values()))
    stored_tasks = _check_stored_run(campaign, out, adapters)
    with SearchContext.open(inputs, out, "compare", on_progress) as context:
        trained_tasks = {task for adapter in adapters.values() for task in adapter.tasks}
        scorer = RewardScorer(context, trained_tasks)
        by_id = {task.id: task for task in inputs.suite.tasks}
        tasks = [by_id[name] for name in stored_tasks if name in by_id] or scorer.tasks(0)
        names = [task.id for task in tasks]
        context.run.state.evolvers = _checked_settings(campaign, context.run, adapters, names)
        context.run.state.standings = []
        if trained_tasks.intersection(names):
            context.warn("rewards are measured on tasks that training saw; leave others over, and use a new --out")
        with record_ending(context, goal="the comparison ended", done="every evolver has edited every parent"):
            score_seed(context)
            parents = [context.scorer.score(add_parent(context, *each)) for each in harnesses.items()]
            groups: dict[str, list[RolloutGroup]] = {name: [] for name in evolvers}
            context.begin_phase("compare", lambda: (sum(map(len, groups.values())), len(evolvers) * len(parents)))
            for name, config in evolvers.items():
                with contextlib.closing(open_confined(inputs, config, f"compare.evolvers.{name}", out)) as model:
                    context.evolver_model = EvolverModel(context, config, model)
                    try:
                        context.evolver_model.start(adapters.get(name))
                        _edit_all(scorer, name, parents, tasks, groups[name])
                    finally:
                        context.evolver_model.unload()
            context.begin_phase("test")
            context.run.state.standings = [
                _summarise(scorer, name, groups[name], before).model_dump()
                for name, before in zip(groups, [[], *groups.values()], strict=False)
            ]
            context.run.state.parents = len(parents)


def _evolvers(campaign: Campaign) -> dict[str, EvolverConfig]:
    if campaign.search.edits == "adopt":
        raise BadInput("search.edits is adopt, and a comparison is of written edits; set it to write or any")
    trained = campaign.evolver_model
    if not (campaign.compare.evolvers or trained.adapter):
        raise BadInput("there is nothing to compare; give evolver.adapter, or name evolvers in compare.evolvers")
    limits = trained.model_dump(include=INVESTIGATION)
    named = {
        name: EvolverConfig.model_construct(**dict(config), **limits)
        for name, config in campaign.compare.evolvers.items()
    }
    return named or {"untrained": trained.model_copy(update={"adapter": None}), "trained": trained}


def _parents(campaign: Campaign, inputs: SearchInputs, adapters: Sequence[Adapter]) -> dict[str, Harness]:
    """Load the parents, by source. A run stands for its scored variants, without those that were trained on."""
    for adapter in adapters:
        check_adapter(adapter, inputs.barred)
    seen = {digest for adapter in adapters if adapter.card for digest in adapter.card.harnesses}
    found: dict[str, Harness] = {}
    for source in campaign.compare.parents or [campaign.harness]:
        if Path(source, DATABASE).exists():
            with RunStore(source) as run:
                check_source(run, inputs.barred)
                tree = Tree(run)
                found |= {f"{source}, {n.id}": tree.harness(n) for n in tree.scored() if n.harness not in seen}
        else:
            found[source] = load_parent(inputs, source)
            if found[source].digest in seen:
                raise BadInput(f"{source} was a parent in training; give harnesses it never saw in compare.parents")
    if not found:
        raise BadInput("every variant in compare.parents was a parent in training; give harnesses that it never saw")
    return checked_parents(inputs, found)


def _check_stored_run(campaign: Campaign, out: Path, adapters: dict[str, Adapter]) -> list[str]:
    """Return the reward tasks of a comparison that has scored edits, and refuse other evolvers before it is touched."""
    if not (out / DATABASE).exists():
        return []
    with RunStore(out) as run:
        if run.state.kind != "compare" or not (groups := run.records(RolloutGroup, "group")):
            return []
        _checked_settings(campaign, run, adapters, groups[0].tasks)
        return groups[0].tasks


def _checked_settings(
    campaign: Campaign, run: RunStore, adapters: dict[str, Adapter], tasks: list[str]
) -> dict[str, str]:
    """Return a digest for each evolver. Replies are stored by name, so raise BadInput if a name changed its meaning."""
    known = dict(run.state.evolvers)
    for name, config in _evolvers(campaign).items():
        own = config.model_dump(include={"model", "command", "max_tokens", "params", "context_tokens"})
        own |= config.model_dump(include=INVESTIGATION) if config.turns else {}
        shared = campaign.compare.samples, campaign.train.reward.model_dump(), campaign.search.edits, tasks
        now = digest(own, name in adapters and adapters[name].id, shared)
        if name in known and run.record_keys(f"reply/{digest(name)[:8]}"):
            key = f"setting for compare.evolvers.{name}"
            check_unchanged(run.folder, {key: known[name]}, {key: now})
        known[name] = now
    return known


def _edit_all(
    scorer: RewardScorer, name: str, parents: Sequence[Node], tasks: list[Task], groups: list[RolloutGroup]
) -> None:
    """Append a group for each parent to `groups`, which the progress line counts as it grows."""
    context, run = scorer.context, scorer.context.run

    def edit(parent: Node) -> RolloutGroup:
        key = f"{digest(name)[:8]}/{parent.id}"
        if stored := run.record(RolloutGroup, f"group/{key}"):
            return stored
        keys = [f"reply/{key}/{index}" for index in range(context.campaign.compare.samples)]
        prompt, policy = context.prompt_builder.proposer(0, parent), context.evolver_model.policy
        sample_replies(context, prompt, keys, policy)
        samples = score_edits(scorer, parent, keys, tasks)
        if any(sample.reward is None for sample in samples):
            raise Outage(f"an edit to {parent.id} could not be scored")
        group = RolloutGroup(step=0, kind="a", base=parent.id, tasks=[task.id for task in tasks], samples=samples)
        run.save_record(f"group/{key}", group)
        return group

    for start in range(0, len(parents), PARENTS_AT_ONCE):
        groups += parallel_map(edit, parents[start : start + PARENTS_AT_ONCE])


def _summarise(scorer: RewardScorer, name: str, groups: list[RolloutGroup], before: list[RolloutGroup]) -> EvolverScore:
    def means(of: list[RolloutGroup], measure: Callable[[ScoredReply], float]) -> list[float]:
        return [fmean(map(measure, group.samples)) for group in of]

    def estimate(values: Sequence[float], ends: tuple[float, float] | None = None) -> Interval:
        return mean_interval([[value] for value in values], [1], scorer.context.campaign.seed, ends)

    def share(measure: Callable[[float], bool]) -> Interval:
        return estimate(means(groups, lambda sample: sample.gain is not None and measure(sample.gain)), (0, 1))

    rewards, earlier = (means(each, lambda sample: sample.reward or 0) for each in (groups, before or groups))
    differences = [new - old for new, old in zip(rewards, earlier, strict=True)]
    return EvolverScore(
        name=name,
        replies=sum(len(group.samples) for group in groups),
        faults=Counter(sample.fault for group in groups for sample in group.samples if sample.fault),
        valid=share(lambda gain: True),
        harmless=share(lambda gain: gain >= 0),
        better=share(lambda gain: gain > 0),
        reward=estimate(rewards),
        held_out_gain=_held_out_gain(scorer, groups) if scorer.context.split.test else None,
        reward_over_previous=estimate(differences) if before else None,
    )


def _held_out_gain(scorer: RewardScorer, groups: list[RolloutGroup]) -> Interval:
    """Test each parent's best edit. A parent with no edit that gained stays as it is, which counts as a gain of 0."""
    context, tasks, table = scorer.context, scorer.context.split.test, []
    sizes = Counter(task.group for task in tasks)
    for group in groups:
        best, sums = max(group.samples, key=lambda sample: sample.gain or 0), dict.fromkeys(sizes, 0.0)
        if (best.gain or 0) > 0:
            draft = scorer.draft(context.tree[group.base], best.edit)
            old, new = map(task_scores, context.evaluator.score_all([draft.before, draft.harness], tasks))
            for task in tasks:
                sums[task.group] += new[task.id] - old[task.id]
        table.append(list(sums.values()))
    return mean_interval(table, list(sizes.values()), context.campaign.seed)
