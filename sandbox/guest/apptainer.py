"""Starting the guest under Apptainer, so that commands find what they would in a Docker container of the image."""

from __future__ import annotations

import json
import os
import sys

from guest import seccomp

APPTAINERS_OWN = ("APPTAINER_", "SINGULARITY_", "PS1", "PROMPT_COMMAND")
"""Its variables hold paths that differ in each sandbox, which would spoil the replay of an agent that prints them."""
CHANGES_OF_USER = {
    seccomp.X86_64: (92, 93, 94, 260, 105, 106, 113, 114, 116, 117, 119),
    seccomp.AARCH64: (54, 55, 143, 144, 145, 146, 147, 149, 159),
}
"""The chown, setuid, setgid and setgroups families. They succeed and do nothing, since only root exists here.

Otherwise tar, dpkg and every server that drops its rights would fail, and the harness would be blamed.
"""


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
    seccomp.refuse_keyrings()
    seccomp.skip_calls(CHANGES_OF_USER, 0)

    from guest import main as guest  # it takes the current folder as the image's own

    guest.main()
