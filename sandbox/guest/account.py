"""Running a command as another user than the guest, which is root."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SCRATCH = "/tmp/.evo2"


def become(account: dict[str, Any]) -> None:
    """Turn this fork of the guest into the user. Its standard streams stay open to it by name, as in /dev/stdout."""
    if os.path.isdir(SCRATCH) and not os.path.islink(SCRATCH):
        os.chmod(SCRATCH, 0o1777)
    for descriptor in (0, 1):
        os.fchown(descriptor, account["uid"], account["gid"])
    os.setgroups(account["groups"])
    os.setgid(account["gid"])
    os.setuid(account["uid"])
    # An engine gave the guest root's home, unless the image sets HOME itself.
    if os.environ.get("HOME", "/root") == "/root":
        os.environ["HOME"] = account["home"]
