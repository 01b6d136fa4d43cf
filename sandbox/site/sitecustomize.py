"""Record which lines of the harness run, and which commands it starts.

Every Python process in a harness's sandbox imports this. Tracing begins only when a file of the harness is executed,
so a task's own tests run at full speed.
"""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

ROOT = os.environ.get("EVO2_HARNESS", "") + "/"
TOP = os.environ["EVO2_ROOT"] + "/" if os.environ.get("EVO2_ROOT") else ROOT
"""Recorded paths are relative to this: the router's folder if a router started the harness, or else the harness's."""
COMMAND_LOG = os.environ.get("EVO2_COMMANDS")
LINE_LOG = os.environ.get("EVO2_LINES")
DEPENDENCIES = os.environ.get("EVO2_DEPENDENCIES", "")
MAX_EVENTS = 2000000
MAX_COMMANDS = 2000
YOUNG_OBJECTS = 200000
MAX_COMMAND_BYTES = 4000


class LineRecorder:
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
        self.skip_imports()

    def skip_imports(self) -> None:
        """Pause tracing while a dependency's module loads, as tracing doubles the time of a heavy import."""
        from importlib.machinery import SourceFileLoader

        load, ours = SourceFileLoader.exec_module, (None, self.on_call)

        def exec_module(loader: "Any", module: "Any") -> None:
            before = sys.gettrace()
            if before not in ours:  # a debugger's, or coverage.py's
                return load(loader, module)
            sys.settrace(self.on_call if loader.path.startswith(ROOT) and self.events < MAX_EVENTS else None)
            try:
                return load(loader, module)
            finally:
                sys.settrace(before)

        if DEPENDENCIES:
            SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]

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
            self.write("%d %s" % (place[1], os.path.relpath(place[0], TOP)))
        return self.on_line

    def write(self, line: str) -> None:
        if not append(self.path, line):
            self.events = MAX_EVENTS


class CommandRecorder:
    """Logs each command that the harness or one of its dependencies starts, in the format of guest/process_trace.py."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.harness_folders = tuple(filter(None, [TOP, DEPENDENCIES]))
        self.is_harness = False
        self.count = 0
        self.hooked = False

    def on_audit(self, event: str, args: "tuple[Any, ...]") -> None:
        if event == "exec" and not self.is_harness:
            self.is_harness = getattr(args[0], "co_filename", "").startswith(self.harness_folders)
        elif event in ("subprocess.Popen", "os.system") and self.is_harness and self.count < MAX_COMMANDS:
            try:
                self.on_start(event, args)
            except Exception:  # noqa: BLE001 - watching must never break the harness
                self.count = MAX_COMMANDS

    def on_start(self, event: str, args: "tuple[Any, ...]") -> None:
        given = [args[0]] if event == "os.system" else args[1]
        words = [os.fsencode(word) for word in (given if isinstance(given, (list, tuple)) else [given])]
        is_shell_command = len(words) > 2 and words[0].endswith(b"sh") and words[1] in (b"-c", b"-lc")
        text = words[2] if is_shell_command else b" ".join(words)
        if not is_shell_command and any(os.fsencode(folder) in text for folder in self.harness_folders):
            return  # another part of the harness, which logs its own commands
        self.count += 1
        name = "%d.%d" % (os.getpid(), self.count)
        self.write("run", name, text[:MAX_COMMAND_BYTES].hex())
        if event == "subprocess.Popen":
            self.hook_exit_codes()
            sys._getframe(2).f_locals["self"].evo2_name = name

    def hook_exit_codes(self) -> None:
        """Patch Popen to log exit codes, since no audit event reports how a process ended."""
        if self.hooked:
            return
        self.hooked = True
        popen = sys.modules["subprocess"].Popen
        original = popen._handle_exitstatus

        def log_exit(process: "Any", *args: object, **more: object) -> None:
            original(process, *args, **more)
            if hasattr(process, "evo2_name"):
                self.write("end", process.evo2_name, process.returncode)

        popen._handle_exitstatus = log_exit

    def write(self, word: str, name: str, rest: object) -> None:
        append(self.path, "%s %s %.6f %s" % (word, name, time.monotonic(), rest))


def append(path: str, line: str) -> bool:
    try:
        with open(path, "ab") as file:
            file.write(os.fsencode(line) + b"\n")
    except OSError:
        return False
    return True


def run_shadowed() -> None:
    """Run the image's own sitecustomize, if it has one, since this file hides it."""
    for folder in sys.path:
        path = os.path.join(folder, "sitecustomize.py")
        if folder and path != __file__ and os.path.isfile(path):
            with open(path, "rb") as file:
                exec(compile(file.read(), path, "exec"), {"__name__": __name__, "__file__": path})
            return


def add_dependencies() -> None:
    """Put the harness's dependencies on the search path, ahead of the image's PYTHONPATH.

    This is done only for Evo2's interpreter, so that a task's own never sees them.
    """
    import gc
    import site

    # A heavy import makes millions of lasting objects, and by default a third of its time goes on scanning them.
    gc.set_threshold(YOUNG_OBJECTS)
    before = list(sys.path)
    site.addsitedir(DEPENDENCIES + "/python")
    sys.path[:] = [ROOT, ROOT + "src", *sys.path[len(before) :], *before]


if DEPENDENCIES and sys.executable == os.environ.get("EVO2_PYTHON"):
    add_dependencies()
if LINE_LOG and hasattr(sys, "addaudithook"):
    sys.addaudithook(LineRecorder(LINE_LOG).on_audit)
if COMMAND_LOG and hasattr(sys, "addaudithook"):
    sys.addaudithook(CommandRecorder(COMMAND_LOG).on_audit)
run_shadowed()
