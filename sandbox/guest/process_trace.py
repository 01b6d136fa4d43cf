"""Records a harness's requests to the model and, by polling /proc, the processes that it starts.

Each event is one line, in the format that site/sitecustomize.py also writes. A process that starts and ends between
two polls is missed.
"""

from __future__ import annotations

import os
import time

MAX_PROCESSES = 1000
MAX_TEXT = 1000
HARNESS_FOLDERS = (b"/evo2/harness", b"/evo2/dependencies", b"/proc/self/exe")
SHELLS = (b"sh", b"bash", b"dash", b"zsh")

request_times: list[float] = []
"""When each chat request of the running command was sent."""


class ProcessTrace:
    def __init__(self) -> None:
        request_times.clear()
        self.start_time = time.monotonic()
        self.seen: dict[int, tuple[float, float, bytes]] = {}
        """For each process: when it was first seen, when it was last seen, and its command line."""
        self.under_shell: set[int] = set()
        """The `sh -c` processes and their descendants. Only the shell's command line is recorded."""
        self.skipped: set[int] = set()

    def poll(self, root: int) -> None:
        now = time.monotonic()
        for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
            if pid in self.seen:
                self.seen[pid] = (self.seen[pid][0], now, self.seen[pid][2])
            elif pid > root and pid not in self.skipped and len(self.seen) < MAX_PROCESSES:
                try:
                    self._record(pid, now)
                except (OSError, ValueError, IndexError):
                    continue

    def lines(self) -> str:
        lines = [f"began 0 {self.start_time} -", *(f"request 0 {at} -" for at in request_times[:20_000])]
        for pid, (first, last, text) in self.seen.items():
            lines += [f"seen s{pid} {first} {text.hex()}", f"end s{pid} {last} -"]
        return "\n".join(lines)

    def _record(self, pid: int, now: float) -> None:
        parent = int(_read(pid, "stat").rpartition(b")")[2].split()[1])
        if parent in self.under_shell:
            self.under_shell.add(pid)
            self.skipped.add(pid)
            return
        cmdline = _read(pid, "cmdline")
        if not cmdline or cmdline == _read(parent, "cmdline"):
            return  # This is a fork, which may still exec another program.
        words = cmdline.rstrip(b"\0").split(b"\0")
        if any(folder in cmdline for folder in HARNESS_FOLDERS):
            self.skipped.add(pid)
        elif len(words) > 2 and os.path.basename(words[0]) in SHELLS and words[1] in (b"-c", b"-lc"):
            self.under_shell.add(pid)
            self.seen[pid] = (now, now, words[2][:MAX_TEXT])
        else:
            self.seen[pid] = (now, now, b" ".join(words)[:MAX_TEXT])


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read(4 * MAX_TEXT)
