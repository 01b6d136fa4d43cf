"""Finding a replaceable part: by a built-in name, an entry point, `FILE.py:Name`, or as a Python object.

A plug-in runs on the host, so only the user's own campaign may name one. A bundle or a harness never does.
"""

import importlib.util
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Generic, TypeVar

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from evo2.core.errors import BadInput, Evo2Error, one_line
from evo2.core.text import digest, suggest

T = TypeVar("T")


class _ObjectName(str):
    """Stands for a Python object in the settings. A run folder stores only the name."""

    plugin: object


def _name_object(value: object, check: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, _ObjectName):
        return value
    if value is None or isinstance(value, str | int | float | list | dict):
        return check(value)
    name = _ObjectName(f"object:{getattr(value, '__name__', type(value).__name__)}")
    name.plugin = value
    return name


PluginName = Annotated[str, WrapValidator(_name_object)]
"""The type of a setting that names a replaceable part."""


@dataclass(frozen=True)
class Registry(Generic[T]):
    interface: Any
    """The class or protocol that each of these parts implements."""
    group: str
    """The group of entry points under which other packages add parts."""
    built_in: Mapping[str, str]
    """Each name's `module:attribute`, which is imported only when it is asked for."""

    def create(self, name: str, setting: str, *arguments: object) -> T:
        """Return the part `name`, from the config key `setting`. A class or function is called with the `arguments`.

        Raises BadInput if there is no such part, if it fails to load, or if it does not implement the interface.
        """
        try:
            part = self._find(name, setting)
            if isinstance(part, type) or (callable(part) and not isinstance(part, self.interface)):
                part = part(*arguments)
        except Exception as error:
            if isinstance(error, Evo2Error) or name in self.built_in:
                raise
            raise BadInput(f"{setting}: {name} fails to load: {type(error).__name__}: {one_line(error)}") from error
        if not isinstance(part, self.interface):
            raise BadInput(f"{setting}: {name} must give an evo2.{self.interface.__name__}; see docs/extending.md")
        return part  # type: ignore[no-any-return]

    def _find(self, name: str, setting: str) -> Any:
        if isinstance(name, _ObjectName):
            return name.plugin
        if name in self.built_in:
            return resolve_name(self.built_in[name])
        if path := plugin_file(name):
            spec = importlib.util.spec_from_file_location(f"evo2_plugin_{digest(str(path))[:8]}", path)
            assert spec and spec.loader
            sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return getattr(module, name.rpartition(":")[2])
        if name not in (installed := entry_points(group=self.group)).names:
            raise BadInput(f"{setting}: there is no '{name}'; {suggest(name, {*self.built_in, *installed.names})}")
        return installed[name].load()


def plugin_file(name: str) -> Path | None:
    """The file in a name of the form `FILE.py:Name`, or None for any other name."""
    place = name.rpartition(":")[0]
    return Path(place) if place.endswith(".py") else None


def plugin_label(name: str) -> str:
    """The name without its folder, so that a run can be resumed from another place."""
    return name.rpartition("/")[2]
