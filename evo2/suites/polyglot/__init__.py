"""Aider's Polyglot benchmark: 225 Exercism exercises in six languages."""

from evo2.suites.polyglot.exercises import load

__all__ = ["load"]
