"""A pytest plugin that records each test's outcome and time, and on request the lines that it runs.

The repository's own interpreter imports it, so it needs nothing but pytest.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import pytest

MAX_EVENTS = 20_000
"""Tracing stops after this many in one test, so that a heavy test stays quick."""
REPORT = os.environ.pop("EVO2_TEST_REPORT", os.devnull)
TRACED = os.environ.pop("EVO2_TRACE_UNDER", "")

tests: dict[str, dict[str, Any]] = {}


def _test(name: str) -> dict[str, Any]:
    return tests.setdefault(name, {"outcome": "skipped"})


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: Any) -> Iterator[None]:
    lines: dict[str, set[int]] = {}
    events, clock = 0, time.process_time()

    def trace(frame: Any, event: str, _: object) -> Any:
        nonlocal events
        if not frame.f_code.co_filename.startswith(TRACED):
            return None
        events += 1
        if events > MAX_EVENTS:
            sys.settrace(None)
            return None
        if event == "line":
            lines.setdefault(frame.f_code.co_filename[len(TRACED) :], set()).add(frame.f_lineno)
        return trace

    if TRACED:
        sys.settrace(trace)
    yield
    if TRACED:
        sys.settrace(None)
    seconds = time.process_time() - clock
    _test(item.nodeid).update(seconds=seconds, lines={path: sorted(each) for path, each in lines.items()})


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Iterator[None]:
    yield
    if call.excinfo and "message" not in _test(item.nodeid):
        own = [entry for entry in call.excinfo.traceback if str(entry.path) == str(item.fspath)]
        where = f"line {own[0].lineno + 1}: {str(own[0].statement.deindent()).strip()}" if own else ""
        _test(item.nodeid).update(where=where[:2000], message=call.excinfo.exconly()[:2000])


def pytest_runtest_logreport(report: Any) -> None:
    test = _test(report.nodeid)
    if report.failed or (report.when == "call" and test["outcome"] != "failed"):
        test["outcome"] = report.outcome


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        errors = [line[1:].strip() for line in str(report.longrepr).splitlines() if line.startswith("E ")]
        _test(report.nodeid).update(outcome="error", message="\n".join(errors)[:2000])


def pytest_sessionfinish(session: Any) -> None:
    config = session.config
    if str(config.rootdir) == os.getcwd():
        with open(REPORT, "w") as file:
            json.dump({"paths": list(config.args), "tests": tests}, file)
