"""The edit actions that a reply can hold. `end` is where each one's text ends in the reply."""

from dataclasses import dataclass

from evo2.core.records import EditFault


@dataclass(frozen=True)
class Replace:
    path: str | None
    """None if the reply named no file."""
    old: str
    new: str
    end: int = 0
    hunk: bool = False
    """It comes from a diff, so `old` is whole lines."""
    after: tuple[str, ...] = ()
    """Lines, such as a class's and a method's first, that lead to the place. The first match below them counts."""


@dataclass(frozen=True)
class Write:
    path: str
    content: str
    end: int = 0


@dataclass(frozen=True)
class Delete:
    path: str
    end: int = 0


@dataclass(frozen=True)
class Move:
    path: str
    to: str
    end: int = 0


@dataclass(frozen=True)
class Adopt:
    name: str
    end: int = 0


@dataclass(frozen=True)
class Unreadable:
    """Text that began like an action, but cannot be read as one."""

    why: str
    end: int = 0


Action = Replace | Write | Delete | Move | Adopt | Unreadable


class EditError(Exception):
    def __init__(self, fault: EditFault, detail: str, path: str | None = None) -> None:
        super().__init__(detail)
        self.fault, self.path = fault, path
