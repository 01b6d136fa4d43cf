"""What a run keeps about itself, as typed attributes over the table `meta`. Their names are stored, so they stay."""

import functools
import json
import re
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, get_type_hints

from pydantic import TypeAdapter

from evo2.config.campaign import Campaign
from evo2.core.errors import BadInput, one_line
from evo2.core.progress import Progress
from evo2.core.records import Record, Saving, Verdict
from evo2.core.text import Json
from evo2.store.database import Database

T = TypeVar("T")
_adapter = functools.cache(TypeAdapter)


class SplitIds(Record):
    search: list[str] = []
    select: list[str] = []
    test: list[str] = []


class Finalists(Record):
    entrants: list[str] = []
    state: list[Any] = []
    """What the choice rested on. While that is the same, a resumed search keeps these finalists."""
    raced: int | None = None
    """If they race, on how many of the select tasks at most. Otherwise each of them runs all."""


class Ending(Record):
    """How a search ended, so that the same command again can return at once."""

    asked: list[Any]
    stopped: str
    because: str
    warnings: list[str]


class Comparison(Record):
    """An eval against a base run, on the tasks that both have. Gains are in score units, so 0.1 is ten points."""

    run: str
    """The base run's folder."""
    result: Literal["better", "worse", "unclear"]
    """It is `unclear` unless the 95% interval leaves out 0, and `p` is under 0.05."""
    gain: float
    low: float
    high: float
    p: float
    tasks: int
    base_score: float
    score: float
    fixed: list[str]
    broken: list[str]
    """The tasks whose score rose, and those whose score fell."""
    cost: Saving | None
    """None if the base run called no model."""
    changed: list[str]
    """What differs between the two runs: `harness`, and the config key of any setting that scores rest on."""


class StateTable(Generic[T]):
    """Values of one type, by key. A key that was never set has the `default`."""

    def __init__(self, db: Database, prefix: str, kind: Any, default: T) -> None:
        self._db, self._prefix, self._adapter, self._default = db, prefix, _adapter(kind), default

    def __getitem__(self, key: str) -> T:
        rows = self._db.rows("SELECT value FROM meta WHERE key = ?", self._prefix + key)
        try:
            return self._adapter.validate_python(json.loads(rows[0][0]) if rows else self._default)  # type: ignore[no-any-return]
        except ValueError as error:
            raise BadInput(f"{self._db.path} has no usable '{key}' ({one_line(error, 200)})") from None

    def __setitem__(self, key: str, value: T) -> None:
        text = json.dumps(self._adapter.dump_python(value, mode="json"))
        self._db.rows("REPLACE INTO meta VALUES (?, ?)", self._prefix + key, text)


class _Attribute:
    """Reads and writes the row of its own name, as the type that it is annotated with."""

    def __init__(self, default: object) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, state: "RunState", owner: type) -> object:
        return StateTable(state.db, "", _TYPES[self._name], self._default)[self._name]

    def __set__(self, state: "RunState", value: object) -> None:
        StateTable(state.db, "", _TYPES[self._name], self._default)[self._name] = value


def stored(default: object = None) -> Any:
    return _Attribute(default)


class RunState:
    """Each assignment is written at once. To write several together, make them inside `run.db.transaction()`."""

    kind: str = stored("")
    """`eval`, `search`, `train`, `compare` or `agent`. Empty until the run has begun."""
    config: Campaign = stored()
    identity: Json = stored({})
    """The settings that scores rest on, by their config keys. A resumed run must have the same."""
    protocol: str = stored("")
    caps: dict[str, str] = stored({})
    versions: list[dict[str, str]] = stored([])
    """`caps` says how the backend enforces each limit, and `versions` lists the software that has written the run."""
    cards: str = stored("")
    """A digest of the stored task cards."""
    stopped: str | None = stored()
    stopped_because: str = stored("")
    warnings: list[str] = stored([])
    progress: Progress | None = stored()
    """The last report of the command that writes the run, for those who watch it from another process."""
    reopened: bool = stored(False)
    """Whether trials that hit a limit wait to be run again, since it was raised."""
    tasks: list[str] = stored([])
    against: Comparison | None = stored()
    """The ids of the tasks of an eval, and the comparison that its last start made."""

    split: SplitIds = stored({})
    skipped: list[str] | None = stored()
    skipped_test: list[str] = stored([])
    """Both hold tasks that `evo2 tasks check` found unfit."""
    tasks_seen: list[str] = stored([])
    """Every task that has shaped this run. A campaign that builds on it may hold none of them out."""
    shown_tasks: list[Json] = stored([])
    library: dict[str, str] = stored({})
    """For reports: the search tasks as the evolver sees them, and each strategy's description."""
    self_divergence: float | None = stored()
    """The share of tasks on which the seed harness sent other requests when it was run again."""
    finals: Finalists = stored({})
    tested: list[str] = stored([])
    """The variants that have run on the test tasks."""
    other_looks: int = stored(0)
    verdict: Verdict | None = stored()
    earlier_verdicts: list[Verdict] = stored([])
    ending: Ending | None = stored()

    training: Json = stored({})
    sft: Json = stored({})
    batching: Json = stored({})
    evolvers: dict[str, str] = stored({})
    """These four hold settings that must not change once weights, episodes or replies rest on them."""
    teachers: list[str] = stored([])
    grafted: bool = stored(False)
    """Whether the variants of the teachers' runs have been imported."""
    standings: list[Json] = stored([])
    parents: int = stored(0)
    """A comparison's result for each evolver, and how many parent harnesses they edited."""
    exam_slots: dict[str, int] = stored({})
    looks: int = stored(0)
    experience: int = stored(0)
    experience_sizes: list[dict[str, int]] = stored([])
    """In agent training: each stage's test slot, the looks at the test tasks, and Experience's version and sizes."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self.served_models = StateTable[list[str]](db, "served/", list[str], [])
        """By a model's replay scope, the names that its server has answered with."""
        self.accepted_features = StateTable[list[str]](db, "took/", list[str], [])
        """By a model's replay scope, `tools` once its server has accepted a request with tools."""
        self.compared = StateTable[bool](db, "compared/", bool, False)
        """Comparisons whose sides are known to come from one version of the model."""
        self.fails_untouched = StateTable[bool | None](db, "fails untouched/", bool | None, None)
        """By task, whether its check fails before any work is done."""

    def end(self, stopped: str, because: str) -> None:
        with self.db.transaction():
            self.stopped, self.stopped_because = stopped, because


_TYPES = get_type_hints(RunState)


def check_unchanged(folder: Path, before: Json, now: Json, fix: str = "choose a new --out") -> None:
    """Raise BadInput if a setting is not what the run's stored results were made with."""
    for key, was in before.items():
        if was != now.get(key):
            value = "" if re.fullmatch(r"[0-9a-f]{12,}", str(was)) else f" (it was {one_line(was, 200)})"
            what = "other tasks" if key == "tasks" else f"another {key}"
            raise BadInput(f"{folder} was made with {what}{value}; change that back, or {fix}")
