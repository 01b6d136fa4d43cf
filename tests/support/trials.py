"""Running single trials."""

from types import SimpleNamespace

import pytest

from evo2.core.episode import Task
from evo2.evaluate.context import RunContext
from evo2.evaluate.inputs import RunInputs
from evo2.evaluate.trial.run import run_trial
from support.campaign import solution

RIGHT = "open('solution.py', 'w').write('def add_0(x): return x')\n"
SDK = "import os, sys, time\nfrom evo2_sdk import *\nask = lambda: chat([{'role': 'user', 'content': 'add_0'}])\n"
OWN_TASK = Task("own", "first", "own")


@pytest.fixture
def trial(toy):
    """Runs a harness on the first toy task, or on `task` in a suite that consists of `play`."""
    toy.server.script = solution

    def run(source, *sets, play=None, task=None, wrap=None, **harness):
        toy.harness(source, **harness)
        inputs = RunInputs.load(toy.campaign(*sets))
        with RunContext.open(inputs, toy.out, "eval") as context:
            backend = context.backend
            if play:
                context.suite = SimpleNamespace(play=play)
            if wrap:
                context.backend = SimpleNamespace(
                    start=lambda *arguments: wrap(backend, *arguments), check_needs=backend.check_needs
                )
            return run_trial(context, inputs.harness, task or (OWN_TASK if play else inputs.suite.tasks[0]))

    return run
