"""The HTTP endpoint on loopback. It carries each request to the host and each reply back, and decides nothing.

http.server would add 30 ms of imports to every trial.
"""

from __future__ import annotations

import itertools
import os
import select
import threading
import time
from queue import SimpleQueue

from guest import bell, frames, sightings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from socket import socket
    from typing import Any, BinaryIO

MAX_BODY = 16 << 20
MAX_OPEN = 32
SILENCE_S = 0.5
"""A client that leaves after a shorter silence has not timed out. It may have read enough of a stream."""

_numbers = itertools.count()
_commands_ended = 0
_waiting: dict[int, SimpleQueue[tuple[dict[str, Any], bytes]]] = {}
_model_calls: dict[int, tuple[int, float]] = {}
"""Of each open one: the client's socket, and when the client last heard from us."""
_checking, _timing = threading.Lock(), threading.Lock()
_unanswered: set[int] = set()
_waited_s = _since = 0.0
take_pause: Callable[[], bool] = bool
"""The running command's meter puts its own here."""
_slots = threading.Semaphore(MAX_OPEN)


def listen(port: int) -> None:
    import socket  # only a harness's sandbox listens, so a grading sandbox is spared this import

    server = socket.socket()
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server.bind((b"127.0.0.1", port))
    server.listen(256)
    threading.Thread(target=_accept, args=(server,), daemon=True).start()


def deliver(header: dict[str, Any], body: bytes) -> None:
    if not header["more"]:
        _note_wait(header["id"], is_open=False)
    if replies := _waiting.get(header["id"]):
        replies.put((header, body))


def waited_s() -> float:
    """All the time in which a reply from the host was due. A client that is slow to read one adds nothing."""
    with _timing:
        return _waited_s + (time.monotonic() - _since if _unanswered else 0)


def _note_wait(number: int, is_open: bool) -> None:
    global _waited_s, _since
    with _timing:
        now = time.monotonic()
        _waited_s, _since = _waited_s + (now - _since if _unanswered else 0), now
        (_unanswered.add if is_open else _unanswered.discard)(number)


def is_kept_waiting() -> bool:
    return bool(_waiting)


def abandon() -> None:
    """The command has ended. Its requests must neither hold the next one's slots nor be sent in its name."""
    global _commands_ended
    _commands_ended += 1
    _report_hangups()
    for number in list(_waiting):
        deliver({"id": number, "status": 503, "more": False}, b"")


def _report_hangups() -> None:
    """Tell the host of clients that gave up on a model call. It must hear that before it hears what they do next.

    After a pause every timer fires at once, and a client may give up just as its reply is written.
    """
    with _checking:
        if take_pause():
            frames.send({"op": "paused"})
        for number, (descriptor, heard) in list(_model_calls.items()):
            watch = select.poll()
            watch.register(descriptor, select.POLLRDHUP)
            if watch.poll(0):
                del _model_calls[number]
                if time.monotonic() - heard >= SILENCE_S:
                    frames.send({"op": "hangup"})


def _next_part(number: int) -> tuple[dict[str, Any], bytes]:
    part = _waiting[number].get()
    _report_hangups()
    with _checking:
        if (call := _model_calls.pop(number, None)) and part[0]["more"]:
            _model_calls[number] = (call[0], time.monotonic())
    return part


def _accept(server: socket) -> None:
    while True:
        descriptor = server.accept()[0].detach()
        try:
            threading.Thread(target=_serve, args=(descriptor, _commands_ended), daemon=True).start()
        except RuntimeError:
            os.close(descriptor)


def _serve(descriptor: int, command: int) -> None:
    with open(descriptor, "rb") as reader:
        try:
            while _exchange(reader, command):
                pass
        except ValueError as error:
            _write(descriptor, _head(400, "text/plain", f"Content-Length: {len(str(error))}") + str(error).encode())
        except OSError:
            pass


def _exchange(reader: BinaryIO, command: int) -> bool:
    """Serve one request, and say whether the connection stays open."""
    first = reader.readline(8192).decode("latin-1")
    if not first.strip():
        return False
    _, path, version = first.split()
    headers = {}
    while line := reader.readline(8192).decode("latin-1").strip():
        name, _, value = line.lower().partition(":")
        headers[name] = value.strip()
    if headers.get("expect") == "100-continue":
        _write(reader.fileno(), b"HTTP/1.1 100 Continue\r\n\r\n")
    body = _read_body(reader, headers)
    _slots.acquire()
    number = next(_numbers)
    _waiting[number] = SimpleQueue()
    try:
        if command != _commands_ended:
            return False
        if "/chat/completions" in path:
            sightings.requests.append(time.monotonic())
        _report_hangups()
        if not path.startswith("/tools/"):
            _model_calls[number] = (reader.fileno(), time.monotonic())
        _note_wait(number, is_open=True)
        frames.send({"op": "request", "id": number, "path": path}, body)
        _relay(number, reader.fileno())
    finally:
        _note_wait(number, is_open=False)
        del _waiting[number]
        _slots.release()
        bell.ring()
    return version == "HTTP/1.1" and headers.get("connection") != "close"


def _read_body(reader: BinaryIO, headers: dict[str, str]) -> bytes:
    def take(size: int, held: int = 0) -> bytes:
        if not 0 <= size <= MAX_BODY - held:
            raise ValueError(f"the request is over the limit of {MAX_BODY >> 20} MB")
        return reader.read(size)

    if headers.get("transfer-encoding") != "chunked":
        return take(int(headers.get("content-length", 0)))
    body = bytearray()
    while size := int(reader.readline(64).split(b";")[0], 16):
        body += take(size, len(body))
        reader.readline(2)
    reader.readline(2)
    return bytes(body)


def _relay(number: int, descriptor: int) -> None:
    header, body = _next_part(number)
    if not header["more"]:
        _write(descriptor, _head(header["status"], "application/json", f"Content-Length: {len(body)}") + body)
        return
    _write(descriptor, _head(200, "text/event-stream", "Transfer-Encoding: chunked"))
    while True:
        _write(descriptor, b"%x\r\n%s\r\n%s" % (len(body), body, b"" if header["more"] else b"0\r\n\r\n"))
        if not header["more"]:
            return
        header, body = _next_part(number)


def _head(status: int, kind: str, length: str) -> bytes:
    # The host has done all the retrying that can help; the last header tells OpenAI's clients so.
    phrase = "OK" if status == 200 else "Error"
    return f"HTTP/1.1 {status} {phrase}\r\nContent-Type: {kind}\r\n{length}\r\nX-Should-Retry: false\r\n\r\n".encode()


def _write(descriptor: int, data: bytes) -> None:
    """A client that has left changes nothing: its reply is still awaited, so that open requests stay few."""
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        pass
