"""One harness on one task. Only this code assigns outcomes."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from evo2.core.config import SandboxConfig
from evo2.core.episode import Grade, Ran, Suite, Task, Tool
from evo2.core.errors import BadInput, Outage, Rejected, SandboxLost
from evo2.core.files import Changes, File
from evo2.core.harness import Harness
from evo2.core.records import Outcome, Trace, Trial
from evo2.core.text import Json, clip, well_formed
from evo2.isolation.backend import DEPENDENCIES, HARNESS, RUNTIME, SCRATCH, Backend, Spec
from evo2.isolation.requests import LimitPassed
from evo2.isolation.sandbox import PORT, Sandbox
from evo2.models.gateway import Gateway, Missed, OverLimit, error_body
from evo2.models.replay import Executor

TASK_FILE = f"{SCRATCH}/task.json"
INSTRUCTION_FILE = f"{SCRATCH}/instruction.txt"
LINES_FILE = f"{SCRATCH}/lines"
MAX_TOOL_CALLS = 10_000
BAD_ARGUMENTS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What a tool raises on input that it did not expect. A harness must not end the campaign with that."""


@dataclass(frozen=True)
class Rig:
    """What every trial of a campaign shares."""

    suite: Suite
    backend: Backend
    executor: Executor
    config: SandboxConfig
    stop: threading.Event
    dependencies: str | None = None
    stretch: dict[str, int] = field(default_factory=dict)
    """By a harness's digest, how many trials' limits it gets. Only controls get more than one."""


@dataclass(frozen=True)
class DryRun:
    """A trial that ends at the first call that would have to be paid for."""

    trial: Trial | None
    output: str
    missed: Json | None

    @property
    def started(self) -> bool:
        """Whether the harness got as far as the model, or ended well without it."""
        return self.trial is None or self.trial.calls > 0 or self.trial.outcome == "finished"


def run_trial(rig: Rig, harness: Harness, task: Task, repeat: int = 0, *, dry: bool = False) -> tuple[Trial, Trace]:
    """Raises Outage when the trial is unscored."""
    limits = rig.config.times(rig.stretch.get(harness.digest, 1))
    episode = _Episode(rig, harness, task, Gateway(rig.executor, limits, task.id, repeat, dry=dry))
    began = time.monotonic()
    try:
        grade = rig.suite.play(task, episode)
    except SandboxLost as lost:
        grade = Grade(0, f"nothing could be graded: {lost}")
    for score in [grade.score, *grade.items.values()] if isinstance(grade, Grade) else [None]:
        if not _is_score(score):
            raise BadInput(f"the suite gave {task.id} the score {score!r}; its scores must be numbers from 0 to 1")
    calls = episode.gateway.calls
    trial = Trial(
        harness=harness.digest,
        task=task.id,
        repeat=repeat,
        outcome=episode.outcome,
        note=episode.note,
        score=grade.score,
        feedback=well_formed(grade.feedback),
        items=dict(grade.items),
        official=grade.official,
        flags=list(grade.flags),
        calls=len(calls),
        replayed_calls=sum(call.replayed for call in calls),
        tokens=sum(call.cost.tokens for call in calls),
        replayed_tokens=sum(call.cost.tokens for call in calls if call.replayed),
        usd=sum(call.cost.usd for call in calls),
        seconds=time.monotonic() - began,
    )
    trace = episode.trace
    answer = trace.answer if grade.patch is None else {"the repository, as a patch": clip(grade.patch, 16_000)}
    left_out = [*trace.left_out, *map(well_formed, grade.left_out[:100])]
    fields = {"calls": calls, "state": grade.state, "patch": grade.patch, "answer": answer, "left_out": left_out}
    return trial, trace.model_copy(update=fields)


def dry_run(rig: Rig, harness: Harness, task: Task) -> DryRun:
    try:
        trial, trace = run_trial(rig, harness, task, dry=True)
    except Missed as missed:
        return DryRun(None, "", missed.request)
    return DryRun(trial, trace.output, None)


def _is_score(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1


class _Episode:
    def __init__(self, rig: Rig, harness: Harness, task: Task, gateway: Gateway) -> None:
        self._rig, self._harness, self._task, self.gateway = rig, harness, task, gateway
        self._limits = rig.config.model_copy(update=task.limits).times(rig.stretch.get(harness.digest, 1))
        self._box: Sandbox | None = None
        self._tools: Mapping[str, Tool] = {}
        self._tool_lock = threading.Lock()
        self._tool_calls = 0
        self.outcome: Outcome = "finished"
        self.note = ""
        self.trace = Trace()

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Sandbox]:
        with self._open(self._harness) as self._box:
            try:
                yield self._box
            except SandboxLost as lost:
                if self.outcome == "finished":
                    self.outcome, self.note = "over_limit" if lost.over_limit else "crashed", str(lost)
                raise
            finally:
                self._box = None

    def fresh(self, *, network: bool = False) -> contextlib.AbstractContextManager[Sandbox]:
        return self._open(None, network)

    def attempt(self, *, instruction: str | None = None, tools: Mapping[str, Tool] | None = None) -> Ran:
        assert self._box, "attempt() needs an open workspace"
        config, self._tools = self._limits, tools or {}
        if instruction is not None:
            self._box.put(self._task_files(instruction))
        try:
            ran = self._box.run(
                self._harness.command,
                env=self._environment(),
                timeout_s=config.timeout_s,
                wall_s=config.wall_limit_s,
                handler=self._handle,
            )
        finally:
            # No tool may change the suite's state while the suite grades.
            with self._tool_lock:
                self._tools = {}
        if ran.end != "exited":
            self.outcome, self.note = ran.end, ran.note
        else:
            self.outcome, self.note = ("crashed", f"exit status {ran.exit_code}") if ran.exit_code else ("finished", "")
        self._note(output=self.trace.output + ran.output)
        self._note_lines(self._box.read(LINES_FILE) or b"")
        return ran

    def changes(self) -> Changes:
        assert self._box, "changes() needs an open workspace"
        changes, left_out = self._box.changes()
        written_first = sorted(changes.items(), key=lambda item: item[1] is None)
        texts = {path: file.text if file else "(deleted)" for path, file in written_first[:20]}
        answer = {well_formed(path): clip(text, 8000) for path, text in texts.items() if text is not None}
        self._note(answer=answer, left_out=left_out)
        return changes

    @contextlib.contextmanager
    def _open(self, harness: Harness | None, network: bool = False) -> Iterator[Sandbox]:
        rig, task = self._rig, self._task
        spec = Spec(task.workdir, task.image, harness, rig.dependencies if harness else None, network)
        with Sandbox(rig.backend, spec, self._limits, rig.stop) as box:
            box.set_up({**task.workspace, **(self._task_files(task.instruction) if harness else {})})
            yield box

    def _task_files(self, instruction: str) -> dict[str, File]:
        return {
            TASK_FILE: File(json.dumps({"instruction": instruction, **self._task.public}).encode()),
            INSTRUCTION_FILE: File(instruction.encode(errors="replace")),
        }

    def _environment(self) -> dict[str, str]:
        return {
            **self._task.env,
            "EVO2_HARNESS": HARNESS,
            "EVO2_DEPENDENCIES": DEPENDENCIES if self._rig.dependencies else "",
            "EVO2_TASK": TASK_FILE,
            "EVO2_INSTRUCTION": INSTRUCTION_FILE,
            "EVO2_MODEL": str(self._rig.executor.config.model),
            "EVO2_TOOLS_URL": f"http://127.0.0.1:{PORT}/tools",
            "EVO2_LINES": LINES_FILE if self._rig.config.coverage else "",
            "OPENAI_BASE_URL": f"http://127.0.0.1:{PORT}/v1",
            "OPENAI_API_KEY": "evo2-placeholder",
            "PYTHONPATH": ":".join(filter(None, [f"{RUNTIME}/own/site", self._task.env.get("PYTHONPATH")])),
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def _handle(self, path: str, body: bytes, send: Callable[[bytes], None]) -> tuple[int, bytes]:
        if path.startswith("/tools/"):
            return self._use_tool(path.removeprefix("/tools/"), body)
        try:
            return self.gateway.handle(path, body, send)
        except OverLimit as over:
            raise LimitPassed(str(over)) from None

    def _use_tool(self, name: str, body: bytes) -> tuple[int, bytes]:
        with self._tool_lock:
            self._tool_calls += 1
            if self._tool_calls > MAX_TOOL_CALLS:
                raise LimitPassed(f"passed the limit of {MAX_TOOL_CALLS} tool calls")
            try:
                tool, arguments = self._tools.get(name), json.loads(body)
                if not tool or not isinstance(arguments, dict):
                    raise ValueError(f"post a JSON object to one of these tools: {sorted(self._tools)}")
                result = tool(arguments)
            except BAD_ARGUMENTS as error:
                why = str(error) if isinstance(error, ValueError) else f"bad arguments: {type(error).__name__}: {error}"
                return 400, json.dumps(error_body(Rejected(why))).encode()
            return 200, json.dumps(result).encode()

    def _note(self, **fields: object) -> None:
        self.trace = self.trace.model_copy(update=fields)

    def _note_lines(self, record: bytes) -> None:
        entries = set(record.decode(errors="replace").split("\n"))
        lines: dict[str, list[int]] = {}
        for number, _, path in (entry.partition(" ") for entry in entries):
            if number.isdecimal() and len(number) < 9 and path in self._harness.files:
                lines.setdefault(path, []).append(int(number))
        self._note(
            lines={path: sorted(lines[path]) for path in sorted(lines)},
            lines_complete=bool(lines) and "incomplete" not in entries,
        )


def unscored(harness: Harness, task: Task, repeat: int, outage: Outage) -> Trial:
    return Trial(harness=harness.digest, task=task.id, repeat=repeat, outcome="unscored", score=None, note=str(outage))
