"""SWE-bench (Jimenez et al. 2024), on its official images and with its official grader."""

from evo2.suites.swebench.dataset import load

__all__ = ["load"]
