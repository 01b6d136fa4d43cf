"""From a YAML file and `--set` overrides to a Campaign, or to one line that says what is wrong."""

import glob
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from evo2.config.campaign import Campaign
from evo2.config.tasks import TasksConfig
from evo2.config.yaml_reader import parse_settings
from evo2.core.errors import BadInput, one_line
from evo2.core.harness import LIBRARY
from evo2.core.registry import plugin_file
from evo2.core.text import Json, read_text, suggest

NOTHING_TO_RUN: Json = {
    "harness": f"{LIBRARY}raw",
    "executor": {"model": "none"},
    "more_executors": [],
    "embedder": None,
}

Overrides = Iterable[str] | Mapping[str, object]
Options = TypeVar("Options", bound=BaseModel)


def load_campaign(
    path: str | Path | Mapping[str, object], overrides: Overrides = (), *, tasks_only: bool = False
) -> Campaign:
    """Read a campaign's settings and check them. Raises BadInput, which names the key at fault.

    Args:
        path: A YAML file, or the settings themselves. Relative paths start at the file, or at the working folder.
        overrides: Texts of the form `key.path=value`, or a mapping from key paths to values. A value in a mapping may
            be a Python object, such as a suite or a method.
        tasks_only: Ignore the harness and the executor, which grading and checking tasks do not need.
    """
    if isinstance(path, Mapping):
        file, settings = Path("campaign"), _without_empty(_overridden(dict(path), overrides))
    else:
        file, settings = Path(path), read_settings(Path(path), overrides, "config")
    for key in sorted(settings.keys() & {"folder", "file"}):
        raise BadInput(f"{file}: unknown key '{key}'; {suggest(key, _keys(Campaign, ()))}")
    campaign = campaign_from(settings | (NOTHING_TO_RUN if tasks_only else {}), (), file)
    return campaign.model_copy(update={"file": None}) if isinstance(path, Mapping) else campaign


def campaign_from(settings: Json, overrides: Overrides, path: Path) -> Campaign:
    """Build a campaign from settings, as if they had been read from a file at `path`."""
    return _resolve_paths(validate(Campaign, _overridden(settings, overrides), path), path.absolute())


def read_settings(path: Path, overrides: Overrides, what: str) -> Json:
    settings = parse_settings(read_text(path, what), path)
    if not isinstance(settings, dict):
        fix = "`evo2 init` writes a file to start from" if what == "config" else f"see the docs for a {what} file"
        raise BadInput(f"{path} holds no settings; {fix}")
    return _without_empty(_overridden(settings, overrides))


def read_options(config: TasksConfig, schema: type[Options]) -> Options:
    return validate(schema, config.options, f"tasks.options of {config.suite}")


def validate(schema: type[Options], settings: Json, where: object) -> Options:
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        raise BadInput(f"{where}: {_explain(schema, error)}") from None


def _overridden(settings: Json, overrides: Overrides) -> Json:
    for dotted, value in overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides):
        section, (*names, key) = settings, dotted.split(".")
        for name in names:
            if not isinstance(inner := section.get(name) or {}, dict):
                raise BadInput(f"--set {dotted}: '{name}' has no keys under it")
            # A copy, since a YAML alias may share this section with another.
            section[name] = dict(inner)
            section = section[name]
        section[key] = value
    return settings


def _parse_override(override: str) -> tuple[str, object]:
    dotted, equals, text = override.partition("=")
    if not equals or not (dotted := dotted.strip()):
        raise BadInput(f"--set {override}: write it as key.path=value")
    is_verbatim = dotted.rpartition(".")[2] == "command" and text not in ("", "null")
    return dotted, text if is_verbatim else parse_settings(text, f"--set {dotted}", dotted)


def _without_empty(settings: Json) -> Json:
    """Drop empty sections. One with all its lines commented out means the defaults."""
    return {key: value for key, value in settings.items() if value is not None}


def _keys(section: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    names = iter(location)
    for name in names:
        annotation = section.model_fields[str(name)].annotation
        if get_origin(annotation) in (dict, list):
            next(names, None)  # a name of the user's own, or a place in the list
        kinds = (annotation, *get_args(annotation))
        section = next(kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel))
    return [name for name, field in section.model_fields.items() if not field.exclude]


def _explain(root: type[BaseModel], failure: ValidationError) -> str:
    """Describe one error in a line. An unknown key comes first, as a misspelt key also shows as a missing one."""
    error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    where = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        keys = _keys(root, error["loc"][:-1])
        return f"unknown key '{where}'; {suggest(str(error['loc'][-1]), keys) if keys else 'there are none'}"
    if error["type"] == "missing":
        return f"the key '{where}' is missing; add it"
    if error["type"] == "model_type":
        return f"'{where}' must be a section with keys from {', '.join(_keys(root, error['loc']))}"
    if error["type"] == "value_error":
        return ": ".join(filter(None, [where, error["msg"].removeprefix("Value error, ")]))
    is_text = error["type"] in ("int_parsing", "float_parsing")
    rule = "must be a number, such as 90 or 2e6" if is_text else error["msg"].replace("Input should", "should")
    return f"{where}: {rule}, not {one_line(repr(error['input']), 60)}"


def _resolve_paths(campaign: Campaign, file: Path) -> Campaign:
    """Make the campaign's paths absolute, starting from the folder of its file."""

    def at(path: str | Path) -> Path:
        return Path(os.path.realpath(file.parent / os.path.expanduser(path)))

    def matches(pattern: str | Path, key: str) -> list[str]:
        if str(pattern).startswith(LIBRARY):
            return [str(pattern)]
        if at(pattern).exists() or not glob.has_magic(str(pattern)):
            return [str(at(pattern))]
        if found := sorted(glob.glob(os.path.expanduser(pattern), root_dir=file.parent)):
            return [str(at(each)) for each in found]
        raise BadInput(f"{file}: nothing matches '{pattern}' in {key}; paths start at that file")

    settings = campaign.model_dump()
    if not campaign.harness.startswith(LIBRARY):
        settings["harness"] = str(at(campaign.harness))
    if (agent := (settings["evolver"] or {}).get("harness")) and not agent.startswith(LIBRARY):
        settings["evolver"]["harness"] = str(at(agent))
    train, compare = settings["train"], settings["compare"]
    models = [*(settings[key] for key in ("executor", "evolver", "embedder", "judge")), *settings["more_executors"]]
    models += [train, *compare["evolvers"].values(), settings["bpe"]["consolidator"], settings["agent"]["teacher"]]
    models = list(filter(None, models + settings["lineage"]["reviewers"]))
    for model in models:
        if model["model"] and not (model.get("base_url") or model.get("provider")) and at(model["model"]).is_dir():
            model["model"] = str(at(model["model"]))
        if model.get("adapter"):
            model["adapter"] = at(model["adapter"])
    train["runs"] = [path for each in train["runs"] for path in matches(each, "train.runs")]
    train["parents"] = [path for each in train["parents"] for path in matches(each, "train.parents")]
    compare["parents"] = [path for each in compare["parents"] for path in matches(each, "compare.parents")]
    tasks, search = settings["tasks"], settings["search"]
    suites = list(filter(None, [tasks, tasks["test_on"]]))
    paths = [(tasks, "split_file"), (search, "prompts"), (search["racing"], "outcomes")]
    paths += [(settings["bpe"], "experience"), (settings["lineage"], "home"), (settings["lineage"], "constitution")]
    for section, key in (*paths, *((suite, key) for suite in suites for key in ("path", "ids", "scripts"))):
        if isinstance(section[key], Path):
            section[key] = at(section[key])
    plugins = [(settings["sandbox"], "backend"), *((search, key) for key in ("method", "evolver", "objective"))]
    plugins += [*((suite, "suite") for suite in suites), *((model, "provider") for model in models)]
    for section, key in plugins:
        if script := plugin_file(section.get(key) or ""):
            section[key] = f"{at(script)}:{section[key].rpartition(':')[2]}"
    search["library"] = [at(path) for path in campaign.search.library]
    settings["replay_from"] = [at(path) for path in campaign.replay_from]
    return Campaign.model_validate({**settings, "folder": file.parent, "file": file})
