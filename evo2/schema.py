"""JSON Schemas of the campaign and study files, for an editor to check and complete them."""

import re
from collections.abc import Iterator

from pydantic import BaseModel

from evo2.config.campaign import Campaign
from evo2.core.errors import BadInput
from evo2.core.paths import data_dir
from evo2.core.text import Json, suggest
from evo2.study.design import StudyFile

FILES: dict[str, type[BaseModel]] = {"campaign": Campaign, "study": StudyFile}
DRAFT = "http://json-schema.org/draft-07/schema#"
"""The draft of JSON Schema that editors support best."""
BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
"""Pydantic keeps its own names for a bound that follows a validator, and no editor knows them."""


def json_schema(kind: str = "campaign") -> Json:
    """Return the JSON Schema of a `campaign` or a `study` file. Raises BadInput for another kind.

    Rules that span several keys are not in it, and are checked when the file is loaded.
    """
    if kind not in FILES:
        raise BadInput(f"there is no schema '{kind}'; {suggest(kind, FILES)}")
    schema = FILES[kind].model_json_schema(ref_template="#/definitions/{model}")
    definitions, keys = schema.pop("$defs"), schema["properties"]
    for name, field in FILES[kind].model_fields.items():
        if field.exclude:
            del keys[name]
        elif not field.is_required() and {"type": "null"} not in keys[name].get("anyOf", []):
            # A section with all its lines commented out is null, which the loader takes for the default.
            default = {"default": keys[name].pop("default")} if "default" in keys[name] else {}
            keys[name] = {"anyOf": [keys[name], {"type": "null"}], **default}
    tables = list(_reference_tables())
    for section in (schema, *definitions.values()):
        _tidy(section)
        _describe(section.get("properties", {}), tables)
    return {"$schema": DRAFT, "title": f"Evo2 {kind}", **schema, "definitions": definitions}


def _tidy(shape: Json) -> None:
    for noise in ("title", "format"):
        shape.pop(noise, None)
    if isinstance(shape.get("default"), dict):
        del shape["default"]  # or an editor would fill in every key of the section
    for theirs, standard in BOUNDS.items():
        if theirs in shape:
            shape[standard] = shape.pop(theirs)
    parts = [*shape.get("properties", {}).values(), *shape.get("anyOf", [])]
    for part in (*parts, shape.get("items"), shape.get("additionalProperties")):
        if isinstance(part, dict):
            _tidy(part)


def _describe(keys: Json, tables: list[dict[str, str]]) -> None:
    """Add descriptions to a section's keys, from each table that names no other keys."""
    for table in sorted(tables, key=len):
        if table.keys() <= keys.keys():
            for name, meaning in table.items():
                if meaning:
                    keys[name]["description"] = meaning


def _reference_tables() -> Iterator[dict[str, str]]:
    """Yield each table of settings in the manual, as keys with their meanings, so only one text is maintained."""
    for page in sorted(data_dir("docs").glob("*.md")):
        text = re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", page.read_text(encoding="utf-8"))
        for body in re.findall(r"^\|[^|]+\| Default \| Meaning \|.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE):
            yield dict(pair for row in body.splitlines() for pair in _meanings(row))


def _meanings(row: str) -> list[tuple[str, str]]:
    keys, default, meaning = (cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:4])
    names = re.findall(r"`(\w+)`", keys)
    return [(name, meaning or (f"default: {default}" if len(names) == 1 else "")) for name in names]
