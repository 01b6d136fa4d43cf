"""The built-in search methods, and loading the one that a campaign names."""

from evo2.config.search import SearchConfig
from evo2.core.registry import Registry
from evo2.search.methods.base import Method

_CLASSES = {
    "evo2": "evo2:Evo2",
    "sica": "sica:Sica",
    "dgm": "dgm:Dgm",
    "hgm": "hgm:Hgm",
    "gea": "gea:Gea",
    "random": "evo2:RandomLibrary",
    "parallel": "test_time_scaling:Parallel",
    "sequential": "test_time_scaling:Sequential",
}
METHODS = Registry[Method](Method, "evo2.methods", {name: f"{__name__}.{place}" for name, place in _CLASSES.items()})


def load_method(config: SearchConfig) -> Method:
    """Return the method with its options and its evolver, so that a mistake in them shows before a run is made."""
    method = METHODS.create(config.method, "search.method")
    method.configure(config)
    return method
