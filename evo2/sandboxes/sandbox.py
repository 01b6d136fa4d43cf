"""A running sandbox, the same on every backend. Each method sends an operation to the guest, and checks its reply."""

import contextlib
import dataclasses
import shlex
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NoReturn

from pydantic import BaseModel, NonNegativeInt, ValidationError

from evo2.config.sandbox import SandboxConfig
from evo2.core.episode import ExecResult
from evo2.core.errors import BadInput, Outage, SandboxLost, Stopped, one_line
from evo2.core.files import FIXED_TIME, Changes, File, FileKind, Files, batches, is_inside
from evo2.core.sandbox_needs import ROOT, SandboxNeeds, is_root
from evo2.core.text import Json, valid_utf8
from evo2.sandboxes.accounts import find_account
from evo2.sandboxes.base import RUNTIME, SCRATCH, NoNetworkToJoin, SandboxBackend, SandboxSpec
from evo2.sandboxes.channel import Channel, ProtocolError
from evo2.sandboxes.clock import AwakeClock, CommandClock, Delays
from evo2.sandboxes.internet import proxy
from evo2.sandboxes.requests import Disturbance, Disturbed, Handler, LimitPassed, RequestServer

PORT = 8377
MAX_OUTPUT = 64 << 10
MAX_FILE = 16 << 20
MAX_CHANGE = 48 << 20
MAX_CHANGED_FILES = 10_000
REPLY_TIMEOUT_S = 120.0
WATCH_EVERY_S = 2.0
ASK_EVERY_S = 1.0
ENTRY_POINT_WAIT_S = 30.0
START_ENTRY_POINT = """mark=/dev/shm/.evo2-started
{} sh -c ": > $mark; exec sleep infinity" > /dev/null 2>&1 &
trap 'rm -f $mark' EXIT
while [ ! -e $mark ] && kill -0 $! && [ $((tries += 1)) -le {} ]; do sleep 0.1; done"""
"""An entry point usually sets things up, and then runs its arguments. Those that never do are waited for in vain."""


class _GuestReply(BaseModel):
    """Every field that a guest may answer with."""

    error: str = ""
    exit_code: int = 0
    over: str = ""
    found: bool = False
    sightings: object = ""
    entries: list[tuple[object, FileKind | Literal["deleted"], NonNegativeInt]] = []
    left_out: list[object] = []
    paths: list[object] = []
    delays: Delays = Delays()
    load: float = 0


class Sandbox(contextlib.AbstractContextManager["Sandbox"]):
    def __init__(
        self, backend: SandboxBackend, spec: SandboxSpec, config: SandboxConfig, stop: threading.Event
    ) -> None:
        self._config, self._stop = config, stop
        self._backend, self._needs, self._had_services = backend, spec.needs, spec.needs.services
        backend.check_needs(spec.needs)
        self._guest = backend.start(spec, config)
        self._channel = Channel(self._guest)
        self._proxy: proxy.InternetProxy | None = None
        self._account_files: list[bytes] = []
        self.image = self._guest.image
        self.operations = 0
        """How many operations the guest has been sent."""
        self._base: Changes = {}
        self.created: set[str] = set()
        """The paths in the latest `changes` that were not there at `set_up`."""
        self._delays: Delays | None = None
        self._has_harness, self._last_writer = bool(spec.harness), ""
        self._caller_paths: set[str] = set()
        self._is_pristine = True
        """Until a command has run, a failure cannot be the doing of anything inside."""
        try:
            self._await_reply()
            is_online = config.internet and spec.needs.internet != "no"
            ports = {"port": PORT if spec.harness else None, "proxy_port": self._start_proxy() if is_online else None}
            self._call({"op": "enter", "workdir": spec.workdir, **ports})
            if spec.needs != SandboxNeeds():
                self._meet_needs()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()
        if self._proxy:
            self._proxy.close()

    def _meet_needs(self) -> None:
        """Find the task's user while the image is untouched, and start its entry point."""
        self._read_accounts()
        self._account(self._needs.user)
        if self._needs.services and self._guest.entry_point:
            script = START_ENTRY_POINT.format(shlex.join(self._guest.entry_point), round(10 * ENTRY_POINT_WAIT_S))
            try:
                self.run(script, timeout_s=10 * ENTRY_POINT_WAIT_S, user="", env=self._needs.entry_env)
            except SandboxLost as lost:
                raise Outage(f"the image's entry point broke its sandbox: {lost}") from None
            self._is_pristine, self._last_writer = True, ""

    def _read_accounts(self) -> list[bytes]:
        self._account_files = self._account_files or [self.read(f"/etc/{name}") or b"" for name in ("passwd", "group")]
        return self._account_files

    def _account(self, user: str) -> Json | None:
        """Return the ids of a user for the guest, or None for root. Raises BadInput if there is no such user."""
        user = user or self._guest.user
        if is_root(user):
            return None
        try:
            self._backend.check_needs(SandboxNeeds(user))
        except BadInput as error:
            raise BadInput(f"in the image {self.image.partition('@')[0]}, {error}") from None
        return dataclasses.asdict(find_account(user, *self._read_accounts()))

    def stop_processes(self) -> None:
        """Kill all that earlier commands left running. Later commands leave nothing either."""
        if self._needs.services:
            self._needs = dataclasses.replace(self._needs, services=False)
            self.run(":", timeout_s=REPLY_TIMEOUT_S, user=ROOT)

    def set_up(self, workspace: Changes) -> None:
        """Lay out the task's files, and take them as the base for `changes`."""
        self._base = workspace
        for batch in batches(workspace):
            self._put(batch)
        self._call({"op": "mark"})

    def put(self, changes: Changes) -> None:
        # These may be a harness's files, so from here on a failure may be its doing.
        if not all(path.startswith(f"{SCRATCH}/") for path in changes):
            self._switch_writer("caller")
        self._is_pristine = False
        self._put(changes)

    def read(self, path: str) -> bytes | None:
        reply, body = self._call({"op": "read", "path": path, "limit": MAX_CHANGE})
        return body if reply.found else None

    def connect(self) -> None:
        try:
            self._guest.connect()
        except NoNetworkToJoin:
            if not self._proxy:
                self._call({"op": "enter", "port": None, "proxy_port": self._start_proxy()})

    def _start_proxy(self) -> int:
        """Serve the guest's proxy connections from now on, and return the port on which it must take them."""
        self._proxy = proxy.InternetProxy(self._channel.send)
        self._channel.on_network = self._proxy.receive
        return proxy.PROXY_PORT

    def take(self, paths: Sequence[str]) -> Files:
        taken = self._unpack(*self._call({"op": "take", "paths": paths, "limits": [MAX_FILE, MAX_CHANGE, len(paths)]}))
        return {path: file for path, file in taken.items() if file}

    def changes(self) -> tuple[Changes, list[str]]:
        """Return what differs since `set_up`, and the paths that were left out for their size."""
        # The changes must fit into a fresh sandbox, and leave room for the tests.
        total = min(MAX_CHANGE, (self._config.disk_mb << 20) // 2)
        reply, body = self._call({"op": "changes", "limits": [MAX_FILE, total, MAX_CHANGED_FILES]})
        found = self._unpack(reply, body)
        self.created = {path for path in reply.paths if isinstance(path, str)}
        changes = {path: file for path, file in found.items() if file is None or file != self._base.get(path)}
        return changes, [valid_utf8(path) for path in reply.left_out if isinstance(path, str)]

    def written_by_caller(self) -> set[str]:
        """Return the paths in a harness's sandbox that `put`, or a command with no handler, wrote or deleted."""
        if self._last_writer == "caller":
            self._switch_writer("harness")
        return self._caller_paths

    def _switch_writer(self, writer: Literal["caller", "harness"]) -> None:
        if self._has_harness and self._last_writer not in ("", writer):
            self._channel.send({"op": "touched"})  # the guest lists the paths written since it was last asked
            paths = self._await_reply()[0].paths
            if self._last_writer == "caller":
                self._caller_paths.update(path for path in paths if isinstance(path, str))
        self._last_writer = writer

    def _unpack(self, reply: _GuestReply, body: bytes) -> Changes:
        files: dict[str, File | None] = {}
        offset = 0
        for path, kind, size in reply.entries:
            if not isinstance(path, str) or not is_inside(path):
                self._raise_lost("the guest named a path outside the workspace")
            files[path] = None if kind == "deleted" else File(body[offset : offset + size], kind)
            offset += size
        return files

    def run(
        self,
        command: str,
        *,
        timeout_s: float,
        stdin: bytes = b"",
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        wall_s: float | None = None,
        handler: Handler | None = None,
        watch: Callable[[str], None] | None = None,
        model_s: Callable[[], float] = lambda: 0,
        on_disturbance: Callable[[Disturbance], bool] | None = None,
    ) -> ExecResult:
        """Run a shell command. `handler` serves the model and tool requests that it makes.

        Time lost to a busy or paused machine counts toward neither limit. Time in `handler` counts toward `wall_s`
        alone, less what `model_s` reports as spent waiting for a model. What the handler raises ends the command and is
        raised. `watch` gets the guest's log of the processes that the command started. If `on_disturbance` returns
        True, the command is ended and Disturbed is raised.
        """
        account = self._account(self._needs.user if user is None else user)
        env = {**(proxy.VARIABLES if self._proxy else {}), **(env or {})}
        self._switch_writer("harness" if handler else "caller")
        self.operations += 1
        self._is_pristine = False
        operation: Json = {"op": "run", "command": command, "env": env, "last_on_path": f"{RUNTIME}/bin"}
        operation |= {"account": account, "keep": self._needs.services}
        self._channel.send({**operation, "limits": self._limits(), "watch": bool(watch)}, stdin)
        requests = RequestServer(self._channel, handler)
        clock = CommandClock(timeout_s, wall_s, requests.waited_s, model_s)
        next_watch, timed_out, over, disturbed = WATCH_EVERY_S, "", "", False
        checks = self._check_time(clock)
        while not (received := self._poll(requests)):
            timed_out = next(checks)
            if (disturbance := requests.disturbance) and on_disturbance:
                requests.disturbance, disturbed = None, on_disturbance(disturbance)
            elif not timed_out and (now := clock.seconds) > next_watch:
                over = self._guest.passed_limit()
                clock.tick(after_work=True)
                # No request is served during that check, which is slow when there are many files.
                next_watch = now + max(WATCH_EVERY_S, 10 * (clock.seconds - now))
            if timed_out or over or disturbed or requests.error:
                self._channel.send({"op": "kill"})
                break
        try:
            reply, body = received or self._await_reply()
            if timed_out and clock.is_overstretched:
                clock.credit(reply.delays)
                if not clock.passed_limit() and (reply.load >= 1 or reply.delays.paused_s > timeout_s):
                    raise Outage("the machine was too busy to run a sandbox, or paused it; lower sandbox.workers")
            # A harness may give up on a model that is down. That is still an outage, and a late reply still its cost.
            while requests.are_open and not requests.error and not clock.is_past_wall:
                clock.tick()
                if self._stop.wait(0.002):
                    raise Stopped
        finally:
            if requests.error and not isinstance(requests.error, LimitPassed):
                raise requests.error
        if disturbed:
            raise Disturbed
        if watch and isinstance(reply.sightings, str):
            watch(reply.sightings)
        output = body[: MAX_OUTPUT + 100].decode(errors="replace")
        fault = self._guest.host_fault()
        if requests.error:
            return ExecResult("over_limit", None, output, str(requests.error))
        result = ExecResult("timed_out", None, output, timed_out) if timed_out else self._result(reply, output, over)
        if result.end != "over_limit" and (fault := fault or (self._proxy.outage() if self._proxy else "")):
            raise Outage(fault)
        return result

    def _result(self, reply: _GuestReply, output: str, over: str) -> ExecResult:
        """Tell whether a command that ended in time passed a limit. `over` is one that the host saw it pass."""
        if reply.exit_code:
            over = over or valid_utf8(one_line(reply.over, 20)) or self._guest.passed_limit()
            if not over and "No space left on device" in output and (outage := self._guest.outage()):
                raise Outage(outage)
        if over:
            return ExecResult("over_limit", None, output, f"passed the limit on {over}")
        return ExecResult("exited", reply.exit_code, output)

    def _check_time(self, clock: CommandClock) -> Iterator[str]:
        """Yield the time limit that the command has passed, or "". The guest is first asked for its delays."""
        next_ask = 0.0
        while True:
            clock.tick()
            if not (clock.passed_limit() or (clock.may_overlap and clock.seconds > next_ask)):
                yield ""
                continue
            self._delays, deadline = None, clock.seconds + REPLY_TIMEOUT_S
            self._channel.send({"op": "delays"})
            while not self._delays and clock.seconds < deadline and not clock.is_overstretched:
                yield ""
                clock.tick()
            clock.credit(self._delays if self._delays and not clock.is_overstretched else Delays())
            next_ask = clock.seconds + ASK_EVERY_S
            yield clock.passed_limit()

    def _limits(self) -> Json:
        return {
            "output": MAX_OUTPUT,
            "memory": self._config.memory_mb << 20,
            "disk": self._config.disk_mb << 20,
            "processes": self._config.processes,
            "own_disks": self._guest.own_disks,
            "rlimits": dict(self._guest.rlimits),
            "cpus": self._needs.cpus,
            "affinity": list(self._guest.affinity),
        }

    def _put(self, changes: Changes) -> None:
        ordered = sorted(changes.items(), key=lambda item: item[1] is not None)
        entries = [(path, file.kind, len(file.data)) if file else (path, "deleted", 0) for path, file in ordered]
        body = b"".join(file.data for _, file in ordered if file)
        self._call({"op": "put", "entries": entries, "time": FIXED_TIME}, body)

    def _call(self, operation: Json, body: bytes = b"") -> tuple[_GuestReply, bytes]:
        self.operations += 1
        self._channel.send(operation, body)
        return self._await_reply()

    def _await_reply(self) -> tuple[_GuestReply, bytes]:
        clock = AwakeClock()
        while not (received := self._poll()):
            clock.tick()
            if clock.seconds > REPLY_TIMEOUT_S:
                self._raise_lost("the guest stopped answering")
        return received

    def _poll(self, requests: RequestServer | None = None) -> tuple[_GuestReply, bytes] | None:
        if self._stop.is_set():
            raise Stopped
        try:
            # An open request stops the command's clock. Poll less then, as a thousand trials may be waiting.
            frame = self._channel.receive(0.25 if requests and requests.are_open else 0.05)
            if frame is None:
                return None
            header, body = frame
            if header.get("op") == "request":
                # With no command running, it is the last request of one that was killed.
                if requests and (requests.has_handler or not self._had_services):
                    requests.serve(header, body)
                elif self._had_services:  # What a harness left running gets no model and no tool.
                    self._channel.send({"op": "reply", "id": header.get("id"), "status": 403, "more": False})
                return None
            if header.get("op") in ("hangup", "paused"):
                if requests:
                    requests.disturbance = header["op"]
                return None
            if header.get("op") == "delays":
                self._delays = Delays.model_validate(header)
                return None
            reply = _GuestReply.model_validate(header)
        except ProtocolError as error:
            self._raise_lost(str(error))
        except ValidationError:
            self._raise_lost("the guest sent a bad frame")
        if reply.error:
            self._raise_lost(f"the sandbox failed: {valid_utf8(one_line(reply.error))}")
        return reply, body

    def _raise_lost(self, why: str) -> NoReturn:
        """Raise Outage if the sandbox's failure came from outside, and SandboxLost if the code inside is to blame."""
        if self._stop.is_set():
            raise Stopped
        if outage := self._guest.outage():
            raise Outage(outage)
        if self._is_pristine:
            raise Outage(f"a sandbox failed to start: {one_line(self._guest.stderr_tail()) or why}")
        over = self._guest.passed_limit()
        raise SandboxLost(f"passed the limit on {over}" if over else why, over_limit=bool(over))
