"""Baselines that do not search: they spend the budget on running the seed harness several times on each test task."""

import json
from statistics import fmean
from typing import Annotated, ClassVar

import tomli_w
from pydantic import Field

from evo2.config.base import NonNegativeFloat, NonNegativeInt, Section
from evo2.core.errors import BudgetReached
from evo2.core.files import File
from evo2.core.harness import MANIFEST, Harness, read_manifest
from evo2.core.paths import data_dir
from evo2.core.records import SEED, Node
from evo2.search.methods.base import Method

SCRIPT = "evo2_repeat.py"
SETTINGS = "evo2_repeat.json"
DEFAULT_TRIES = 5
MOST_TRIES = 32
COST_OF_A_TRY = 2
"""In trials of the seed harness: an answer is written once, and read again by the judge or by the next try."""


def tries_of(control: Harness) -> int:
    """Return the factor by which a control's limits are raised: its tries, with the judge counted as one."""
    if SETTINGS not in control.files:
        return 1
    settings = json.loads(control.files[SETTINGS].data)
    return int(settings["tries"] + (settings["mode"] == "parallel"))


class Scaling(Method):
    """Wraps the seed harness in sandbox/repeat.py, and sends that one variant straight to the test tasks."""

    class Options(Section):
        tries: Annotated[NonNegativeInt, Field(ge=2, le=MOST_TRIES)] | None = None
        temperature: Annotated[NonNegativeFloat, Field(le=2)] = 0.8

    mode: ClassVar[str]
    max_iterations = 1

    def parent(self, number: int) -> Node:
        return self.variant(SEED)

    def iterate(self, number: int, parent: Node) -> None:
        if len(self.variants()) > 1:
            return
        files, tries = self.files(parent), self.options.tries or self._affordable(parent)
        manifest = read_manifest(files)
        settings = {"command": manifest["command"], "mode": self.mode, **self.options.model_dump(), "tries": tries}
        added = {
            MANIFEST: File(tomli_w.dumps(manifest | {"command": f'"$EVO2_PYTHON" "$EVO2_HARNESS/{SCRIPT}"'}).encode()),
            SETTINGS: File(json.dumps(settings, indent=2).encode()),
            SCRIPT: File((data_dir("sandbox") / "repeat.py").read_bytes()),
        }
        self.submit_control(number, {**files, **added}, f"{tries} {self.mode} tries of the seed")

    def _affordable(self, seed: Node) -> int:
        """Return how many tries on each test task the budget pays for."""
        trials = [trial for trial, _ in self.trials(seed)]
        caps, spent, count = self.campaign.budget, self.spent(), self.test_trials()
        a_try = {"tokens": fmean(trial.tokens for trial in trials), "usd": fmean(trial.usd for trial in trials)}
        # The seed harness runs the test tasks too. The first try replays it, so only reading it is paid for.
        by_budget = {
            f"budget.{cap}": (getattr(caps, cap) - getattr(spent, cap)) / (COST_OF_A_TRY * cost * count)
            for cap, cost in a_try.items()
            if getattr(caps, cap) and cost * count
        }
        for cap, tries in by_budget.items():
            if tries < 2:
                raise BudgetReached(f"{cap}, which does not pay for two tries on each test task,")
        return int(min(*by_budget.values() or [DEFAULT_TRIES], MOST_TRIES))


class Parallel(Scaling):
    mode = "parallel"


class Sequential(Scaling):
    mode = "sequential"
