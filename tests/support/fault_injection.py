"""The faults. Each is the real thing, done to a process, disk, engine or server that the suite made itself."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import docker

from support.fake_openai import Raw, error
from support.fault_drill import SCRIPT, Fault

NONSENSE = [Raw(200, b"<html>Bad gateway</html>"), Raw(200, b'{"choices": [{"mess'), Raw(200, {"choices": []})]


class Kill(Fault):
    def aim(self, drill, process):
        if drill.rng.random() < 0.25:
            time.sleep(drill.rng.uniform(0, 2))  # while it starts
        else:
            super().aim(drill, process)

    @contextlib.contextmanager
    def strike(self, drill, process):
        process.kill()
        process.wait()
        yield


class ServerFault(Fault):
    wastes_calls = True

    @contextlib.contextmanager
    def strike(self, drill, process):
        drill.script = lambda request: self.answer(drill, request)
        yield
        drill.script = SCRIPT


class RateLimit(ServerFault):
    def answer(self, drill, request):
        return error(429, "too many requests", retry_after=1)


class Slow(ServerFault):
    def answer(self, drill, request):
        time.sleep(drill.rng.uniform(1, 5))  # the time-out is 3 s
        return SCRIPT(request)


class Nonsense(ServerFault):
    """Now and then it makes sense, which is harder: the request itself may seem to be at fault."""

    def answer(self, drill, request):
        return drill.rng.choice(NONSENSE) if drill.rng.random() < 0.7 else SCRIPT(request)


class Down(ServerFault):
    def answer(self, drill, request):
        raise ConnectionError  # on a connection that was open already

    @contextlib.contextmanager
    def strike(self, drill, process):
        server = drill.toy.server
        server.close()
        server.socket = socket.socket()
        server.server_bind()  # the port stays ours, and refuses
        with super().strike(drill, process):
            yield
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()


class FullDisk(Fault):
    seconds = (3, 6)

    def __init__(self, disk):
        self._ballast = disk / "ballast"

    @contextlib.contextmanager
    def strike(self, drill, process):
        with contextlib.suppress(OSError), self._ballast.open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 16))
        yield
        self._ballast.unlink()


@contextlib.contextmanager
def small_disk(folder):
    """It needs root."""
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", folder], check=True)


class Engine(Fault):
    """A Docker engine of our own, with a copy of `image`. As a fault, it restarts."""

    seconds = (0, 2)

    def __init__(self, image):
        self._scratch = tempfile.TemporaryDirectory(prefix="engine", dir="/tmp")  # a socket's path must be short
        self._folder = Path(self._scratch.name)
        self.host = f"unix://{self._folder}/docker.sock"
        self._start()
        with contextlib.closing(docker.from_env()) as source:
            self._api.load_image(source.api.get_image(image))

    def containers(self):
        return self._api.containers(all=True)

    @contextlib.contextmanager
    def strike(self, drill, process):
        self._stop()
        yield
        self._start()

    def close(self):
        self._stop()
        self._scratch.cleanup()

    def _start(self):
        flags = ["--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false"]
        flags += [f"--{flag}={self._folder / flag}" for flag in ("data-root", "exec-root", "pidfile")]
        command = ["dockerd", *flags, "--shutdown-timeout=1", "-H", self.host]
        self._daemon = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while True:
            assert self._daemon.poll() is None, "dockerd does not start"
            with contextlib.suppress(docker.errors.DockerException):
                self._api = docker.APIClient(self.host)
                return
            time.sleep(0.1)

    def _stop(self):
        self._api.close()
        os.kill(self._daemon.pid, signal.SIGTERM)
        self._daemon.wait()


class LostNode(Fault):
    """The node that runs the trial dies, and a new one joins."""

    seconds = (0, 0)

    def __init__(self, cluster):
        self._cluster, self._live = cluster, [cluster.add(1), cluster.add(1)]

    @contextlib.contextmanager
    def strike(self, drill, process):
        while not (busy := list(filter(self._cluster.sandboxes, self._live))) and process.poll() is None:
            time.sleep(0.01)
        for node in busy[:1]:
            self._cluster.kill(node)
            self._live = [*(each for each in self._live if each is not node), self._cluster.add(1)]
        yield
