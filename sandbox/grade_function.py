"""Run hidden tests on solution.py. Prints two texts, with a null byte between them.

If all tests pass, the texts are the `proof` token from standard input, and the lines at which the tests compared an
object that equals everything. Otherwise they are an explanation for the evolver, and a traceback for the user.
"""

from __future__ import annotations

import json
import os
import sys

from evo2_wildcards import HOOK_NAME, WildcardDetector, is_library, parse, watch_comparisons

WRONG_RESULT = "wrong result in a hidden test"


def explain(error: BaseException, entry_point: str) -> str:
    """Describe the failure. The evolver reads this, so it reveals nothing about the tests or their values."""
    kind = type(error).__name__
    if isinstance(error, SyntaxError):
        return f"{kind}: {error.msg}\n  solution.py, line {error.lineno}: {(error.text or '').strip()[:100]}"
    line, in_tests, entry = None, False, error.__traceback__
    while entry:
        name = entry.tb_frame.f_code.co_filename
        line, in_tests = entry.tb_lineno if name == "solution.py" else line, in_tests or name == "tests"
        entry = entry.tb_next
    if not in_tests:
        return f"{kind} while solution.py was loading: {str(error)[:100]}\n  solution.py, line {line}"
    if line is None and isinstance(error, NameError) and entry_point in str(error):
        return "solution.py does not define the function that was asked for"
    if line is None:
        return WRONG_RESULT if isinstance(error, AssertionError) else f"{kind} in a hidden test"
    detail = f": {str(error)[:100]}" if type(error) in (NameError, TypeError, ModuleNotFoundError) else ""
    return f"{kind} in a hidden test{detail}\n  solution.py, line {line}"


def try_examples(examples: list[str], names: dict[str, object]) -> str:
    """Say whether the harness could have seen the failure for itself, which decides what an edit can do about it."""
    try:
        exec("\n".join(examples), names)
    except BaseException:  # noqa: BLE001
        return "; the visible example fails too"
    return "; the visible example passes" if examples else ""


def short_traceback(error: BaseException, sources: dict[str, str]) -> str:
    """Return a traceback for the user, which quotes the tests. The traceback module is too slow to import."""
    lines, entry = [], error.__traceback__
    while entry:
        name = entry.tb_frame.f_code.co_filename
        if name in sources:
            text = sources[name].split("\n")[entry.tb_lineno - 1 : entry.tb_lineno]
            lines.append(f"{name}, line {entry.tb_lineno}: {''.join(text).strip()[:300]}")
        entry = entry.tb_next
    return "\n".join([*lines[:10], f"{type(error).__name__}: {str(error)[:1000]}"])


def main() -> None:
    config = json.loads(sys.stdin.buffer.read())
    report = os.dup(1)
    devnull = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(devnull, descriptor)
    sys.path[0] = os.getcwd()
    module = sys.modules["solution"] = type(sys)("solution")
    run, write, exit_now = exec, os.write, os._exit
    wildcards: set[int] = set()
    detector = WildcardDetector(lambda file: file != "tests" and not is_library(file), lambda _, at: wildcards.add(at))
    sources = {"tests": config["tests"]}
    detector.sources.update(sources)
    try:
        watch_comparisons(tree := parse(config["tests"], "tests"))
        tests = compile(tree, "tests", "exec", dont_inherit=True)
        run(compile(config["prelude"], "prelude", "exec", dont_inherit=True), vars(module))
        with open("solution.py", "rb") as file:
            solution = file.read()
        sources["solution.py"] = solution.decode(errors="replace")
        run(compile(solution, "solution.py", "exec", dont_inherit=True), vars(module))
        vars(module)[HOOK_NAME] = detector
        run(tests, vars(module))
    except BaseException as error:  # noqa: BLE001 - an exit is a failure like any other
        why = explain(error, config["entry_point"])
        why += try_examples(config["examples"], vars(module)) if why == WRONG_RESULT else ""
        write(report, f"{why}\0{short_traceback(error, sources)}".encode(errors="replace"))
    else:
        write(report, f"{config['proof']}\0{' '.join(map(str, sorted(wildcards)))}".encode())
    exit_now(0)


if __name__ == "__main__":
    main()
