"""Opening sandboxes, and running Python in them."""

import contextlib
import shlex
import threading

from evo2.config.sandbox import SandboxConfig
from evo2.sandboxes import open_backend
from evo2.sandboxes.base import PYTHON, SandboxSpec
from evo2.sandboxes.sandbox import Sandbox


def python(source):
    return f"{PYTHON} -c {shlex.quote(source)}"


def output(sandbox, command, **options):
    result = sandbox.run(command, timeout_s=60, **options)
    assert (result.end, result.exit_code) == ("exited", 0), result
    return result.output


class Sandboxes(contextlib.ExitStack):
    def __init__(self, **settings):
        super().__init__()
        self.config = SandboxConfig(**settings)
        self.backend = self.enter_context(contextlib.closing(open_backend(self.config)))

    def open(self, workspace=None, **spec):
        sandbox = self.enter_context(Sandbox(self.backend, SandboxSpec(**spec), self.config, threading.Event()))
        sandbox.set_up(workspace or {})
        return sandbox
