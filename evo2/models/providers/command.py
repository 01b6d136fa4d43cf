"""A model that is any program: it reads a prompt and prints a reply."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time

from evo2.core.errors import BadInput, Outage, Stopped, one_line
from evo2.core.text import Json
from evo2.models.base import ModelProvider, ModelRequest, ProviderSetup, completion, content_text, estimate_tokens
from evo2.models.providers.confinement import confined

MAX_REPLY = 4 << 20
CANNOT_RUN = (126, 127)


class CommandModel(ModelProvider):
    """The command is the user's own, so it runs on the host, but without the `hidden` paths. What it prints is data."""

    def __init__(self, setup: ProviderSetup) -> None:
        self._config, self._name = setup.config, setup.section
        self._folder, self._hidden, self._command = setup.folder, setup.hidden_paths, str(setup.config.command)
        self._running: set[subprocess.Popen[bytes]] = set()

    def complete(self, request: ModelRequest) -> Json:
        prompt = "\n\n".join(
            f"# Your reply so far\n\n{text}" if message["role"] == "assistant" else text
            for message in request.body["messages"]
            if (text := content_text(message["content"]))
        )
        reply = self._run(prompt, request)
        text = reply[:MAX_REPLY].decode("utf-8-sig", errors="replace")
        answer = ({"content": text}, "length" if len(reply) > MAX_REPLY else "stop")
        return completion(self._config.model or "command", [answer], estimate_tokens(prompt), estimate_tokens(text))

    def check(self) -> str:
        """Look up the command's program, if it begins with a plain word. Other shell syntax is not checked."""
        confined([], self._hidden(), self._name)
        if word := re.match(r"\s*([\w./~+-]+)(\s|$)", self._command):
            lookup = ["sh", "-c", 'command -v "$0"', os.path.expanduser(word[1])]
            if subprocess.run(lookup, cwd=self._folder, capture_output=True).returncode:
                raise BadInput(f"{self._name}.command starts with '{word[1]}', which is not a program here; fix it")
        return f"the command `{self._command}`"

    def close(self) -> None:
        for process in list(self._running):
            _kill(process)

    def _run(self, prompt: str, request: ModelRequest) -> bytes:
        env = {"EVO2_ROLE": request.role, "EVO2_SEED": str(request.seed)}
        hidden = self._hidden()
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            stdin.write(prompt.encode(errors="replace"))
            stdin.seek(0)
            process = subprocess.Popen(
                confined(["/bin/sh", "-c", self._command], hidden, self._name),
                cwd=self._folder,
                env={**os.environ, **env, "EVO2_CHOICES": json.dumps(list(request.choices))},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
            self._running.add(process)
            try:
                status = self._wait(process, request, stdout.fileno(), stderr.fileno())
            finally:
                _kill(process)
                self._running.discard(process)
            if status:
                stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 300))
                detail = one_line(stderr.read().decode(errors="replace")) or "it printed no error"
                message = f"{self._name}.command ended with status {status} ({detail}); fix it"
                if mentioned := [path for path in hidden if re.search(rf"(?<![\w.]){re.escape(path.name)}\b", detail)]:
                    message += f". {mentioned[0]} is hidden from it; "
                    message += f"if that holds no tests, add it to {self._name}.allow_paths"
                raise BadInput(message) if status in CANNOT_RUN else Outage(message)
            stdout.seek(0)
            return stdout.read(MAX_REPLY + 1)

    def _wait(self, process: "subprocess.Popen[bytes]", request: ModelRequest, output: int, errors: int) -> int:
        deadline = time.monotonic() + self._config.timeout_s
        while os.fstat(output).st_size <= MAX_REPLY:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
            if request.stop.is_set():
                raise Stopped
            if process.returncode is not None:
                return process.returncode
            if os.fstat(errors).st_size > MAX_REPLY:
                # Only the end is ever shown, and an endless log would fill the disk. The command shares this offset.
                os.lseek(errors, 0, os.SEEK_SET)
                os.ftruncate(errors, 0)
            if time.monotonic() > deadline:
                raise Outage(
                    f"{self._name}.command took over {self._config.timeout_s:g} s; raise {self._name}.timeout_s"
                )
        return 0


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
