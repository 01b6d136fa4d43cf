"""The `tasks` section of a campaign file."""

from pathlib import Path
from typing import Any

from evo2.config.base import NonNegativeInt, PositiveFloat, PositiveInt, Section
from evo2.core.registry import PluginName


class SplitSizes(Section):
    search: NonNegativeInt = 0
    select: NonNegativeInt = 0
    test: NonNegativeInt = 0


class SuiteConfig(Section):
    suite: PluginName
    path: Path | None = None
    ids: list[str] | Path | None = None
    scripts: Path | None = None
    """The publisher's test scripts, for a data set that keeps them apart from its rows."""
    options: dict[str, Any] = {}
    """The suite's own settings, which it checks."""


class TasksConfig(SuiteConfig):
    """The suite, and how its tasks are split into search, select and test. docs/config.md explains each key."""

    split: SplitSizes | None = None
    split_file: Path | None = None
    repeats: PositiveInt = 1
    test_timeout_s: PositiveFloat | None = None
    skip_broken: bool = True
    test_on: SuiteConfig | None = None
    """The test side comes from this suite instead."""
    skip_shared: bool = False
    """Whether to leave out the tasks that `test_on` also has. Otherwise they are refused."""

    @property
    def parts(self) -> list["TasksConfig"]:
        """One config for each suite: this one's, then that of `test_on`."""
        others = [vars(self.test_on)] if self.test_on else []
        return [self.model_copy(update={**each, "test_on": None}) for each in ({}, *others)]
