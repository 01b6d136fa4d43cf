"""The program that runs games, on the host and out of every sandbox's reach. It forks once for each.

TextWorld is not safe in threads, takes seconds to import, and leaks a copy of its planner with every game.
"""

import gc
import json
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any

from evo2.core.errors import one_line
from evo2.suites.alfworld.speedups import speed_up_start, speed_up_text

STEP_TIMEOUT_S = 600


def main(control: socket.socket) -> None:
    import textworld
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld.envs import PddlEnv

    speed_up_text()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if os.fork():
            os.close(descriptors[0])
            continue
        try:
            control.close()
            infos = textworld.EnvInfos(won=True, admissible_commands=True)
            _serve(AlfredDemangler(PddlEnv(infos)), infos, socket.socket(fileno=descriptors[0]))
        finally:
            os._exit(0)


def _serve(game: Any, infos: Any, connection: socket.socket) -> None:
    with connection.makefile("rw", encoding="utf-8") as stream:
        for order in map(json.loads, stream):
            signal.alarm(STEP_TIMEOUT_S)
            try:
                if "game" in order:
                    infos.policy_commands = order["plan"]
                    speed_up_start(Path(order["cache"]), will_plan=order["plan"])
                    game.load(order["game"])
                    state = game.reset()
                else:
                    state = game.step(order["command"])[0]
                reply = {"text": state.feedback, "commands": state.admissible_commands, "won": bool(state.won)}
                reply["plan"] = state.policy_commands or []
            except (Exception, SystemExit) as error:  # noqa: BLE001 - the planner's parser raises all kinds
                reply = {"error": f"{type(error).__name__}: {one_line(error, 200)}"}
            signal.alarm(0)
            print(json.dumps(reply), file=stream, flush=True)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
