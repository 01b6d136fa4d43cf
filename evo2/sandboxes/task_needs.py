"""Checking, before anything is spent, that a campaign can give its tasks what they need of a sandbox."""

import os
from collections.abc import Sequence

from evo2.config.sandbox import SandboxConfig
from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.sandboxes.base import SandboxBackend

HOST_PROXIES = ("https_proxy", "HTTPS_PROXY")
WITH_INTERNET = "except that tasks which ask for a network get the public internet, through a proxy"


def check_internet(tasks: Sequence[Task], config: SandboxConfig) -> None:
    """Raise BadInput if a task needs the internet and the campaign does not allow it, or cannot give it."""
    if _is_online(tasks, config) and (proxy := next(filter(os.environ.get, HOST_PROXIES), "")):
        raise BadInput(
            f"sandbox.internet must check each address, so it cannot go through the proxy in {proxy}; "
            "unset that if this machine also reaches the internet directly"
        )
    if not config.internet and (needing := [task.id for task in tasks if task.needs.internet == "needed"]):
        which = needing[0] + (f" and {len(needing) - 1} more tasks need" if needing[1:] else " needs")
        raise BadInput(
            f"{which} the internet; set sandbox.internet=true, which reaches nothing on this machine or its "
            "private network, or choose other tasks with tasks.ids"
        )


def check_backend(tasks: Sequence[Task], backend: SandboxBackend) -> None:
    """Raise BadInput, and close the backend, if it cannot meet the needs of a task."""
    for task in tasks:
        try:
            backend.check_needs(task.needs)
            if task.image:
                backend.check_image(task.image)
        except BadInput as error:
            backend.close()
            raise BadInput(f"{task.id}: {error}") from None


def stated_protocol(protocol: str, tasks: Sequence[Task], config: SandboxConfig) -> str:
    """Return a suite's protocol, and say in it if any of its tasks gets the internet."""
    return f"{protocol}; {WITH_INTERNET}" if _is_online(tasks, config) else protocol


def _is_online(tasks: Sequence[Task], config: SandboxConfig) -> bool:
    return config.internet and any(task.needs.internet != "no" for task in tasks)
