"""Loading a user's own class from `FILE.py:Name`. It runs on the host, so only a campaign file may name one."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from evo2.core.text import digest


def plugin_file(name: str) -> Path | None:
    place = name.rpartition(":")[0]
    return Path(place) if place.endswith(".py") else None


def load_plugin(name: str) -> Any:
    place, _, attribute = name.rpartition(":")
    spec = importlib.util.spec_from_file_location(f"evo2_plugin_{digest(place)[:8]}", place)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, attribute)
