"""Record which lines of the harness run, so that the Reflector can tell whether an edit's code did.

Every Python process in a harness's sandbox imports this. Tracing begins only when a file of the harness is executed,
so a task's own tests run at full speed.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

ROOT = os.environ.get("EVO2_HARNESS", "") + "/"
RECORD = os.environ.get("EVO2_LINES")
DEPENDENCIES = os.environ.get("EVO2_DEPENDENCIES", "")
MAX_EVENTS = 2000000


class Recorder:
    """Writes each line as it is first seen, so that the record survives a kill."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.seen = set()  # type: set[tuple[str, int]]
        self.events = 0
        self.started = False

    def on_audit(self, event: str, args: "tuple[Any, ...]") -> None:
        if event != "exec" or self.started or not getattr(args[0], "co_filename", "").startswith(ROOT):
            return
        self.started = True
        import threading

        threading.settrace(self.on_call)
        sys.settrace(self.on_call)

    def on_call(self, frame: "FrameType", event: str, arg: object) -> "Any":
        return self.on_line if self.events < MAX_EVENTS and frame.f_code.co_filename.startswith(ROOT) else None

    def on_line(self, frame: "FrameType", event: str, arg: object) -> "Any":
        self.events += 1
        if self.events >= MAX_EVENTS:
            self.write("incomplete")
            sys.settrace(None)
            return None
        place = (frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and place not in self.seen:
            self.seen.add(place)
            self.write("%d %s" % (place[1], os.path.relpath(place[0], ROOT)))
        return self.on_line

    def write(self, line: str) -> None:
        try:
            with open(self.path, "ab") as file:
                file.write(os.fsencode(line) + b"\n")
        except OSError:
            self.events = MAX_EVENTS


def run_shadowed() -> None:
    """An image may have a sitecustomize of its own, which this one hides."""
    for folder in sys.path:
        path = os.path.join(folder, "sitecustomize.py")
        if folder and path != __file__ and os.path.isfile(path):
            with open(path, "rb") as file:
                exec(compile(file.read(), path, "exec"), {"__name__": __name__, "__file__": path})
            return


def add_dependencies() -> None:
    """For our interpreter alone, so that a task's own never sees them. They go ahead of the image's PYTHONPATH."""
    import site

    before = list(sys.path)
    site.addsitedir(DEPENDENCIES + "/python")
    sys.path[:] = [ROOT, ROOT + "src", *sys.path[len(before) :], *before]


if DEPENDENCIES and sys.executable == os.environ.get("EVO2_PYTHON"):
    add_dependencies()
if RECORD and hasattr(sys, "addaudithook"):
    sys.addaudithook(Recorder(RECORD).on_audit)
run_shadowed()
