"""Aider's Polyglot benchmark: 225 Exercism exercises in six languages."""
