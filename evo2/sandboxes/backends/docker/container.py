"""One running container, attached."""

import contextlib
import itertools
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from docker import APIClient
from docker.errors import APIError, DockerException, NotFound
from urllib3.exceptions import HTTPError

from evo2.core.errors import BadInput, Outage, one_line
from evo2.sandboxes.base import Guest

ENGINE_ERRORS = (DockerException, OSError, HTTPError)
STREAM_AND_SIZE = struct.Struct(">BxxxI")
STDOUT = 1
EVENTS_KEPT = 256
"""An engine remembers this many events, and none from before a restart."""


@contextlib.contextmanager
def engine_faults(doing: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        cause = error.explanation if isinstance(error, APIError) else error
        raise Outage(f"the container engine failed to {doing}: {one_line(str(cause)[-250:])}") from error


def exists(inspect: Callable[..., object], *names: str) -> bool:
    """Whether the engine finds what this method of its API looks up."""
    try:
        inspect(*names)
    except NotFound:
        return False
    return True


class Container(Guest):
    def __init__(
        self,
        api: APIClient,
        container: str,
        image: str,
        network: str,
        disk_bytes: int,
        disk_is_full: Callable[[], bool],
        release: Callable[[], None],
    ) -> None:
        self.image, self._network, self._release = image, network, release
        self.rlimits = {"RLIMIT_CORE": 0, "RLIMIT_FSIZE": disk_bytes}
        self._api, self._id, self._disk_bytes, self._disk_is_full = api, container, disk_bytes, disk_is_full
        self._stderr = b""
        self._closing = threading.Lock()
        # The socket is never closed under a thread that uses it: its number could go to another sandbox's socket.
        self._reading, self._writing = threading.Lock(), threading.Lock()
        self._closed = False
        self._stream: Any = None
        try:
            self._stream = api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            # Over a Unix or TCP socket the SDK gives a read-only file; over TLS or SSH, the socket itself.
            self._socket: Any = getattr(self._stream, "_sock", self._stream)
            self._socket.settimeout(None)
            api.start(container)
        except BaseException:
            self.close()
            raise

    def read(self) -> bytes:
        with self._reading, contextlib.suppress(EOFError, OSError):
            while True:
                stream, size = STREAM_AND_SIZE.unpack(self._take(STREAM_AND_SIZE.size))
                data = self._take(size)
                if stream != STDOUT:
                    self._stderr = (self._stderr + data)[-500:]
                elif data:
                    return data
        return b""

    def _take(self, size: int) -> bytes:
        """Read exactly `size` bytes. The SDK's own reader polls first, so it hangs on bytes that TLS already holds."""
        data = b""
        while len(data) < size:
            if not (part := self._socket.recv(size - len(data))):
                raise EOFError
            data += part
        return data

    def write(self, data: bytes) -> None:
        with self._writing:
            self._socket.sendall(data)

    def passed_limit(self) -> str:
        with contextlib.suppress(*ENGINE_ERRORS):
            # While it runs the guest reports which command hit the limit; the engine's flag would blame later ones too.
            state = self._api.inspect_container(self._id)["State"]
            if state["OOMKilled"] and not state["Running"]:
                return "memory"
            for listed in self._api.containers(all=True, size=True, filters={"id": self._id}):
                if listed.get("SizeRw", 0) >= self._disk_bytes:
                    return "disk"
        return ""

    def outage(self) -> str:
        # An exit status proves nothing, since code inside can arrange one. The engine's record of a kill does.
        try:
            state = self._api.inspect_container(self._id)["State"]
            own = set(self._past_actions({"container": [self._id]}))
            if "kill" in own or state["Status"] in ("removing", "dead", "paused"):
                return "the container was stopped from outside"
            if "start" not in own and self._has_restarted():
                return "the Docker engine restarted"
        except NotFound:
            return "the container was removed from outside"
        except ENGINE_ERRORS as error:
            return f"the container engine stopped answering: {one_line(error, 120)}"
        return "the disk of the container engine is full" if self._disk_is_full() and not self.passed_limit() else ""

    def _past_actions(self, filters: dict[str, Any]) -> Iterator[str]:
        # Use the engine's own clock, in seconds. It refuses a date, and the SDK then shows no events.
        now: Any = f"{datetime.fromisoformat(self._api.info()['SystemTime']).timestamp():.6f}"
        return (each.get("Action", "") for each in self._api.events(since=1, until=now, decode=True, filters=filters))

    def _has_restarted(self) -> bool:
        """Whether an engine that has no record of our start has restarted, and not just run out of room for events."""
        return len(list(itertools.islice(self._past_actions({}), EVENTS_KEPT))) < EVENTS_KEPT

    def connect(self) -> None:
        if self._network == "host":
            raise BadInput("a running container cannot join the host's network; name another in sandbox.network")
        with engine_faults(f"connect a container to {self._network} (check sandbox.network)"):
            self._api.disconnect_container_from_network(self._id, "none")
            self._api.connect_container_to_network(self._id, self._network)

    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace")

    def close(self) -> None:
        with self._closing:
            if self._closed:
                return
            self._closed = True
            with contextlib.suppress(*ENGINE_ERRORS):
                self._api.remove_container(self._id, force=True, v=True)
            self._release()
            if self._stream is not None:
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                with self._reading, self._writing:
                    self._stream._response.close()
