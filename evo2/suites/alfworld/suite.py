"""ALFWorld as a suite. The game runs on the host, and the harness has only its three tools."""

import contextlib
import json
import re
import shlex
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Annotated, Literal

from pydantic import Field

from evo2.config.base import PositiveInt, Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Answer, Episode, Grade, Task, Tool
from evo2.core.errors import BadInput
from evo2.core.text import Json, single_line
from evo2.suites.alfworld.games import Game, default_folder, find_games
from evo2.suites.alfworld.running import RunningGame

MAX_ACTION = 300
CALLS_PER_STEP = 4
NOTHING = "Nothing happens."
TEXT = {"type": "string"}
TOOLS = (
    Tool("observe", "Gives what you see, the commands that work here and the steps left. It takes no step."),
    Tool("act", "Takes one step with one of those commands, and gives the same.", {"command": TEXT}),
    Tool(
        "wait",
        "Spends one step on an action that is not for the game, or on one that was not valid.",
        {"action": TEXT, "valid": {"type": "boolean", "default": True}},
    ),
)

GameSet = Literal["train", "seen", "unseen"]
Family = Literal["pick", "look", "clean", "heat", "cool", "pick2"]


class AlfworldOptions(Section):
    sets: Annotated[list[GameSet], Field(min_length=1)] = ["train", "seen", "unseen"]
    families: Annotated[list[Family], Field(min_length=1)] = ["pick", "look", "clean", "heat", "cool", "pick2"]
    steps: Annotated[PositiveInt, Field(le=1000)] = 70


def load(config: TasksConfig) -> "AlfworldSuite":
    options = read_options(config, AlfworldOptions)
    if not all(map(find_spec, ("alfworld", "textworld", "fast_downward"))):
        raise BadInput("ALFWorld needs its own packages; run: pip install 'evo2-harness[alfworld]'")
    return AlfworldSuite(find_games(config.path, options.sets, options.families), options.steps)


class AlfworldSuite:
    def __init__(self, games: Sequence[Game], steps: int) -> None:
        self._games, self._steps = {game.id: game for game in games}, steps
        self.source_paths = [default_folder()]
        self.protocol = f"alfworld: text games, commands listed, {steps} steps"
        self.tasks = [
            Task(
                id=game.id,
                instruction=f"You are in a room of a house, in a text game. Your task is to: {game.goal}",
                group=game.id.rpartition("/")[0],
                kind=f"{game.set}/{game.family}",
                held_out=game.set != "train",
                public={"goal": game.goal},
                hidden={"game": game.digest},
                limits={"max_calls": CALLS_PER_STEP * steps},
                tools=TOOLS,
            )
            for game in games
        ]

    def play(self, task: Task, episode: Episode) -> Grade:
        with contextlib.closing(GameTools(self._games[task.id], self._steps)) as play, episode.workspace():
            episode.attempt(tools={"observe": play.observe, "act": play.act, "wait": play.wait})
        state, invalid = {"moves": play.moves, "limit": self._steps}, sum(not move["valid"] for move in play.moves)
        if play.is_won:
            return Grade(1, state=state)
        ending = "the steps ran out" if len(play.moves) == self._steps else "the harness stopped early"
        mostly = ", and most actions were not valid" * (invalid > len(play.moves) / 2)
        return Grade(0, f"{ending}{mostly}\n{invalid} of {len(play.moves)} actions were not valid.", state=state)

    def solve(self, task: Task) -> Answer:
        """Return an answer that plays the planner's commands through the same tool that a harness uses."""
        with contextlib.closing(RunningGame(self._games[task.id].narrowed(), plan=True)) as game:
            plan = json.dumps(game.view.plan)
        script = f"from evo2_sdk import tool\nany(tool('act', command=each)['over'] for each in {plan})"
        return Answer(command=f'"$EVO2_PYTHON" -c {shlex.quote(script)}')


class GameTools:
    """The tools of one episode. The game starts at the first call, so a harness that makes no call costs nothing."""

    def __init__(self, game: Game, steps: int) -> None:
        self._game, self._steps = game, steps
        self._running: RunningGame | None = None
        self.moves: list[Json] = []

    @property
    def is_won(self) -> bool:
        return bool(self._running and self._running.view.won)

    def observe(self, arguments: Json) -> Json:
        return self._observation(self._started().view.text)

    def act(self, arguments: Json) -> Json:
        command, game = self._action(arguments.get("command")).lower(), self._started()
        if known := next((each for each in _spellings(command) if each in game.view.commands), None):
            game.step(known)
        text = game.view.text if known else NOTHING
        self.moves.append({"action": command, "valid": bool(known), "result": single_line(text, MAX_ACTION)})
        return self._observation(text)

    def wait(self, arguments: Json) -> Json:
        action = self._action(arguments.get("action"))
        is_valid = bool(action) and arguments.get("valid", True) is True
        self.moves.append({"action": action, "valid": is_valid, "result": ""})
        return self.observe({})

    def close(self) -> None:
        if self._running:
            self._running.close()

    def _started(self) -> RunningGame:
        self._running = self._running or RunningGame(self._game)
        return self._running

    def _action(self, given: object) -> str:
        """Clean up an action. Anything but text becomes "", which is invalid and still takes a step."""
        if self._is_over():
            raise ValueError("the game is over")
        return single_line(given, MAX_ACTION) if isinstance(given, str) else ""

    def _is_over(self) -> bool:
        return self.is_won or len(self.moves) >= self._steps

    def _observation(self, text: str) -> Json:
        commands, left = self._started().view.commands, self._steps - len(self.moves)
        return {"observation": text, "commands": commands, "steps_left": left, "over": self._is_over()}


def _spellings(command: str) -> list[str]:
    """Return both spellings of a command: older games say `put X in/on Y`, and newer ones `move X to Y`."""
    found = re.fullmatch(r"put (.+) in/on (.+)", command) or re.fullmatch(r"move (.+) to (.+)", command)
    return [f"put {found[1]} in/on {found[2]}", f"move {found[1]} to {found[2]}"] if found else [command]
