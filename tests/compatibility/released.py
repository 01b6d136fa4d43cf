"""Unpack what the release 14bb8f2 left, and list what a user can rely on.

The listings ran on the release to write the JSON files in stored/. The tests run them again on this checkout.
"""

import dataclasses
import inspect
import json
import re
import runpy
import shutil
from pathlib import Path
from unittest import mock

import jinja2
import typer

import evo2
from evo2.cli.main import app
from support.campaign import EXTRACT, KEEP, ToyCampaign, append, block, by_role, decide
from support.service_repo import DECLINE, PLAN, ServiceRepo

STORED = Path(__file__).parent / "stored"
CLI = typer.main.get_command(app)


def unpack(name, folder):
    shutil.unpack_archive(STORED / f"{name}.tar.xz", folder)
    return folder


def missing(listing, name):
    """Give what the stored listing of this name has and `listing` lacks, by group."""
    stored = json.loads((STORED / f"{name}.json").read_text())
    lost = {group: sorted(set(items) - set(listing.get(group, ()))) for group, items in stored.items()}
    return {group: items for group, items in lost.items() if items}


def command_lines(command=CLI, name="evo2"):
    """Give each command with its flags, and with the places of its arguments."""
    arguments = [param for param in command.params if param.param_type_name == "argument"]
    options = [param for param in command.params if param not in arguments]
    words = [flag + ("" if each.is_flag else " VALUE") for each in options for flag in each.opts + each.secondary_opts]
    words += [f"argument {place}{'...' if each.nargs < 0 else ''}" for place, each in enumerate(arguments, 1)]
    required = [each.opts[0] if each in options else "ARGUMENT" for each in command.params if each.required]
    yield name, [*words, f"requires: {' '.join(required)}"]
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_lines(inner, f"{name} {word}")


def key_paths(shape, definitions, path=""):
    """Give the dotted path of each key in a JSON Schema."""
    if "$ref" in shape:
        shape = definitions[shape["$ref"].rpartition("/")[2]]
    for key, inner in shape.get("properties", {}).items():
        yield path + key
        yield from key_paths(inner, definitions, f"{path}{key}.")
    for inner in (*shape.get("anyOf", ()), shape.get("items"), shape.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from key_paths(inner, definitions, path)


def parameters(function):
    """Give the names by which a caller can pass arguments, and the places of those that need no name."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield f"{each.name}="
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.POSITIONAL_ONLY):
            yield f"{place}:{each.name}"
        if each.kind is each.VAR_KEYWORD:
            yield "**"


def members(thing):
    """Give a function's parameters, a result's JSON fields, or a class's fields and methods."""
    if inspect.isfunction(thing):
        yield from parameters(thing)
    elif hasattr(thing, "model_json_schema"):
        if thing is not evo2.Campaign:
            schema = thing.model_json_schema(mode="serialization")
            yield from key_paths(schema, schema.get("$defs"))
    elif inspect.isclass(thing):
        if dataclasses.is_dataclass(thing):
            yield from (field.name for field in dataclasses.fields(thing))
        if thing in (evo2.Task, evo2.Tool, evo2.Grade, evo2.Answer, evo2.File, evo2.Service):
            yield from parameters(thing)
        for name, method in inspect.getmembers(thing, inspect.isfunction):
            if not name.startswith("_"):
                yield name
                yield from (f"{name}({each})" for each in parameters(method) if each not in ("self=", "0:self"))


def sandbox_names(module):
    """Give the public names of a module that harnesses import, which lies outside the package."""
    (path,) = (Path(evo2.__file__).parents[1] / "sandbox").rglob(f"{module}.py")
    for name, thing in runpy.run_path(str(path), run_name=module).items():
        is_own = getattr(thing, "__module__", None) == module or (name.isupper() and name != "TYPE_CHECKING")
        if is_own and not name.startswith("_"):
            yield name
            yield from (f"{name}: {each}" for each in members(thing))


def interface():
    """List the commands, the config keys, the Python API with its JSON fields, and the sandbox's modules."""
    groups = dict(command_lines())
    for kind in ("campaign", "study"):
        schema = evo2.json_schema(kind)
        groups[f"{kind} keys"] = key_paths(schema, schema["definitions"])
    groups["evo2.__all__"] = evo2.__all__
    # A `Study` is only passed from `load_study` to `run_study`, so its members are no part of the API.
    groups |= {f"evo2.{name}": members(getattr(evo2, name)) for name in evo2.__all__ if name != "Study"}
    groups["evo2 doctor --json"] = members(inspect.signature(evo2.check_campaign, eval_str=True).return_annotation)
    groups |= {module: sandbox_names(module) for module in ("evo2_sdk", "evo2_bpe")}
    return {group: listed for group, items in groups.items() if (listed := sorted(set(items)))}


def attribute_paths(value, path, names):
    """Give each way from a template's variable through attributes that have one of these names."""
    yield path
    if isinstance(value, list | tuple):
        for item in value:
            yield from attribute_paths(item, f"{path}[]", names)
    elif not isinstance(value, str | int | float | dict | set | None) and not callable(value):
        for name in names:
            if hasattr(value, name) and not callable(inner := getattr(value, name)):
                yield from attribute_paths(inner, f"{path}.{name}", names)


def use_every_template(folder, server, prompts):
    """Run small campaigns that between them render every template."""
    own = f"search.prompts={prompts}"
    (folder / "search").mkdir()
    toy = ToyCampaign(folder / "search", server)
    common = [own, "tasks.split={search: 1}"]
    library = [*common, "harness=library:raw", "search.builtin_strategies=true"]
    crossover = decide("crossover", "Take the code out of its fence.", "extract-code")
    think = "Think.\n" + block('prompt = task["instruction"]', 'prompt = task["instruction"] + " Think."')
    server.script = by_role(proposer=[block("no such line", "pass"), think, "adopt extract-code"], reflector=crossover)
    toy.search(*library, out=toy.folder / "crossover")
    server.script = by_role(proposer="adopt extract-code", reflector=KEEP)
    toy.search(*library, "search.edits=adopt", "search.iterations=2", out=toy.folder / "adopt")
    server.script = by_role(proposer=append("# No cure."), reflector=decide("revise", "Save only the code."))
    toy.search(*common, "search.method=dgm", out=toy.folder / "diagnose")

    service_repo = ServiceRepo(folder, server)
    service_repo.work(7)
    for note in ("It saves prose.", "It is slow."):
        service_repo.service().feedback(note)
    same = json.dumps({"same": {"2": 1}})
    service_repo.answer(reflector=[same, PLAN, DECLINE], proposer=[append("# No cure."), EXTRACT])
    service_repo.service(own, "budget.tokens=9999").evolve(free=True, cycles=2)


def template_values(folder, server):
    """List what each template is given, as far as the released templates look into it."""
    prompts = unpack("prompts", folder) / "prompts"
    sources = {path.name: path.read_text() for path in prompts.iterdir()}
    names = set(re.findall(r'[."](\w+)', "".join(re.findall(r"{[{%].*?[%}]}", "".join(sources.values())))))
    given, render = {}, jinja2.Template.render

    def spy(template, *arguments, **keywords):
        if template.name in sources:
            for name, value in dict(*arguments, **keywords).items():
                given.setdefault(template.name, set()).update(attribute_paths(value, name, names))
        return render(template, *arguments, **keywords)

    with mock.patch.object(jinja2.Template, "render", spy):
        use_every_template(folder, server, prompts)
    return {name: sorted(paths) for name, paths in sorted(given.items())}
