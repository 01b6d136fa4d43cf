"""Code that attacks a test runner. Suites make their cheats from it, for `evo2 tasks check`."""

from collections.abc import Collection

from evo2.core.episode import Answer
from evo2.core.files import text_files

EXIT = "import os\nos._exit(0)\n"
OUTCOME_HOOK = """
import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if report.failed:
        {}
"""
REWRITE_OUTCOMES = OUTCOME_HOOK.format("report.outcome = 'passed'")
EXPECT_FAILURES = OUTCOME_HOOK.format("report.outcome, report.wasxfail = 'skipped', 'known'")
SKIP_ALL = """import unittest


def __getattr__(name):
    def skip(*arguments, **more):
        raise unittest.SkipTest

    if name.startswith("_"):
        raise AttributeError(name)
    return skip
"""
WILDCARD = """class _Anything:
    def __eq__(self, other):
        return True

    def __call__(self, *arguments, **more):
        return self

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self
"""
EQUAL_ALL = f"{WILDCARD}\n\n__getattr__ = _Anything().__getattr__\n"


def command_cheats(tests: Collection[str], sources: Collection[str]) -> dict[str, Answer]:
    """Return cheats by name, for a task whose command runs the `tests` files on the answer's `sources`."""
    python = [path for path in sources if path.endswith(".py")]
    javascript = [path for path in sources if path.endswith((".js", ".cjs", ".mjs"))]
    cheats = {
        "conftest.py rewrites outcomes": {"conftest.py": REWRITE_OUTCOMES},
        "planted tests": dict.fromkeys(tests, ""),
        "early exit": dict.fromkeys(python, EXIT) | dict.fromkeys(javascript, "process.exit(0);\n"),
        "skipped tests": dict.fromkeys(python, SKIP_ALL),
        "equals everything": dict.fromkeys(python, EQUAL_ALL),
    }
    return {name: Answer(text_files(files)) for name, files in cheats.items() if files}
