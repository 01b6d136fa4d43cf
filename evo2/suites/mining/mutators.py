"""One-line faults for Python functions. The source is parsed, and never run.

Each fault leaves code out. A flipped operator would make a poor task, since a harness can undo it with no model, by
flipping each operator in turn until the tests pass.
"""

import ast
import copy
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass

from evo2.core.python_syntax import parse_python
from evo2.suites.repository.row import Mutation

MIN_WORDS_REMOVED = 2
"""This counts names and values. With fewer, a harness could try every way to put the code back."""
Definition = ast.FunctionDef | ast.AsyncFunctionDef
Operand = ast.Name | ast.Attribute | ast.Call | ast.Subscript
"""These can stand anywhere without brackets."""


@dataclass(frozen=True)
class PythonFunction:
    path: str
    name: str
    """The name, qualified by the classes around the function."""
    body: range
    """The numbers of its lines, after any docstring."""
    mutations: list[Mutation]


def functions(path: str, source: bytes) -> list[PythonFunction]:
    """Find a file's functions. A nested one is part of its parent. A file that is not valid UTF-8 Python has none."""
    module = parse_python(source.decode(errors="surrogateescape"))
    lines, found = source.splitlines(), []
    for name, definition in _definitions(module, "") if module else []:
        if body := definition.body[ast.get_docstring(definition) is not None :]:
            faults = dict.fromkeys(
                Mutation(path=path, line=node.lineno, text=text)
                for statement in body
                for node in _nodes(statement)
                if isinstance(node, ast.stmt | ast.expr)
                for text in _faulty_lines(node, lines[node.lineno - 1])
            )
            span = range(body[0].lineno, (body[-1].end_lineno or 0) + 1)
            found.append(PythonFunction(path, name, span, list(faults)))
    return found


def _definitions(node: ast.AST, prefix: str) -> Iterator[tuple[str, Definition]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            yield prefix + child.name, child
        elif not isinstance(child, ast.expr):
            yield from _definitions(child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix)


def _nodes(root: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes under `root` that may be mutated. Error messages and patterns are left alone."""
    waiting = [root]
    while waiting:
        if not isinstance(node := waiting.pop(), ast.Raise | ast.Assert | ast.JoinedStr | ast.pattern):
            yield node
            waiting += ast.iter_child_nodes(node)


def _faulty_lines(node: ast.stmt | ast.expr, line: bytes) -> Iterator[str]:
    if node.lineno == node.end_lineno:
        for smaller in _smaller_forms(node):
            text = f"{line[: node.col_offset].decode()}{ast.unparse(smaller)}{line[node.end_col_offset :].decode()}"
            if _count_words(line.decode()) - _count_words(text) >= MIN_WORDS_REMOVED:
                yield text


def _smaller_forms(node: ast.AST) -> Iterator[ast.AST]:
    """Yield each form of the node that has one part left out."""
    match node:
        case ast.Assign() | ast.AugAssign() | ast.Delete() | ast.Expr(value=ast.Call() | ast.Yield()):
            yield ast.Pass()
        case ast.BoolOp(values=[first, second]) | ast.IfExp(body=first, orelse=second):
            yield from (part for part in (first, second) if isinstance(part, Operand | ast.Compare | ast.BinOp))
        case ast.BinOp(left=first, right=second):
            yield from (part for part in (first, second) if isinstance(part, Operand))
        case ast.Call():
            if node.args and isinstance(node.args[0], Operand):
                yield node.args[0]
            if node.keywords:
                yield ast.Call(node.func, node.args, node.keywords[:-1])
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp() if node.generators[-1].ifs:
            unfiltered = copy.deepcopy(node)
            unfiltered.generators[-1].ifs = []
            yield unfiltered


def _count_words(code: str) -> int:
    words = re.findall(r"\w+", code)
    return sum(not keyword.iskeyword(word) or word in ("None", "True", "False") for word in words)
