"""Harbor task folders, the form of Terminal-Bench 2."""

from evo2.suites.harbor.folders import load

__all__ = ["load"]
