"""`evo2 view`: serving a run's page on loopback. No URL is used as a path, and nothing is written."""

import contextlib
import functools
import json
import re
import secrets
import threading
from collections.abc import Iterator, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from evo2.core.adapters import ADAPTERS, PROMOTED
from evo2.core.errors import BadInput, Evo2Error
from evo2.report.viewer.folder import RunsFolder
from evo2.report.viewer.page import RunPage
from evo2.report.viewer.progress import progress_card, run_state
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
NOT_OURS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox"}
"""For a page that is read from the folder, which may come from anyone."""


@contextlib.contextmanager
def view_run(folder: str | Path, *, port: int = 0) -> Iterator[str]:
    """Serve a live page of a run, a study or a lineage on 127.0.0.1 inside a `with` block, and give its URL.

    The URL holds a random token, since every user of the machine can reach the port. Port 0 takes any that is free.
    Raises BadInput if `folder` is none of those three, or the port is taken.
    """
    with contextlib.closing(_Site(Path(folder))) as site:
        try:
            server = _Server(site, port)
        except (OSError, OverflowError) as error:
            raise BadInput(f"cannot listen on port {port}: {error}; choose another --port") from None
        with server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/{server.token}/"
            finally:
                server.shutdown()


class _WatchedRun:
    """An open run, and its page as of the last change."""

    def __init__(self, folder: Path) -> None:
        for name in (DATABASE, "harnesses.git", "harnesses.git/objects", f"{ADAPTERS}/{PROMOTED}"):
            if not (folder / name).resolve().is_relative_to(folder.resolve()):
                raise BadInput(f"{folder / name} is a link out of the run folder, which is not served; copy it in")
        self.run, self._lock = RunStore(folder), threading.Lock()
        self._page = functools.lru_cache(1)(lambda _stamp: RunPage(self.run))

    def content(self, path: str) -> str | None:
        run, stamp = self.run, self.run.stamp()
        if path == "status":
            return json.dumps({"stamp": stamp, "state": run_state(run), "progress": progress_card(run)})
        with self._lock:
            page = self._page(stamp)
        if path == "":
            return page.served(stamp)
        return page.part(path.removeprefix("part/")) if path.startswith("part/") else None


class _Site:
    """What is served: one run, or a folder's list of runs with each of them under `run/NAME/`."""

    def __init__(self, path: Path) -> None:
        self._folder, self._lock = RunsFolder(path), threading.Lock()
        self._runs = {} if self._folder.kind else {"": _WatchedRun(path)}

    def content(self, path: str) -> str | None:
        if not self._folder.kind:
            return self._runs[""].content(path)
        if found := re.fullmatch(r"run/([^/]+)/(.*)", path):
            run = self._run(unquote(found[1]))
            return run.content(found[2]) if run else None
        if path == "summary":
            return self._folder.summary()
        if path not in ("", "status"):
            return None
        stamp, state = self._folder.status()
        return json.dumps({"stamp": stamp, "state": state, "progress": ""}) if path else self._folder.served(stamp)

    def close(self) -> None:
        for each in self._runs.values():
            each.run.db.close()

    def _run(self, name: str) -> _WatchedRun | None:
        with self._lock:
            if name not in self._runs and (path := self._folder.runs().get(name)):
                self._runs[name] = _WatchedRun(path)
            return self._runs.get(name)


class _Server(ThreadingHTTPServer):
    def __init__(self, site: _Site, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.site, self.token = site, secrets.token_hex(16)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        hosts = self.headers.get_all("Host", [])
        if len(hosts) != 1 or not OWN_NAMES.fullmatch(hosts[0]):
            return self._send(403, "This page is served only as localhost or 127.0.0.1.")
        token, slash, path = self.path.removeprefix("/").partition("/")
        if not slash or not secrets.compare_digest(token.encode(), self.server.token.encode()):
            return self._send(403, "Open the whole address that `evo2 view` printed, with its token and last slash.")
        try:
            content = self.server.site.content(path)
        except Evo2Error as error:
            return self._send(503, str(error))
        if content is None:
            return self._send(404, "This run has no such variant or trial.")
        if path == "summary":
            return self._send(200, content, "text/html", NOT_OURS)
        return self._send(200, content, "text/html" if re.fullmatch(r"(run/[^/]+/)?", path) else "text/plain")

    def _send(self, status: int, content: str, kind: str = "text/plain", more: Mapping[str, str] | None = None) -> None:
        body = content.encode(errors="replace")
        headers = {
            **HEADERS,
            **(more or {}),
            "Content-Type": f"{kind}; charset=utf-8",
            "Content-Length": str(len(body)),
        }
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing. The page polls every second, which would fill the terminal."""
