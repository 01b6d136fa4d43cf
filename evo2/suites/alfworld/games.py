"""Finding ALFWorld's games in a folder or an archive."""

import json
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from evo2.core.errors import BadInput, one_line
from evo2.core.text import decode, digest, read_bytes
from evo2.suites.rows import parse_json

GAME = "game.tw-pddl"
MAX_MB = 5
MAX_GAMES = 20_000
SETS = {"train": "train", "valid_train": "train", "valid_seen": "seen", "valid_unseen": "unseen"}
FAMILIES = {
    "pick_and_place_simple": "pick",
    "look_at_obj_in_light": "look",
    "pick_clean_then_place_in_recep": "clean",
    "pick_heat_then_place_in_recep": "heat",
    "pick_cool_then_place_in_recep": "cool",
    "pick_two_obj_and_place": "pick2",
}
PARTS = ("pddl_domain", "grammar", "pddl_problem")


@dataclass(frozen=True)
class Game:
    id: str
    set: str
    family: str
    goal: str
    digest: str
    packed: bytes
    """The game's compressed JSON. As text, the training games take 350 MB."""

    @property
    def data(self) -> dict[str, str]:
        return dict(json.loads(zlib.decompress(self.packed)))

    def narrowed(self) -> "Game":
        """Return a game in which only the goal's kinds of object can be picked up. Its plan also wins the full game.

        With a whole kitchen to move about, the planner can search for many minutes and fill gigabytes.
        """
        parts = self.data
        problem = parts["pddl_problem"]
        wanted = set(re.findall(r"\w+", problem.partition("(:goal")[2]))
        idle = {name for name, kind in re.findall(r"\(objectType (\S+) (\w+)\)", problem) if kind not in wanted}
        parts["pddl_problem"] = re.sub(r"\(pickupable (\S+)\)", lambda it: "" if it[1] in idle else it[0], problem)
        return replace(self, packed=_pack(parts))


def default_folder() -> Path:
    return Path(os.environ.get("ALFWORLD_DATA", "~/.cache/alfworld")).expanduser()


def find_games(path: Path | None, sets: Collection[str], families: Collection[str]) -> list[Game]:
    """Return the games that the official loader takes, in the order of their names."""
    path = path or default_folder()
    # Importing alfworld makes its cache folder, empty.
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        raise BadInput(
            f"{path} does not exist or is empty; run `alfworld-download`, or give ALFWorld's games as tasks.path"
        )
    games: dict[str, Game] = {}
    for name, data in _files(path, lambda name: _is_wanted(name, sets, families)):
        if game := _game(name, data, path):
            games[game.id] = game
        if len(games) > MAX_GAMES:
            raise BadInput(f"{path} holds over the limit of {MAX_GAMES:,} games; check tasks.path")
    if not games:
        raise BadInput(
            f"{path} holds no solvable game of the sets and families asked for; "
            f"they lie at paths such as valid_seen/TASK/TRIAL/{GAME}"
        )
    return [games[name] for name in sorted(games)]


def _is_wanted(name: str, sets: Collection[str], families: Collection[str]) -> bool:
    folder, task, _, file = ("", "", "", "", *PurePosixPath(name).parts)[-4:]
    is_plain = "movable" not in task and "Sliced" not in task
    return file == GAME and is_plain and SETS.get(folder) in sets and FAMILIES.get(task.partition("-")[0]) in families


def _game(name: str, data: bytes, source: Path) -> Game | None:
    where = source / name
    if len(data) > MAX_MB << 20:
        raise BadInput(f"{where} is over the limit of {MAX_MB} MB for a game; check tasks.path")
    content = parse_json(decode(data, where), where)
    if isinstance(content, dict) and not content.get("solvable"):
        return None
    if not isinstance(content, dict) or not all(isinstance(content.get(part), str) for part in PARTS):
        raise BadInput(f"{where} is not a game, which has {', '.join(PARTS)}; download it again")
    folder, task, trial, _ = PurePosixPath(name).parts[-4:]
    goal, parts = re.search(r'Your task is to: ([^"\\]+)', content["grammar"]), {key: content[key] for key in PARTS}
    return Game(
        id=f"{folder}/{task}/{trial}",
        set=SETS[folder],
        family=FAMILIES[task.partition("-")[0]],
        goal=goal[1] if goal else "do what the game's first words ask.",
        digest=digest(parts),
        packed=_pack(parts),
    )


def _pack(parts: dict[str, str]) -> bytes:
    return zlib.compress(json.dumps(parts).encode(), 1)


def _files(path: Path, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    most = (MAX_MB << 20) + 1
    try:
        if path.is_dir():
            for file in filter(lambda file: is_wanted(str(file)), path.rglob(GAME)):
                yield str(file), read_bytes(file, "game", MAX_MB)
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                for name in filter(is_wanted, zipped.namelist()):
                    with zipped.open(name) as packed:
                        yield name, packed.read(most)
        else:
            with tarfile.open(path) as archive:
                for member in archive:
                    if member.isfile() and is_wanted(member.name) and (content := archive.extractfile(member)):
                        yield member.name, content.read(most)
    except (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, OSError) as error:
        raise BadInput(
            f"{path} is no folder, zip or tar of games, or is damaged ({one_line(error, 80)}); check tasks.path"
        ) from None
