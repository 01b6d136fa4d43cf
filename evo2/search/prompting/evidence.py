"""What the evolver is shown about a variant, all from search tasks. Users' templates read these attribute names."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean

from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.records import Cost, Node, Trace, Trial
from evo2.evaluate.comparison import fixed_and_broken
from evo2.evaluate.evaluator import task_scores
from evo2.search.edits.coverage import EditCoverage, edit_coverage, first_difference
from evo2.search.objective import saving
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.traces.failures import failure_cause
from evo2.traces.metrics import ToolCallStats, tool_call_stats
from evo2.traces.timeline import timeline
from evo2.traces.transcript import TranscriptEntry, shorten, transcript_entries, without_shared_opening


@dataclass(frozen=True)
class TrialExample:
    """One trial, as a conversation."""

    title: str
    task: Task
    trial: Trial
    entries: list[TranscriptEntry]
    answer: dict[str, str]
    diff: str
    output: str
    key_calls: tuple[int, ...] = ()
    """Calls to show in full, such as the one where a child parts from its parent."""

    @classmethod
    def of(cls, title: str, task: Task, trial: Trial, trace: Trace, key_calls: tuple[int, ...] = ()) -> "TrialExample":
        diff = trace.diff or trace.patch or ""
        return cls(title, task, trial, transcript_entries(trace), trace.answer, diff, trace.output.strip(), key_calls)

    @property
    def turns(self) -> list[tuple[str, str]]:
        return [(entry.label, entry.text) for entry in self.entries]

    def transcript(self, chars: int, shown: set[str]) -> str:
        """Return the conversation in `chars` characters. `shown` holds the opening lines of earlier examples."""
        return shorten(without_shared_opening(self.entries, shown), chars, self.key_calls)


@dataclass(frozen=True)
class Cause:
    """Why a variant fails some tasks."""

    name: str
    tasks: list[str]
    inherited: list[str]
    """Tasks that it has not run, and that its nearest ancestor to run them failed in this way."""
    times_aimed: int
    """How many iterations have aimed at this cause."""

    @property
    def priority(self) -> float:
        return (len(self.tasks) + len(self.inherited)) / (1 + self.times_aimed)


@dataclass(frozen=True)
class Evaluation:
    score: float
    trials: int
    calls_per_task: float
    tokens_per_task: float
    cost: Cost
    """The total over all the trials."""
    cut_off_replies: int
    conduct: ToolCallStats
    causes: list[Cause]
    """The one that costs the most tasks comes first."""
    not_run: int
    """How many search tasks it has not run."""
    failure_texts: list[str]
    examples: list[TrialExample]
    """The most telling first: one of each cause of failure, then a success, then more failures."""
    executed_lines: dict[str, int]
    """How many lines of each Python file ran."""
    opening: str
    """The text of one trial's first request."""

    @property
    def failures(self) -> list[tuple[str, int]]:
        return [(cause.name, len(cause.tasks)) for cause in self.causes if cause.tasks]


@dataclass(frozen=True)
class Comparison:
    """A variant beside its parent, on the tasks that both ran."""

    tasks: int
    before: float
    after: float
    fixed: list[str]
    broken: list[str]
    aims: list[str]
    """Those of these tasks that the edit aimed at."""
    inherited_fixed: list[str]
    inherited_broken: list[str]
    """Of the tasks that the parent has not run, against its nearest ancestor that has."""
    failures_not_run: int
    passes_not_run: int
    """These two count the parent's outcomes, own or inherited, on tasks that the child has not run."""
    cost: str
    """A sentence on how the cost of a task changed."""
    mechanism: EditCoverage
    examples: list[TrialExample]


@dataclass(frozen=True)
class PastEdit:
    """An edit that has been tried on the variant `on`. `made` is the new variant, or None if it was refused."""

    on: str
    made: str | None
    reason: str
    result: str


MAX_EXAMPLES = 8
MAX_PAST_EDITS = 50


class Evidence:
    def __init__(self, run: RunStore, tree: Tree, tasks: Sequence[Task], until: float = math.inf) -> None:
        """Iterations from `until` on are left out, to show a past one what it could have known."""
        self._run, self._tree, self._until = run, tree, until
        self.tasks = {task.id: task for task in tasks}
        self._is_for_cost = run.state.config.search.cost_margin is not None
        self._causes: dict[tuple[str, str, int], str] = {}

    def evaluation(self, node: Node, rng: random.Random, aim: str = "") -> Evaluation:
        """Summarise a variant's trials. `rng` varies the examples, and failures with the cause `aim` come first.

        With cost as the objective, the examples begin with the most expensive trial and the median one.
        """
        trials, inherited = self._tree.trials(node), self.inherited(node)
        rng.shuffle(trials)
        cut_off, texts, tool_stats, executed, opening = 0, [], [], defaultdict(set), ""
        cost = Cost()
        for trial in trials:
            trace = self._run.trace(trial)
            parsed = timeline(trace)
            is_cut = sum(turn.reply.truncated for turn in parsed.turns)
            tool_stats.append(tool_call_stats(parsed, self.tasks[trial.task].expected_tools, strictly=True))
            cut_off += is_cut
            cost = sum((call.cost for call in trace.calls), cost)
            opening = opening or "\n".join(message.text for turn in parsed.turns[:1] for message in turn.heard)
            for path, lines in trace.lines.items():
                executed[path].update(lines)
            if trial.score != 1:
                cause = self._causes.setdefault(_key(trial), failure_cause(trial, trace, parsed))
                texts.append(f"{cause}\n{trial.feedback}\n{trace.output[-500:]}{' cut off' * is_cut}")
        causes = self.causes(node)
        failed = [trial for trial in trials + [trial for _, trial in inherited] if trial.score != 1]
        groups = [[trial for trial in failed if self.cause(trial) == cause.name] for cause in causes]
        aimed = [trial for trial in failed if self.cause(trial) == aim][:2]
        varied = [trial for each in zip_longest(*groups) for trial in each if trial and trial not in aimed]
        failed, passed = aimed + varied, [trial for trial in trials if trial.score == 1][:1]
        owners = {trial.harness: owner for owner, trial in inherited}
        shown = [*failed[:3], *passed, *failed[3:]]
        if self._is_for_cost:
            by_cost = sorted(trials, key=lambda trial: (trial.usd, trial.tokens), reverse=True)
            costly = [*by_cost[:1], *by_cost[len(by_cost) // 2 :][:1], *by_cost[1:3]]
            shown = list({_key(trial): trial for trial in [*costly, *shown]}.values())

        def title(trial: Trial) -> str:
            owner = owners.get(trial.harness)
            what = f"Failed by {owner.id}, and not run since" if owner else "Passed" if trial.score == 1 else "Failed"
            return what + f" ({trial.calls} calls, {trial.tokens:,} tokens)" * self._is_for_cost

        return Evaluation(
            score=fmean(task_scores(trials).values() or [0]),
            trials=len(trials),
            calls_per_task=fmean([trial.calls for trial in trials] or [0]),
            tokens_per_task=fmean([trial.tokens for trial in trials] or [0]),
            cost=cost,
            cut_off_replies=cut_off,
            conduct=sum(tool_stats, ToolCallStats()),
            causes=causes,
            not_run=len(self.tasks) - len({trial.task for trial in trials}),
            failure_texts=texts,
            examples=[self._example(title(each), each) for each in shown[:MAX_EXAMPLES]],
            executed_lines={path: len(lines) for path, lines in executed.items()},
            opening=opening,
        )

    def inherited(self, node: Node) -> list[tuple[Node, Trial]]:
        """Return, for each search task that the node has not run, the trials of its nearest ancestor that has."""
        found: list[tuple[Node, Trial]] = []
        known = {trial.task for trial in self._tree.trials(node)}
        for ancestor in reversed(self._tree.ancestry(node.id)[:-1]):
            if len(known) < len(self.tasks):
                found += [(ancestor, trial) for trial in self._tree.trials(ancestor) if trial.task not in known]
                known |= {trial.task for _, trial in found}
        return found

    def cause(self, trial: Trial) -> str:
        if _key(trial) not in self._causes:
            trace = self._run.trace(trial)
            self._causes[_key(trial)] = failure_cause(trial, trace, timeline(trace))
        return self._causes[_key(trial)]

    def causes(self, node: Node) -> list[Cause]:
        own, inherited = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for found, trials in ((own, self._tree.trials(node)), (inherited, [each for _, each in self.inherited(node)])):
            for trial in trials:
                if trial.score != 1:
                    found[self.cause(trial)].add(trial.task)
        aimed = Counter(each.cause for each in self._run.iterations() if each.number < self._until)
        causes = [Cause(name, sorted(own[name]), sorted(inherited[name]), aimed[name]) for name in {*own, *inherited}]
        return sorted(causes, key=lambda cause: (-len(cause.tasks) - len(cause.inherited), cause.name))

    def case(self, node: Node, task: str, title: str) -> TrialExample:
        """Return a variant's worst trial of a task."""
        trials = [trial for trial in self._tree.trials(node) if trial.task == task]
        if not trials:
            raise BadInput(f"search.method asks about {node.id} on {task}, which it has not run")
        return self._example(title, min(trials, key=lambda trial: trial.score or 0))

    def coverage(self, parent: Node, child: Node) -> EditCoverage:
        """Return whether the edit's new code ran."""
        return self._coverage(parent, child, self._paired(parent, child)[1])

    def comparison(self, parent: Node, child: Node) -> Comparison:
        pairs, traces = self._paired(parent, child)
        kinds: dict[str, list[TrialExample]] = {"Broken by the edit": [], "Fixed by the edit": []}
        for (before, after), both in zip(pairs, traces, strict=True):
            title = "Broken by the edit" if (after.score or 0) < (before.score or 0) else "Fixed by the edit"
            if before.score != after.score and len(kinds[title]) < MAX_EXAMPLES:
                at = first_difference(*both)
                where = "with the same model calls" if at is None else f"from model call {at + 1} on"
                heading, parting = title if both[0].is_lost else f"{title}, {where}", () if at is None else (at + 1,)
                kinds[title].append(TrialExample.of(heading, self.tasks[after.task], after, both[1], parting))
        worse, better = kinds.values()
        old, new = (task_scores(pair[side] for pair in pairs) for side in (0, 1))
        fixed, broken = fixed_and_broken(old, new)
        known = self._tree.known_outcomes(parent)
        not_run = [score for task, score in known.items() if task not in self._tree.outcomes(child)]
        own = {task: score for task, score in self._tree.outcomes(child).items() if task in known and task not in new}
        inherited_fixed, inherited_broken = fixed_and_broken({task: known[task] for task in own}, own)
        return Comparison(
            tasks=len(new),
            before=fmean(old.values() or [0]),
            after=fmean(new.values() or [0]),
            fixed=fixed,
            broken=broken,
            aims=[task for task in child.aims if task in new],
            inherited_fixed=inherited_fixed,
            inherited_broken=inherited_broken,
            failures_not_run=sum(score < 1 for score in not_run),
            passes_not_run=sum(score == 1 for score in not_run),
            cost=_cost_change(pairs),
            mechanism=self._coverage(parent, child, traces),
            # One fix shows that an edit works; what it broke is what the Reflector must study.
            examples=[*worse[:1], *better[:1], *worse[1:]],
        )

    def past_edits(self, node: Node) -> list[PastEdit]:
        """Return past edits: first those of this node, then those that made it, then the newest of the rest."""
        ancestors = {each.id for each in self._tree.ancestry(node.id)}

        def distance(on: str | None, made: str | None) -> tuple[bool, bool]:
            return on != node.id, made not in ancestors

        newest_first = (each for each in reversed(self._tree.nodes()) if each.parent)
        made = sorted(newest_first, key=lambda each: distance(each.parent, each.id))[:MAX_PAST_EDITS]
        attempts = [PastEdit(str(each.parent), each.id, each.reason, self._result(each)) for each in made]
        for iteration in reversed(self._run.refused_iterations()):
            refusal = iteration.refusal if iteration.number < self._until else None
            if refusal and refusal.step != "reflect" and refusal.reason:
                on = iteration.parent if refusal.step == "a" else f"{iteration.number}a"
                attempts.append(PastEdit(on, None, refusal.reason, f"refused: {refusal.detail.partition(chr(10))[0]}"))
        return sorted(attempts, key=lambda attempt: distance(attempt.on, attempt.made))[:MAX_PAST_EDITS]

    def _paired(self, parent: Node, child: Node) -> tuple[list[tuple[Trial, Trial]], list[tuple[Trace, Trace]]]:
        old = {(trial.task, trial.repeat): trial for trial in self._tree.trials(parent)}
        pairs = [(old[new.task, new.repeat], new) for new in self._tree.trials(child) if (new.task, new.repeat) in old]
        return pairs, [(self._run.trace(before), self._run.trace(after)) for before, after in pairs]

    def _coverage(self, parent: Node, child: Node, traces: Sequence[tuple[Trace, Trace]]) -> EditCoverage:
        files = self._tree.harness(parent).files, self._tree.harness(child).files
        return edit_coverage(*files, traces, self._run.state.self_divergence or 0)

    def _result(self, node: Node) -> str:
        if node.score is None:
            return "being scored"
        gain = self._tree.gain(self._tree[str(node.parent)], node)
        result = f"{100 * node.score:.0f}% ({100 * gain:+.0f} points)"
        result = result if node.exact else f"about {result}{node.interval}, judged by {node.tasks} tasks"
        if self._is_for_cost:
            result += f", cost {-saving(self._tree[str(node.parent)], node):+.0%}"
        return result + (", had no effect" if node.ran == "no" else "")

    def _example(self, title: str, trial: Trial) -> TrialExample:
        return TrialExample.of(title, self.tasks[trial.task], trial, self._run.trace(trial))


def _cost_change(pairs: Sequence[tuple[Trial, Trial]]) -> str:
    if not pairs:
        return ""
    before, after = (fmean(pair[side].tokens for pair in pairs) for side in (0, 1))
    old, new = (fmean(pair[side].usd for pair in pairs) for side in (0, 1))
    return f"A task went from {before:,.0f} to {after:,.0f} tokens{f', and from ${old:.3g} to ${new:.3g}' * (old > 0)}."


def _key(trial: Trial) -> tuple[str, str, int]:
    return trial.harness, trial.task, trial.repeat
