"""The host's end of a sandbox's HTTP proxy. The guest's end is sandbox/guest/tunnel.py.

The sandbox still has no network device. The host resolves each name itself, checks the address, and connects to that
very address, so neither a redirect nor a name that changes its answer leads anywhere private.

A connection is a series of `net` frames with its id. Each side sends one piece of data and waits for its `ack`, which
bounds the memory that a connection takes. A frame with no data ends the connection.
"""

import contextlib
import errno
import queue
import secrets
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar
from urllib.parse import urlsplit

from evo2.core.text import Json
from evo2.sandboxes.base import HOSTNAME
from evo2.sandboxes.channel import ProtocolError
from evo2.sandboxes.internet.addresses import is_public, local_networks

PROXY_PORT = 8378
VARIABLES = {
    **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{PROXY_PORT}"),
    **dict.fromkeys(("no_proxy", "NO_PROXY"), f"localhost,127.0.0.1,0.0.0.0,::1,{HOSTNAME}"),
    "NODE_USE_ENV_PROXY": "1",
}
MAX_CONNECTIONS = 128
"""This is twice as many as an honest guest ever has open."""
MAX_HEAD = 64 << 10
PIECE = 256 << 10
CONNECT_TIMEOUT_S = 20
HOP_HEADERS = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")

NO_WAY_OUT = (errno.ENETUNREACH, errno.EHOSTUNREACH, socket.EAI_AGAIN)

Send = Callable[[Json, bytes], None]


@dataclass(frozen=True)
class ProxyRequest:
    """Where a client wants to connect, and the head to pass on. A tunnel (CONNECT) has no head."""

    host: str
    port: int
    head: bytes


def parse_request(head: bytes) -> ProxyRequest:
    """Read the head of a request to a proxy, without its blank line. Raises ValueError if it is not one."""
    first, *headers = head.split(b"\r\n")
    method, target, version = first.decode("ascii").split(" ")
    is_tunnel = method == "CONNECT"
    url = urlsplit(f"//{target}" if is_tunnel else target)
    if not url.hostname or (url.port is None if is_tunnel else url.scheme != "http"):
        raise ValueError("only CONNECT and http:// addresses are served")
    if is_tunnel:
        return ProxyRequest(url.hostname, url.port or 0, b"")
    path = target.partition(url.netloc)[2]
    kept = [line for line in headers if line.partition(b":")[0].strip().lower() not in HOP_HEADERS]
    # The client's next request may be for another server, so it must come on a new connection.
    lines = [f"{method} /{path.removeprefix('/')} {version}".encode(), *kept, b"Connection: close", b"", b""]
    return ProxyRequest(url.hostname, url.port or 80, b"\r\n".join(lines))


def connect_public(host: str, port: int) -> socket.socket:
    """Connect to a public address of the host. Raises PermissionError if it has none, and OSError if none answers."""
    local = local_networks()
    failure: OSError = PermissionError("a sandbox reaches only the public internet")
    for *_, (address, *_) in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        if is_public(str(address), local):
            try:
                server = socket.create_connection((str(address), port), CONNECT_TIMEOUT_S)
            except OSError as error:
                failure = error
            else:
                server.settimeout(None)
                return server
    raise failure


class InternetProxy:
    """Serves the proxy connections of one sandbox."""

    _last_reached: ClassVar[tuple[str, int] | None] = None
    """The server that last answered any sandbox of this process."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._open: dict[int, _Connection] = {}
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._is_closed = False
        self._unreached = ""

    def receive(self, header: Json, body: bytes) -> None:
        """Take a `net` frame from the guest, without waiting. Raises ProtocolError if the guest breaks the rules."""
        number = header.get("id")
        if not isinstance(number, int) or len(body) > PIECE:
            raise ProtocolError("the guest sent a bad frame")
        if connection := self._open.get(number):
            connection.receive(header, body)
        elif header.get("open") and not self._is_closed and self._slots.acquire(blocking=False):
            self._open[number] = _Connection(number, self._send, self._connect)
            threading.Thread(target=self._serve, args=(number,), daemon=True).start()
        elif header.get("open"):
            self._send({"op": "net", "id": number}, b"")

    def close(self) -> None:
        """End every connection."""
        self._is_closed = True
        for connection in list(self._open.values()):
            connection.end()

    def outage(self) -> str:
        """Return a message if a server was out of reach since the last call, and the host has no internet, or "".

        One dead server proves nothing, so the host also tries the last one that answered, if any has.
        """
        unreached, self._unreached = self._unreached, ""
        if not unreached:
            return ""
        if self._last_reached:
            with contextlib.suppress(OSError), connect_public(*self._last_reached):
                return ""
        return f"this machine cannot reach the internet ({unreached}), which sandbox.internet needs"

    def _connect(self, host: str, port: int) -> socket.socket:
        try:
            server = connect_public(host, port)
        except OSError as error:
            if isinstance(error, TimeoutError) or error.errno in NO_WAY_OUT:
                self._unreached = f"{host[:80]!r}: {error.strerror or error}"
            raise
        InternetProxy._last_reached = host, port
        return server

    def _serve(self, number: int) -> None:
        try:
            self._open[number].serve()
        finally:
            del self._open[number]
            self._slots.release()
            self._send({"op": "net", "id": number}, b"")


class _Connection:
    def __init__(self, number: int, send: Send, connect: Callable[[str, int], socket.socket]) -> None:
        self._frame, self._send, self._connect = {"op": "net", "id": number}, send, connect
        self._incoming: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._acked, self._token = threading.Event(), ""
        self._server: socket.socket | None = None
        self._has_ended, self._closing = False, threading.Lock()

    def receive(self, header: Json, body: bytes) -> None:
        if "ack" in header:
            # Only a guest that has read the data knows the token, so one that reads nothing cannot fill our memory.
            if header["ack"] == self._token:
                self._acked.set()
        elif not body:
            self.end()
        elif self._incoming.qsize() > 1:
            raise ProtocolError("the guest sent a bad frame")
        else:
            self._incoming.put(body)

    def end(self) -> None:
        self._has_ended = True
        self._incoming.put(b"")
        self._acked.set()
        with self._closing, contextlib.suppress(OSError):
            if self._server:
                self._server.shutdown(socket.SHUT_RDWR)

    def serve(self) -> None:
        data = b""
        while b"\r\n\r\n" not in data and len(data) < MAX_HEAD:
            if not (piece := self._read()):
                return
            data += piece
        head, blank_line, rest = data.partition(b"\r\n\r\n")
        try:
            request = parse_request(head if blank_line else b"")
            self._server = server = self._connect(request.host, request.port)
        except (ValueError, OSError) as error:
            status = 400 if isinstance(error, ValueError) else 403 if isinstance(error, PermissionError) else 502
            why = error.strerror or str(error) if isinstance(error, OSError) else "this is not a request to a proxy"
            self._write(f"HTTP/1.1 {status} {why}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())
            return
        upload = threading.Thread(target=self._upload, args=(server, request.head + rest), daemon=True)
        upload.start()
        with contextlib.suppress(OSError):
            is_open = self._write(b"HTTP/1.1 200 OK\r\n\r\n") if not request.head else not self._has_ended
            while is_open and (piece := server.recv(PIECE)):
                is_open = self._write(piece)
        self.end()
        upload.join()
        with self._closing:
            server.close()

    def _upload(self, server: socket.socket, first: bytes) -> None:
        with contextlib.suppress(OSError):
            server.sendall(first)
            while piece := self._read():
                server.sendall(piece)

    def _read(self) -> bytes:
        if piece := self._incoming.get():
            self._send({**self._frame, "ack": ""}, b"")
        return piece

    def _write(self, data: bytes) -> bool:
        """Send data to the client and wait until the guest has passed it on. Return whether the client is there."""
        self._token = secrets.token_hex(8)
        self._acked.clear()
        if not self._has_ended:
            self._send({**self._frame, "token": self._token}, data)
            self._acked.wait()
        return not self._has_ended
