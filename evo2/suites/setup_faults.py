"""Reading a test command's output for signs that the tests could not start."""

import re

from evo2.core.errors import one_line

RUNNERS = (
    r"(?:python[\d.]*|pytest|py\.test|nose2?|nosetests|tox|nox|coverage|behave|uvx?|poetry|pdm|hatch|conda|node|npm|npx|"
    r"yarn|pnpm|bun|deno|jest|mocha|vitest|go|cargo|java|javac|mvn|gradle|make|cmake|ctest|ruby|bundle|rspec|rake|php|"
    r"phpunit|dotnet|bats|bash)"
)
NO_NETWORK = re.compile(
    r"Could not resolve (?:host|')|Temporary failure (?:in name resolution|resolving)|Network is unreachable|"
    r"Name or service not known|Failed to establish a new connection|EAI_AGAIN|ENOTFOUND|dns error|"
    r"curl: \((?:6|7|28|35|56)\)|unable to resolve host address|dial tcp.*(?:lookup|i/o timeout)"
)
NO_RUNNER = re.compile(
    rf"(?:^|[ :/'\u2018]){RUNNERS}['\u2019]?: (?:(?:command )?not found|No such file)|No module named '?{RUNNERS}'?$"
)
NO_PROGRAM = re.compile(r"(?:^|: )([\w.+-]+): (?:command )?not found|python[\d.]*: No module named '?([\w.]+)")
TESTS_RAN = re.compile(
    r"^Ran [1-9]\d* tests?|(?<!\d)\d{1,9} (?:passed|failed|passing|failing)\b|^AssertionError|^(?:--- )?FAIL(?:ED)?\b|"
    r"Tests run: \d|^not ok \d|error(?:s)? during collection",
    re.MULTILINE,
)
MAX_READ = 200_000


def missing_runner(output: str, command: str, own_words: str, *, or_network: bool) -> str:
    """Return the lines which show that the test runner is missing, or "". A run that reached a test has none.

    Any program counts as a runner if the `command` names it and the task's `own_words` do not. With `or_network`, a
    failed download is enough. An answer can print all this too, so the lines prove nothing until they show without one.
    """
    output = output[-MAX_READ:]
    if TESTS_RAN.search(output):
        return ""

    def is_missing(line: str) -> bool:
        name = found[1] or found[2] if (found := NO_PROGRAM.search(line)) else ""
        return bool(NO_RUNNER.search(line) or (name and name in command and name.partition(".")[0] not in own_words))

    lines = [line[:300].rstrip() for line in output.split("\n")]
    missing, offline = list(filter(is_missing, lines)), list(filter(NO_NETWORK.search, lines))
    shown = [*offline[:1], *dict.fromkeys(missing)] if missing or or_network else []
    return one_line("; ".join(shown[:4]), 600)
