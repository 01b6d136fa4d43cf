"""Getting each sandbox of a task ready before any harness or test runs in it."""

import shlex
from collections.abc import Sequence

from evo2.core.episode import Task, TaskSandbox
from evo2.core.errors import Outage, one_line
from evo2.core.files import FIXED_TIME, Files, batches
from evo2.core.images import image_name
from evo2.core.paths import data_dir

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


class HistoryScrubber:
    """Removes the later git history of an image's repository, which holds the fix."""

    def __init__(self) -> None:
        self._script = (data_dir("sandbox") / "scrub_history.sh").read_text(encoding="utf-8")
        self._clean: set[tuple[str, str]] = set()
        """The images and folders that have no later history. Finding that out takes seconds in a large repository."""

    def scrub(self, sandbox: TaskSandbox, task: Task) -> None:
        """Remove that history. Call this before any harness code runs, so that a failure is not the harness's fault."""
        if task.image and (place := (image_name(task.image), task.workdir)) not in self._clean:
            output = _run(sandbox, self._script, f"remove the later git history of {task.id}")
            if output.strip() == "clean":
                self._clean.add(place)


def prepare(sandbox: TaskSandbox, installed: Files, hide: Sequence[str], *, new_history: bool = False) -> None:
    """Unpack the saved environment, make the paths in `hide` unreadable, and start a new git history if asked."""
    for batch in filter(None, batches(installed)):
        sandbox.put(batch)
    if hide:
        # A container lets us remove them. Under bubblewrap they are read-only, and the backend has covered them.
        paths = shlex.join(hide)
        script = f"rm -rf {paths} 2> /dev/null; ! find {paths} -type f -size +0 2> /dev/null | grep ."
        _run(sandbox, script, "hide an installed copy of the repository")
    if new_history:
        _run(sandbox, NEW_HISTORY, "start a git history in the workspace")


def _run(sandbox: TaskSandbox, script: str, purpose: str) -> str:
    result = sandbox.run(script, timeout_s=TIMEOUT_S)
    if result.exit_code != 0:
        raise Outage(f"cannot {purpose}: {result.note or one_line(result.output[-200:])}")
    return result.output
