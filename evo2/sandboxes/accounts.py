"""Finding a user in an image's /etc/passwd and /etc/group, by the rules of Docker's `--user`."""

from dataclasses import dataclass

from evo2.core.errors import BadInput

MAX_ID = (1 << 31) - 1


@dataclass(frozen=True)
class Account:
    """The ids and the home folder that a command runs with."""

    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


def find_account(user: str, passwd: bytes, group: bytes) -> Account:
    """Return the account for `NAME`, `UID` or either with `:GROUP`. Raises BadInput for a name that is not listed."""
    name, _, group_name = user.partition(":")
    users = [row for row in _rows(passwd, 6) if _is_id(row[3])]
    groups = _rows(group, 4)
    row = next((row for row in users if name in (row[0], row[2])), None)
    named_group = next((each[2] for each in groups if each[0] == group_name), group_name)
    if not (row or _is_id(name)) or (group_name and not _is_id(named_group)):
        raise BadInput(f"the task runs as {user[:80]}, and its image has no such user or group; fix one of them")
    row = row or ["", "", name, "0", "", "/"]
    member_of = () if group_name else tuple(int(each[2]) for each in groups if row[0] and row[0] in each[3].split(","))
    return Account(int(row[2]), int(named_group if group_name else row[3]), member_of, row[5] or "/")


def _rows(table: bytes, width: int) -> list[list[str]]:
    rows = (line.strip().split(":") for line in table.decode(errors="replace").split("\n"))
    return [row for row in rows if len(row) >= width and _is_id(row[2])]


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 10 and int(text) <= MAX_ID
