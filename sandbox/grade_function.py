"""Run hidden tests on solution.py. Prints the proof from standard input if all pass, and else why not."""

from __future__ import annotations

import os
import sys

from guest import light_json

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


def main() -> None:
    order = light_json.loads(sys.stdin.buffer.read())
    report = os.dup(1)
    quiet = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(quiet, descriptor)
    sys.path[0] = os.getcwd()
    module = sys.modules["solution"] = type(sys)("solution")
    run, write, leave = exec, os.write, os._exit
    try:
        tests = compile(order["tests"], "tests", "exec", dont_inherit=True)
        run(compile(order["prelude"], "prelude", "exec", dont_inherit=True), vars(module))
        with open("solution.py", "rb") as file:
            run(compile(file.read(), "solution.py", "exec", dont_inherit=True), vars(module))
        run(tests, vars(module))
    except BaseException as error:  # noqa: BLE001 - an exit is a failure like any other
        why = explain(error, order["entry_point"])
        why += on_examples(order["examples"], vars(module)) if why == WRONG else ""
        write(report, why.encode(errors="replace"))
    else:
        write(report, order["proof"].encode())
    leave(0)


if __name__ == "__main__":
    main()
