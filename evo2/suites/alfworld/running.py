"""Running a game in a child process of the engine."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass

from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.paths import cache_dir, own_python_env
from evo2.core.text import Json
from evo2.suites.alfworld.games import Game


@dataclass(frozen=True)
class GameState:
    text: str
    commands: list[str]
    won: bool
    plan: list[str]


class EngineProcess:
    """The engine's process. It starts with the first game, and ends when our end of its socket closes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def connect(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            if not self._process or self._process.poll() is not None:
                self._start()
            with contextlib.suppress(OSError):  # reading from `ours` then fails, and reports the engine's error output
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
        return ours

    def stderr_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, 2) - 200))
        return one_line(self._log.read().decode(errors="replace")) or "it said nothing"

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the engine
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "evo2.suites.alfworld.engine", str(theirs.fileno())],
                # With a fixed hash seed, TextWorld lists things in the same order in every trial.
                env={**own_python_env(), "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                start_new_session=True,
            )


ENGINE = EngineProcess()


class RunningGame:
    def __init__(self, game: Game, *, plan: bool = False) -> None:
        self._game = game
        with ENGINE.connect() as connection:
            self._stream = connection.makefile("rw", encoding="utf-8")
        self._request({"game": game.data, "plan": plan, "cache": str(cache_dir() / "alfworld")})

    def step(self, command: str) -> None:
        self._request({"command": command})

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.close()

    def _request(self, order: Json) -> None:
        try:
            print(json.dumps(order), file=self._stream, flush=True)
            reply = json.loads(self._stream.readline())
        except (OSError, ValueError):
            self.close()
            raise Outage(f"ALFWorld's engine ended during {self._game.id} ({ENGINE.stderr_tail()})") from None
        if "error" in reply:
            self.close()
            raise BadInput(
                f"TextWorld cannot run {self._game.id} ({reply['error']}); download it again, or leave it out"
            )
        self.view = GameState(**reply)
