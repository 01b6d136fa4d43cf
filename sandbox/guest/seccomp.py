"""Making system calls return at once, for this process and all that it starts. Calls are listed by AUDIT_ARCH."""

from __future__ import annotations

import ctypes
import errno
import struct

X86_64, I386, AARCH64, ARM, PPC64LE = 0xC000003E, 0x40000003, 0xC00000B7, 0x40000028, 0xC0000015
X32 = 0x40000000
KEYRING_CALLS = {
    X86_64: (248, 249, 250, X32 | 248, X32 | 249, X32 | 250),
    I386: (286, 287, 288),
    AARCH64: (217, 218, 219),
    ARM: (309, 310, 311),
    PPC64LE: (269, 270, 271),
}
"""add_key, request_key and keyctl."""
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CALL_OFFSET, ARCH_OFFSET = 0, 4
ALLOW, ERRNO = 0x7FFF0000, 0x00050000
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2


def refuse_keyrings() -> None:
    """Close the kernel's keyrings, as Docker does. No namespace hides the user's, which hold Kerberos tickets."""
    skip_calls(KEYRING_CALLS, errno.EPERM)


def skip_calls(calls_by_arch: dict[int, tuple[int, ...]], error: int) -> None:
    """Let these calls do nothing, and fail with that error number, or succeed if it is 0."""
    steps = []
    for arch, calls in calls_by_arch.items():
        steps += [(LOAD, 0, 0, ARCH_OFFSET), (JUMP_IF_EQUAL, 0, 2 * len(calls) + 1, arch), (LOAD, 0, 0, CALL_OFFSET)]
        for call in calls:
            steps += [(JUMP_IF_EQUAL, 0, 1, call), (RETURN, 0, 0, ERRNO | error)]
    steps.append((RETURN, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program):
        raise OSError(ctypes.get_errno(), "cannot install a seccomp filter")
