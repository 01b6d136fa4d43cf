"""Measuring an edit against its base on the same tasks, and turning that into a reward for each role."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean

from evo2.config.training import RewardConfig
from evo2.core.episode import Task
from evo2.core.errors import Outage
from evo2.core.files import changes_between
from evo2.core.harness import Harness
from evo2.core.records import EditFault, Node, Trial
from evo2.core.threads import parallel_map
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.unfit_tasks import UnfitTasks
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.edits.coverage import edit_coverage
from evo2.search.inputs import note_seen
from evo2.train.evolver.sampling import answer_draft
from evo2.train.records import TrainStep


@dataclass(frozen=True)
class EditOutcome:
    """With neither a fault nor a gain, the edit is unscored."""

    fault: EditFault | None = None
    gain: float | None = None
    ran: bool = False
    touched: Collection[str] = ()
    changed_tasks: Sequence[str] = ()
    fails_all: bool = False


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
    # Breaking a harness that already fails loses nothing, and GRPO would learn to do that to escape `no_op`.
    return min(outcome.gain, -config.no_op) if outcome.fails_all else outcome.gain + config.named_files * bonus


def reflector_reward(outcome: EditOutcome) -> float | None:
    """Return the gain of the edit that carried out the directive. A failed edit changes nothing, and so earns 0."""
    if outcome.fault or outcome.gain is None:
        return 0.0 if outcome.fault else None
    return outcome.gain if outcome.ran or outcome.gain < 0 else 0.0


def change_chances(steps: Sequence[TrainStep]) -> dict[str, float]:
    """Estimate how often a group's edits change each task's score. A task that none changes tells no two apart."""
    drawn, changed = Counter[str](), Counter[str]()
    for group in (group for step in steps for group in step.groups):
        if tasks := {task for sample in group.samples for task in sample.changed_tasks}:
            drawn.update(group.tasks)
            changed.update(tasks)
    return {task: (changed[task] + 0.5) / (count + 1) for task, count in drawn.items()}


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
        self._checked: set[tuple[str, str]] = set()
        """The edits that have passed their checks, as digests before and after. A policy often repeats one."""

    def tasks(self, step: int) -> list[Task]:
        """Draw a step's reward tasks, and record them among the tasks that have shaped the run."""
        rng, count = self.context.rng("reward tasks", step), min(self.config.tasks, len(self._pool))
        if chances := change_chances(self.context.run.records(TrainStep, "step")[: max(0, step - 1)]):
            # Efraimidis and Spirakis's weighted draw without replacement.
            tasks = sorted(self._pool, key=lambda task: rng.expovariate(chances.get(task.id, 0.5)))[:count]
        else:
            tasks = rng.sample(self._pool, count)
        note_seen(self.context.run, (task.id for task in tasks))
        return tasks

    def draft(self, base: Node, key: str) -> Draft:
        """Apply a stored reply. It gets no recovery, as the reward is for the sampled tokens. Raises EditError."""
        call, draft = answer_draft(self.context, base, key)
        draft.take(call, extract=False)
        return draft

    def outcomes(self, base: Node, keys: Collection[str], tasks: Sequence[Task]) -> list[EditOutcome]:
        """Score each reply's edit, and equal edits once. Raises Outage if the base or all valid edits are unscored."""
        drafts: list[Draft | EditOutcome] = []
        for key in keys:
            try:
                drafts.append(self.draft(base, key))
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
            if (edit := (draft.before.digest, draft.harness.digest)) not in self._checked:
                draft.check()
                self._checked.add(edit)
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
        old_scores, new_scores = task_scores(before), task_scores(after)
        gain = round(fmean(new_scores.values()) - fmean(old_scores.values()), 9)
        if coverage.trials and not (gain or coverage.other_calls or coverage.other_answers):
            return EditOutcome("no_op")
        changed = [task for task, score in new_scores.items() if score != old_scores[task]]
        touched, fails_all = list(changes_between(*files)), not any(new_scores.values())
        return EditOutcome(None, gain, coverage.ran == "yes", touched, changed, fails_all)
