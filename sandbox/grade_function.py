"""Run hidden tests on solution.py. Prints two texts, with a null byte between them.

If all tests pass: the proof from standard input, and the lines at which they compared an object that equals everything.
If not: why, for the evolver, and a traceback, for the user.
"""

from __future__ import annotations

import json
import os
import sys

from evo2_wildcards import NAME, Detector, is_library, parse, watch_comparisons

WRONG = "wrong result in a hidden test"


def explain(error: BaseException, entry_point: str) -> str:
    """The evolver reads this, so it tells nothing of the tests or their values."""
    kind = type(error).__name__
    if isinstance(error, SyntaxError):
        return f"{kind}: {error.msg}\n  solution.py, line {error.lineno}: {(error.text or '').strip()[:100]}"
    line, testing, entry = None, False, error.__traceback__
    while entry:
        name = entry.tb_frame.f_code.co_filename
        line, testing = entry.tb_lineno if name == "solution.py" else line, testing or name == "tests"
        entry = entry.tb_next
    if not testing:
        return f"{kind} while solution.py was loading: {str(error)[:100]}\n  solution.py, line {line}"
    if line is None and isinstance(error, NameError) and entry_point in str(error):
        return "solution.py does not define the function that was asked for"
    if line is None:
        return WRONG if isinstance(error, AssertionError) else f"{kind} in a hidden test"
    detail = f": {str(error)[:100]}" if type(error) in (NameError, TypeError, ModuleNotFoundError) else ""
    return f"{kind} in a hidden test{detail}\n  solution.py, line {line}"


def on_examples(examples: list[str], names: dict[str, object]) -> str:
    """Whether the harness could have seen the failure for itself, which decides what an edit can do about it."""
    try:
        exec("\n".join(examples), names)
    except BaseException:  # noqa: BLE001
        return "; the visible example fails too"
    return "; the visible example passes" if examples else ""


def locate(error: BaseException, sources: dict[str, str]) -> str:
    """A short traceback for the user, which quotes the tests. The traceback module would take long to import."""
    lines, entry = [], error.__traceback__
    while entry:
        name = entry.tb_frame.f_code.co_filename
        if name in sources:
            text = sources[name].split("\n")[entry.tb_lineno - 1 : entry.tb_lineno]
            lines.append(f"{name}, line {entry.tb_lineno}: {''.join(text).strip()[:300]}")
        entry = entry.tb_next
    return "\n".join([*lines[:10], f"{type(error).__name__}: {str(error)[:1000]}"])


def main() -> None:
    order = json.loads(sys.stdin.buffer.read())
    report = os.dup(1)
    quiet = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(quiet, descriptor)
    sys.path[0] = os.getcwd()
    module = sys.modules["solution"] = type(sys)("solution")
    run, write, leave = exec, os.write, os._exit
    wildcards: set[int] = set()
    detector = Detector(lambda file: file != "tests" and not is_library(file), lambda _, at: wildcards.add(at))
    sources = {"tests": order["tests"]}
    detector.sources.update(sources)
    try:
        watch_comparisons(tree := parse(order["tests"], "tests"))
        tests = compile(tree, "tests", "exec", dont_inherit=True)
        run(compile(order["prelude"], "prelude", "exec", dont_inherit=True), vars(module))
        with open("solution.py", "rb") as file:
            solution = file.read()
        sources["solution.py"] = solution.decode(errors="replace")
        run(compile(solution, "solution.py", "exec", dont_inherit=True), vars(module))
        vars(module)[NAME] = detector
        run(tests, vars(module))
    except BaseException as error:  # noqa: BLE001 - an exit is a failure like any other
        why = explain(error, order["entry_point"])
        why += on_examples(order["examples"], vars(module)) if why == WRONG else ""
        write(report, f"{why}\0{locate(error, sources)}".encode(errors="replace"))
    else:
        write(report, f"{order['proof']}\0{' '.join(map(str, sorted(wildcards)))}".encode())
    leave(0)


if __name__ == "__main__":
    main()
