"""All that we use of Ray: the list of its nodes, and a connection to a `RayWorker` on each."""

import logging
import signal
import socket
import threading
import time
from dataclasses import dataclass
from typing import Any

from evo2.core.errors import BadInput, NodeLost, Outage, one_line

try:
    import ray
    from ray.exceptions import GetTimeoutError, RayError, RayTaskError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise BadInput("sandbox.ray needs Ray; run: pip install 'evo2-harness[ray]'") from None

from evo2.sandboxes.backends.ray.worker import RayWorker

CALLS_FOR_EACH_SANDBOX = 4
"""A sandbox can have a blocked read, a blocked write, a status check and its closing open at once."""

_connecting = threading.Lock()
_connected: list[str] = []


@dataclass(frozen=True)
class RayNode:
    id: str
    name: str
    cpus: int


def connect(address: str) -> None:
    """Join the cluster for the life of the process. A program that has called `ray.init` keeps its own connection."""
    with _connecting:
        if ray.is_initialized():
            if _connected and _connected != [address]:
                raise BadInput(f"this process is on the Ray cluster at {_connected[0]}; start another for {address}")
            return
        is_main, handler = threading.current_thread() is threading.main_thread(), signal.getsignal(signal.SIGTERM)
        try:
            if address != "auto":  # Ray would go on trying for minutes
                host, _, port = address.removeprefix("ray://").rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), 10).close()
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, OverflowError, RuntimeError, ValueError, RayError) as error:
            raise Outage(
                f"cannot join the Ray cluster at {address} ({one_line(error, 200)}); start it, or fix sandbox.ray",
                lasting=True,
            ) from None
        finally:
            if is_main:
                signal.signal(signal.SIGTERM, handler)  # Ray's own would end us with no report
        _connected[:] = [address]


def machines() -> list[RayNode]:
    """Return the live nodes that offer a CPU."""
    try:
        nodes = ray.nodes()
    except (RayError, ConnectionError) as error:
        raise Outage(f"the Ray cluster's head does not answer ({one_line(error, 200)})", lasting=True) from None
    found = (
        RayNode(node["NodeID"], f"{node['NodeManagerHostname']} ({node['NodeID'][:6]})", int(cpus))
        for node in nodes
        if node["Alive"] and (cpus := node["Resources"].get("CPU", 0)) >= 1
    )
    return sorted(found, key=lambda machine: machine.name)


class WorkerConnection:
    def __init__(self, machine: RayNode, sandboxes: int) -> None:
        """Start a worker on the node. Ray ends it when this process ends, even by a kill."""
        self.machine = machine
        self.lost = ""
        """Why the connection can no longer be used. It is empty while it works."""
        actor_class: Any = ray.remote(RayWorker)
        self._actor = actor_class.options(
            num_cpus=0,
            max_concurrency=CALLS_FOR_EACH_SANDBOX * sandboxes + 8,
            scheduling_strategy=NodeAffinitySchedulingStrategy(machine.id, soft=False),
        ).remote()

    def call(self, method: str, *arguments: object, timeout_s: float | None = None) -> Any:
        """Call a method of the worker. Raises what the worker raised, or NodeLost."""
        began, answer = time.monotonic(), None
        while not self.lost:
            try:
                answer = answer or self._actor.do.remote(method, *arguments)
                result, error = ray.get(answer, timeout=1)
            except GetTimeoutError:
                if timeout_s and time.monotonic() - began > timeout_s:
                    self.drop(f"it gave no answer for {timeout_s:g} s")
            except RayTaskError as failure:
                self.drop(one_line(repr(failure.cause), 200))
            except (RayError, ConnectionError) as failure:
                self.drop(one_line(str(failure).strip().splitlines()[-1], 200))
            else:
                if error:
                    raise error
                return result
        raise NodeLost(f"the node {self.machine.name} was lost: {self.lost}")

    def drop(self, why: str) -> None:
        if not self.lost:
            self.lost = why
            ray.kill(self._actor)
