"""Waiting until a task's own services are up, as Harbor and Docker do."""

import contextlib
import json
import re
import shlex
import time

from pydantic import BaseModel, NonNegativeFloat, PositiveFloat

from evo2.core.episode import TaskSandbox
from evo2.core.errors import Outage, one_line

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
DOCKER_DEFAULTS = {"interval_sec": 30.0}


class HealthCheck(BaseModel):
    """A command that exits with 0 once the environment is ready. Failures in the start period are not counted."""

    command: str
    interval_sec: NonNegativeFloat = 5
    timeout_sec: PositiveFloat = 30
    start_period_sec: NonNegativeFloat = 0
    start_interval_sec: NonNegativeFloat = 5
    retries: int = 3

    def wait(self, sandbox: TaskSandbox, task_id: str, command: str) -> None:
        """Run `command`, which wraps this check's, until it passes. Raises Outage, as no harness has run yet."""
        counted_from, failures = time.monotonic() + self.start_period_sec, 0
        while True:
            is_starting = time.monotonic() < counted_from
            if (result := sandbox.run(command, timeout_s=self.timeout_sec, user="")).exit_code == 0:
                return
            failures += not is_starting
            if not is_starting and failures >= self.retries:
                cause = result.note or one_line(result.output[-200:]) or f"exit status {result.exit_code}"
                raise Outage(f"the health check of {task_id} keeps failing ({one_line(self.command, 100)}): {cause}")
            # Sleeping in the sandbox lets a stopped run end the wait.
            pause_s = self.start_interval_sec if is_starting else self.interval_sec
            sandbox.run(f'"$EVO2_PYTHON" -I -S -c "import time; time.sleep({pause_s})"', timeout_s=pause_s + 60)


def dockerfile_check(dockerfile: str) -> HealthCheck | None:
    """Return the last HEALTHCHECK of a Dockerfile's last stage. Harbor waits for it too, through Docker Compose."""
    stage = re.split(r"(?im)^\s*FROM\s", re.sub(r"\\[ \t]*\n", " ", dockerfile))[-1]
    lines = re.findall(r"(?im)^\s*HEALTHCHECK\s+(.*)", stage)
    if not (found := lines and re.fullmatch(r"(?i)((?:--\S+\s+)*)CMD\s+(.+)", lines[-1].strip())):
        return None
    command, settings = found[2], dict(DOCKER_DEFAULTS)
    with contextlib.suppress(ValueError, TypeError):
        command = shlex.join(json.loads(command)) if command.startswith("[") else command
    for name, value in re.findall(r"--([\w-]+)=(\S+)", found[1]):
        if name == "retries" and value.isdecimal():
            settings[name] = int(value)
        elif seconds := sum(float(n) * SECONDS[unit] for n, unit in re.findall(r"(\d+(?:\.\d+)?)(ms|s|m|h)", value)):
            settings[f"{name.replace('-', '_')}_sec"] = seconds
    return HealthCheck.model_validate({**settings, "command": command})
