"""A scripted image registry on loopback."""

import gzip
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evo2.core.files import File
from evo2.sandboxes.backends.docker.archive import archive

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


class FakeRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.served, self.refusing = {"": b"{}"}, False
        self.shared = archive({"shared": File(os.urandom(1_000_000))})
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, name):
        """An image of 2 MB, half of which all share."""

        def blob(data, kind):
            self.served[digest := f"sha256:{hashlib.sha256(data).hexdigest()}"] = data
            return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest}

        layers = [self.shared, archive({name: File(os.urandom(1_000_000))})]
        ids = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]
        history = [{"created": "2024-01-01T00:00:00Z", "created_by": step} for step in ("shared", name)]
        config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": ids}, "history": history}
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": blob(json.dumps(config).encode(), "container.image.v1+json"),
            "layers": [blob(gzip.compress(layer, 1, mtime=0), "image.rootfs.diff.tar.gzip") for layer in layers],
        }
        self.served[name] = json.dumps(manifest).encode()
        blob(self.served[name], "")
        return f"127.0.0.1:{self.server_port}/images:{name}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        status, body = (200, self.server.served[name]) if name in self.server.served else (404, b"{}")
        if self.server.refusing and name:
            status, body = 429, b'{"errors": [{"code": "TOOMANYREQUESTS", "message": "pull rate limit"}]}'
        self.send_response(status)
        self.send_header("Content-Type", MANIFEST if status == 200 else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def registry():
    with FakeRegistry() as server:
        yield server
        server.shutdown()
