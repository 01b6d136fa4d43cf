"""What a harness is seen to do while it runs: its requests to the model, and the processes that it starts.

Each is a line, in the form that site/sitecustomize.py writes too. A process that lives between two looks is missed.
"""

from __future__ import annotations

import os
import time

MAX_PROCESSES = 1000
MAX_TEXT = 1000
OWN_FOLDERS = (b"/evo2/harness", b"/evo2/dependencies")
SHELLS = (b"sh", b"bash", b"dash", b"zsh")

requests: list[float] = []
"""When each chat request of the running command was sent."""


class Sightings:
    def __init__(self) -> None:
        requests.clear()
        self.began = time.monotonic()
        self.seen: dict[int, tuple[float, float, bytes]] = {}
        self.covered: set[int] = set()
        """Shell lines and all that they start. The line stands for them."""
        self.skipped: set[int] = set()

    def look(self, root: int) -> None:
        now = time.monotonic()
        for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
            if pid in self.seen:
                self.seen[pid] = (self.seen[pid][0], now, self.seen[pid][2])
            elif pid > root and pid not in self.skipped and len(self.seen) < MAX_PROCESSES:
                try:
                    self._meet(pid, now)
                except (OSError, ValueError, IndexError):
                    continue

    def lines(self) -> str:
        lines = [f"began 0 {self.began} -", *(f"request 0 {at} -" for at in requests[:20_000])]
        for pid, (first, last, text) in self.seen.items():
            lines += [f"seen s{pid} {first} {text.hex()}", f"end s{pid} {last} -"]
        return "\n".join(lines)

    def _meet(self, pid: int, now: float) -> None:
        parent = int(_read(pid, "stat").rpartition(b")")[2].split()[1])
        if parent in self.covered:
            self.covered.add(pid)
            self.skipped.add(pid)
            return
        line = _read(pid, "cmdline")
        if not line or line == _read(parent, "cmdline"):
            return  # a fork, which may yet become another program
        words = line.rstrip(b"\0").split(b"\0")
        if any(folder in line for folder in OWN_FOLDERS):
            self.skipped.add(pid)
        elif len(words) > 2 and os.path.basename(words[0]) in SHELLS and words[1] in (b"-c", b"-lc"):
            self.covered.add(pid)
            self.seen[pid] = (now, now, words[2][:MAX_TEXT])
        else:
            self.seen[pid] = (now, now, b" ".join(words)[:MAX_TEXT])


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read(4 * MAX_TEXT)
