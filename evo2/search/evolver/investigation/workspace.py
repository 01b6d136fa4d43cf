"""The evolver's sandbox: a working copy of the harness beside the evidence. It starts when it is first needed."""

import zlib
from collections.abc import Mapping, Sequence

from evo2.core.episode import ExecResult
from evo2.core.files import File, Files, LazyFiles, batches, changes_between
from evo2.core.harness import Harness, is_left_out
from evo2.core.records import Node, Trial
from evo2.sandboxes.base import DEPENDENCIES, RUNTIME, SandboxSpec
from evo2.sandboxes.requests import Handler
from evo2.sandboxes.sandbox import Sandbox
from evo2.search.context import SearchContext
from evo2.search.edits.actions import EditError
from evo2.search.evolver_agent import EvolverAgent, agent_limits
from evo2.search.prompting.evidence_files import CompressedText
from evo2.suites.repository.prepared import prepare

ROOT = "/workspace"
COMMAND_TIMEOUT_S = 120
TRY_SCRIPT = File(f'#!/bin/sh\nexec "$EVO2_PYTHON" {RUNTIME}/own/try_draft.py "$@"\n'.encode(), "executable")
NO_MODEL = b'{"error": {"message": "there is no model here; use the tool try"}}'
GIT_INIT = "cd harness && git init -q && git add -Af && git -c user.name=Evo2 -c user.email= commit -qm Parent"
"""An image with no git does without: the edit is read from the files."""


def try_folder(trial: Trial) -> str:
    return f"evidence/tries/{trial.harness[:8]}"


class EvolverSandbox:
    """Runs the evolver's commands, or else its `agent`, and reads back what they leave in harness/."""

    def __init__(self, context: SearchContext, base: Node) -> None:
        self._context, self._base = context, base
        self._box: Sandbox | None = None
        self._files: Files = {}
        """What harness/ holds."""
        self._tries_shown = 0
        self.agent: EvolverAgent | None = None

    def run(self, command: str, harness: Harness, tries: Sequence[Trial]) -> str:
        """Make harness/ hold `harness`, run the command and return its output. Raises SandboxLost."""
        box = self._updated(harness, tries)
        environment = {
            "EVO2_HARNESS": f"{ROOT}/harness",
            "EVO2_DEPENDENCIES": DEPENDENCIES if self._context.dependencies else "",
            "PYTHONPATH": f"{RUNTIME}/own/site",
            "PYTHONDONTWRITEBYTECODE": "1",
            "COMMAND": command,
        }
        ran = box.run(
            'exec "$(command -v bash || echo sh)" -c "$COMMAND"',
            timeout_s=COMMAND_TIMEOUT_S,
            env=environment,
            handler=lambda *_: (400, NO_MODEL),
        )
        ending = f"(the command {ran.note})" if ran.note else f"(exit status {ran.exit_code})" if ran.exit_code else ""
        return "\n".join(filter(None, [ran.output.rstrip(), ending])) or "(no output)"

    def run_agent(
        self, harness: Harness, tries: Sequence[Trial], files: Files, environment: Mapping[str, str], handler: Handler
    ) -> ExecResult:
        """Make harness/ hold `harness`, add the `files`, and run the agent as a trial would. Raises SandboxLost."""
        assert self.agent
        box = self._updated(harness, tries)
        box.put({**files, "try": TRY_SCRIPT})
        timeout_s = agent_limits(self._context.campaign.sandbox).timeout_s
        return box.run(self.agent.harness.command, timeout_s=timeout_s, env=environment, handler=handler)

    def read(self, path: str) -> bytes:
        """Return a file that the last command left, or no bytes."""
        assert self._box
        return self._box.read(path) or b""

    def files(self) -> Files:
        """Return the files that the last command left in harness/, without caches."""
        assert self._box
        changes, left_out = self._box.changes()
        if too_large := [path for path in left_out if path.startswith("harness/")]:
            self.close()
            raise EditError("forbidden", f"{too_large[0]} is too large for a harness")
        inside = {path.removeprefix("harness/"): file for path, file in changes.items() if path.startswith("harness/")}
        own = {path: file for path, file in inside.items() if not any(map(is_left_out, path.split("/")))}
        self._files = {path: file for path, file in {**self._files, **own}.items() if file}
        return self._files

    def close(self) -> None:
        if self._box:
            self._box.close()
        self._box, self._files, self._tries_shown = None, {}, 0

    def _updated(self, harness: Harness, tries: Sequence[Trial]) -> Sandbox:
        box = self._box or self._start()
        for trial in tries[self._tries_shown :]:
            _put_evidence(box, self._context.evidence_files.trial_files(try_folder(trial), trial))
        self._tries_shown = len(tries)
        self._set_files(box, harness.files)
        return box

    def _start(self) -> Sandbox:
        context = self._context
        parent = context.tree.harness(self._base)
        evidence, config = context.evidence_files.snapshot(self._base), context.campaign.sandbox
        # The evidence takes nothing from the room that commands have. Some backends keep files in memory.
        size_mb = sum(text.chars for text in evidence.values()) >> 19
        spec = SandboxSpec(ROOT, harness=parent, dependencies=context.dependencies)
        if self.agent:
            spec, config = SandboxSpec(ROOT, None, self.agent.harness, self.agent.dependencies), agent_limits(config)
        limits = {"disk_mb": config.disk_mb + size_mb, "memory_mb": config.memory_mb + size_mb}
        self._box = box = Sandbox(context.backend, spec, config.model_copy(update=limits), context.stop)
        # An installed copy of a task's library holds the fix.
        prepare(box, {}, sorted({path for task in context.inputs.suite.tasks for path in task.masked}))
        _put_evidence(box, evidence)
        self._set_files(box, parent.files)
        box.run(GIT_INIT, timeout_s=COMMAND_TIMEOUT_S)
        return box

    def _set_files(self, box: Sandbox, files: Files) -> None:
        box.set_up({f"harness/{path}": file for path, file in changes_between(self._files, files).items()})
        self._files = files


def _put_evidence(box: Sandbox, texts: Mapping[str, CompressedText]) -> None:
    for batch in batches(LazyFiles("", texts.keys, lambda path: File(zlib.decompress(texts[path].data)))):
        box.put(batch)
