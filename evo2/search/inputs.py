"""The inputs of a search, a training run or a comparison, checked before anything is spent."""

import dataclasses
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from evo2.config.campaign import Campaign
from evo2.config.search import CONTROLS, SCALING
from evo2.core.adapters import Adapter, read_adapter
from evo2.core.episode import Task
from evo2.core.errors import BadInput, one_line
from evo2.core.secrets import check_no_secret
from evo2.core.text import Json
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.outcome_table import OutcomeTable, read_outcomes
from evo2.evaluate.stats import FEWEST_GROUPS, groups_for_margin
from evo2.evaluate.unfit_tasks import UnfitTasks
from evo2.search.edits.merge import merge
from evo2.search.objective import Objective, load_objective
from evo2.search.prompting.templates import PromptTemplates
from evo2.search.strategies.library import load_strategies
from evo2.search.strategies.strategy import Strategy
from evo2.search.weighted_sample import stored_weights
from evo2.store.run import RunStore
from evo2.suites.base import unfiltered
from evo2.suites.split import NO_SEARCH_TASKS, Split, split_tasks

SENSITIVE = (
    "the test tasks were picked because harnesses differ on them; on the whole suite a gain may shrink or vanish"
)


@dataclass(frozen=True)
class SearchInputs(RunInputs):
    split: Split
    objective: Objective
    barred: set[str]
    """The select and test tasks, and those related to them. Nothing that shapes a variant may have seen these."""
    strategies: list[Strategy]
    prompts: PromptTemplates
    adapter: Adapter | None
    table: OutcomeTable | None
    warnings: list[str]

    @classmethod
    def load(cls, campaign: Campaign) -> "SearchInputs":
        return cls.of(RunInputs.load(campaign))

    @classmethod
    def of(cls, inputs: RunInputs, **more: Any) -> Self:
        """Load and check what a search needs beyond `inputs`. `more` are the fields that a subclass adds."""
        campaign = inputs.campaign
        inputs.check_model(campaign.evolver_model, campaign.evolver_section)
        check_source_is_shareable(inputs)
        split = split_tasks(inputs.suite.tasks, campaign.tasks, campaign.seed)
        if not split.search:
            raise BadInput(NO_SEARCH_TASKS)
        given, barred = load_strategies(campaign.search), split.barred(unfiltered(inputs.suite).tasks)
        inputs.check_models()
        inputs.check_held_out(barred)
        adapter = read_adapter(path) if (path := campaign.evolver_model.adapter) else None
        if adapter:
            check_adapter(adapter, barred)
        strategies = [strategy for strategy in given if barred.isdisjoint(strategy.about.tasks)]
        config = campaign.search
        needs_patch = config.method == "random" or (config.edits == "adopt" and config.method not in SCALING)
        if needs_patch and not any(merge(inputs.harness.files, each.before, each.after) for each in strategies):
            what = "search.method is random" if config.method == "random" else "search.edits is adopt"
            raise BadInput(f"{what}, but no library patch fits this harness; change that, or see search.library")
        table, warnings = _read_table(config.racing.outcomes, inputs, split)
        warnings += [SENSITIVE] * split.is_sensitive
        if left_out := len(given) - len(strategies):
            warnings.append(f"{left_out} library entries are left out: this campaign's held-out tasks shaped them")
        warnings += _too_few_test_tasks(split, config.cost_margin)
        objective, prompts = load_objective(config), PromptTemplates(config.prompts)
        added = split, objective, barred, strategies, prompts, adapter, table, warnings
        return cls(campaign, inputs.harness, inputs.suite, *added, **more)

    def learnt_from(self) -> set[str]:
        """Return the tasks that shaped a library entry, an adapter or the agent's Experience."""
        adapters = [read_adapter(each.adapter) for each in self.campaign.executors.values() if each.adapter]
        sources = [each.tasks for each in filter(None, [*adapters, self.adapter])]
        return set(self.experience_tasks).union(*sources, *(each.about.tasks for each in self.strategies))


def _too_few_test_tasks(split: Split, margin: float | None) -> list[str]:
    groups = len({task.group for task in split.test})
    if margin is not None and groups < (needed := max(FEWEST_GROUPS, groups_for_margin(margin))):
        return [
            f"{groups} unrelated test tasks cannot show that the score falls by less than search.margin; "
            f"raise tasks.split.test to {needed} or more, or raise the margin"
        ]
    return [f"{groups} unrelated test tasks are too few to show any gain; raise tasks.split.test"] * (
        groups < FEWEST_GROUPS
    )


def check_rewards_are_scores(campaign: Campaign) -> None:
    """Refuse to train or compare evolvers that are asked to save cost, since they are rewarded for score."""
    if campaign.search.cost_margin is not None:
        raise BadInput("evolvers are trained and compared on score, not on cost; set search.objective to score")


def check_source_is_shareable(inputs: RunInputs) -> None:
    if inputs.campaign.search.method not in CONTROLS:
        check_no_secret(inputs.harness.files, inputs.campaign.not_secret, "sent to the evolver")


def _read_table(path: Path | None, inputs: RunInputs, split: Split) -> tuple[OutcomeTable | None, list[str]]:
    if not path:
        return None, []
    table = read_outcomes(path)
    warnings = table.mismatch([task.id for task in unfiltered(inputs.suite).tasks], path.name)
    scores = table.on([task.id for task in split.search]).scores
    if not np.any(np.fmax.reduce(scores, initial=0) > np.fmin.reduce(scores, initial=1)):
        warnings.append(f"the systems of {path.name} differ on no search task, so it tells racing little")
    return table, warnings


def note_seen(run: RunStore, tasks: Iterable[str]) -> None:
    """Record that these tasks have shaped the run, so that no campaign that builds on it may hold them out."""
    run.state.tasks_seen = sorted({*run.state.tasks_seen, *tasks})


def as_shown(task: Task) -> Json:
    """Return what a prompt may show of a task. It is stored, so that training can read a run without its suite."""
    shown = {"id": task.id, "instruction": task.instruction, "public": task.public, "limits": dict(task.limits)}
    return shown | {"workspace": list(task.workspace)}


def check_adapter(adapter: Adapter, barred: Collection[str]) -> None:
    if spoiled := sorted(set(adapter.tasks).intersection(barred)):
        raise BadInput(
            f"the adapter {adapter.folder} was trained on {len(spoiled)} tasks that this campaign holds out, such as "
            f"{spoiled[0]}; use the training campaign's tasks.split and random seed, or other tasks"
        )


def _with_sampled_test(inputs: SearchInputs, run: RunStore) -> Split:
    """Return the split, with the test tasks that the run has drawn by an outcome table if it has."""
    if not (weights := stored_weights(run)):
        return inputs.split
    split = dataclasses.replace(inputs.split, test=[task for task in inputs.suite.tasks if task.id in weights])
    if spoiled := sorted(split.barred(unfiltered(inputs.suite).tasks) & inputs.learnt_from()):
        raise BadInput(
            f"{run.folder} holds out {spoiled[0]} for its verdict, and a library entry or an adapter has learnt from "
            "it; leave that out, or choose a new --out"
        )
    return split


def without_unfit(inputs: SearchInputs, run: RunStore) -> tuple[Split, list[str]]:
    """Return the split without the tasks that `evo2 tasks check` found unfit, and any warning about them.

    The search and select tasks are fixed at the first start, or scores would not be comparable. A test task leaves
    whenever it is found unfit: the check sees no variant, so it cannot favour one.
    """
    campaign, split = inputs.campaign, _with_sampled_test(inputs, run)
    findings = UnfitTasks(campaign, inputs.suite.protocol)

    def unfit(tasks: list[Task]) -> list[str]:
        return findings.unfit(tasks) if campaign.tasks.skip_broken else []

    if (skipped := run.state.skipped) is None:
        skipped = unfit(split.search + split.select)
    skipped_test = sorted({*run.state.skipped_test, *unfit(split.test)})
    names = {*skipped, *skipped_test}
    search, select, test = ([task for task in side if task.id not in names] for side in split.sides().values())
    if not search or (split.test and not test):
        side = "test" if search else "search"
        raise BadInput(f"`evo2 tasks check` found every {side} task unfit; fix them, or set tasks.skip_broken=false")
    run.state.skipped, run.state.skipped_test = skipped, skipped_test
    listed = one_line(", ".join(sorted(names)), 200)
    warnings = [f"{len(names)} tasks that `evo2 tasks check` found unfit are skipped: {listed}"] if names else []
    return dataclasses.replace(split, search=search, select=select, test=test), warnings
