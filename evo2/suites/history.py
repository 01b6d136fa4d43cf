"""Keeping a repository's later history, which holds the fix, out of a sandbox."""

from evo2.core.episode import Task, TaskSandbox
from evo2.core.errors import Outage, one_line
from evo2.core.images import image_name
from evo2.core.paths import data_dir

TIMEOUT_S = 900


class History:
    def __init__(self) -> None:
        self._script = (data_dir("sandbox") / "scrub_history.sh").read_text(encoding="utf-8")
        self._clean: set[tuple[str, str]] = set()
        """Places in images that need nothing. Finding that out takes seconds in a large repository."""

    def scrub(self, box: TaskSandbox, task: Task) -> None:
        """Call it before any code of the harness's has run, so that a failure is not its doing."""
        if not task.image or (place := (image_name(task.image), task.workdir)) in self._clean:
            return
        ran = box.run(self._script, timeout_s=TIMEOUT_S)
        if ran.exit_code != 0:
            why = ran.note or one_line(ran.output[-200:])
            raise Outage(f"cannot remove the later git history of {task.id}: {why}")
        if ran.output.strip() == "clean":
            self._clean.add(place)
