"""Cargo.toml also says how tests are built and run, so only an answer's list of crates is taken from it."""

import json
import re
import tomllib

from evo2.core.files import File

MANIFEST = "Cargo.toml"


def with_crates_of(ours: File, theirs: File | None) -> File:
    """Each crate comes in the version that the toolchain has."""
    text = ours.text or ""
    lines = [
        f'{name} = {{ version = "*", features = {json.dumps(features)} }}\n'
        for name, features in _crates(theirs).items()
        if name not in _crates(ours)
    ]
    before, _, after = text.partition("[dependencies]\n")
    return File(f"{before}\n[dependencies]\n{''.join(lines)}{after}".encode()) if lines else ours


def _crates(manifest: File | None) -> dict[str, list[str]]:
    try:
        table = tomllib.loads((manifest and manifest.text) or "").get("dependencies", {})
        listed: dict[str, list[str]] = {
            name: entry.get("features", []) if isinstance(entry, dict) else [] for name, entry in table.items()
        }
        return {name: list(found) for name, found in listed.items() if all(map(_is_name, [name, *found]))}
    except (ValueError, AttributeError, TypeError, RecursionError):
        return {}


def _is_name(word: str) -> bool:
    return re.fullmatch(r"[\w-]+", word, re.ASCII) is not None
