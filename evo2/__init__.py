"""Evolve the harness of a coding agent, and find out whether the gain is real.

`__init__.pyi` lists the whole public API. Each name is imported on first use, so that `evo2 --help` is quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
