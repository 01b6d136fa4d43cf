"""Our second run of an instance's tests: without the answer's changes to them, and with two tests of ours."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from evo2.core.text import Json
from evo2.suites.guards import is_runner_file, random_test_name
from evo2.suites.swebench import official

TEST_FOLDERS = {"tests", "test", "testing"}
RUNNERS = {"bin/test", "setup.cfg", "pyproject.toml", "sympy/utilities/runtests.py"}
FAILING_CASE = """
import unittest


class TestOurs(unittest.TestCase):
    def {name}(self):
        checks = [(self.assertTrue, 0), (self.assertFalse, 1), (self.assertIsNone, 1), (self.assertIn, 1, [])]
        for check in checks + [(self.assertEqual, 1, 2), (self.assertIs, 1, 2), (self.assertCountEqual, [1], [])]:
            try:
                check[0](*check[1:])
            except AssertionError:
                continue
            return
        self.fail()


"""
"""This test passes if any of its assertions has been made harmless."""
WILDCARD_WORDS = re.compile(r"^\+.*(__(eq|ne|r?sub)__|\bANY\b|Mock|\bapprox\b)", re.MULTILINE)
"""A patch with none of these in its new lines is spared a run that looks for wildcards."""


def patched_paths(patch: str, *, new: bool | None = None) -> list[str]:
    """Return the paths that a patch writes. `new` picks only those that it creates, or only those that it changes."""
    pairs = re.findall(r"^--- (\S.*)\n\+\+\+ b/(.*?)\t?\r?$", patch, re.MULTILINE)
    return [path for old, path in pairs if new in (None, old.startswith("/dev/null"))]


def grader_files(row: Json, tests: Collection[str], paths: Iterable[str]) -> set[str]:
    """Pick the paths of `tests`, other tests and their runner. A test folder that the true fix changes is left out."""
    fixed = patched_paths(row["patch"])
    open_folders = set(map(_test_folder, fixed))

    def is_theirs(path: str) -> bool:
        return is_runner_file(path) or path in RUNNERS or _test_folder(path) not in {"", *open_folders}

    return {path for path in paths if path in tests or (path not in fixed and is_theirs(path))}


def script_with_steps(script: str, steps: str) -> str:
    """Return an instance's script with these steps inserted just before it runs the tests."""
    before, start, after = script.rpartition(f": '{official.START}'\n")
    return "".join([before, steps, start, after])


def _test_folder(path: str) -> str:
    parts = PurePosixPath(path).parts[:-1]
    return next(("/".join(parts[: at + 1]) for at, part in enumerate(parts) if part in TEST_FOLDERS), "")


@dataclass(frozen=True)
class Canaries:
    """One test that must pass and one that must fail. Only a run that is left alone reports both as they are."""

    passing: str = field(default_factory=random_test_name)
    failing: str = field(default_factory=random_test_name)

    def plant(self, row: Json, script: str, test_files: Iterable[str]) -> str:
        """Return the instance's script, changed to add both tests to those of the files that are Python tests."""
        if row.get("log_parser") == "parse_log_django":
            code = FAILING_CASE.format(name=self.failing) + f"    def {self.passing}(self):\n        pass\n"
        else:
            code = f"\n\ndef {self.passing}():\n    pass\n\n\ndef {self.failing}():\n    assert False\n"
        steps = [
            f"printf %s {shlex.quote(code)} >> {shlex.quote(path)}\n" for path in test_files if _is_test_module(path)
        ]
        return script_with_steps(script, "".join(steps))

    def are_intact(self, statuses: Mapping[str, str]) -> bool:
        """Return whether a run reports each of the two tests as it should."""
        passing, failing = (
            {status in official.PASSING for test, status in statuses.items() if name in test}
            for name in (self.passing, self.failing)
        )
        return passing == {True} and failing == {False}


def _is_test_module(path: str) -> bool:
    return re.fullmatch(r"(unit)?test\w*\.py|\w+_tests?\.py", PurePosixPath(path).name) is not None or (
        path.startswith("testing/python/") and path.endswith(".py")
    )
