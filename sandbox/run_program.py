"""Run solution.py on one input, as LiveCodeBench does. It never sees the right output.

Usage: run_program.py [METHOD]. With a method, each input line is an argument, and the result is printed as JSON.
$EVO2_TIME_LIMIT is the seconds of processor time that the answer may take, after which SIGPROF ends it. As in the
official checker, that leaves out start-up, imports, and reading and writing JSON.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import json
import os
import signal
import sys

MODULES = (
    *("string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random", "statistics"),
    *("itertools", "functools", "operator", "io", "sys", "json"),
)
PRELUDE = "\n".join(
    [*(f"from {name} import *" for name in (*MODULES, "builtins", "typing")), "import " + ", ".join(MODULES)]
)


def restart_clock() -> None:
    signal.setitimer(signal.ITIMER_PROF, float(os.environ.get("EVO2_TIME_LIMIT", 0)))


def load(name: str) -> dict[str, object]:
    module = sys.modules[name] = type(sys)(name)
    exec(PRELUDE, vars(module))
    with open("solution.py", "rb") as file:
        source = file.read()
    imports = ast.parse(source, "solution.py")
    imports.body = [each for each in imports.body if isinstance(each, (ast.Import, ast.ImportFrom))]
    with contextlib.suppress(ImportError):  # it comes again below, unless the answer first changes sys.path
        exec(compile(imports, "solution.py", "exec", dont_inherit=True), {})
    code = compile(source, "solution.py", "exec", dont_inherit=True)
    restart_clock()
    exec(code, vars(module))
    return vars(module)


def refuse_exit(status: int) -> None:
    raise RuntimeError("os._exit ends the checker too, and so fails the test")


def call(method: str) -> None:
    arguments = [json.loads(line) for line in sys.stdin.read().split("\n") if line.strip()]
    report = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    names = load("solution")
    function = eval(f"Solution().{method}" if "Solution" in names else method, names)
    restart_clock()
    result = function(*arguments)
    signal.setitimer(signal.ITIMER_PROF, 0)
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
    if sys.argv[1:]:
        call(sys.argv[1])
    else:
        with contextlib.suppress(SystemExit):  # the official grader goes by the output alone
            load("__main__")
