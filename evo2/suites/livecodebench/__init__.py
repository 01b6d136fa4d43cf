"""LiveCodeBench's code generation tasks (Jain et al. 2024)."""

from evo2.suites.livecodebench.dataset import load

__all__ = ["load"]
