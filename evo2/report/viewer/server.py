"""`evo2 view`: serving a run's page on loopback. No URL names a file, and nothing is written."""

import contextlib
import re
import secrets
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from evo2.core.adapters import ADAPTERS, PROMOTED
from evo2.core.errors import BadInput, Evo2Error
from evo2.report.viewer.page import RunPage
from evo2.store.run import DATABASE, RunStore

OWN_NAMES = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
"""The Host headers that are served, with any port, for a tunnel. Any other is a foreign site's DNS rebinding."""
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@contextlib.contextmanager
def serve(folder: Path, port: int) -> Iterator[str]:
    """Serve a run and yield its URL, which holds a random token, since every user of the machine can reach the port."""
    _check_links(folder)
    with RunStore(folder) as run:
        try:
            server = _Server(run, port)
        except (OSError, OverflowError) as error:
            raise BadInput(f"cannot listen on port {port}: {error}; choose another --port") from None
        with server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/{server.token}/"
            finally:
                server.shutdown()


def _check_links(folder: Path) -> None:
    for name in (DATABASE, "harnesses.git", "harnesses.git/objects", f"{ADAPTERS}/{PROMOTED}"):
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise BadInput(f"{folder / name} is a link out of the run folder, which is not served; copy it in")


class _Server(ThreadingHTTPServer):
    def __init__(self, run: RunStore, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.token = secrets.token_hex(16)
        self._run, self._lock = run, threading.Lock()
        self._view: tuple[str, RunPage] | None = None

    def content(self, path: str) -> str | None:
        with self._lock:
            stamp = self._run.stamp()
            if path == "/stamp":
                return stamp
            if not self._view or self._view[0] != stamp:
                self._view = stamp, RunPage(self._run)
            view = self._view[1]
        if path == "/":
            return view.page(stamp=stamp)
        return view.part(path.removeprefix("/part/")) if path.startswith("/part/") else None


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        hosts = self.headers.get_all("Host", [])
        if len(hosts) != 1 or not OWN_NAMES.fullmatch(hosts[0]):
            return self._send(403, "This page is served only as localhost or 127.0.0.1.")
        token, slash, rest = self.path.partition("?")[0].removeprefix("/").partition("/")
        if not slash or not secrets.compare_digest(token.encode(), self.server.token.encode()):
            return self._send(403, "Open the whole address that `evo2 view` printed, with its token and last slash.")
        path = f"/{unquote(rest)}"
        try:
            content = self.server.content(path)
        except Evo2Error as error:
            return self._send(503, str(error))
        if content is None:
            return self._send(404, "This run has no such variant or trial.")
        return self._send(200, content, "text/html" if path == "/" else "text/plain")

    def _send(self, status: int, content: str, kind: str = "text/plain") -> None:
        body = content.encode(errors="replace")
        headers = {**HEADERS, "Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing. The page polls every second, which would fill the terminal."""
