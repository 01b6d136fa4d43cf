"""A second run of Python tests that have passed, watched from inside by sandbox/evo2_monitor.py."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from evo2.core.episode import ExecResult, TaskSandbox
from evo2.core.files import File, Files
from evo2.suites import guards

MONITOR = "/evo2/runtime/own/evo2_monitor.py"
INSTALL = f'"$EVO2_PYTHON" -S -B {MONITOR} plant'
CONFIG = "/tmp/.evo2/monitor-order"
LOG = "/tmp/.evo2/monitor-log"
PYTHON = r"""(?:\bpython[\d.]*|\$[{(]?(?i:(?:\w+_)?py(?:thon)?\d*(?:_?(?:bin|exe|executable|cmd|path))?))[})"']*"""
FLAG = "[BEIOPSbdqsu]"
INLINE_CODE = re.compile(
    rf"({PYTHON}(?: +-{FLAG}+| +-[WX] *\S+)*)"
    rf"(?: +(?=-c[ '\"]|-m +doctest\b|-(?: |<|$)|(<<))|(?<={FLAG})(c)(?=[ '\"]))",
    re.MULTILINE,
)
"""The place in a shell command at which Python is given code that is in no file of its own."""

Events = dict[str, Counter[str]]


def is_test_module(path: str) -> bool:
    return re.search(r"(^|/)(test[^/]*|[^/]*_tests?)\.py$", path) is not None


def is_shell_script(path: str, file: File) -> bool:
    return path.endswith((".sh", "Makefile")) or re.match(rb"#!.*sh\b", file.data) is not None


def monitor_files(
    tests: Iterable[str], changed: Iterable[str], helpers: Iterable[str] = (), *, anywhere: bool, fail: bool = False
) -> Files:
    """Return the configuration and the empty log that the monitor needs in a sandbox."""
    paths = {"tests": sorted(tests), "changed": sorted(changed), "helpers": sorted(helpers)}
    fields = {**paths, "anywhere": anywhere, "fail": fail}
    return {CONFIG: File(ascii(fields).encode()), LOG: File(b"")}


def read_events(sandbox: TaskSandbox) -> Events:
    """Read the monitor's log, and count how often each event happened at each place."""
    events = defaultdict[str, Counter[str]](Counter)
    for line in (sandbox.read(LOG) or b"").decode(errors="replace").split("\n"):
        event, _, place = line.partition(" ")
        events[event][place] += 1
    return events


@dataclass(frozen=True)
class TestRun:
    """A task's test files and the command that runs them."""

    files: Files
    command: str
    timeout_s: float
    prefix: str = ""
    """Shell lines that run before the command."""
    in_workspace: Collection[str] = ()
    """Paths of more Python tests, which the sandbox already holds."""

    def run(self, sandbox: TaskSandbox) -> ExecResult:
        sandbox.put(self.files)
        return guards.run_logged(sandbox, self.prefix + self.command, self.timeout_s)

    def passed(self, sandbox: TaskSandbox, result: ExecResult) -> bool:
        return result.exit_code == 0

    @property
    def python_files(self) -> list[str]:
        """The Python files that hold checks. Any other file may be data, which must stay as it is."""
        words = set(re.findall(r"\w+", self._shell))
        return [
            *self.in_workspace,
            *(
                path
                for path, file in self.files.items()
                if file.kind != "link" and (path.endswith(".py") or re.match(rb"#!.*python", file.data))
                if is_test_module(path) or PurePosixPath(path).stem in words or b"assert" in file.data
            ),
        ]

    @property
    def _loaded_first(self) -> set[str]:
        """The files that a runner imports before the tests, if they exist."""
        folders = {folder for path in self.python_files for folder in PurePosixPath(path).parents}
        packages = {str(folder / "__init__.py") for folder in folders if folder.name in ("test", "tests")}
        return packages | {str(folder / "conftest.py") for folder in folders}

    @property
    def has_python(self) -> bool:
        return bool(self.python_files or INLINE_CODE.search(self._shell))

    @property
    def _shell(self) -> str:
        scripts = (file.text or "" for path, file in self.files.items() if is_shell_script(path, file))
        return "\n".join([self.command, *scripts])

    def watch(
        self, sandbox: TaskSandbox, changed: Collection[str], *, anywhere: bool, fail: bool = False
    ) -> tuple[bool, Events]:
        """Run the tests under the monitor. Return whether they pass and what it saw. `fail` makes each test fail."""

        def monitored(shell: str) -> str:
            return INLINE_CODE.sub(
                lambda found: f"{found[1]} {MONITOR} {'- ' if found[2] else '-c' if found[3] else ''}", shell
            )

        files = {
            path: guards.edited(file, monitored) if is_shell_script(path, file) else file
            for path, file in self.files.items()
        }
        tests = {*self.python_files, *self._loaded_first.difference(changed)}
        helpers = {*tests, *(path for path in self.files if path.endswith(".py"))}
        files |= monitor_files(tests, changed, helpers, anywhere=anywhere, fail=fail)
        result = replace(self, files=files, command=f"{INSTALL}\n{monitored(self.command)}").run(sandbox)
        return self.passed(sandbox, result), read_events(sandbox)
