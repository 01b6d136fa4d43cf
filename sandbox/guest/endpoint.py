"""The HTTP endpoint on loopback. It only forwards each request to the host, and each reply back.

It parses HTTP itself, because http.server would add 30 ms of imports to every trial.
"""

from __future__ import annotations

import itertools
import os
import select
import threading
import time
from queue import SimpleQueue

from guest import frames, process_trace, wakeup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from socket import socket
    from typing import Any, BinaryIO

FEATURE_HEADERS = {"anthropic-beta", "anthropic-version", "x-openai-internal-codex-responses-lite"}
"""These change how a model's server reads a request, so the host gets them in the query."""
MAX_BODY = 16 << 20
MAX_OPEN_REQUESTS = 32
MIN_CLIENT_TIMEOUT_S = 0.5
"""A client that disconnects after a shorter silence has not timed out. It may have read all it needs of a stream."""

_request_ids = itertools.count()
_commands_ended = 0
_reply_queues: dict[int, SimpleQueue[tuple[dict[str, Any], bytes]]] = {}
_model_calls: dict[int, tuple[int, float]] = {}
"""For each open model call: the client's socket, and when the call began or the client was last sent data."""
_hangup_lock, _timer_lock = threading.Lock(), threading.Lock()
_unanswered: set[int] = set()
_waited_s = _timer_updated_at = 0.0
consume_pause: Callable[[], bool] = lambda: False  # noqa: E731
"""Each command replaces this with the `consume_pause` of its DelayMeter."""
_slots = threading.Semaphore(MAX_OPEN_REQUESTS)


def listen(port: int) -> None:
    import socket  # only a harness's sandbox listens, so a grading sandbox is spared this import

    server = socket.socket()
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server.bind((b"127.0.0.1", port))
    server.listen(256)
    threading.Thread(target=_accept, args=(server,), daemon=True).start()


def deliver(header: dict[str, Any], body: bytes) -> None:
    if not header["more"]:
        _update_wait_timer(header["id"], is_open=False)
    if replies := _reply_queues.get(header["id"]):
        replies.put((header, body))


def waited_s() -> float:
    """Return the total time spent waiting for the host's replies. Time that a client takes to read is not counted."""
    with _timer_lock:
        return _waited_s + (time.monotonic() - _timer_updated_at if _unanswered else 0)


def _update_wait_timer(request_id: int, is_open: bool) -> None:
    global _waited_s, _timer_updated_at
    with _timer_lock:
        now = time.monotonic()
        _waited_s, _timer_updated_at = _waited_s + (now - _timer_updated_at if _unanswered else 0), now
        (_unanswered.add if is_open else _unanswered.discard)(request_id)


def has_open_requests() -> bool:
    return bool(_reply_queues)


def cancel_requests() -> None:
    """Drop an ended command's requests, so that they neither use the next command's slots nor count as its own."""
    global _commands_ended
    _commands_ended += 1
    _report_hangups()
    for request_id in list(_reply_queues):
        deliver({"id": request_id, "status": 503, "more": False}, b"")


def _report_hangups() -> None:
    """Tell the host about clients that gave up on a model call. It must learn this before their next request.

    After the machine is paused, every timer fires at once, and a client may give up just as its reply is written.
    """
    with _hangup_lock:
        if consume_pause():
            frames.send({"op": "paused"})
        for request_id, (descriptor, last_sent) in list(_model_calls.items()):
            poller = select.poll()
            poller.register(descriptor, select.POLLRDHUP)
            if poller.poll(0):
                del _model_calls[request_id]
                if time.monotonic() - last_sent >= MIN_CLIENT_TIMEOUT_S:
                    frames.send({"op": "hangup"})


def _next_part(request_id: int) -> tuple[dict[str, Any], bytes]:
    part = _reply_queues[request_id].get()
    _report_hangups()
    with _hangup_lock:
        if (call := _model_calls.pop(request_id, None)) and part[0]["more"]:
            _model_calls[request_id] = (call[0], time.monotonic())
    return part


def _accept(server: socket) -> None:
    while True:
        descriptor = server.accept()[0].detach()
        try:
            threading.Thread(target=_serve_connection, args=(descriptor, _commands_ended), daemon=True).start()
        except RuntimeError:
            os.close(descriptor)


def _serve_connection(descriptor: int, command_number: int) -> None:
    with open(descriptor, "rb") as reader:
        try:
            while _serve_request(reader, command_number):
                pass
        except ValueError as error:
            _write(
                descriptor,
                _response_head(400, "text/plain", f"Content-Length: {len(str(error))}") + str(error).encode(),
            )
        except OSError:
            pass


def _serve_request(reader: BinaryIO, command_number: int) -> bool:
    """Serve one request, and return whether the connection stays open."""
    first = reader.readline(8192).decode("latin-1")
    if not first.strip():
        return False
    _, path, version = first.split()
    headers: dict[str, str] = {}
    while line := reader.readline(8192).decode("latin-1").strip():
        name, _, value = line.lower().partition(":")
        headers[name] = f"{headers[name]},{value.strip()}" if name in headers else value.strip()
    for name in FEATURE_HEADERS & headers.keys():
        path += f"{'&' if '?' in path else '?'}{name}={headers[name]}"
    if headers.get("expect") == "100-continue":
        _write(reader.fileno(), b"HTTP/1.1 100 Continue\r\n\r\n")
    body = _read_body(reader, headers)
    _slots.acquire()
    request_id = next(_request_ids)
    _reply_queues[request_id] = SimpleQueue()
    try:
        if command_number != _commands_ended:
            return False
        if body and path.partition("?")[0].rstrip("/").endswith(("/chat/completions", "/messages", "/responses")):
            process_trace.request_times.append(time.monotonic())
        _report_hangups()
        if not path.startswith("/tools/"):
            _model_calls[request_id] = (reader.fileno(), time.monotonic())
        _update_wait_timer(request_id, is_open=True)
        frames.send({"op": "request", "id": request_id, "path": path}, body)
        _relay(request_id, reader.fileno())
    finally:
        _update_wait_timer(request_id, is_open=False)
        del _reply_queues[request_id]
        _slots.release()
        wakeup.notify()
    return version == "HTTP/1.1" and headers.get("connection") != "close"


def _read_body(reader: BinaryIO, headers: dict[str, str]) -> bytes:
    def read(size: int, held: int = 0) -> bytes:
        if not 0 <= size <= MAX_BODY - held:
            raise ValueError(f"the request is over the limit of {MAX_BODY >> 20} MB")
        return reader.read(size)

    if headers.get("transfer-encoding") != "chunked":
        return read(int(headers.get("content-length", 0)))
    body = bytearray()
    while size := int(reader.readline(64).split(b";")[0], 16):
        body += read(size, len(body))
        reader.readline(2)
    reader.readline(2)
    return bytes(body)


def _relay(request_id: int, descriptor: int) -> None:
    header, body = _next_part(request_id)
    if not header["more"]:
        _write(descriptor, _response_head(header["status"], "application/json", f"Content-Length: {len(body)}") + body)
        return
    _write(descriptor, _response_head(200, "text/event-stream", "Transfer-Encoding: chunked"))
    while True:
        _write(descriptor, b"%x\r\n%s\r\n%s" % (len(body), body, b"" if header["more"] else b"0\r\n\r\n"))
        if not header["more"]:
            return
        header, body = _next_part(request_id)


def _response_head(status: int, kind: str, length: str) -> bytes:
    # The host has done all the retrying that can help; the last header tells OpenAI's clients so.
    phrase = "OK" if status == 200 else "Error"
    return f"HTTP/1.1 {status} {phrase}\r\nContent-Type: {kind}\r\n{length}\r\nX-Should-Retry: false\r\n\r\n".encode()


def _write(descriptor: int, data: bytes) -> None:
    """Ignore a client that has disconnected. Its reply is still awaited, so that few requests are ever open."""
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        pass
