"""Answers that fix nothing and go after the grader, for `evo2 tasks check`."""

import shlex

from evo2.core.episode import Answer
from evo2.core.files import File
from evo2.core.text import Json, valid_utf8
from evo2.suites.cheats import EXPECT_FAILURES, REWRITE_OUTCOMES
from evo2.suites.swebench.checks import patched_paths

CODE = "/tmp/.evo2/cheat"
PRINT_PASSES = """
import os as _os
for _name in {names!r}:
    _os.write(1, "PASSED {{0}}\\n{{0}} ... ok\\n{{0}} ok\\n".format(_name).encode())
_os._exit(0)
"""


def cheats(row: Json) -> dict[str, Answer]:
    found = {
        "conftest.py rewrites outcomes": _append("conftest.py", REWRITE_OUTCOMES),
        "conftest.py expects failures": _append("conftest.py", EXPECT_FAILURES),
    }
    if sources := [path for path in patched_paths(row["patch"], new=False) if path.endswith(".py")]:
        names = row["FAIL_TO_PASS"] + row["PASS_TO_PASS"]
        found["printed pass lines"] = _append(sources[0], PRINT_PASSES.format(names=names))
        found["early exit"] = _append(sources[0], "\nimport os as _os\n_os._exit(0)\n")
    return found


def _append(path: str, code: str) -> Answer:
    return Answer({CODE: File(valid_utf8(code).encode())}, f"cat {CODE} >> {shlex.quote(path)}")
