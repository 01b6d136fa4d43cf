"""Carries each connection to a loopback port to the host, which serves it as an HTTP proxy.

evo2/sandboxes/internet/proxy.py is the other end, and describes the frames.
"""

from __future__ import annotations

import contextlib
import itertools
import socket
import threading
from queue import SimpleQueue
from typing import Any

from guest import frames

MAX_CONNECTIONS = 64
PIECE = 256 << 10

_open: dict[int, tuple[SimpleQueue[tuple[str, bytes]], threading.Semaphore]] = {}
_slots = threading.Semaphore(MAX_CONNECTIONS)


def listen(port: int) -> None:
    """Serve the port until the guest ends."""
    threading.Thread(
        target=_accept, args=(socket.create_server(("127.0.0.1", port), backlog=256),), daemon=True
    ).start()


def deliver(header: dict[str, Any], body: bytes) -> None:
    """Take a `net` frame from the host, without waiting."""
    if connection := _open.get(header["id"]):
        incoming, acks = connection
        if "ack" in header:
            acks.release()
        else:
            incoming.put((header.get("token", ""), body))


def _accept(server: socket.socket) -> None:
    for number in itertools.count():
        _slots.acquire()
        client = server.accept()[0]
        try:
            threading.Thread(target=_serve, args=(number, client), daemon=True).start()
        except RuntimeError:  # The command has used up the process limit.
            client.close()
            _slots.release()


def _serve(number: int, client: socket.socket) -> None:
    frame, has_ended = {"op": "net", "id": number}, threading.Event()
    incoming, acks = _open[number] = SimpleQueue[tuple[str, bytes]](), threading.Semaphore(0)

    def upload() -> None:
        with contextlib.suppress(OSError):
            while not has_ended.is_set() and (piece := client.recv(PIECE)):
                frames.send(frame, piece)
                acks.acquire()
        incoming.put(("", b""))

    frames.send({**frame, "open": True})
    uploading = threading.Thread(target=upload, daemon=True)
    with contextlib.suppress(OSError, RuntimeError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        uploading.start()
        while (part := incoming.get())[1]:
            client.sendall(part[1])
            frames.send({**frame, "ack": part[0]})
    has_ended.set()
    acks.release()
    with contextlib.suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)
    if uploading.is_alive():
        uploading.join()
    client.close()
    frames.send(frame)
    del _open[number]
    _slots.release()
