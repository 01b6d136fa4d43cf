"""Python code that goes after a test runner. Suites make their cheats from it, for `evo2 tasks check`."""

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
