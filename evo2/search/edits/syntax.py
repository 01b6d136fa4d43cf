"""What the readers of edits need to know about text and about Python source."""

import ast
import re
import tomllib

from evo2.core.python_syntax import parse_python

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef


def split_lines(text: str) -> list[str]:
    """Split at line feeds only, and keep them."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def is_valid_source(path: str, text: str) -> bool:
    """Tell whether Python or TOML parses. Any other kind of file gives False."""
    if path.endswith(".toml"):
        try:
            tomllib.loads(text)
        except (ValueError, RecursionError):
            return False
        return True
    return path.endswith(".py") and parse_python(text) is not None


def bound_names(statement: ast.AST) -> set[str]:
    """Return the names that a statement defines in its own scope."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {statement.name}
        case ast.alias():
            return {statement.asname or statement.name.partition(".")[0]}
        case ast.Name(ctx=ast.Store()):
            return {statement.id}
    names, waiting = set[str](), list(ast.iter_child_nodes(statement))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.alias | ast.Name):
            names |= bound_names(node)
        elif not isinstance(node, ast.comprehension):
            waiting += ast.iter_child_nodes(node)
    return names
