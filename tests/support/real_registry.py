"""Debian's docker-registry on loopback, behind a gate that limits pulls as Docker Hub does."""

import base64
import gzip
import http.client
import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from support.fake_registry import MANIFEST
from support.small_images import image_parts, sha256
from support.waiting import until

LOGIN = ("tester", "made-up-password")
HTPASSWD = "tester:$2b$04$R511x/AbTSBRyud7awF55eLTCn2hy.MfjoXv9.wdNrgwOyzLJr2qG\n"
REFUSAL = b'{"errors": [{"code": "TOOMANYREQUESTS", "message": "You have reached your pull rate limit."}]}'


class RealRegistry(ThreadingHTTPServer):
    def __init__(self, folder):
        """While `limited` is set, the gate refuses manifests."""
        super().__init__(("127.0.0.1", 0), Gate)
        self.limited, self.host = False, f"127.0.0.1:{self.server_port}"
        self.digests = {}
        (folder / "htpasswd").write_text(HTPASSWD)
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "store")}},
            "http": {"addr": "127.0.0.1:0"},
            "auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
        }
        (folder / "settings.yml").write_text(json.dumps(settings))
        with (log := folder / "log").open("w") as file:
            self._process = subprocess.Popen(
                ["docker-registry", "serve", folder / "settings.yml"], stdout=file, stderr=file
            )
        until(lambda: "listening on" in log.read_text())
        self.behind = re.search(r"listening on ([\d.:]+)", log.read_text())[1]
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        self._process.kill()
        self._process.wait()

    def logins(self, *hosts):
        """The text of a config.json after `docker login`."""
        auth = base64.b64encode(":".join(LOGIN).encode()).decode()
        return json.dumps({"auths": {host: {"auth": auth} for host in (self.host, *hosts)}})

    def push(self, tag, files):
        config, layers = image_parts(files)
        with httpx.Client(base_url=f"http://{self.behind}/v2/tasks/", auth=LOGIN, trust_env=False) as client:

            def blob(data, kind):
                address = httpx.URL(client.post("blobs/uploads/").raise_for_status().headers["Location"])
                client.put(address.copy_add_param("digest", sha256(data)), content=data).raise_for_status()
                return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": sha256(data)}

            manifest = {
                "schemaVersion": 2,
                "mediaType": MANIFEST,
                "config": blob(config, "container.image.v1+json"),
                "layers": [blob(gzip.compress(each, 0, mtime=0), "image.rootfs.diff.tar.gzip") for each in layers],
            }
            reply = client.put(f"manifests/{tag}", json=manifest, headers={"Content-Type": MANIFEST})
        self.digests[name := f"{self.host}/tasks:{tag}"] = reply.raise_for_status().headers["Docker-Content-Digest"]
        return name


class Gate(BaseHTTPRequestHandler):
    def do_GET(self):
        connection = http.client.HTTPConnection(self.server.behind)
        connection.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
        for header in self.headers.items():
            connection.putheader(*header)
        connection.endheaders()
        reply = connection.getresponse()
        status, headers, body = reply.status, reply.getheaders(), reply.read()
        connection.close()
        if status == 200 and "/manifests/" in self.path and self.server.limited:
            status, body = 429, REFUSAL
            headers = [("Content-Type", "application/json"), ("Content-Length", len(body)), ("Retry-After", 0)]
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
