"""Sandboxes on the nodes of a Ray cluster.

Only a guest's pipes cross the network. The suite, the gateway, the keys and the run folder stay in this process, so a
trial takes the same path as on one machine.
"""

import contextlib
import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Evo2Error, NodeLost, Outage, Stopped
from evo2.core.harness import Harness
from evo2.core.images import Image, image_name
from evo2.sandboxes.backends.ray import connection
from evo2.sandboxes.backends.ray.connection import RayNode, WorkerConnection
from evo2.sandboxes.backends.ray.worker import WorkerInfo, code_version
from evo2.sandboxes.base import Guest, SandboxBackend, SandboxSpec
from evo2.sandboxes.image_fetcher import MIN_AHEAD

HEARTBEAT_S = 3.0
REPLY_TIMEOUT_S = 30.0
OPEN_TIMEOUT_S = 300.0
RETRY_S = 60.0
"""How long a node that failed is avoided, and how often a node is asked for its images."""
NODE_WAIT_S = 300.0
NODES_TRIED = 3


@dataclasses.dataclass(eq=False)
class ClusterNode:
    worker: WorkerConnection
    capacity: int
    busy: int = 0
    images: set[str] = dataclasses.field(default_factory=set)
    """The images that its engine holds or is fetching."""
    avoid_until: float = 0.0
    dependencies: dict[str, str] = dataclasses.field(default_factory=dict)
    """The node's own store for each name that `install` gave."""
    planned: dict[str, Image] = dataclasses.field(default_factory=dict)
    """The images that it fetches ahead of their trials, by name."""

    def has(self, image: str) -> bool:
        return image in self.images or image in self.planned


def choose_node(nodes: Sequence[ClusterNode], image: str, *, may_wait: bool) -> ClusterNode | None:
    """Return a node that has the image and free capacity, or else the least busy one. None means wait.

    A grader's sandbox never waits, since its own trial may hold the capacity that it would wait for.
    """
    trusted = [node for node in nodes if node.avoid_until <= time.monotonic()] or nodes
    free = [node for node in trusted if node.busy < node.capacity or not may_wait]
    return min(free, key=lambda node: (not node.has(image), node.busy / node.capacity), default=None)


def plan_images(nodes: Sequence[ClusterNode], upcoming: Mapping[str, Image]) -> list[ClusterNode]:
    """Share out the images of the next trials, so that only one node fetches each. Return the nodes that got any."""
    changed = []
    for node in nodes:
        node.planned = {name: image for name, image in node.planned.items() if name in upcoming}
    for name, image in itertools.islice(upcoming.items(), sum(max(MIN_AHEAD, node.capacity) for node in nodes)):
        if not any(node.has(name) for node in nodes):
            node = min(nodes, key=lambda node: len(node.planned) / node.capacity)
            node.planned[name] = image
            changed.append(node)
    return list(dict.fromkeys(changed))


class RayCluster(SandboxBackend):
    def __init__(self, config: SandboxConfig, private: Sequence[Path], needs_images: bool) -> None:
        connection.connect(str(config.ray))
        super().__init__(config.model_copy(update={"ray": None}), private)
        self._needs_images, self._code = needs_images, code_version()
        self._changed = threading.Condition()
        self._nodes: list[ClusterNode] = []
        self._upcoming: dict[str, Image] = {}
        self._known_ids: set[str] = set()
        self._info: WorkerInfo | None = None
        self._faults: dict[str, Evo2Error] = {}
        self._install_arguments: dict[str, tuple[Harness, Image | None]] = {}
        self._early_messages: list[str] = []
        self._log: Callable[[str], None] = self._early_messages.append
        self._stop, self._closed = threading.Event(), threading.Event()
        try:
            self._add_new_nodes()
            with self._changed:
                while not self._nodes and len(self._faults) < len(self._known_ids):
                    self._changed.wait(0.2)
            if not self._info:
                idle = Outage("no node of the Ray cluster offers a CPU; start one with --num-cpus", lasting=True)
                raise next(iter(self._faults.values()), idle)
        except BaseException:
            self.close()
            raise
        self.name = self._info.backend
        vars(self).update(self._info.abilities)
        threading.Thread(target=self._watch, daemon=True).start()

    def caps(self) -> dict[str, str]:
        return self._info.caps if self._info else {}

    def attach(self, log: Callable[[str], None], stop: threading.Event) -> None:
        self._log, self._stop = log, stop
        for message in self._early_messages:
            log(message)

    def expect(self, images: Sequence[Image]) -> None:
        super().expect(images)
        with self._changed:
            self._upcoming |= {image_name(image): image for image in images if self.runs_images}

    def _prefetch(self) -> None:
        with self._changed:
            plans = [(node, list(node.planned.values())) for node in plan_images(self._nodes, self._upcoming)]
        for node, images in plans:
            with contextlib.suppress(Evo2Error):  # the trial that needs an image reports its fault
                node.worker.call("prefetch", images)

    def install(self, harness: Harness, image: Image | None) -> str | None:
        """Install the dependencies on one node now, so that a mistake shows early. Others install when needed."""
        if not harness.dependencies:
            return None
        self._install_arguments[harness.digest] = harness, image
        with self._changed:
            node = self._wait_for_node("", [], may_wait=False)
        self._dependencies(node, harness.digest)
        return harness.digest

    def start(self, spec: SandboxSpec, limits: SandboxConfig) -> "_RemoteGuest":
        image = image_name(spec.image or self.config.image)
        failed: list[ClusterNode] = []
        while True:
            with self._changed:
                node = self._wait_for_node(image, failed, may_wait=bool(spec.harness))
                node.busy += 1
                node.images.add(image)
                self._upcoming.pop(image, None)
            try:
                guest = self._start_on(node, spec, limits)
            except BaseException as error:
                node.avoid_until = time.monotonic() + RETRY_S
                node.images.discard(image)
                self._release(node)
                failed.append(node)
                others = [each for each in self._nodes if each not in failed]
                if not isinstance(error, Outage) or not others or len(failed) >= NODES_TRIED:
                    raise
            else:
                self._prefetch()
                return guest

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            workers = [node.worker for node in self._nodes]
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(_close_worker, workers))

    def _start_on(self, node: ClusterNode, spec: SandboxSpec, limits: SandboxConfig) -> "_RemoteGuest":
        try:
            store = spec.dependencies and self._dependencies(node, spec.dependencies)
            local = dataclasses.replace(spec, dependencies=store)
        except BadInput as error:  # the dependencies installed on another node, so the harness is not at fault
            raise Outage(f"on the node {node.worker.machine.name}, {error}") from None
        return _RemoteGuest(node, node.worker.call("start", local, limits), self._release)

    def _dependencies(self, node: ClusterNode, name: str) -> str:
        if name not in node.dependencies:
            node.dependencies[name] = node.worker.call("install", *self._install_arguments[name])
        return node.dependencies[name]

    def _wait_for_node(self, image: str, failed: Sequence[ClusterNode], *, may_wait: bool) -> ClusterNode:
        last_seen = time.monotonic()
        while True:
            if self._stop.is_set():
                raise Stopped
            live = [node for node in self._nodes if not node.worker.lost]
            if node := choose_node([node for node in live if node not in failed] or live, image, may_wait=may_wait):
                return node
            if live:
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > NODE_WAIT_S:
                raise Outage(f"the Ray cluster has had no working node for {NODE_WAIT_S:g} s; start one", lasting=True)
            self._changed.wait(1)

    def _release(self, node: ClusterNode) -> None:
        with self._changed:
            node.busy -= 1
            self._changed.notify()

    def _watch(self) -> None:
        while not self._closed.wait(HEARTBEAT_S):
            with contextlib.suppress(Outage):
                self._add_new_nodes()

    def _add_new_nodes(self) -> None:
        for machine in connection.machines():
            if machine.id not in self._known_ids:
                self._known_ids.add(machine.id)
                threading.Thread(target=self._manage_node, args=(machine,), daemon=True).start()

    def _manage_node(self, machine: RayNode) -> None:
        """Connect to a node and watch it until it fails. Each has a thread, so that a silent one delays no other."""
        worker = WorkerConnection(machine, self.config.workers)
        node = ClusterNode(worker, machine.cpus)
        try:
            self._join(node)
            self._listen(node)
        except (BadInput, Outage) as error:
            message = str(error) if isinstance(error, NodeLost) else f"on the node {machine.name}, {error}"
            with self._changed:
                had_joined = node in self._nodes
                self._nodes = [each for each in self._nodes if each is not node]
                is_new = had_joined or machine.id not in self._faults
                self._faults[machine.id] = type(error)(message)
                self._changed.notify_all()
            if is_new and not self._closed.is_set():
                with contextlib.suppress(Evo2Error):
                    self._log(f"{message[0].upper()}{message[1:]}. The other nodes take its trials")
        if node not in self._nodes:
            _close_worker(worker)
        if not self._closed.wait(RETRY_S if worker.lost else 0):
            self._known_ids.discard(machine.id)

    def _join(self, node: ClusterNode) -> None:
        is_auto = self.config.backend == "auto"
        config = self.config.model_copy(update={"backend": self._info.backend} if self._info and is_auto else {})
        info: WorkerInfo = node.worker.call("open", config, self.private, self._needs_images, timeout_s=OPEN_TIMEOUT_S)
        if info.code != self._code:
            raise BadInput("another version of evo2 is installed; install this one there")
        node.images = node.worker.call("images", timeout_s=OPEN_TIMEOUT_S)
        with self._changed:
            self._info = self._info or info
            if info.backend != self._info.backend:
                raise BadInput(f"the sandbox is {info.backend}, unlike the others; set sandbox.backend")
            if not self._closed.is_set():
                self._nodes = [*self._nodes, node]
                self._changed.notify_all()

    def _listen(self, node: ClusterNode) -> None:
        listed = time.monotonic()
        while not self._closed.wait(HEARTBEAT_S):
            for message in node.worker.call("heartbeat", timeout_s=REPLY_TIMEOUT_S):
                self._log(f"{node.worker.machine.name}: {message}")
            if time.monotonic() - listed > RETRY_S:
                listed = time.monotonic()
                with contextlib.suppress(Outage):  # the next heartbeat or start reports the fault
                    node.images = node.worker.call("images", timeout_s=OPEN_TIMEOUT_S)


def _close_worker(worker: WorkerConnection) -> None:
    with contextlib.suppress(Evo2Error):
        worker.call("close", timeout_s=REPLY_TIMEOUT_S)
    worker.drop("it was closed")


class _RemoteGuest(Guest):
    def __init__(self, node: ClusterNode, started: tuple[Any, ...], release: Callable[[ClusterNode], None]) -> None:
        self._node, self._release = node, release
        self._number, facts = started
        vars(self).update(facts)
        self._open = threading.Lock()

    def read(self) -> bytes:
        return self._ask("read") or b""

    def write(self, data: bytes) -> None:
        self._ask("write", data)

    def passed_limit(self) -> str:
        return self._ask("passed_limit") or ""

    def host_fault(self) -> str:
        return self._ask("host_fault") or ""

    def outage(self) -> str:
        return self._node.worker.call("guest", self._number, "outage") or ""

    def connect(self) -> None:
        self._node.worker.call("guest", self._number, "connect")

    def stderr_tail(self) -> str:
        return self._ask("stderr_tail") or ""

    def close(self) -> None:
        if self._open.acquire(blocking=False):
            with contextlib.suppress(NodeLost):
                self._node.worker.call("end", self._number)
            self._release(self._node)

    def _ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the guest. A lost node looks like a guest that has ended; `outage` then raises why."""
        try:
            return self._node.worker.call("guest", self._number, method, *arguments)
        except NodeLost:
            return None
