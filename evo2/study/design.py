"""A study file: which searches to run, and that they are a fair match."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from evo2.config.base import NonNegativeInt, Section
from evo2.config.campaign import Campaign
from evo2.config.loading import load_campaign, read_settings, validate
from evo2.config.models import EvolverConfig, ModelConfig
from evo2.core.errors import BadInput
from evo2.core.harness import LIBRARY
from evo2.core.text import suggest

SEED_ROW = "seed"
EVO_BENCH_VARIANTS = 20
MAX_SEARCHES = 10_000
ABLATIONS: dict[str, "Settings"] = {
    "no-reflector": {"search.reflector": False},
    "no-crossover": {"search.crossover": False},
    "no-racing": {"search.racing.enabled": False},
    "untrained": {"evolver.adapter": None, "evolver.turns": 0},
}
PATHS = (
    "harness",
    "bpe.experience",
    "evolver.adapter",
    "executor.adapter",
    *(f"{section}.{key}" for section in ("tasks", "tasks.test_on") for key in ("path", "ids")),
    "tasks.split_file",
    "search.prompts",
    "search.racing.outcomes",
)
PATH_LISTS = ("search.library", "replay_from")

Settings = dict[str, JsonValue]


def _plain(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,59}", name):
        raise ValueError("a name must be up to 60 letters, digits, dots, dashes or underscores")
    return name


Name = Annotated[str, AfterValidator(_plain)]


class StudyFile(Section):
    suites: Annotated[dict[Name, Path], Field(min_length=1)]
    set: Settings = {}
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] = [0]
    methods: list[str] = ["evo2"]
    options: dict[str, Settings] = {}
    ablations: list[Literal["no-reflector", "no-crossover", "no-racing", "untrained"]] = []
    arms: dict[Name, Settings] = {}
    evolvers: dict[Name, EvolverConfig] = {}
    executors: dict[Name, ModelConfig] = {}
    transfer: bool = True


@dataclass(frozen=True)
class Arm:
    """One way to search."""

    name: str
    kind: Literal["method", "ablation", "evolver"]
    sets: tuple[str, ...]


@dataclass(frozen=True)
class Study:
    file: StudyFile
    folder: Path
    arms: list[Arm]

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(self.file.seeds))

    def campaign(self, suite: str, seed: int, sets: Iterable[str] = ()) -> Campaign:
        path = self.folder / self.file.suites[suite].expanduser()
        return load_campaign(path, [*as_sets(self.file.set, self.folder), *sets, f"seed={seed}"])


def as_sets(settings: Settings, folder: Path, prefix: str = "") -> Iterator[str]:
    """Sections are merged into the campaign's, key by key."""
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from as_sets(value, folder, f"{prefix}{key}.")
        else:
            yield _override(prefix + key, _anchored(prefix + key, value, folder))


def _override(key: str, value: JsonValue) -> str:
    """It is read as YAML 1.2, of which JSON is a part. A command is read as it stands."""
    if key.rpartition(".")[2] == "command" and value:
        return f"{key}={value}"
    return f"{key}={json.dumps(value, ensure_ascii=False)}"


def _anchored(key: str, value: JsonValue, folder: Path) -> JsonValue:
    """A path starts at the study file, not at each campaign's."""
    if isinstance(value, list):
        return [_anchored(key, each, folder) for each in value] if key in PATH_LISTS else value
    if not isinstance(value, str) or value.startswith(LIBRARY):
        return value
    path = folder / Path(value).expanduser()
    return str(path) if key in PATHS + PATH_LISTS or (key.endswith(".model") and path.is_dir()) else value


def replacing(section: str, model: ModelConfig, folder: Path) -> str:
    settings = model.model_dump(mode="json", exclude_defaults=True)
    return _override(section, {key: _anchored(f"{section}.{key}", settings[key], folder) for key in settings})


def load_study(path: str | Path, overrides: Iterable[str] = ()) -> Study:
    """Read a study file, and the campaigns that it names. Each override is `key.path=value`."""
    file = validate(StudyFile, read_settings(Path(path), overrides, "study"), path)
    folder = Path(path).absolute().parent
    study = Study(file, folder, list(_arms(file, folder)))
    names = [SEED_ROW, *(arm.name.lower() for arm in study.arms)]
    for name in names:
        if names.count(name) > 1:
            raise BadInput(f"{path}: two rows would be called '{name}'; rename or remove one")
    if not 0 < len(study.arms) * len(study.seeds) * len(file.suites) <= MAX_SEARCHES:
        raise BadInput(f"{path} must ask for 1 to {MAX_SEARCHES:,} searches; check `methods` and `seeds`")
    for suite in file.suites:
        _check_fair(study, suite)
    return study


def _arms(file: StudyFile, folder: Path) -> Iterator[Arm]:
    ablated = [*((name, ABLATIONS[name]) for name in dict.fromkeys(file.ablations)), *file.arms.items()]
    if ablated and "evo2" not in file.methods:
        raise BadInput("ablations and arms are set beside evo2; add it to `methods`")
    for method in file.options.keys() - file.methods:
        raise BadInput(f"`options` names '{method}', which is not in `methods`; {suggest(method, file.methods)}")
    for method in dict.fromkeys(file.methods):
        script, _, name = method.rpartition(":")
        where = f"{folder / script}:{name}" if script else method
        options = as_sets(file.options.get(method, {}), folder, "search.options.")
        yield Arm(re.sub(r"[^\w.-]", "-", name), "method", (_override("search.method", where), *options))
    for name, settings in ablated:
        yield Arm(name, "ablation", ("search.method=evo2", *as_sets(settings, folder)))
    for name, model in file.evolvers.items():
        # Evo-Bench's protocol: each evolver gets the same number of whole evaluations, and so no tries.
        is_set = any(each.startswith("search.variants=") for each in as_sets(file.set, folder))
        count = [] if is_set else [EVO_BENCH_VARIANTS]
        fixed = ("search.method=evo2", "search.racing.enabled=false", *(f"search.variants={n}" for n in count))
        yield Arm(name, "evolver", (*fixed, replacing("evolver", model.model_copy(update={"tries": 0}), folder)))


def _check_fair(study: Study, suite: str) -> None:
    def shared(campaign: Campaign) -> object:
        return campaign.model_dump(exclude={"search", "evolver"}), campaign.search.finalists, campaign.search.report

    base = study.campaign(suite, study.seeds[0])
    if not any(base.budget.model_dump().values()):
        raise BadInput(f"the campaign of {suite} has no budget, so its searches would not be equal; set budget.tokens")
    if "untrained" in study.file.ablations and not base.evolver_model.adapter:
        raise BadInput(f"the ablation `untrained` takes evolver.adapter away, and the campaign of {suite} has none")
    if "untrained" in study.file.ablations and base.evolver_model.turns:
        raise BadInput("the ablation `untrained` compares single prompts; drop evolver.turns, or use `arms`")
    for arm in study.arms:
        if shared(study.campaign(suite, study.seeds[0], arm.sets)) != shared(base):
            raise BadInput(
                f"the arm {arm.name} changes what all must share; it may set `evolver`, and `search` but for "
                "`finalists` and `report`"
            )
