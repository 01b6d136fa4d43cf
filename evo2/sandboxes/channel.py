"""Frames to and from a guest. Nothing that it sends is trusted, and no call here blocks beyond its time-out."""

import contextlib
import json
import queue
import struct
import threading
from collections.abc import Callable

from evo2.core.text import Json
from evo2.sandboxes.base import Guest

LENGTHS = struct.Struct(">II")
MAX_HEADER = 64 << 20
"""This leaves room for the names of half a million files, as when a harness deletes a build folder."""
MAX_BODY = 64 << 20

Frame = tuple[Json, bytes]


class ProtocolError(Exception):
    """The guest ended, or sent something that is not a frame."""


class Channel:
    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._buffer = bytearray()
        self.on_network: Callable[[Json, bytes], None] | None = None
        """Takes the `net` frames, in the reading thread, so that a download goes on between commands."""
        # A bounded queue makes a guest that floods us wait, instead of filling our memory.
        self._inbox: queue.Queue[Frame | ProtocolError | None] = queue.Queue(2)
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._broken: ProtocolError | None = None
        for work in (self._read_all, self._write_all):
            threading.Thread(target=work, daemon=True).start()

    def send(self, header: Json, body: bytes = b"") -> None:
        head = json.dumps(header).encode()
        self._outbox.put(LENGTHS.pack(len(head), len(body)) + head + body)

    def receive(self, timeout_s: float) -> Frame | None:
        try:
            frame = self._broken or self._inbox.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if isinstance(frame, ProtocolError):
            self._broken = frame
            raise frame
        return frame

    def wake(self) -> None:
        """End a `receive` early."""
        with contextlib.suppress(queue.Full):
            self._inbox.put_nowait(None)

    def close(self) -> None:
        self._closed.set()
        self._outbox.put(None)
        self._guest.close()

    def _write_all(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # the reader reports that the guest has ended
            while data := self._outbox.get():
                self._guest.write(data)

    def _read_all(self) -> None:
        frame: Frame | ProtocolError | None = None
        while not isinstance(frame, ProtocolError) and not self._closed.is_set():
            try:
                frame = self._read_frame()
                if self.on_network and frame[0].get("op") == "net":
                    self.on_network(*frame)
                    continue
            except ProtocolError as error:
                frame = error
            except (OSError, ValueError, RecursionError):
                frame = ProtocolError("the guest sent a bad frame")
            self._deliver(frame)

    def _deliver(self, frame: Frame | ProtocolError) -> None:
        while not self._closed.is_set():
            with contextlib.suppress(queue.Full):
                self._inbox.put(frame, timeout=0.2)
                return

    def _read_frame(self) -> Frame:
        head_size, body_size = LENGTHS.unpack(self._take(LENGTHS.size))
        if head_size > MAX_HEADER or body_size > MAX_BODY:
            raise ProtocolError("the guest sent a bad frame")
        header = json.loads(self._take(head_size))
        if not isinstance(header, dict):
            raise ProtocolError("the guest sent a bad frame")
        return header, self._take(body_size)

    def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            data = self._guest.read()
            if not data:
                raise ProtocolError("the guest process ended")
            self._buffer += data
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken
