"""A study file: reading which searches it asks for, and checking that they compete fairly."""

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


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,59}", name):
        raise ValueError("a name must be up to 60 letters, digits, dots, dashes or underscores")
    return name


Name = Annotated[str, AfterValidator(_check_name)]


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
    """One way to search, which is one row of the study's tables. `sets` are its overrides of the campaign."""

    name: str
    kind: Literal["method", "ablation", "evolver"]
    sets: tuple[str, ...]


@dataclass(frozen=True)
class Study:
    """A checked study file, from `load_study`. Its paths start at `folder`, and its `arms` are the rows to compare."""

    file: StudyFile
    folder: Path
    arms: list[Arm]

    @property
    def seeds(self) -> list[int]:
        """The random seeds, without repeats."""
        return list(dict.fromkeys(self.file.seeds))

    def campaign(self, suite: str, seed: int, sets: Iterable[str] = ()) -> Campaign:
        """Load a suite's campaign with the study's shared settings, these further overrides and this random seed."""
        path = self.folder / self.file.suites[suite].expanduser()
        return load_campaign(path, [*as_overrides(self.file.set, self.folder), *sets, f"seed={seed}"])


def as_overrides(settings: Settings, folder: Path, prefix: str = "") -> Iterator[str]:
    """Yield one override for each setting, so that sections are merged into the campaign's, key by key."""
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from as_overrides(value, folder, f"{prefix}{key}.")
        else:
            yield _override(prefix + key, _resolve_path(prefix + key, value, folder))


def _override(key: str, value: JsonValue) -> str:
    """Write an override. Its value is read as YAML 1.2, which includes JSON, but a command is read as it stands."""
    if key.rpartition(".")[2] == "command" and value:
        return f"{key}={value}"
    return f"{key}={json.dumps(value, ensure_ascii=False)}"


def _resolve_path(key: str, value: JsonValue, folder: Path) -> JsonValue:
    """Make a path start at the study file's folder, not at each campaign's."""
    if isinstance(value, list):
        return [_resolve_path(key, each, folder) for each in value] if key in PATH_LISTS else value
    if not isinstance(value, str) or value.startswith(LIBRARY):
        return value
    path = folder / Path(value).expanduser()
    return str(path) if key in PATHS + PATH_LISTS or (key.endswith(".model") and path.is_dir()) else value


def model_override(section: str, model: ModelConfig, folder: Path) -> str:
    settings = model.model_dump(mode="json", exclude_defaults=True)
    return _override(section, {key: _resolve_path(f"{section}.{key}", settings[key], folder) for key in settings})


def load_study(path: str | Path, overrides: Iterable[str] = ()) -> Study:
    """Read a study file, and the campaigns that it names. Each override is `key.path=value`.

    Raises BadInput if a file is not valid, or if the arms would not share one budget, executor and set of tasks.
    """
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
        options = as_overrides(file.options.get(method, {}), folder, "search.options.")
        yield Arm(re.sub(r"[^\w.-]", "-", name), "method", (_override("search.method", where), *options))
    for name, settings in ablated:
        yield Arm(name, "ablation", ("search.method=evo2", *as_overrides(settings, folder)))
    for name, model in file.evolvers.items():
        # Evo-Bench's protocol: each evolver gets the same number of whole evaluations, and so no tries.
        is_set = any(each.startswith("search.variants=") for each in as_overrides(file.set, folder))
        variants = [] if is_set else [f"search.variants={EVO_BENCH_VARIANTS}"]
        fixed = ("search.method=evo2", "search.racing.enabled=false", *variants)
        yield Arm(name, "evolver", (*fixed, model_override("evolver", model.model_copy(update={"tries": 0}), folder)))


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
