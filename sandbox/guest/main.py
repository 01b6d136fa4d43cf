"""Carry out the host's orders until it goes away. When this process ends, so does all else in the sandbox."""

from __future__ import annotations

import os
import signal
import sys
import threading

from guest import command, endpoint, frames, workspace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PR_SET_DUMPABLE = 4

_latest: command.Command | None = None


def main() -> None:
    _shield()
    os.umask(0o022)
    threading.stack_size(512 << 10)
    frames.send({"op": "done"})
    while frame := frames.receive():
        header, body = frame
        if header["op"] == "reply":
            endpoint.deliver(header, body)
        elif header["op"] == "kill":
            command.kill_all()
        elif header["op"] == "delays" and _latest:
            _latest.meter.sample()
            frames.send({"op": "delays", **_latest.meter.report()})
        else:
            try:
                _carry_out(header, body)
            except (OSError, RuntimeError) as error:
                frames.send({"op": "done", "error": str(error)})
    os._exit(0)


def _shield() -> None:
    """Process 1 gets only the signals that it handles, and one that is not dumpable hides its pipes in /proc."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        import ctypes
    except ImportError:
        return
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)


def _carry_out(order: dict[str, Any], body: bytes) -> None:
    global _latest
    result: dict[str, Any] = {}
    data = b""
    workspace.enter(order.get("workdir"))
    if order["op"] == "run":
        _latest = command.Command(order, body)
        threading.Thread(target=_finish, args=(_latest,), daemon=True).start()
        return
    if order["op"] == "enter":
        if order["port"]:
            endpoint.listen(order["port"])
    elif order["op"] == "put":
        workspace.put(order["entries"], body, order["time"])
    elif order["op"] == "mark":
        workspace.mark()
    elif order["op"] == "read":
        found = workspace.read(order["path"], order["limit"])
        result, data = {"found": found is not None}, found or b""
    elif order["op"] == "take":
        entries, data, _ = workspace.take(order["paths"], *order["limits"])
        result = {"entries": entries}
    elif order["op"] == "changes":
        entries, data, left_out = workspace.changes(*order["limits"])
        created = [path for path, _, _ in entries if workspace.is_new(path)]
        result = {"entries": entries, "left_out": left_out, "paths": created}
    elif order["op"] == "touched":
        result = {"paths": workspace.touched()}
    frames.send({"op": "done", **result}, data)


def _finish(running: command.Command) -> None:
    try:
        result, output = running.wait()
    except (OSError, MemoryError) as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    endpoint.abandon()
    frames.send({"op": "done", **result}, output)
