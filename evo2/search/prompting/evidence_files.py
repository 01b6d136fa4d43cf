"""The folder evidence/ of an investigation. Only search tasks are in it, and only what the evolver may see of them."""

import csv
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator

from evo2.core.records import Node, Trial
from evo2.core.text import csv_cell, digest, single_line, valid_utf8
from evo2.search.prompting.evidence import Evidence
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.traces.transcript import entries, whole


class EvidenceFiles:
    def __init__(self, run: RunStore, tree: Tree, evidence: Evidence) -> None:
        self._run, self._tree, self._evidence = run, tree, evidence
        plain = {task: re.sub(r"[^\w-]", "_", task, flags=re.ASCII)[:100] for task in evidence.tasks}
        counts = Counter(name.lower() for name in plain.values())
        self.file_names = {
            task: name if counts[name.lower()] == 1 else f"{name}_{digest(task)[:8]}" for task, name in plain.items()
        }
        self.task_ids = {name: task for task, name in self.file_names.items()} | {task: task for task in plain}
        """The evolver may call a task by its id or by its file's name."""
        self._rendered: dict[str, list[bytes]] = {}

    def folders(self, base: Node) -> Iterator[dict[str, str]]:
        """Paths with their texts, a variant at a time, so that a large campaign is never in memory at once."""
        nodes = self._tree.nodes()
        yield {"index.md": self._index(base, nodes), "scores.csv": self._scores(nodes)}
        yield {
            f"tasks/{self.file_names[task.id]}.txt": f"{task.instruction}\n"
            + (f"\nThe rest of its task file: {json.dumps(task.public)}\n" if task.public else "")
            for task in self._evidence.tasks.values()
        }
        for node in nodes:
            folder = f"variants/{node.id}"
            files = {f"{folder}/edit.diff": self._tree.diff(self._tree[node.parent], node)} if node.parent else {}
            for trial in self._tree.trials(node):
                files |= self.trial_files(folder, trial)
            yield files

    def trial_path(self, folder: str, trial: Trial) -> str:
        return f"{folder}/{self.file_names[trial.task]}{f'.{trial.repeat}' if trial.repeat else ''}.txt"

    def trial_files(self, folder: str, trial: Trial) -> dict[str, str]:
        """Rendering a long trace is slow, and every investigation needs them all, so each is kept compressed."""
        if (key := digest(trial.model_dump())) not in self._rendered:
            self._rendered[key] = [zlib.compress(valid_utf8(text).encode(), 1) for text in self._render(trial)]
        trace, patch = (zlib.decompress(each).decode() for each in self._rendered[key])
        path = self.trial_path(folder, trial)
        return {path: trace} | ({f"{path.removesuffix('.txt')}.patch": patch} if patch else {})

    def summary(self, trial: Trial) -> str:
        lines = [f"{trial.task}: score {trial.score:g}, {trial.calls} model calls, {trial.tokens} tokens"]
        lines += [f"Cause: {self._evidence.cause(trial)}"] if trial.score != 1 else []
        lines += [f"Grader: {trial.feedback}"] if trial.feedback else []
        return "\n".join(lines)

    def _render(self, trial: Trial) -> tuple[str, str]:
        trace = self._run.trace(trial)
        printed = f"=== the harness printed ===\n{trace.output}" if trace.output else ""
        answer = "".join(f"=== {path} ===\n{text}\n" for path, text in trace.answer.items())
        return f"{self.summary(trial)}\n\n{whole(entries(trace))}\n{printed}", trace.diff or trace.patch or answer

    def _index(self, base: Node, nodes: list[Node]) -> str:
        lines = ["# Variants", ""]
        for node in nodes:
            score = "not scored yet" if node.score is None else f"{node.score:.0%}{node.interval}"
            made = f", from {node.parent}: {single_line(node.reason, 1000)}" if node.parent else ""
            lines.append(f"- {node.id} ({score}; {len(self._tree.outcomes(node))} tasks run){made}")
        lines += ["", f"# Failures of {base.id}, by cause"]
        trials = [*((base, trial) for trial in self._tree.trials(base)), *self._evidence.inherited(base)]
        for cause in self._evidence.causes(base):
            lines += ["", f"## {cause.name}", ""]
            lines += [
                f"- {trial.task}: {self.trial_path(f'evidence/variants/{owner.id}', trial)}"
                + ("" if owner.id == base.id else f" ({base.id} has not run it)")
                for owner, trial in trials
                if trial.score != 1 and self._evidence.cause(trial) == cause.name
            ]
        return "\n".join(lines) + "\n"

    def _scores(self, nodes: list[Node]) -> str:
        table, outcomes = io.StringIO(), [self._tree.outcomes(node) for node in nodes]
        rows = [[csv_cell(task), *(each.get(task, "") for each in outcomes)] for task in self._evidence.tasks]
        csv.writer(table, lineterminator="\n").writerows([["task", *(node.id for node in nodes)], *rows])
        return table.getvalue()
