"""Parsing Python source on the host. Parsing runs none of the code."""

import ast
import threading
import warnings

_PARSING = threading.Lock()
"""Python 3.11 raises SystemError when two threads parse at once."""


def parse_python(source: str | bytes) -> ast.Module | None:
    """Return the syntax tree, or None if the source is not valid."""
    try:
        with _PARSING, warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
