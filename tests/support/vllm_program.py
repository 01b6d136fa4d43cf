"""Stand-ins for the programs `vllm` and `nvidia-smi`. This `vllm serve` passes each request to the test's own server.

Run as a script, it imports little, so that a start costs milliseconds.
"""

import http.client
import json
import os
import socketserver
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

RECORDED = ("CUDA_VISIBLE_DEVICES", "VLLM_ALLOW_RUNTIME_LORA_UPDATING", "VLLM_SERVER_DEV_MODE", "VLLM_API_KEY")


class FakePrograms:
    """Puts both programs first on the PATH. `server` is the FakeOpenAI that answers for every model."""

    def __init__(self, folder, server, monkeypatch):
        self.folder = folder / "bin"
        self.folder.mkdir()
        self._write("vllm", f'exec "{sys.executable}" -ISP "{__file__}" "{self.folder}" {server.server_port} "$@"')
        self.cards()
        monkeypatch.setenv("PATH", f"{self.folder}:{os.environ['PATH']}")
        monkeypatch.setattr("evo2.train.memory._has_cuda", lambda: True)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def cards(self, *free_gib):
        """Give the machine an 80 GiB card for each amount of free memory."""
        name = f"{self.folder.parent.name}-{os.getpid()}"
        rows = [f"{n}, GPU-{n}-{name}, 81920, {free * 1024}, NVIDIA H100" for n, free in enumerate(free_gib)]
        self._write("nvidia-smi", "".join(f"echo '{row}'\n" for row in rows))

    def fail_to_start(self, output):
        (self.folder / "failure").write_text(output)

    def stop_engine(self):
        """As when vLLM's engine dies, and its front end stays up."""
        (self.folder / f"broken-{self.starts[-1]['pid']}").touch()

    @property
    def events(self):
        path = self.folder / "events"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    @property
    def starts(self):
        return [event for event in self.events if event["what"] == "start"]

    def alive(self):
        """The processes of every start that still run."""
        import psutil

        pids = {start[key] for start in self.starts for key in ("pid", "worker", "group")}
        found = psutil.process_iter(["status"])
        return [each.pid for each in found if each.pid in pids and each.info["status"] != psutil.STATUS_ZOMBIE]

    def _write(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)


def serve(folder, port, words):
    model, adapters, state = words[1], set(), {"asleep": False}

    def record(what, **fields):
        with (folder / "events").open("a") as events:
            events.write(json.dumps({"what": what, "model": model, **fields}) + "\n")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = self.answer(self.path.partition("?")[0], sent)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def answer(self, path, sent):
            body = json.loads(sent or "{}")
            if (folder / f"broken-{os.getpid()}").exists():
                return 503 if path == "/health" else 500, b"EngineCore encountered an issue"
            if path == "/health":
                return 200, b""
            if path == "/v1/models":
                return 200, json.dumps({"data": [{"id": model, "max_model_len": 4096}]}).encode()
            if path in ("/sleep", "/wake_up") and os.environ.get("VLLM_SERVER_DEV_MODE"):
                state["asleep"] = path == "/sleep"
                record(path[1:])
                return 200, b""
            if state["asleep"]:
                return 400, b"a sleeping server was called"
            if path.endswith("_lora_adapter"):
                if "--enable-lora" not in words or not os.environ.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING"):
                    return 404, b"Not Found"
                (adapters.discard if "unload" in path else adapters.add)(body["lora_name"])
            if body.get("model", model) not in {model, *adapters}:
                return 404, b"The model does not exist"
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("POST", path, sent, dict(self.headers))
            response = connection.getresponse()
            return response.status, response.read()

        def log_message(self, *arguments):
            pass

    worker = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 300"])
    env = {name: os.environ[name] for name in RECORDED if name in os.environ}
    record("start", words=words, env=env, pid=os.getpid(), worker=worker.pid, group=os.getpgrp())
    if (folder / "failure").exists():
        sys.exit((folder / "failure").read_text())
    socketserver.ThreadingUnixStreamServer.request_queue_size = 256
    socketserver.ThreadingUnixStreamServer(words[words.index("--uds") + 1], Handler).serve_forever()


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
