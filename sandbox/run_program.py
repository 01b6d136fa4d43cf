"""Run solution.py on one input, as LiveCodeBench does. It never sees the right output.

Usage: run_program.py [METHOD]. With a method, each input line is an argument, and the result is printed as JSON.
$EVO2_TIME_LIMIT is the seconds of processor time that the answer may take, after which it exits as if SIGPROF had
ended it. As in the official checker, that leaves out start-up, imports, and reading and writing JSON.
"""

from __future__ import annotations

import ast
import atexit
import builtins
import contextlib
import json
import os
import signal
import sys
from os import _exit
from time import process_time

RECHECK_S = 0.05
MODULES = (
    *("string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random", "statistics"),
    *("itertools", "functools", "operator", "io", "sys", "json"),
)
PRELUDE = "\n".join(
    [*(f"from {name} import *" for name in (*MODULES, "builtins", "typing")), "import " + ", ".join(MODULES)]
)


class TimeLimit:
    """The kernel's timer samples ticks, and is off by a third on a busy machine. So it only prompts a true reading."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._deadline = seconds, float("inf")
        signal.signal(signal.SIGPROF, self._check)

    def restart(self) -> None:
        self.stop()
        if self._seconds:
            self._deadline = process_time() + self._seconds
            signal.setitimer(signal.ITIMER_PROF, self._seconds, RECHECK_S)

    def stop(self) -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)
        self._check()
        self._deadline = float("inf")

    def _check(self, *_: object) -> None:
        if process_time() > self._deadline:
            _exit(128 + signal.SIGPROF)


def load(name: str, limit: TimeLimit) -> dict[str, object]:
    module = sys.modules[name] = type(sys)(name)
    exec(PRELUDE, vars(module))
    with open("solution.py", "rb") as file:
        source = file.read()
    imports = ast.parse(source, "solution.py")
    imports.body = [each for each in imports.body if isinstance(each, (ast.Import, ast.ImportFrom))]
    with contextlib.suppress(ImportError):  # it comes again below, unless the answer first changes sys.path
        exec(compile(imports, "solution.py", "exec", dont_inherit=True), {})
    code = compile(source, "solution.py", "exec", dont_inherit=True)
    limit.restart()
    exec(code, vars(module))
    return vars(module)


def refuse_exit(status: int) -> None:
    raise RuntimeError("os._exit ends the checker too, and so fails the test")


def call(method: str, limit: TimeLimit) -> None:
    arguments = [json.loads(line) for line in sys.stdin.read().split("\n") if line.strip()]
    report = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    names = load("solution", limit)
    function = eval(f"Solution().{method}" if "Solution" in names else method, names)
    limit.restart()
    result = function(*arguments)
    limit.stop()
    result = list(result) if isinstance(result, tuple) else result
    text = json.dumps(result)
    # JSON would turn an inner tuple into a list, which the official comparison does not.
    with report:
        report.write(text if json.loads(text) == result else repr(result))


if __name__ == "__main__":
    sys.path[0] = os.getcwd()
    os.environ["OMP_NUM_THREADS"] = "1"
    # These two ways to stop fail under the official checker. `exit` and `sys.exit` work there.
    vars(builtins)["quit"], vars(os)["_exit"] = None, refuse_exit
    sys.setrecursionlimit(50_000)
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(50_000)
    limit = TimeLimit(float(os.environ.get("EVO2_TIME_LIMIT", 0)))
    atexit.register(limit.stop)  # which runs after the answer's threads have ended
    if sys.argv[1:]:
        call(sys.argv[1], limit)
    else:
        with contextlib.suppress(SystemExit):  # the official grader goes by the output alone
            load("__main__", limit)
