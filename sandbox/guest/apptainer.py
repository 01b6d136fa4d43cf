"""Starting the guest under Apptainer, so that commands find what they would in a Docker container of the image."""

from __future__ import annotations

import ctypes
import json
import os
import struct
import sys

APPTAINERS_OWN = ("APPTAINER_", "SINGULARITY_", "PS1", "PROMPT_COMMAND")
"""Its variables hold paths that differ in each sandbox, which would spoil the replay of an agent that prints them."""
CHANGES_OF_USER = {
    "x86_64": (0xC000003E, (92, 93, 94, 260, 105, 106, 113, 114, 116, 117, 119)),
    "aarch64": (0xC00000B7, (54, 55, 143, 144, 145, 146, 147, 149, 159)),
}
"""For each machine, its AUDIT_ARCH and the system calls of the chown, setuid, setgid and setgroups families."""
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CALL_OFFSET, ARCH_OFFSET = 0, 4
ALLOW, SUCCEED = 0x7FFF0000, 0x00050000
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2


def main() -> None:
    """Apply the image's settings, which the host gives as JSON in the first argument, and run the guest."""
    setup = json.loads(sys.argv[1])
    for name in list(os.environ):
        if not setup["inherit"] or name.startswith(APPTAINERS_OWN):
            del os.environ[name]
    os.environ.update(setup["env"])
    os.closerange(3, 1024)
    os.umask(0o022)
    os.makedirs(setup["workdir"], exist_ok=True)
    os.chdir(setup["workdir"])
    _ignore_changes_of_user()

    from guest import main as guest  # it takes the current folder as the image's own

    guest.main()


def _ignore_changes_of_user() -> None:
    """Let the calls that name another user succeed and do nothing, since only root exists in this namespace.

    Otherwise tar, dpkg and every server that drops its rights would fail, and the harness would be blamed.
    """
    arch, calls = CHANGES_OF_USER.get(os.uname().machine, (0, ()))
    steps = [(LOAD, 0, 0, ARCH_OFFSET), (JUMP_IF_EQUAL, 0, len(calls) + 1, arch), (LOAD, 0, 0, CALL_OFFSET)]
    steps += [(JUMP_IF_EQUAL, len(calls) - index, 0, call) for index, call in enumerate(calls)]
    steps += [(RETURN, 0, 0, ALLOW), (RETURN, 0, 0, SUCCEED)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program):
        raise OSError(ctypes.get_errno(), "cannot install a seccomp filter")
