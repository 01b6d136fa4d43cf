"""The `Episode` that a suite's `play` gets. It opens sandboxes, runs the harness in one, and records the trace."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from evo2.core.episode import ExecResult, Task, ToolFunction
from evo2.core.errors import BadInput, Outage, SandboxLost
from evo2.core.files import Changes, File, Files, overlay
from evo2.core.harness import Harness
from evo2.core.records import Cost, Outcome, Trace
from evo2.core.stopwatch import Stopwatch
from evo2.core.text import clip, valid_utf8
from evo2.evaluate.trial import client_timeouts
from evo2.evaluate.trial.bpe import read_journal
from evo2.evaluate.trial.command_log import read_commands
from evo2.evaluate.trial.context import TrialContext
from evo2.evaluate.trial.environment import JOURNAL_FILE, LINES_FILE, harness_environment, task_files
from evo2.evaluate.trial.judge import NO_JUDGE, ask_judge
from evo2.evaluate.trial.throttle import ThrottleSlot
from evo2.evaluate.trial.tools import ToolServer
from evo2.evaluate.trial.workspace_diff import workspace_diff
from evo2.gateway.gateway import Gateway
from evo2.models.noise import Origin
from evo2.sandboxes.base import SandboxSpec
from evo2.sandboxes.requests import Disturbance
from evo2.sandboxes.sandbox import Sandbox

TrialJob = tuple[Harness, Task, int]
"""One trial to run. The number is its repeat."""


class TrialEpisode:
    """One try of a trial. core/episode.py documents the methods that a suite calls."""

    def __init__(self, context: TrialContext, job: TrialJob, slot: ThrottleSlot, dry: bool, may_restart: bool) -> None:
        self._context, self._slot, self._dry = context, slot, dry
        self._harness, self._task, repeat = job
        factor = context.limit_factors.get(self._harness.digest, 1)
        self._limits = limits = context.campaign.sandbox.model_copy(update=self._task.limits).times(factor)
        origin = Origin(self._harness, self._task, hashlib.sha256(context.bpe).hexdigest())
        others, embedder = context.more_executors, context.embedder
        self.gateway = Gateway(
            context.executor, limits, self._task.id, repeat, dry=dry, others=others, embedder=embedder, origin=origin
        )
        self.judge_costs: dict[str, Cost] = {}
        self._sandbox: Sandbox | None = None
        self.tools = ToolServer(self.gateway)
        self._operations_at_answer: int | None = None
        self._has_tools = False
        self.outcome: Outcome = "finished"
        self.note = ""
        self.answer: Changes | None = None
        """All the changes, if the grade rests on them alone. It is stored as `Trace.changes`."""
        self._changes: Changes = {}
        self._created: set[str] = set()
        self._may_restart, self._model_wait = may_restart, Stopwatch()
        self._open_at_hangup: int | None = None
        self._server_wait_at_hangups = client_timeouts.HeldAtHangups(self.gateway.server_wait.seconds)
        self.was_paused = False
        self.trace = Trace(began=time.time())

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Sandbox]:
        with self._open(self._harness) as self._sandbox:
            try:
                yield self._sandbox
            except SandboxLost as lost:
                if self.outcome == "finished":
                    self.outcome, self.note = "over_limit" if lost.over_limit else "crashed", str(lost)
                raise
            finally:
                # If the grade may rest on more than the changes, they cannot be graded again.
                if self._has_tools or self._sandbox.operations != self._operations_at_answer:
                    self.answer = None
                self._sandbox = None

    def fresh(self, *, network: bool = False) -> contextlib.AbstractContextManager[Sandbox]:
        return self._open(None, network)

    def attempt(self, *, instruction: str | None = None, tools: Mapping[str, ToolFunction] | None = None) -> ExecResult:
        assert self._sandbox, "attempt() needs an open workspace"
        if missing := [tool.name for tool in self._task.tools if tool.name not in (tools or {})]:
            raise BadInput(f"{self._task.id} has the tool {missing[0]}; give its function in attempt(tools=...)")
        self._has_tools |= bool(tools)
        self.tools.offer(tools or {})
        process_log, calls_before = list[str](), self.gateway.calls_started
        if instruction is not None:
            self._sandbox.put(self._task_files(instruction))
        began_s = time.monotonic() - self.gateway.began
        try:
            result = self._sandbox.run(
                self._harness.command,
                env=self._environment(),
                timeout_s=self._limits.timeout_s,
                wall_s=self._limits.wall_limit_s,
                handler=self._serve_request,
                watch=process_log.append,
                model_s=self._model_wait.seconds,
                on_disturbance=self._note_disturbance,
            )
        finally:
            # No tool may change the suite's state while the suite grades.
            self.tools.offer({})
        if self.server_caused_hangup():
            raise Outage(
                "the model server is so crowded or slow that the harness's own HTTP client keeps timing out; "
                "lower sandbox.workers, add replicas, or give that client a longer time-out"
            )
        self._slot.wait("grade")
        if result.end != "exited":
            self.outcome, self.note = result.end, result.note
        else:
            self.outcome, self.note = (
                ("crashed", f"exit status {result.exit_code}") if result.exit_code else ("finished", "")
            )
        commands = read_commands("".join(process_log), began_s, calls_before)
        self._update_trace(output=self.trace.output + result.output, actions=[*self.trace.actions, *commands])
        self._record_coverage(self._sandbox.read(LINES_FILE) or b"")
        self._update_trace(journal=read_journal(self._sandbox.read(JOURNAL_FILE) or b""))
        return result

    def changes(self) -> Changes:
        assert self._sandbox, "changes() needs an open workspace"
        changes, left_out = self._sandbox.changes()
        # What the suite wrote or deleted there may be hidden, and the evolver reads the answer and the diff.
        written_by_suite = self._sandbox.written_by_caller()
        self._changes = {path: file for path, file in changes.items() if path not in written_by_suite}
        self._created = self._sandbox.created
        written_first = sorted(self._changes.items(), key=lambda item: item[1] is None)
        texts = {path: file.text if file else "(deleted)" for path, file in written_first[:20]}
        answer = {valid_utf8(path): clip(text, 8000) for path, text in texts.items() if text is not None}
        self._update_trace(answer=answer, left_out=left_out)
        self.answer, self._operations_at_answer = dict(changes), self._sandbox.operations
        return changes

    def diff(self) -> str:
        """Return the latest `changes` as a diff."""
        return workspace_diff(self._changes, self._created, self._originals)

    def server_caused_hangup(self) -> bool:
        return self._open_at_hangup is not None and client_timeouts.is_servers_fault(
            self.gateway.calls, self._server_wait_at_hangups.seconds(), self._open_at_hangup
        )

    def judge(self, prompt: str, *, max_tokens: int, verdict: str = r"\S") -> str | None:
        if not (judge := self._context.judge):
            raise BadInput(NO_JUDGE)
        if self._dry:
            return None
        return ask_judge(judge, prompt, max_tokens, verdict, self.judge_costs, self._context.warn)

    @contextlib.contextmanager
    def _open(self, harness: Harness | None, network: bool = False) -> Iterator[Sandbox]:
        context, task = self._context, self._task
        dependencies = context.dependencies if harness else None
        spec = SandboxSpec(task.workdir, task.image, harness, dependencies, network, task.needs)
        raised = {key: max(least, getattr(self._limits, key)) for key, least in task.needs.grading_limits}
        limits = self._limits if harness else self._limits.model_copy(update=raised)
        with Sandbox(context.backend, spec, limits, context.stop) as sandbox:
            self._update_trace(image=self.trace.image or sandbox.image)
            sandbox.set_up(overlay(task.workspace, self._task_files(task.instruction)) if harness else task.workspace)
            yield sandbox

    def _originals(self, paths: Sequence[str]) -> Files:
        """Return these files as they were before the harness ran. Only files of the image need a new sandbox."""
        context, task = self._context, self._task
        found = {path: task.workspace[path] for path in paths if path in task.workspace}
        if rest := [path for path in paths if path not in found]:
            with Sandbox(context.backend, SandboxSpec(task.workdir, task.image), self._limits, context.stop) as sandbox:
                found |= sandbox.take(rest)
        return found

    def _note_disturbance(self, kind: Disturbance) -> bool:
        if kind == "paused":
            self.was_paused = True
        else:
            self._server_wait_at_hangups.note_hangup()
            if self._open_at_hangup is None:
                self._open_at_hangup = self._model_wait.running
        return self._may_restart

    def _task_files(self, instruction: str) -> dict[str, File]:
        return task_files(self._task, instruction, self._context.bpe)

    def _environment(self) -> dict[str, str]:
        context, coverage = self._context, self._context.campaign.sandbox.coverage
        model, has_dependencies = context.executor.config, bool(context.dependencies)
        return harness_environment(self._task, model, has_dependencies=has_dependencies, coverage=coverage)

    def _serve_request(self, path: str, body: bytes, send: Callable[[bytes], None]) -> tuple[int, bytes]:
        """Serve one request of the running harness: a tool call here, or a model call through the gateway."""
        self._slot.end()
        if path.startswith("/tools/"):
            return self.tools.serve(path.removeprefix("/tools/"), body)
        if not self._model_wait.running:
            self._server_wait_at_hangups.begin_wait()
        with self._model_wait:
            return self.gateway.handle(path, body, send)

    def _update_trace(self, **fields: object) -> None:
        self.trace = self.trace.model_copy(update=fields)

    def _record_coverage(self, record: bytes) -> None:
        entries = set(record.decode(errors="replace").split("\n"))
        lines: dict[str, list[int]] = {}
        for number, _, path in (entry.partition(" ") for entry in entries):
            if number.isdecimal() and len(number) < 9 and path in self._harness.files:
                lines.setdefault(path, []).append(int(number))
        self._update_trace(
            lines={path: sorted(lines[path]) for path in sorted(lines)},
            lines_complete=bool(lines) and "incomplete" not in entries,
        )
