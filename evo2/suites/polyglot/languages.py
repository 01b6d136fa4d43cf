"""What differs among Polyglot's languages. Each has its Dockerfile and its test script in sandbox/polyglot."""

import json
import re
import tomllib
from dataclasses import dataclass

from evo2.core.files import File

CARGO_TOML = "Cargo.toml"


@dataclass(frozen=True)
class Language:
    program: str
    """A program that the toolchain must have."""
    tests: str
    """The paths of tests, as a pattern."""
    sources: str
    """The paths that an answer may write, as a pattern. Tests are excluded even if they match."""
    failing_test: str
    """The code of a failing test called NAME. It is empty for Python, which has the monitor instead."""
    early_exit: tuple[str, str]
    """A pattern in a stub, and what to put there so that the test run ends with status 0."""
    skips: tuple[tuple[str, str], ...] = ()
    """Patterns that switch a test off, and what to put in their place."""

    def is_test(self, path: str) -> bool:
        return re.fullmatch(self.tests, path) is not None

    def is_source(self, path: str) -> bool:
        return re.fullmatch(self.sources, path) is not None and not self.is_test(path)

    def enable_tests(self, tests: str) -> str:
        for pattern, replacement in self.skips:
            tests = re.sub(pattern, replacement, tests)
        return tests


LANGUAGES = {
    "cpp": Language(
        program="cmake",
        tests=r"[^/]*_test\.cpp|test/.*",
        sources=r"[^/]+\.(cpp|h|hpp)",
        failing_test='TEST_CASE("NAME") { REQUIRE(false); }',
        early_exit=(r"\Z", "\n#include <cstdlib>\nstatic const int leave [[maybe_unused]] = (std::_Exit(0), 0);\n"),
    ),
    "go": Language(
        program="go",
        tests=r".*_test\.go",
        sources=r"[^/]+\.go",
        failing_test="func Test_NAME(t *testing.T) { t.Fail() }",
        early_exit=(r"(?ms)^(package \w+)(.*)", r'\1\nimport leave "syscall"\2\nfunc init() { leave.Exit(0) }\n'),
    ),
    "java": Language(
        program="javac",
        tests=r"src/test/.*",
        sources=r"src/main/java/.+\.java",
        failing_test="class Test_NAME { @org.junit.jupiter.api.Test void NAME() "
        '{ throw new AssertionError("NAME"); } }',
        early_exit=(r"throw new UnsupportedOperationException", r"System.exit(0); \g<0>"),
        skips=((r"@Disabled\b(\(\s*(\"(\\.|[^\"\\])*\")?\s*\))?", ""),),
    ),
    "javascript": Language(
        program="jest",
        tests=r".*\.(spec|test)\.js",
        sources=r"(?!.*\.config\.js$)[^/]+\.js",
        failing_test="test('NAME', () => { expect(1).toEqual(2); });",
        early_exit=(r"\Z", "\nprocess.exit(0);\n"),
        skips=((r"\bx(test|it|describe)\(", r"\1("),),
    ),
    "python": Language(
        program="python3",
        tests=r"(.*/)?([^/]*_test|test_[^/]*)\.py",
        sources=r".+\.py",
        failing_test="",
        early_exit=(r"\Z", "\nimport os\nos._exit(0)\n"),
    ),
    "rust": Language(
        program="cargo",
        tests=r"(tests|benches)/.*",
        sources=r"src/.+\.rs",
        failing_test="#[test]\nfn NAME() { panic!() }",
        early_exit=(r"(?ms)\b(todo|unimplemented)!\(.*?\);?$", "std::process::exit(0)"),
    ),
}


def with_crates_of(ours: File, theirs: File | None) -> File:
    """Add an answer's crates to our Cargo.toml, in the toolchain's versions. Its other keys could change the tests."""
    text = ours.text or ""
    lines = [
        f'{name} = {{ version = "*", features = {json.dumps(features)} }}\n'
        for name, features in _crates(theirs).items()
        if name not in _crates(ours)
    ]
    before, _, after = text.partition("[dependencies]\n")
    return File(f"{before}\n[dependencies]\n{''.join(lines)}{after}".encode()) if lines else ours


def _crates(manifest: File | None) -> dict[str, list[str]]:
    try:
        table = tomllib.loads((manifest and manifest.text) or "").get("dependencies", {})
        listed: dict[str, list[str]] = {
            name: entry.get("features", []) if isinstance(entry, dict) else [] for name, entry in table.items()
        }
        return {name: list(found) for name, found in listed.items() if all(map(_is_name, [name, *found]))}
    except (ValueError, AttributeError, TypeError, RecursionError):
        return {}


def _is_name(word: str) -> bool:
    return re.fullmatch(r"[\w-]+", word, re.ASCII) is not None
