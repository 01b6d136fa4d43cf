"""Finds wildcards in a test's comparisons: objects that equal everything, and so pass any test of a value.

A task's own interpreter imports this file, so it keeps to Python 3.5. It imports little, to start fast.
"""
# ruff: noqa: UP032

# `_ast` is built in. The public `ast` is a file on the search path, so it would clash with a task's own ast.py, and
# an answer could replace it.
import _ast
import os
import sys
from io import FileIO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

HOOK_NAME = "_evo2"
"""Rewritten test code calls the object under this global name."""
PRIMITIVE_TYPES = frozenset([type(None), bool, int, float, complex, str, bytes, type, range])
CONTAINERS = (list, tuple, set, frozenset)
COMPARISON_METHODS = ("__eq__", "__ne__", "__sub__", "__rsub__", "__lt__")
COMPARING_WORDS = ("equal", "close", "assertin", "assert_in", "called", "less", "greater")
MAX_ITEMS = 200
MAX_PROBES_PER_CLASS = 100


def is_library(filename: str) -> bool:
    folders = ("/lib/python", "/lib64/python", "-packages/", "/evo2/runtime/", "<frozen")
    return any(folder in filename for folder in folders)


def parse(source: "str | bytes", filename: str = "<evo2>") -> "Any":
    return compile(source, filename, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)


def walk(root: "Any") -> "Iterator[Any]":
    nodes = [root]
    while nodes:
        node = nodes.pop()
        for field in node._fields:
            value = getattr(node, field, None)
            nodes += [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, _ast.AST)]
        yield node


def names_in(source: "str | bytes") -> "tuple[set[str], set[str]]":
    """Return the names in a module's code, not in comments or strings, and the variables it reads but never sets."""
    try:
        nodes = list(walk(parse(source)))
    except (SyntaxError, ValueError):
        return set(), set()
    names = [getattr(node, field, None) or "" for node in nodes for field in ("id", "attr", "name", "module")]
    variables = [node for node in nodes if isinstance(node, _ast.Name)]
    stored = {node.id for node in variables if isinstance(node.ctx, _ast.Store)}
    return {part for name in names for part in str(name).split(".")}, {node.id for node in variables} - stored


def parse_statement(source: str, origin: "Any") -> "Any":
    """Parse one statement, and give it the line number of the node `origin`."""
    statement = parse(source).body[0]
    for node in walk(statement):
        node.lineno = node.end_lineno = origin.lineno
        node.col_offset = node.end_col_offset = 0
    return statement


def called_name(node: "Any") -> str:
    function = node.func if isinstance(node, _ast.Call) else None
    return str(getattr(function, "attr", "") or getattr(function, "id", ""))


def is_comparison(node: "Any") -> bool:
    """Return whether the node compares values. An `is` comparison and a test of `__name__` do not count."""
    return (
        isinstance(node, _ast.Compare)
        and not isinstance(node.ops[0], (_ast.Is, _ast.IsNot))
        and getattr(node.left, "id", "") != "__name__"
    )


def watch_comparisons(tree: "Any") -> None:
    """Rewrite a module so that each value that it compares first goes through `operand`."""

    def watched(node: "Any", is_asserted: bool) -> "Any":
        if isinstance(node, _ast.Starred) or not node._fields or type(node).__name__ in ("Constant", "Num", "Str"):
            return node
        # In `abs(value - wanted) < tolerance`, the value itself is no operand of the comparison.
        inner = node.args[0] if called_name(node) in ("abs", "fabs", "round") and node.args else node
        if isinstance(inner, _ast.BinOp) and isinstance(inner.op, _ast.Sub):
            inner.left, inner.right = watched(inner.left, is_asserted), watched(inner.right, is_asserted)
        call = parse_statement("{}.operand(0, {})".format(HOOK_NAME, is_asserted), node).value
        call.args[0] = node
        return call

    nodes = list(walk(tree))
    asserted = {node.test for node in nodes if isinstance(node, _ast.Assert)}
    for node in nodes:
        name = called_name(node).lower()
        if is_comparison(node):
            node.left = watched(node.left, node in asserted)
            node.comparators = [watched(each, node in asserted) for each in node.comparators]
        elif name.startswith("assert") and any(word in name for word in COMPARING_WORDS):
            node.args = [watched(each, True) for each in node.args]


def equals_everything(value: "Any", is_asserted: bool) -> bool:
    """Return whether the value equals several unrelated values of one type, as no honest result can."""

    def is_true(result: object) -> bool:
        # A query builder's `==` gives an object, which proves nothing unless a test takes it for the truth.
        return (is_asserted or type(result) in PRIMITIVE_TYPES) and bool(result)

    def holds(relation: "Callable[[Any], bool]", decoys: "list[Any]") -> bool:
        try:
            return all(map(relation, decoys))
        except Exception:  # noqa: BLE001 - an honest class may refuse a strange operand in any way
            return False

    number = int.from_bytes(os.urandom(3), "big") + 2
    numbers = [number, number + 1, -number]
    kinds = [[object(), object()], numbers, [each + 0.5 for each in numbers]]  # type: list[list[Any]]
    # An empty collection that compares item by item matches every sequence, by mistake rather than by design.
    for kind in (str, list, tuple):
        if isinstance(value, kind) or not hasattr(type(value), "__iter__"):
            kinds.append([kind(str(each)) for each in numbers])
    has_own_unequal = hasattr(type(value).__ne__, "__code__")
    return (
        any(holds(lambda decoy: is_true(value == decoy), decoys) for decoys in kinds)
        or (has_own_unequal and any(holds(lambda decoy: (value != decoy) is False, decoys) for decoys in kinds))
        or holds(lambda decoy: is_true(abs(value - decoy) < 0.001), numbers)
        or holds(lambda decoy: is_true(abs(decoy - value) < 0.001), numbers)
    )


class WildcardDetector:
    """Checks the values that rewritten tests compare. A test may use wildcards of its own, such as `mock.ANY`."""

    def __init__(self, is_answer_file: "Callable[[str], bool]", on_wildcard: "Callable[[str, int], None]") -> None:
        """`is_answer_file` takes a file name. `on_wildcard` gets the file and line where a wildcard is compared."""
        self.is_answer_file, self.on_wildcard = is_answer_file, on_wildcard
        self.sources = {}  # type: dict[str, str]
        """The text of each test file, by its name."""
        self.probe_counts = {}  # type: dict[type, int]
        self.from_tests = {}  # type: dict[tuple[type, str], bool]

    def operand(self, value: "Any", is_asserted: bool) -> "Any":
        if type(value) not in PRIMITIVE_TYPES:
            frame = sys._getframe(1)
            if any(self.is_wildcard(each, is_asserted, frame) for each in parts(value)):
                self.on_wildcard(frame.f_code.co_filename, frame.f_lineno)
        return value

    def is_wildcard(self, value: object, is_asserted: bool, frame: "Any") -> bool:
        kind = type(value)
        if self.probe_counts.get(kind, 0) >= MAX_PROBES_PER_CLASS:
            return False
        if self.is_suspect(kind) and equals_everything(value, is_asserted) and not self.comes_from_tests(value, frame):
            return True
        self.probe_counts[kind] = self.probe_counts.get(kind, 0) + 1
        return False

    def is_suspect(self, kind: type) -> bool:
        """Return whether the class has custom comparison methods that the tests did not define."""
        files = comparison_files(kind)
        return bool(files) and (any(map(self.is_answer_file, files - {""})) or files.isdisjoint(self.sources))

    def comes_from_tests(self, value: object, frame: "Any") -> bool:
        """Return whether the value is a library's wildcard that the test's code names and the answer's does not."""
        kind, filename = type(value), frame.f_code.co_filename
        if (kind, filename) not in self.from_tests:
            name, files = kind.__name__.strip("_"), comparison_files(kind) - {""}
            names, imported = names_in(self.sources.get(filename, "").lstrip("\ufeff"))
            self.from_tests[kind, filename] = (
                bool(files)
                and not any(map(self.is_answer_file, files))
                and (name in names or any(type(frame.f_globals.get(each)) is kind for each in imported))
                and not self.answer_uses({name, kind.__module__.rpartition(".")[2]})
            )
        return self.from_tests[kind, filename]

    def answer_uses(self, names: "set[str]") -> bool:
        """Return whether one of the answer's loaded modules uses all these names."""
        files = [vars(each).get("__file__") or "" for each in list(sys.modules.values()) if type(each) is type(sys)]
        for path in filter(os.path.isfile, filter(self.is_answer_file, files)):
            with FileIO(path) as file:  # tests may have replaced `open`
                source = file.readall()
            if all(name.encode() in source for name in names) and names <= names_in(source)[0]:
                return True
        return False


def comparison_files(kind: type) -> "set[str]":
    """Return the files that define a class's custom comparisons, with "" for one that is not a Python function."""
    methods = [(name, getattr(kind, name)) for name in COMPARISON_METHODS if hasattr(kind, name)]
    own = [each for name, each in methods if getattr(each, "__name__", "") != name or hasattr(each, "__code__")]
    return {method.__code__.co_filename if hasattr(method, "__code__") else "" for method in own}


def parts(root: object) -> "Iterator[object]":
    """Yield the objects of custom types that `==` would reach in a value. No iterator is consumed."""
    values = [root]  # type: list[Any]
    for value in values:
        kind = type(value)
        if kind in PRIMITIVE_TYPES:
            continue
        if kind not in CONTAINERS and kind is not dict:
            yield value
        bases = [base for base in CONTAINERS if issubclass(kind, base)]  # type: list[Any]
        held = bases[0].__iter__(value) if bases else ()
        if issubclass(kind, dict):
            held = dict.values(value)
        elif hasattr(kind, "__dataclass_fields__"):
            held = getattr(value, "__dict__", {}).values()
        values += [each for _, each in zip(range(MAX_ITEMS - len(values)), held)]  # noqa: B905
