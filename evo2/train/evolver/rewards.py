"""Measuring an edit against its base on the same tasks, and turning that into a reward for each role."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean

from evo2.config.training import RewardConfig
from evo2.core.episode import Task
from evo2.core.errors import Outage
from evo2.core.files import changes_between
from evo2.core.harness import Harness
from evo2.core.records import EditFault, EvolverCall, Node, Trial
from evo2.core.threads import parallel_map
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.unfit_tasks import UnfitTasks
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.edits.coverage import edit_coverage
from evo2.search.inputs import note_seen


@dataclass(frozen=True)
class EditOutcome:
    """With neither a fault nor a gain, the edit is unscored."""

    fault: EditFault | None = None
    gain: float | None = None
    ran: bool = False
    touched: Collection[str] = ()


def penalty(config: RewardConfig, fault: str) -> float:
    """Return the reward for a fault. A truncated, forbidden or leaking reply costs as much as a malformed one."""
    return -float(getattr(config, fault, config.malformed))


def proposer_reward(config: RewardConfig, outcome: EditOutcome, directive: str, files: Collection[str]) -> float | None:
    """Return the gain, with a bonus for editing those of the base's `files` that the directive names, if any."""
    if outcome.fault or outcome.gain is None:
        return penalty(config, outcome.fault) if outcome.fault else None
    words = {word.strip(".") for word in re.findall(r"[\w./+@-]+", directive)}
    named = [path for path in {*files, *outcome.touched} if not words.isdisjoint([path, path.rpartition("/")[2]])]
    bonus = fmean(1 if path in outcome.touched else -1 for path in named) if named else 0
    return outcome.gain + config.named_files * bonus


def reflector_reward(outcome: EditOutcome) -> float | None:
    """Return the gain of the edit that carried out the directive. A failed edit changes nothing, and so earns 0."""
    if outcome.fault or outcome.gain is None:
        return 0.0 if outcome.fault else None
    return outcome.gain if outcome.ran or outcome.gain < 0 else 0.0


class RewardScorer:
    """Scores edits on tasks, or else repeats, outside the search, since a parent was chosen for its search score."""

    def __init__(self, context: SearchContext, trained_tasks: Collection[str] = ()) -> None:
        self.context, campaign, suite = context, context.campaign, context.inputs.suite
        self.config = config = campaign.train.reward
        taken = context.split.barred(suite.tasks) | {task.id for task in context.split.search}
        spare = sorted((task for task in suite.tasks if task.id not in taken), key=lambda task: task.id)
        unfit = UnfitTasks(campaign, suite.protocol).unfit(spare) if campaign.tasks.skip_broken else []
        spare = [task for task in spare if task.id not in unfit]
        if len(fresh := [task for task in spare if task.id not in trained_tasks]) >= config.tasks:
            spare = fresh
        self._first_repeat = 0 if len(spare) >= config.tasks else campaign.tasks.repeats
        pool = list(context.split.search) if self._first_repeat else spare
        context.rng("reward pool").shuffle(pool)
        self._pool = pool[: config.pool and max(config.pool, config.tasks)]

    def tasks(self, step: int) -> list[Task]:
        """Draw a step's reward tasks, and record them among the tasks that have shaped the run."""
        tasks = self.context.rng("reward tasks", step).sample(self._pool, min(self.config.tasks, len(self._pool)))
        note_seen(self.context.run, (task.id for task in tasks))
        return tasks

    def draft(self, base: Node, call: EvolverCall) -> Draft:
        """Apply a reply with no recovery, since the reward is for the tokens that were sampled. Raises EditError."""
        draft = Draft.on(self.context, self.context.tree.harness(base))
        draft.take(call, extract=False)
        return draft

    def outcomes(self, base: Node, calls: Sequence[EvolverCall], tasks: Sequence[Task]) -> list[EditOutcome]:
        """Score each reply's edit, and equal edits once. Raises Outage if the base or all valid edits are unscored."""
        drafts: list[Draft | EditOutcome] = []
        for call in calls:
            try:
                drafts.append(self.draft(base, call))
            except EditError as error:
                drafts.append(EditOutcome(error.fault))
        distinct = {draft.harness.digest: draft for draft in drafts if isinstance(draft, Draft)}
        before = self._trials(self.context.tree.harness(base), tasks) if distinct else []
        results = parallel_map(lambda draft: self._measure(draft, before, tasks), distinct.values())
        found = dict(zip(distinct, results, strict=True))
        outages = [each for each in found.values() if isinstance(each, Outage)]
        if outages and not any(isinstance(each, EditOutcome) and each.gain is not None for each in found.values()):
            raise outages[0]
        outcomes = {digest: each if isinstance(each, EditOutcome) else EditOutcome() for digest, each in found.items()}
        return [outcomes[draft.harness.digest] if isinstance(draft, Draft) else draft for draft in drafts]

    def _trials(self, harness: Harness, tasks: Sequence[Task]) -> list[Trial]:
        return self.context.evaluator.score_all([harness], tasks, self._first_repeat)[0]

    def _measure(self, draft: Draft, before: list[Trial], tasks: Sequence[Task]) -> EditOutcome | Outage:
        try:
            draft.check()
            after = self._trials(draft.harness, tasks)
        except EditError as error:
            return EditOutcome(error.fault)
        except Outage as outage:
            if outage.lasting:
                raise
            return outage
        run, files = self.context.run, (draft.before.files, draft.harness.files)
        traces = [(run.trace(old), run.trace(new)) for old, new in zip(before, after, strict=True)]
        coverage = edit_coverage(*files, traces, run.state.self_divergence or 0)
        gain = round(fmean(task_scores(after).values()) - fmean(task_scores(before).values()), 9)
        if coverage.trials and not (gain or coverage.other_calls or coverage.other_answers):
            return EditOutcome("no_op")
        return EditOutcome(None, gain, coverage.ran == "yes", list(changes_between(*files)))
