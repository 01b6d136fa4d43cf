"""What the evolver is shown about a variant. All of it comes from search tasks."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean

from evo2.audit.failures import failure_kind, fixed_and_broken, group_failures
from evo2.audit.metrics import Conduct, conduct
from evo2.audit.timeline import timeline
from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.records import Node, Trace, Trial
from evo2.evaluate.evaluator import task_scores
from evo2.search.mechanism import Mechanism, first_difference, judge
from evo2.search.tree import Tree
from evo2.store.run import Run


@dataclass(frozen=True)
class Example:
    """One trial, as a conversation."""

    title: str
    task: Task
    trial: Trial
    turns: list[tuple[str, str]]
    answer: dict[str, str]
    output: str

    @classmethod
    def of(cls, title: str, task: Task, trial: Trial, trace: Trace) -> "Example":
        return cls(title, task, trial, list(_turns(trace)), trace.answer, trace.output.strip())


@dataclass(frozen=True)
class Evaluation:
    score: float
    trials: int
    calls_per_task: float
    tokens_per_task: float
    cut_off_replies: int
    conduct: Conduct
    failures: list[tuple[str, int]]
    failure_texts: list[str]
    examples: list[Example]
    """The most telling first: one of each kind of failure, then a success, then more failures."""


@dataclass(frozen=True)
class Comparison:
    """On the tasks that both ran."""

    tasks: int
    before: float
    after: float
    fixed: list[str]
    broken: list[str]
    mechanism: Mechanism
    examples: list[Example]


@dataclass(frozen=True)
class Attempt:
    """Something that has been tried."""

    on: str
    made: str | None
    reason: str
    result: str


MAX_EXAMPLES = 8
MAX_ATTEMPTS = 50


class Evidence:
    def __init__(self, run: Run, tree: Tree, tasks: Sequence[Task], until: float = math.inf) -> None:
        """Iterations from `until` on are left out, to show a past one what it could have known."""
        self._run, self._tree, self._until = run, tree, until
        self.tasks = {task.id: task for task in tasks}

    def evaluation(self, node: Node, rng: random.Random) -> Evaluation:
        """`rng` varies the examples from one prompt to the next."""
        trials = self._tree.trials(node)
        rng.shuffle(trials)
        groups = group_failures(trials)
        rounds = [[trial for trial in each if trial] for each in zip_longest(*groups.values())] or [[]]
        passed = [trial for trial in trials if trial.score == 1][:1]
        rest = [trial for each in rounds[1:] for trial in each]
        shown = [*rounds[0], *rest][:3] + passed + [*rounds[0], *rest][3:]
        cut_off, texts, each_conduct = 0, [], []
        for trial in trials:
            trace = self._run.trace(trial)
            line = timeline(trace)
            is_cut = sum(turn.reply.truncated for turn in line.turns)
            each_conduct.append(conduct(line, self.tasks[trial.task].expected_tools, strictly=True))
            cut_off += is_cut
            if trial.score != 1:
                texts.append(f"{failure_kind(trial)}\n{trial.feedback}\n{trace.output[-500:]}{' cut off' * is_cut}")
        return Evaluation(
            score=fmean(task_scores(trials).values() or [0]),
            trials=len(trials),
            calls_per_task=fmean([trial.calls for trial in trials] or [0]),
            tokens_per_task=fmean([trial.tokens for trial in trials] or [0]),
            cut_off_replies=cut_off,
            conduct=sum(each_conduct, Conduct()),
            failures=[(kind, len(group)) for kind, group in groups.items()],
            failure_texts=texts,
            examples=[self._example("Passed" if each.score == 1 else "Failed", each) for each in shown[:MAX_EXAMPLES]],
        )

    def case(self, node: Node, task: str, title: str) -> Example:
        """Its worst trial of a task."""
        trials = [trial for trial in self._tree.trials(node) if trial.task == task]
        if not trials:
            raise BadInput(f"search.method asks about {node.id} on {task}, which it has not run")
        return self._example(title, min(trials, key=lambda trial: trial.score or 0))

    def mechanism(self, parent: Node, child: Node) -> Mechanism:
        return self._judge(parent, child, self._paired(parent, child)[1])

    def comparison(self, parent: Node, child: Node) -> Comparison:
        pairs, traces = self._paired(parent, child)
        kinds: dict[str, list[Example]] = {"Broken by the edit": [], "Fixed by the edit": []}
        for (before, after), both in zip(pairs, traces, strict=True):
            title = "Broken by the edit" if (after.score or 0) < (before.score or 0) else "Fixed by the edit"
            if before.score != after.score and len(kinds[title]) < MAX_EXAMPLES:
                at = first_difference(*both)
                where = "with the same model calls" if at is None else f"from model call {at + 1} on"
                kinds[title].append(self._example(title if both[0].is_lost else f"{title}, {where}", after))
        worse, better = kinds.values()
        old, new = (task_scores(pair[side] for pair in pairs) for side in (0, 1))
        fixed, broken = fixed_and_broken(old, new)
        return Comparison(
            tasks=len(new),
            before=fmean(old.values() or [0]),
            after=fmean(new.values() or [0]),
            fixed=fixed,
            broken=broken,
            mechanism=self._judge(parent, child, traces),
            # One fix shows that an edit works; what it broke is what the Reflector must study.
            examples=[*worse[:1], *better[:1], *worse[1:]],
        )

    def attempts(self, node: Node) -> list[Attempt]:
        """The most relevant first: the edits of this node, then those that made it, then the newest of the rest."""
        line = {each.id for each in self._tree.lineage(node.id)}

        def distance(on: str | None, made: str | None) -> tuple[bool, bool]:
            return on != node.id, made not in line

        newest_first = (each for each in reversed(self._tree.nodes()) if each.parent)
        made = sorted(newest_first, key=lambda each: distance(each.parent, each.id))[:MAX_ATTEMPTS]
        attempts = [Attempt(str(each.parent), each.id, each.reason, self._result(each)) for each in made]
        for iteration in reversed(self._run.refused_iterations()):
            refusal = iteration.refusal if iteration.number < self._until else None
            if refusal and refusal.step != "reflect" and refusal.reason:
                on = iteration.parent if refusal.step == "a" else f"{iteration.number}a"
                attempts.append(Attempt(on, None, refusal.reason, f"refused: {refusal.detail.partition(chr(10))[0]}"))
        return sorted(attempts, key=lambda attempt: distance(attempt.on, attempt.made))[:MAX_ATTEMPTS]

    def _paired(self, parent: Node, child: Node) -> tuple[list[tuple[Trial, Trial]], list[tuple[Trace, Trace]]]:
        old = {(trial.task, trial.repeat): trial for trial in self._tree.trials(parent)}
        pairs = [(old[new.task, new.repeat], new) for new in self._tree.trials(child) if (new.task, new.repeat) in old]
        return pairs, [(self._run.trace(before), self._run.trace(after)) for before, after in pairs]

    def _judge(self, parent: Node, child: Node, traces: Sequence[tuple[Trace, Trace]]) -> Mechanism:
        files = self._tree.harness(parent).files, self._tree.harness(child).files
        return judge(*files, traces, self._run.get("self_divergence", 0))

    def _result(self, node: Node) -> str:
        if node.score is None:
            return "being scored"
        gain = self._tree.gain(self._tree[str(node.parent)], node)
        result = f"{100 * node.score:.0f}% ({100 * gain:+.0f} points)"
        result = result if node.exact else f"about {result}, judged by {node.tasks} tasks"
        return result + (", had no effect" if node.ran == "no" else "")

    def _example(self, title: str, trial: Trial) -> Example:
        return Example.of(title, self.tasks[trial.task], trial, self._run.trace(trial))


def _turns(trace: Trace) -> Iterator[tuple[str, str]]:
    for number, turn in enumerate(timeline(trace).turns, 1):
        yield from ((f"call {number}, {message.role}", message.text) for message in turn.heard)
        request = turn.call.request
        notes = [f"{key} {request[key]}" for key in ("temperature", "max_tokens") if key in request]
        notes += ["cut off"] * turn.reply.truncated
        label = "refused" if turn.error else "reply" + (f" ({', '.join(notes)})" if notes else "")
        yield f"call {number}, {label}", turn.error or turn.words or "(empty)"
