"""The one YAML reader. It follows YAML 1.2, so `2e6` is a number, and `1:30` and `no` are text."""

from collections.abc import Callable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from evo2.core.errors import BadInput, one_line

TAG = "tag:yaml.org,2002:"
INVISIBLE = {"\t": "tabs", "\xa0": "no-break spaces"}
SWITCH_WORDS = {spell(word) for word in ("yes", "no", "on", "off") for spell in (str.lower, str.title, str.upper)}
UNTYPED_SECTIONS = {"params", "options", "set", "arms"}
"""Pydantic reads a switch word where a setting is declared as a boolean. Under these keys nothing is declared."""

Kind = Callable[[tuple[str, ...], str, str], str]
"""From the keys above an unquoted value, its text and its kind in YAML 1.2, to the kind that we give it."""


def parse_settings(text: str, name: object, at: str = "") -> Any:
    """Parse a config. If the text is only one value of it, `at` is that value's dotted key."""

    def kind(keys: tuple[str, ...], typed: str, found: str) -> str:
        if keys[-1:] == ("ids",) and "params" not in keys:
            return "str"
        return "bool" if typed in SWITCH_WORDS and UNTYPED_SECTIONS.intersection(keys) else found

    return _parse(text, name, kind, tuple(at.split(".")))


def parse_rows(text: str, name: object) -> Any:
    """Parse a file of tasks. A value stays as typed, such as the id `1.10`, until a row's declared types convert it."""

    def kind(keys: tuple[str, ...], typed: str, found: str) -> str:
        return "int" if typed.isdecimal() and typed == (typed.lstrip("0") or "0") and found == "int" else "str"

    return _parse(text, name, kind, ())


def _parse(text: str, name: object, kind: Kind, keys: tuple[str, ...]) -> Any:
    reader = YAML(typ="safe", pure=True)  # Its C parser knows only YAML 1.1.
    reader.composer.warn_double_anchors = False
    try:
        root = reader.compose(text)
        if root is None:
            return None
        _set_kinds(root, keys, kind, set())
        return reader.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        near = text.split("\n")[: error.problem_mark.line + 1][-3:] if error.problem_mark else []
        chars = [word for char, word in INVISIBLE.items() if char in "".join(near)]
        fix = f"replace the {chars[0]} on or just above that line with spaces" if chars else "fix the YAML there"
        raise BadInput(f"{name}{line}: {one_line(error.problem)}; {fix}") from None
    except (YAMLError, RecursionError, ValueError, TypeError, KeyError, AssertionError) as error:
        raise BadInput(f"{name} is not valid YAML: {one_line(error)}") from None


def _set_kinds(node: Node, keys: tuple[str, ...], kind: Kind, seen: set[int]) -> None:
    if id(node) in seen:  # an alias
        return
    seen.add(id(node))
    if isinstance(node, SequenceNode):
        for item in node.value:
            _set_kinds(item, keys, kind, seen)
    elif isinstance(node, MappingNode):
        names = set()
        for key, value in node.value:
            if not isinstance(key.value, str) or key.value in names:
                why = f"the key '{key.value}' is given twice" if isinstance(key.value, str) else "a key must be text"
                raise MarkedYAMLError(problem=why, problem_mark=key.start_mark)
            names.add(key.value)
            if key.tag != f"{TAG}merge":
                key.tag = f"{TAG}str"
            _set_kinds(value, (*keys, *key.value.split(".")), kind, seen)
    elif not node.style and (found := str(node.tag).removeprefix(TAG)) in ("str", "int", "float", "bool"):  # type: ignore[attr-defined]
        node.tag = TAG + kind(keys, node.value, found)
    elif node.tag in (f"{TAG}timestamp", f"{TAG}value"):  # The library keeps these from YAML 1.1.
        node.tag = f"{TAG}str"
