"""Handles the host's messages until it disconnects. When this process ends, so does every other in the sandbox."""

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

_last_command: command.Command | None = None


def main() -> None:
    _protect_from_commands()
    os.umask(0o022)
    threading.stack_size(512 << 10)
    frames.send({"op": "done"})
    while frame := frames.receive():
        header, body = frame
        if header["op"] == "reply":
            endpoint.deliver(header, body)
        elif header["op"] == "kill" and _last_command:
            _last_command.kill()
        elif header["op"] == "net":
            sys.modules["guest.tunnel"].deliver(header, body)
        elif header["op"] == "delays" and _last_command:
            _last_command.meter.sample()
            frames.send({"op": "delays", **_last_command.meter.report()})
        else:
            try:
                _handle(header, body)
            except (OSError, RuntimeError) as error:
                frames.send({"op": "done", "error": str(error)})
    os._exit(0)


def _protect_from_commands() -> None:
    """Keep commands from interrupting the guest or opening its pipes.

    Process 1 receives only the signals that it has a handler for, and /proc hides the pipes of a process that is not
    dumpable.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        import ctypes
    except ImportError:
        return
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)


def _handle(message: dict[str, Any], body: bytes) -> None:
    global _last_command
    result: dict[str, Any] = {}
    data = b""
    workspace.enter(message.get("workdir"))
    if message["op"] == "run":
        _last_command = command.Command(message, body)
        threading.Thread(target=_wait_and_report, args=(_last_command,), daemon=True).start()
        return
    if message["op"] == "enter":
        if message["port"]:
            endpoint.listen(message["port"])
        if message["proxy_port"]:
            from guest import tunnel  # only a sandbox with the internet pays for its imports

            tunnel.listen(message["proxy_port"])
    elif message["op"] == "put":
        workspace.put(message["entries"], body, message["time"])
    elif message["op"] == "mark":
        workspace.set_baseline()
    elif message["op"] == "read":
        found = workspace.read(message["path"], message["limit"])
        result, data = {"found": found is not None}, found or b""
    elif message["op"] == "take":
        entries, data, _ = workspace.export(message["paths"], *message["limits"])
        result = {"entries": entries}
    elif message["op"] == "changes":
        entries, data, left_out = workspace.changes(*message["limits"])
        created = [path for path, _, _ in entries if workspace.is_new(path)]
        result = {"entries": entries, "left_out": left_out, "paths": created}
    elif message["op"] == "touched":
        result = {"paths": workspace.touched()}
    frames.send({"op": "done", **result}, data)


def _wait_and_report(running: command.Command) -> None:
    try:
        result, output = running.wait()
    except (OSError, MemoryError) as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    endpoint.cancel_requests()
    frames.send({"op": "done", **result}, output)
