"""The folder evidence/ of an investigation. Only search tasks are in it, and only what the evolver may see of them."""

import csv
import io
import json
import re
import zlib
from collections import Counter
from typing import NamedTuple

from evo2.core.records import Node, Trial
from evo2.core.text import csv_cell, digest, single_line, valid_utf8
from evo2.search.prompting.evidence import Evidence
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.traces.transcript import full_text, transcript_entries


class CompressedText(NamedTuple):
    chars: int
    data: bytes


def _compress(text: str) -> CompressedText:
    return CompressedText(len(text), zlib.compress(valid_utf8(text).encode(), 1))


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
        self._rendered: dict[str, list[CompressedText]] = {}

    def snapshot(self, base: Node) -> dict[str, CompressedText]:
        """Return the whole folder by path. It is compressed, since a large campaign's would not fit in memory."""
        nodes = self._tree.nodes()
        texts = {"index.md": self._index(base, nodes), "scores.csv": self._scores(nodes)}
        for task in self._evidence.tasks.values():
            rest = f"\nThe rest of its task file: {json.dumps(task.public)}\n" if task.public else ""
            texts[f"tasks/{self.file_names[task.id]}.txt"] = f"{task.instruction}\n{rest}"
        files = {f"evidence/{path}": _compress(text) for path, text in texts.items()}
        for node in nodes:
            folder = f"evidence/variants/{node.id}"
            if node.parent:
                files[f"{folder}/edit.diff"] = _compress(self._tree.diff(self._tree[node.parent], node))
            for trial in self._tree.trials(node):
                files |= self.trial_files(folder, trial)
        return files

    def trial_path(self, folder: str, trial: Trial) -> str:
        return f"{folder}/{self.file_names[trial.task]}{f'.{trial.repeat}' if trial.repeat else ''}.txt"

    def trial_files(self, folder: str, trial: Trial) -> dict[str, CompressedText]:
        """Return a trial's trace and patch. They are cached: rendering is slow, and every investigation needs them."""
        if (key := digest(trial.model_dump())) not in self._rendered:
            self._rendered[key] = list(map(_compress, self._render(trial)))
        (trace, patch), path = self._rendered[key], self.trial_path(folder, trial)
        return {path: trace} | ({f"{path.removesuffix('.txt')}.patch": patch} if patch.chars else {})

    def summary(self, trial: Trial) -> str:
        lines = [f"{trial.task}: score {trial.score:g}, {trial.calls} model calls, {trial.tokens} tokens"]
        lines += [f"Cause: {self._evidence.cause(trial)}"] if trial.score != 1 else []
        lines += [f"Grader: {trial.feedback}"] if trial.feedback else []
        return "\n".join(lines)

    def _render(self, trial: Trial) -> tuple[str, str]:
        trace = self._run.trace(trial)
        printed = f"=== the harness printed ===\n{trace.output}" if trace.output else ""
        answer = "".join(f"=== {path} ===\n{text}\n" for path, text in trace.answer.items())
        text = f"{self.summary(trial)}\n\n{full_text(transcript_entries(trace))}\n{printed}"
        return text, trace.diff or trace.patch or answer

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
