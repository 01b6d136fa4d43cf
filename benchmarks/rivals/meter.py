"""Scores a rival's programs in our sandboxes, and counts the executor's tokens."""

import threading
from statistics import fmean

from evolver import FILE

from evo2.core.files import File
from evo2.core.harness import Harness


class Meter:
    """A program is paid for once on a task. No call of one program is replayed for another."""

    def __init__(self, context, deciding):
        """A rival picks the program that does best on the `deciding` tasks."""
        self.context, self.deciding, self.lock = context, deciding, threading.Lock()
        self.tasks = {task.id: task for task in context.inputs.suite.tasks}
        self.trials, self.finished, self.spent = {}, {}, 0

    def score(self, source, ids):
        source = source.strip() + "\n"
        harness = self.harness(source)
        with self.lock:
            own = self.trials.setdefault(source, {})
            tasks = [self.tasks[name] for name in dict.fromkeys(ids) if name not in own]
            for trial in self.context.evaluator.score_all([harness], tasks, list(self.trials).index(source))[0]:
                own[trial.task] = trial
                self.spent += trial.tokens
            if own.keys() >= set(self.deciding):
                self.finished.setdefault(source, (fmean(own[name].score for name in self.deciding), self.spent))
        return [self._outcome(own[name]) for name in ids]

    def harness(self, source):
        return Harness.from_files({**self.context.inputs.harness.files, FILE: File(source.encode())})

    def pick(self, budget):
        """The rival's best program when it had spent no more than this."""
        within = {source: score for source, (score, spent) in self.finished.items() if spent <= budget}
        return max(within, key=within.get, default=self.context.inputs.harness.files[FILE].text)

    def _outcome(self, trial):
        trace = self.context.run.trace(trial)
        evidence = {"task": self.tasks[trial.task].instruction, "answer": trace.answer, "output": trace.output[-500:]}
        return {"score": trial.score, "feedback": trial.feedback, **evidence}
