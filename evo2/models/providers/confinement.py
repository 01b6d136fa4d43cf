"""Running a command with some paths hidden. It keeps the rest of the machine: files, network, variables and devices."""

import functools
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from evo2.core.errors import BadInput, one_line

# With its own process ids, it cannot reach the host's view of the files through /proc.
BWRAP_OPTIONS = ("--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--die-with-parent", "--cap-drop", "ALL")
ROOT_CAPABILITIES = ("--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_FOWNER", "--cap-add", "CAP_CHOWN")


def confined(command: Sequence[str], hidden: Sequence[Path], name: str) -> list[str]:
    """Wrap a command so that hidden folders are empty and hidden files cannot be opened. `name` is for messages."""
    if not hidden:
        return list(command)
    try:
        arguments = list(_bubblewrap(shutil.which("bwrap")))
    except BadInput as error:
        raise BadInput(
            f"the tests cannot be hidden from {name}.command, because {error}. If the command has no tools and "
            f"reads only its prompt, set {name}.allow_paths=[/]"
        ) from None
    for path in map(str, hidden):
        arguments += ["--tmpfs", path, "--remount-ro", path] if os.path.isdir(path) else ["--ro-bind", os.devnull, path]
    return [*arguments, "--", *command]


@functools.cache
def _bubblewrap(program: str | None) -> tuple[str, ...]:
    if not program:
        raise BadInput("bubblewrap is not installed (on Debian or Ubuntu: apt install bubblewrap)")
    # In a user namespace, root would lose its access to other users' files. Root in a container has no other way.
    for rights in [ROOT_CAPABILITIES] * (os.geteuid() == 0) + [("--unshare-user",)]:
        probe = subprocess.run([program, *BWRAP_OPTIONS, *rights, "true"], capture_output=True, text=True, check=False)
        if not probe.returncode:
            return (program, *BWRAP_OPTIONS, *rights)
    raise BadInput(f"bubblewrap does not work here ({one_line(probe.stderr)}): it needs user namespaces")
