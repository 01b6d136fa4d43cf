"""Tasks from commits: the tests that a commit brings fail on its parent, and pass with the rest of the commit."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from evo2.core.files import Changes, File, unified_diff
from evo2.core.text import digest
from evo2.suites import guards
from evo2.suites.mining import instructions
from evo2.suites.mining.context import CandidateDropped, MiningContext, TaskCandidate, TaskDraft, is_source, is_test
from evo2.suites.mining.mutators import functions
from evo2.suites.mining.test_runs import Baseline, SuiteRun, file_of, pytest_command, run_tests
from evo2.suites.repository.content import added_lines
from evo2.suites.repository.git_repository import BlobChanges

HUNK = re.compile(r"^@@ -\d+(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
DISTINCTIVE_LINE = re.compile(r"^[+-](?![+-]{2} )[ \t]*(\S.{15,}?)\s*$", re.MULTILINE)
PYTEST_FILE = re.compile(r"(^|/)(test[^/]*|[^/]*_test)\.py$")
MAX_FILES = 100


@dataclass(frozen=True)
class FixCommit:
    sha: str
    parent: str
    subject: str
    changed: BlobChanges
    tests: list[str]
    """The test files and runner files that the commit adds or changes."""
    sources: list[str]


def usable_commits(context: MiningContext) -> Iterator[FixCommit]:
    """Yield the commits that change both source and tests, newest first. A merge counts if none of its commits does."""
    repository, limit = context.repository, f"--max-count={context.options.max_commits}"
    for line in repository.git("rev-list", "--parents", limit, context.commit, "--").splitlines():
        sha, *parents = line.split()
        if not parents or not (commit := _commit(context, sha, parents[0], sha)):
            continue
        if len(parents) == 1:
            yield commit
            continue
        merged = repository.git("rev-list", "--parents", "--no-merges", "--reverse", f"{parents[0]}..{sha}", "--")
        pairs = [each.split() for each in merged.splitlines() if " " in each]
        if pairs and not any(_commit(context, own, parent, own) for own, parent in pairs):
            yield from filter(None, [_commit(context, sha, parents[0], pairs[0][0])])


def _commit(context: MiningContext, sha: str, parent: str, described_by: str) -> FixCommit | None:
    changed, uses_make = context.repository.changed(parent, sha), "make" in context.options.test.split()
    runner = {path for path in changed if guards.is_runner_file(path) or (uses_make and path == "Makefile")}
    tests = [path for path, (_, new) in changed.items() if new and (is_test(path) or path in runner)]
    sources = [path for path in changed if is_source(path) and path not in runner]
    if not sources or not any(map(is_test, tests)) or len(changed) > MAX_FILES or not "".join(changed).isprintable():
        return None
    message = context.repository.git("rev-list", "--format=%s", "--encoding=UTF-8", "-1", described_by, "--")
    return FixCommit(sha, parent, message.partition("\n")[2].strip(), changed, tests, sources)


class HistoryMiner:
    def __init__(self, context: MiningContext, baseline: Baseline) -> None:
        self._context, self._baseline, self._repository = context, baseline, context.repository

    def candidates(self) -> Iterator[TaskCandidate]:
        for commit in usable_commits(self._context):
            name = f"{self._context.name}-{commit.sha[:10]}"
            yield name, functools.partial(self._make, name, commit)

    def _make(self, name: str, commit: FixCommit) -> TaskDraft:
        context = self._context
        versions = {path: (old, new) for path, old, new in self._repository.read_versions(commit.changed)}
        subjects = self._subjects(commit, versions)
        tests = {path: versions[path][1] for path in commit.tests}
        # A test that the commit deletes stays, since an agent could not know to delete it.
        fix = {path: new for path, (_, new) in versions.items() if not is_test(path)}
        modules = [path for path in commit.tests if PYTEST_FILE.search(path)] if self._baseline.passing else []
        command = pytest_command(context.options.test, self._baseline.paths, modules) if modules else None
        command = command or context.options.test

        before = self._run(commit, tests, command)
        if before.passed:
            raise CandidateDropped("the tests pass without the fix")
        after = self._run(commit, fix | tests, command)
        broken = set(before.named("failed", "error"))
        fixed = [test for test in after.named("passed") if broken & {test, file_of(test)}]
        if not after.passed and not fixed:
            raise CandidateDropped("the tests fail with the fix too")
        if fixed:
            failing = after.named("failed", "error")
            command = pytest_command(command, failing, [], failing)
            failure = instructions.failures_of(before, fixed)
        else:
            failure = instructions.failure_in(before.result.output)

        secrets = [line for path in commit.sources for line in added_lines(*versions[path])]
        subject = instructions.subject_of(commit.subject, secrets) if context.options.instructions != "test" else ""
        row = context.row(
            id=name,
            instruction=instructions.for_commit(subject, failure),
            command=command,
            commit=commit.parent,
            solution_commit=commit.sha,
            test_files=commit.tests,
            kind="history",
        )
        old_tests = {path: old for path in tests if (old := versions[path][0])}
        prompt = instructions.prompt(subject, unified_diff(old_tests, tests), failure)
        # Where a file could not even be imported, its old tests are fixed too, and say nothing of the commit.
        return TaskDraft(row, [*subjects, *(test for test in fixed if test in broken)], prompt, checks=2)

    def _run(self, commit: FixCommit, changes: Changes, command: str) -> SuiteRun:
        with self._context.checkout(commit.parent) as sandbox:
            sandbox.put(changes)
            # The newest tests took `seconds`. Older ones that take far longer are hanging.
            limit_s = min(self._context.options.timeout_s, 30 + 5 * self._baseline.seconds)
            run = run_tests(self._context, sandbox, command, timeout_s=limit_s)
        if run.result.end != "exited":
            raise CandidateDropped("the tests hang or run out of memory")
        return run

    def _subjects(self, commit: FixCommit, versions: dict[str, tuple[File | None, File | None]]) -> list[str]:
        """Name the lines that a commit adds or removes, which a follow-up shares, and the functions that it changes."""
        names, size = set[str](), 0
        for path in commit.sources:
            diff = self._repository.git("diff-tree", "-p", "-U0", commit.parent, commit.sha, "--", f":(literal){path}")
            new = versions[path][1] if path.endswith(".py") else None
            defined = functions(path, new.data) if new else []
            for removed, start, added in HUNK.findall(diff):
                size += int(removed or 1) + int(added or 1)
                lines = range(int(start), int(start) + max(1, int(added or 1)))
                own = [each.name for each in defined if each.body.start < lines.stop and lines.start < each.body.stop]
                names.update(f"{path}:{name}" for name in own)
            if size > self._context.options.max_lines:
                raise CandidateDropped("the commit changes more lines than --max-lines")
            for line in DISTINCTIVE_LINE.findall(diff):
                # A line that the file has several times, such as a common check, relates nothing.
                if all(file.data.count(os.fsencode(line)) <= 1 for file in versions[path] if file):
                    names.add(digest(path, line)[:12])
        return sorted(names)
