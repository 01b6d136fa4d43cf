"""Getting each sandbox of a task ready before any harness or test runs in it."""

import contextlib
import dataclasses
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from evo2.core.episode import Episode, Grade, Task, TaskSandbox
from evo2.core.errors import Outage, one_line
from evo2.core.files import FIXED_TIME, Files, batches
from evo2.suites.base import Suite
from evo2.suites.repository.content import Content

TIMEOUT_S = 900
NEW_HISTORY = f"""
command -v git > /dev/null || exit 0
set -e
export GIT_AUTHOR_DATE='{FIXED_TIME} +0000' GIT_COMMITTER_DATE='{FIXED_TIME} +0000'
rm -rf .git
git init -q --template= .
mkdir -p .git/info
find . -type f -size +1024k | sed 's/^\\.//' > .git/info/exclude
git config user.name Evo2
git config user.email evo2@localhost
git config gc.auto 0
git -c core.compression=0 add -A
git commit -q --allow-empty -m Start
touch -d @{FIXED_TIME} .git .
"""
"""One commit of the workspace as the harness finds it, so that `git diff` works and `git log` tells nothing.

Files over 1 MB stay out of it, or they would take the sandbox's disk twice."""


class PreparedSuite:
    """Wraps a suite whose tasks need more than their workspace."""

    def __init__(self, suite: Suite, contents: Mapping[str, Content], source_paths: Sequence[Path]) -> None:
        self._suite, self._contents = suite, contents
        self.protocol, self.tasks = suite.protocol, suite.tasks
        self.source_paths = source_paths
        """The repositories and environments on the host. They hold every answer."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._suite, name)

    def play(self, task: Task, episode: Episode) -> Grade:
        content = self._contents[task.id]
        if content.test_files:
            tests = {**content.test_files, **task.hidden["tests"]}
            task = dataclasses.replace(task, hidden=task.hidden | {"tests": tests})
        return self._suite.play(task, cast(Episode, _PreparedEpisode(episode, task, content)))


class _PreparedEpisode:
    def __init__(self, episode: Episode, task: Task, content: Content) -> None:
        self._episode, self._task, self._content = episode, task, content

    def __getattr__(self, name: str) -> Any:
        return getattr(self._episode, name)

    @contextlib.contextmanager
    def workspace(self) -> Iterator[TaskSandbox]:
        with self._episode.workspace() as box:
            prepare(box, self._content.installed, self._task.masked)
            if self._content.is_repository:
                _run(box, NEW_HISTORY, "start a git history in the workspace")
            yield box

    @contextlib.contextmanager
    def fresh(self, *, network: bool = False) -> Iterator[TaskSandbox]:
        with self._episode.fresh(network=network) as box:
            prepare(box, self._content.installed, self._task.masked)
            yield box


def prepare(box: TaskSandbox, installed: Files, hide: Sequence[str]) -> None:
    """Unpack the environment, and see to it that nothing can be read at the paths in `hide`."""
    for batch in filter(None, batches(installed)):
        box.put(batch)
    if hide:
        # A container lets us remove them. Under bubblewrap they are read-only, and the backend has covered them.
        paths = shlex.join(hide)
        script = f"rm -rf {paths} 2> /dev/null; ! find {paths} -type f -size +0 2> /dev/null | grep ."
        _run(box, script, "hide an installed copy of the repository")


def _run(box: TaskSandbox, script: str, purpose: str) -> None:
    ran = box.run(script, timeout_s=TIMEOUT_S)
    if ran.exit_code != 0:
        raise Outage(f"cannot {purpose}: {ran.note or one_line(ran.output[-200:])}")
