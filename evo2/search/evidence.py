"""What the evolver is shown about a variant. All of it comes from search tasks."""

import dataclasses
import json
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean

from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.records import Call, Node, Trace, Trial
from evo2.evaluate.evaluator import task_scores
from evo2.models.model import content_text, read_reply
from evo2.search.failures import failure_kind, group_failures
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


@dataclass(frozen=True)
class Evaluation:
    score: float
    trials: int
    calls_per_task: float
    tokens_per_task: float
    cut_off_replies: int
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
        cut_off, texts = 0, []
        for trial in trials:
            trace = self._run.trace(trial)
            is_cut = sum("choices" in call.response and read_reply(call.response).truncated for call in trace.calls)
            cut_off += is_cut
            if trial.score != 1:
                texts.append(f"{failure_kind(trial)}\n{trial.feedback}\n{trace.output[-500:]}{' cut off' * is_cut}")
        return Evaluation(
            score=fmean(task_scores(trials).values() or [0]),
            trials=len(trials),
            calls_per_task=fmean([trial.calls for trial in trials] or [0]),
            tokens_per_task=fmean([trial.tokens for trial in trials] or [0]),
            cut_off_replies=cut_off,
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
                kinds[title].append(self._example(f"{title}, {where}", after))
        broken, fixed = kinds.values()
        old, new = (task_scores(pair[side] for pair in pairs) for side in (0, 1))
        return Comparison(
            tasks=len(new),
            before=fmean(old.values() or [0]),
            after=fmean(new.values() or [0]),
            fixed=[task for task in new if new[task] > old[task]],
            broken=[task for task in new if new[task] < old[task]],
            mechanism=self._judge(parent, child, traces),
            # One fix shows that an edit works; what it broke is what the Reflector must study.
            examples=[*broken[:1], *fixed[:1], *broken[1:]],
        )

    def attempts(self, node: Node) -> list[Attempt]:
        """The most relevant first: the edits of this node, then those that made it, then the newest of the rest."""
        attempts = [
            Attempt(each.parent, each.id, each.reason, self._result(each))
            for each in reversed(self._tree.nodes())
            if each.parent
        ]
        for iteration in reversed(self._run.iterations()):
            refusal = iteration.refusal if iteration.number < self._until else None
            if refusal and refusal.step != "reflect" and refusal.reason:
                on = iteration.parent if refusal.step == "a" else f"{iteration.number}a"
                attempts.append(Attempt(on, None, refusal.reason, f"refused: {refusal.detail.partition(chr(10))[0]}"))
        line = {each.id for each in self._tree.lineage(node.id)}
        return sorted(attempts, key=lambda attempt: (attempt.on != node.id, attempt.made not in line))

    def _paired(self, parent: Node, child: Node) -> tuple[list[tuple[Trial, Trial]], list[tuple[Trace, Trace]]]:
        old = {(trial.task, trial.repeat): trial for trial in self._tree.trials(parent)}
        pairs = [(old[new.task, new.repeat], new) for new in self._tree.trials(child) if (new.task, new.repeat) in old]
        return pairs, [(self._run.trace(before), self._run.trace(after)) for before, after in pairs]

    def _judge(self, parent: Node, child: Node, traces: Sequence[tuple[Trace, Trace]]) -> Mechanism:
        files = self._tree.harness(parent).files, self._tree.harness(child).files
        found = judge(*files, traces, self._run.get("self_divergence", 0))
        return found if traces else dataclasses.replace(found, ran="unknown")

    def _result(self, node: Node) -> str:
        if node.score is None:
            return "being scored"
        gain = self._tree.gain(self._tree[str(node.parent)], node)
        result = f"{100 * node.score:.0f}% ({100 * gain:+.0f} points)"
        result = result if node.exact else f"about {result}, judged by {node.tasks} tasks"
        return result + (", had no effect" if node.ran == "no" else "")

    def _example(self, title: str, trial: Trial) -> Example:
        trace = self._run.trace(trial)
        return Example(title, self.tasks[trial.task], trial, list(_turns(trace)), trace.answer, trace.output.strip())


def _turns(trace: Trace) -> Iterator[tuple[str, str]]:
    """Each call's reply, after those of its messages that the call before did not hold."""
    known: Counter[str] = Counter()
    for number, call in enumerate(trace.calls, 1):
        sent = [(str(message.get("role")), _words(message)) for message in call.request["messages"]]
        for role, text in sent:
            if known[text.strip()] > 0:
                known[text.strip()] -= 1
            else:
                yield f"call {number}, {role}", text
        label, reply = _reply(call)
        yield f"call {number}, {label}", reply
        known = Counter(text.strip() for text in [reply, *(text for _, text in sent)])


def _reply(call: Call) -> tuple[str, str]:
    if "choices" not in call.response:
        return "refused", call.response["error"]["message"]
    reply = read_reply(call.response)
    text = _words({**call.response["choices"][0]["message"], "content": reply.text})
    settings = [f"{key} {call.request[key]}" for key in ("temperature", "max_tokens") if key in call.request]
    notes = [*settings, *(["cut off"] if reply.truncated else [])]
    return "reply" + (f" ({', '.join(notes)})" if notes else ""), text or "(empty)"


def _words(message: dict[str, object]) -> str:
    calls = message.get("tool_calls")
    used = [call.get("function") for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []
    return "\n".join(filter(None, [content_text(message.get("content")), *map(json.dumps, used)]))
