"""What a mined task tells the agent. It never holds a line of the fix."""

import re
from collections.abc import Iterable

from evo2.core.text import clip, valid_utf8
from evo2.suites.mining.test_runs import SuiteRun, file_of

COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
FAILURE = re.compile(r"^\W*(not ok\b|FAIL|ERROR\b|Traceback|panic:|\d+ failing)|[✖✗✘●]|\bFAILED\b|: error\b")
FAILURE_WORDS = re.compile(r"fail|error|assert|exception|undefined", re.IGNORECASE)
NOISE = re.compile(r"^\s*(ok \d|[✓✔]|at .*(node:|node_modules|<anonymous>\)$)|(stack|at): |(---|\.\.\.)$)|Use -v")
ADDRESS = re.compile(r" at 0x[0-9a-f]{6,}|(?<=\.\.\.)0?x?[0-9a-f]{8,}(?=>)")
SHORTEST_SECRET = 8
QUOTED_TOKENS = 4
MAX_WIDTH = 160
HIDDEN_TESTS = "Change the source code to do this. Hidden tests will check it, and the existing tests must still pass."
PROMPT = """\
Write an issue that asks a programmer for a change to a code repository. The programmer will see the repository and
your issue, but not the tests below, which will decide whether the change is right. Say what goes wrong or is missing,
and what should happen instead. Give every name, signature and message that the tests rely on, and one short example.
Do not say how to make the change, and do not mention the tests. Reply with the issue alone.

Summary of the change: {subject}

The changes to the tests:
{tests}

How they fail today:
{failure}
"""


def for_mutation(command: str, failure: str, secrets: Iterable[str]) -> str:
    """Write a mutation's instruction without `secrets`, the faulty and the right line, which a traceback may quote."""
    squeezed = {code for line in secrets if len(code := "".join(line.split())) >= SHORTEST_SECRET}
    kept = [line for line in failure.split("\n") if not any(code in "".join(line.split()) for code in squeezed)]
    request = "A bug in this repository's source code makes a test fail. Find the bug and fix it."
    return "\n".join([f"{request} Do not change the tests.", "", f"$ {command}", *kept]).rstrip()


def for_commit(subject: str, failure: str) -> str:
    request = f"Make this change to the repository: {subject}" if subject else "This repository fails a new test."
    tests = "Hidden tests will check your change to the source code. They may replace the tests that you see."
    return f"{request}\n\n{tests} Today they fail like this:\n\n{failure}".rstrip()


def prompt(subject: str, tests: str, failure: str) -> str:
    """Return the prompt for a model that writes the instruction. It lacks the fix, so the model cannot leak that."""
    return PROMPT.format(subject=subject or "(none)", tests=clip(tests, 12_000), failure=failure)


def subject_of(subject: str, fix: Iterable[str]) -> str:
    """Return a commit's subject without its links, or "" if it quotes code that the commit adds."""
    quoted = {window for line in fix for window in _windows(line) if not all(map(str.isalnum, window))}
    subject = re.sub(r"\(#\d+\)|https?://\S+", "", subject)
    return "" if quoted.intersection(_windows(subject)) else _shortened([" ".join(subject.split())])


def failure_of(run: SuiteRun, test: str) -> str:
    """Return the test's own failing line and its error. A full traceback would show the source."""
    outcome = run.tests[test]
    message = [line for line in outcome.message.split("\n") if line.strip() and not NOISE.search(line)]
    return _shortened([*outcome.where.split("\n")[:4], *message[:3]])


def failures_of(run: SuiteRun, tests: Iterable[str]) -> str:
    """Describe the first three failures. A test that never started is described by its file's error."""
    names = list(dict.fromkeys(test if test in run.tests else file_of(test) for test in tests))
    return "\n\n".join(f"{_shortened([name])}\n{failure_of(run, name)}" for name in names[:3])


def failure_in(output: str, max_lines: int = 20) -> str:
    """Return a runner's output from just before its first sign of a failure. This is for runners other than pytest."""
    lines = [line for line in COLOURS.sub("", output).splitlines() if line.strip() and not NOISE.search(line)]
    found = (at for pattern in (FAILURE, FAILURE_WORDS) for at, line in enumerate(lines) if pattern.search(line))
    start = max(0, next(found, len(lines) - max_lines + 1) - 1)
    return _shortened(lines[start : start + max_lines])


def _windows(text: str) -> set[tuple[str, ...]]:
    tokens = re.findall(r"\w+|[^\w\s`]", text)
    return {tuple(tokens[at : at + QUOTED_TOKENS]) for at in range(len(tokens) - QUOTED_TOKENS + 1)}


def _shortened(lines: Iterable[str]) -> str:
    steady = (ADDRESS.sub("", COLOURS.sub("", line)).rstrip() for line in lines)
    return valid_utf8("\n".join(line[:MAX_WIDTH] + "..." * (len(line) > MAX_WIDTH) for line in steady if line))
