"""Sandboxes on the nodes of a Ray cluster.

Only a guest's pipes cross the network. The suite, the gateway, the keys and the run folder stay in this process, so a
trial takes the same path as on one machine.
"""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Evo2Error, NodeLost, Outage, Stopped
from evo2.core.harness import Harness
from evo2.core.images import Image, image_name
from evo2.sandboxes.backends.ray import connection
from evo2.sandboxes.backends.ray.connection import RayNode, WorkerConnection
from evo2.sandboxes.backends.ray.placement import NodeLoad, choose
from evo2.sandboxes.backends.ray.worker import WorkerInfo, code_version
from evo2.sandboxes.base import Guest, SandboxBackend, SandboxSpec

PULSE_S = 3.0
SILENCE_S = 30.0
OPEN_S = 300.0
AGAIN_S = 60.0
"""How long a node that failed is left alone, and how often a node is asked for its images."""
NO_NODE_S = 300.0
NODES_TRIED = 3


class ClusterNode(NodeLoad):
    def __init__(self, link: WorkerConnection) -> None:
        super().__init__(link.machine.cpus)
        self.link = link
        self.store: str | None = None


class RayCluster(SandboxBackend):
    runtime = ""

    def __init__(self, config: SandboxConfig, private: Sequence[Path], needs_images: bool) -> None:
        connection.connect(str(config.ray))
        self._config, self._private, self._needs_images = config.model_copy(update={"ray": None}), private, needs_images
        self._code = code_version()
        self._changed = threading.Condition()
        self._nodes: list[ClusterNode] = []
        self._taken: set[str] = set()
        self._facts: WorkerInfo | None = None
        self._faults: dict[str, Evo2Error] = {}
        self._seed: tuple[Harness, Image | None] | None = None
        self._early_news: list[str] = []
        self._log: Callable[[str], None] = self._early_news.append
        self._stop, self._closed = threading.Event(), threading.Event()
        try:
            self._take_in_new()
            with self._changed:
                while not self._nodes and len(self._faults) < len(self._taken):
                    self._changed.wait(0.2)
            if not self._facts:
                idle = Outage("no node of the Ray cluster offers a CPU; start one with --num-cpus", lasting=True)
                raise next(iter(self._faults.values()), idle)
        except BaseException:
            self.close()
            raise
        self.name, self.runs_images = self._facts.backend, self._facts.runs_images
        self._caps: dict[str, str] = self._facts.caps
        threading.Thread(target=self._watch, daemon=True).start()

    def caps(self) -> dict[str, str]:
        return self._caps

    def attach(self, log: Callable[[str], None], stop: threading.Event) -> None:
        self._log, self._stop = log, stop
        for news in self._early_news:
            log(news)

    def images(self) -> set[str]:
        return set[str]().union(*(node.images for node in self._nodes))

    def expect(self, images: Sequence[Image]) -> None:
        """Nothing is fetched ahead, as nobody knows yet where it will be needed."""
        super().expect(images)

    def install(self, harness: Harness, image: Image | None) -> str | None:
        """The harness's dependencies: on one node now, so that a mistake shows, and on others at need."""
        if not harness.dependencies:
            return None
        self._seed = harness, image
        with self._changed:
            node = self._wait_for_node("", [], may_wait=False)
        return self._store(node)

    def start(self, spec: SandboxSpec, limits: SandboxConfig) -> "_RemoteGuest":
        image = image_name(spec.image or self._config.image)
        failed: list[ClusterNode] = []
        while True:
            with self._changed:
                node = self._wait_for_node(image, failed, may_wait=bool(spec.harness))
                node.busy += 1
                node.images.add(image)
            try:
                return self._start_on(node, spec, limits)
            except BaseException as error:
                node.doubted_until = time.monotonic() + AGAIN_S
                node.images.discard(image)
                self._release(node)
                failed.append(node)
                others = [each for each in self._nodes if each not in failed]
                if not isinstance(error, Outage) or not others or len(failed) >= NODES_TRIED:
                    raise

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            links = [node.link for node in self._nodes]
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(_shut, links))

    def _start_on(self, node: ClusterNode, spec: SandboxSpec, limits: SandboxConfig) -> "_RemoteGuest":
        try:
            local = dataclasses.replace(spec, dependencies=spec.dependencies and self._store(node))
        except BadInput as error:  # they did install on another node, so the harness is not at fault
            raise Outage(f"on the node {node.link.machine.name}, {error}") from None
        return _RemoteGuest(node, node.link.call("start", local, limits), self._release)

    def _store(self, node: ClusterNode) -> str | None:
        assert self._seed, "install() comes first"
        node.store = node.store or node.link.call("install", *self._seed)
        return node.store

    def _wait_for_node(self, image: str, failed: Sequence[ClusterNode], *, may_wait: bool) -> ClusterNode:
        last_seen = time.monotonic()
        while True:
            if self._stop.is_set():
                raise Stopped
            live = [node for node in self._nodes if not node.link.lost]
            if node := choose([node for node in live if node not in failed] or live, image, may_wait=may_wait):
                return node
            if live:
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > NO_NODE_S:
                raise Outage(f"the Ray cluster has had no working node for {NO_NODE_S:g} s; start one", lasting=True)
            self._changed.wait(1)

    def _release(self, node: ClusterNode) -> None:
        with self._changed:
            node.busy -= 1
            self._changed.notify()

    def _watch(self) -> None:
        while not self._closed.wait(PULSE_S):
            with contextlib.suppress(Outage):
                self._take_in_new()

    def _take_in_new(self) -> None:
        for machine in connection.machines():
            if machine.id not in self._taken:
                self._taken.add(machine.id)
                threading.Thread(target=self._keep, args=(machine,), daemon=True).start()

    def _keep(self, machine: RayNode) -> None:
        """A thread for each node, so that a silent one holds up no other."""
        link = WorkerConnection(machine, self._config.workers)
        node = ClusterNode(link)
        try:
            self._join(node)
            self._listen(node)
        except (BadInput, Outage) as error:
            message = str(error) if isinstance(error, NodeLost) else f"on the node {machine.name}, {error}"
            with self._changed:
                was_in = node in self._nodes
                self._nodes = [each for each in self._nodes if each is not node]
                is_news = was_in or machine.id not in self._faults
                self._faults[machine.id] = type(error)(message)
                self._changed.notify_all()
            if is_news and not self._closed.is_set():
                with contextlib.suppress(Evo2Error):
                    self._log(f"{message[0].upper()}{message[1:]}. The other nodes take its trials")
        if node not in self._nodes:
            _shut(link)
        if not self._closed.wait(AGAIN_S if link.lost else 0):
            self._taken.discard(machine.id)

    def _join(self, node: ClusterNode) -> None:
        is_auto = self._config.backend == "auto"
        config = self._config.model_copy(update={"backend": self._facts.backend} if self._facts and is_auto else {})
        facts: WorkerInfo = node.link.call("open", config, self._private, self._needs_images, timeout_s=OPEN_S)
        if facts.code != self._code:
            raise BadInput("another version of evo2 is installed; install this one there")
        node.images = node.link.call("images", timeout_s=OPEN_S)
        with self._changed:
            self._facts = self._facts or facts
            if facts.backend != self._facts.backend:
                raise BadInput(f"the sandbox is {facts.backend}, unlike the others; set sandbox.backend")
            if not self._closed.is_set():
                self._nodes = [*self._nodes, node]
                self._changed.notify_all()

    def _listen(self, node: ClusterNode) -> None:
        listed = time.monotonic()
        while not self._closed.wait(PULSE_S):
            for news in node.link.call("pulse", timeout_s=SILENCE_S):
                self._log(f"{node.link.machine.name}: {news}")
            if time.monotonic() - listed > AGAIN_S:
                listed = time.monotonic()
                with contextlib.suppress(Outage):  # the next pulse meets a lost node, and a start a dead engine
                    node.images = node.link.call("images", timeout_s=OPEN_S)


def _shut(link: WorkerConnection) -> None:
    with contextlib.suppress(Evo2Error):
        link.call("close", timeout_s=SILENCE_S)
    link.drop("it was closed")


class _RemoteGuest(Guest):
    def __init__(self, node: ClusterNode, started: tuple[Any, ...], release: Callable[[ClusterNode], None]) -> None:
        self._node, self._release = node, release
        self._number, self.image, self.own_disks, self.rlimits = started
        self._open = threading.Lock()

    def read(self) -> bytes:
        return self._ask("read") or b""

    def write(self, data: bytes) -> None:
        self._ask("write", data)

    def passed_limit(self) -> str:
        return self._ask("passed_limit") or ""

    def outage(self) -> str:
        return self._node.link.call("guest", self._number, "outage") or ""

    def connect(self) -> None:
        self._node.link.call("guest", self._number, "connect")

    def stderr_tail(self) -> str:
        return self._ask("last_words") or ""

    def close(self) -> None:
        if self._open.acquire(blocking=False):
            with contextlib.suppress(NodeLost):
                self._node.link.call("end", self._number)
            self._release(self._node)

    def _ask(self, method: str, *arguments: object) -> Any:
        """A lost node looks like a guest that has ended. `outage` then raises the cause."""
        try:
            return self._node.link.call("guest", self._number, method, *arguments)
        except NodeLost:
            return None
