"""The registry builds a part, or says in one line why it cannot."""

from collections import UserDict

import pytest
from pydantic import TypeAdapter

from evo2.core.errors import BadInput
from evo2.core.registry import PluginName, Registry, plugin_label

REGISTRY = Registry(UserDict, "evo2.test_parts", {"plain": "collections:UserDict", "broken": "collections:Absent"})


def test_a_class_gets_the_arguments_and_an_instance_is_used_as_it_is():
    class Part(UserDict):
        pass

    name, part = TypeAdapter(PluginName).validate_python, Part()
    assert REGISTRY.create("plain", "key", {"a": 1}) == REGISTRY.create(name(Part), "key", {"a": 1}) == {"a": 1}
    assert REGISTRY.create(name(name(part)), "key", {"a": 1}) is part
    assert name(part) == "object:Part"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "fails to load: FileNotFoundError"),
        ("1 / 0", "fails to load: ZeroDivisionError"),
        ("", "fails to load: AttributeError"),
        ("part = list", r"must give an evo2\.UserDict"),
    ],
)
def test_a_broken_plug_in_is_bad_input(tmp_path, source, message):
    if source is not None:
        (tmp_path / "own.py").write_text(source)
    with pytest.raises(BadInput, match=f"^key: .*{message}"):
        REGISTRY.create(f"{tmp_path}/own.py:part", "key")


def test_an_unknown_name_gets_a_hint():
    with pytest.raises(BadInput, match="did you mean 'plain'"):
        REGISTRY.create("plan", "key")


def test_a_fault_in_a_built_in_part_is_not_blamed_on_the_user():
    with pytest.raises(AttributeError):
        REGISTRY.create("broken", "key")


def test_a_label_has_no_folder():
    assert plugin_label("/any/where/own.py:Part") == "own.py:Part"
