"""The search methods, and finding one by its name."""

from importlib import import_module
from importlib.metadata import entry_points

from evo2.core.errors import BadInput, one_line
from evo2.core.plugins import load_plugin, plugin_file
from evo2.core.text import suggest
from evo2.search.methods.base import Method

ENTRY_POINTS = "evo2.methods"
OURS = {
    "evo2": "evo2:Evo2",
    "sica": "sica:Sica",
    "dgm": "dgm:Dgm",
    "hgm": "hgm:Hgm",
    "gea": "gea:Gea",
    "random": "random_library:RandomLibrary",
    "parallel": "scaling:Parallel",
    "sequential": "scaling:Sequential",
}


def find_method(name: str) -> type[Method]:
    """One of ours, `FILE.py:Class`, or one that a package has registered."""
    installed = entry_points(group=ENTRY_POINTS)
    place, _, attribute = OURS.get(name, name).rpartition(":")
    if name not in OURS and name not in installed.names and not plugin_file(name):
        raise BadInput(f"search.method: there is no method '{name}'; {suggest(name, {*OURS, *installed.names})}")
    try:
        if name in OURS:
            found = getattr(import_module(f"{__name__}.{place}"), attribute)
        else:
            found = installed[name].load() if name in installed.names else load_plugin(name)
    except Exception as error:
        raise BadInput(f"search.method: {name} fails to load: {type(error).__name__}: {one_line(error)}") from error
    if not (isinstance(found, type) and issubclass(found, Method)) or found.__abstractmethods__:
        raise BadInput(f"search.method: {name} must be a subclass of evo2.Method, with `parent` and `iterate`")
    return found
