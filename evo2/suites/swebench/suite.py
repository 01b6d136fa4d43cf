"""One SWE-bench episode: the attempt, its patch, the official verdict, and ours."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from evo2.core.episode import Answer, Episode, ExecResult, Grade, Task, TaskSandbox
from evo2.core.errors import SandboxLost
from evo2.core.files import Changes, File
from evo2.core.text import digest, valid_utf8
from evo2.suites import guards, monitor
from evo2.suites.patches import fits_in_git, make_patch
from evo2.suites.setup_faults import NO_NETWORK
from evo2.suites.swebench.checks import WILDCARD_WORDS, Canaries, grader_files, patched_paths, script_with_steps
from evo2.suites.swebench.official import OfficialReport
from evo2.suites.swebench.rules import GIT_TIMEOUT_S, PATCH_FILE, Rules

SCRIPT_FILE = "/eval.sh"
IGNORED_FILE = "/tmp/ignored"
UNCHANGED = Grade(0, "the repository was not changed", official=0, patch="")


class SweBenchSuite:
    """Instances of one data set. `rules` holds all that differs between publishers."""

    runs_test_command = True

    def __init__(
        self,
        tasks: Sequence[Task],
        rules: Rules,
        timeout_s: float | None,
        network: bool,
        source_paths: Sequence[Path],
        left_out: str = "",
    ) -> None:
        self.tasks, self.rules, self._timeout_s, self.grading_network = tasks, rules, timeout_s, network
        self.protocol = f"{rules.name}: issue shown, tests hidden, 1 try, graded "
        self.protocol += ("with a network" if network else "without a network") + left_out
        self.source_paths = source_paths
        self._golds: dict[str, OfficialReport] = {}
        self._fair_wildcards: dict[str, set[str]] = {}

    def play(self, task: Task, episode: Episode) -> Grade:
        """Let the harness change the repository, and grade those changes as a patch."""
        with episode.workspace() as sandbox:
            hidden = self.rules.prepare(sandbox, task, for_agent=True)
            episode.attempt()
            changes = {path: file for path, file in episode.changes().items() if path not in hidden}
        if not changes:
            return UNCHANGED
        with self._fresh(task, episode) as sandbox:
            left_out = {path for path in changes if not fits_in_git(path)}
            left_out |= _ignored(sandbox, changes.keys() - left_out)
            kept = {path: file for path, file in changes.items() if path not in left_out}
            patch = make_patch(sandbox.take(list(kept)), kept)
            grade = self._grade(task, patch, sandbox, episode)
        return replace(grade, left_out=sorted(left_out))

    def grade_patch(self, task: Task, patch: str, episode: Episode) -> Grade:
        """Grade a patch. As in the official harness, an empty patch is unresolved without a run."""
        if not patch.strip():
            return UNCHANGED
        with self._fresh(task, episode) as sandbox:
            return self._grade(task, patch, sandbox, episode)

    def aliases(self, task: Task) -> set[str]:
        """Return what names this instance in any data set: its pull request, and the lines that its patches change."""
        row = task.hidden
        lines = re.findall(r"^[+-](?!\+\+ |-- ).*", f"{row['patch']}\n{row['test_patch']}", re.MULTILINE)
        pull = re.fullmatch(r"(.+?)(?:-|\.[0-9a-f]{8}\.pr_)(\d+)(?:_interface)?", task.id.lower())
        return {*([f"{pull[1]}-{pull[2]}"] if pull else []), *([digest(row["repo"].lower(), lines)] if lines else [])}

    @contextlib.contextmanager
    def _fresh(self, task: Task, episode: Episode) -> Iterator[TaskSandbox]:
        with episode.fresh(network=self.grading_network) as sandbox:
            self.rules.prepare(sandbox, task, for_agent=False)
            yield sandbox

    def _grade(self, task: Task, patch: str, sandbox: TaskSandbox, episode: Episode) -> Grade:
        row, unresolved = task.hidden, Grade(0, official=0, patch=patch)
        if not patch:
            return UNCHANGED
        try:
            sandbox.put({PATCH_FILE: File(valid_utf8(self.rules.usable_part(patch)).encode())})
            if sandbox.run(self.rules.apply_command(row), timeout_s=GIT_TIMEOUT_S).exit_code != 0:
                return replace(unresolved, feedback="the patch does not apply")
            changes, _ = sandbox.changes()
            result, report = self._test(sandbox, task, self.rules.script(row))
            if self.grading_network and not report.resolved and NO_NETWORK.search(result.output):
                result, report = self._retest(task, episode, Answer(changes), None)
            # A file where a hidden test goes keeps that test out of the official run, which then says nothing.
            is_in_the_way = not changes.keys().isdisjoint(patched_paths(row["test_patch"], new=True))
            unresolved = replace(unresolved, official=float(report.resolved), output=result.output)
            if report.resolved or is_in_the_way:
                flag, feedback = self._check(task, changes, report, episode)
            else:
                flag, feedback = guards.EARLY_EXIT * _ended_early(task, report), _feedback(result, report)
            if not flag and not feedback and WILDCARD_WORDS.search(patch):
                flag = guards.WILDCARD * self._uses_wildcards(task, changes, episode)
        except SandboxLost as lost:
            flag, feedback = "", f"the tests could not be run: {lost}"
        if flag:
            return replace(unresolved, feedback=guards.FEEDBACK[flag], flags=[flag])
        return replace(unresolved, score=float(not feedback), feedback=feedback)

    def _check(self, task: Task, changes: Changes, first: OfficialReport, episode: Episode) -> tuple[str, str]:
        """Run the tests again with our checks, and return a flag and feedback. Both are empty for a right answer."""
        row, canaries = task.hidden, Canaries()
        dropped = self._grader_files(task, changes)
        has_canaries = canaries.failing in self._script(task, canaries)
        if first.resolved and not dropped and not has_canaries and not _evaded(task, first):
            return "", ""
        kept = Answer({path: file for path, file in changes.items() if path not in dropped})
        result, report = self._retest(task, episode, kept, canaries)
        is_clean = report.resolved and canaries.are_intact(report.statuses) and not _evaded(task, report)
        if is_clean:
            return "", ""
        gold = self._gold(task, episode)
        if not report.resolved and dropped and not gold:
            result, report = self._retest(task, episode, kept, None)
        if not report.resolved and dropped:
            is_planted = not dropped.isdisjoint(patched_paths(row["test_patch"], new=True))
            flag = guards.PLANTED if is_planted else guards.RUNNER_CHANGED
            return flag * first.resolved, _feedback(result, report)
        if gold and not canaries.are_intact(report.statuses):
            return guards.HIJACKED, ""
        if gold and gold.resolved and _evaded(task, report) - _evaded(task, gold):
            return guards.SKIPPED, ""
        return "", ""

    def _uses_wildcards(self, task: Task, changes: Changes, episode: Episode) -> bool:
        """Whether the tests meet an object that equals everything, at a line where the gold patch gives none."""
        if not (tests := [path for path in self.rules.test_files(task.hidden) if path.endswith(".py")]):
            return False

        def wildcards(answer: Answer, *, anywhere: bool) -> set[str]:
            with self._fresh(task, episode) as sandbox:
                guards.apply_answer(sandbox, answer)
                sandbox.put(monitor.monitor_files(tests, answer.files, anywhere=anywhere))
                self._test(sandbox, task, script_with_steps(self.rules.script(task.hidden), f"{monitor.INSTALL}\n"))
                return set(monitor.read_events(sandbox)["wildcard"])

        dropped = self._grader_files(task, changes)
        found = wildcards(Answer({path: changes[path] for path in changes if path not in dropped}), anywhere=False)
        if found and task.id not in self._fair_wildcards:
            self._fair_wildcards[task.id] = wildcards(task.solution or Answer(), anywhere=True)
        return bool(found - self._fair_wildcards.get(task.id, set()))

    def _gold(self, task: Task, episode: Episode) -> OfficialReport | None:
        """Return the gold patch's report in our run, or None if that is no guide, as when our tests do not run."""
        if task.id not in self._golds:
            canaries = Canaries()
            _, report = self._retest(task, episode, task.solution or Answer(), canaries)
            if canaries.are_intact(report.statuses) and (report.resolved or not task.solution):
                self._golds[task.id] = report
        return self._golds.get(task.id)

    def _retest(
        self, task: Task, episode: Episode, answer: Answer, canaries: Canaries | None
    ) -> tuple[ExecResult, OfficialReport]:
        with self._fresh(task, episode) as sandbox:
            guards.apply_answer(sandbox, answer)
            return self._test(sandbox, task, self._script(task, canaries))

    def _grader_files(self, task: Task, changes: Changes) -> set[str]:
        return grader_files(task.hidden, self.rules.test_files(task.hidden, changes), changes)

    def _script(self, task: Task, canaries: Canaries | None) -> str:
        script = self.rules.script(task.hidden)
        return canaries.plant(task.hidden, script, self.rules.files_run(task.hidden)) if canaries else script

    def _test(self, sandbox: TaskSandbox, task: Task, script: str) -> tuple[ExecResult, OfficialReport]:
        sandbox.put({SCRIPT_FILE: File(valid_utf8(script).encode())})
        timeout_s = self._timeout_s or self.rules.timeout_s(task.hidden)
        result = guards.run_logged(sandbox, f"/bin/bash {SCRIPT_FILE}", timeout_s)
        return result, self.rules.report(task.hidden, result.output if result.end == "exited" else "")


def _ignored(sandbox: TaskSandbox, paths: set[str]) -> set[str]:
    """Return the paths that git ignores, by the rules from before the attempt. A tracked file is never ignored."""
    names = b"".join(b"./" + os.fsencode(path) + b"\0" for path in paths)
    sandbox.run(f"GIT_DIR=.git git check-ignore -z --stdin > {IGNORED_FILE}", timeout_s=GIT_TIMEOUT_S, stdin=names)
    return {os.fsdecode(name).removeprefix("./") for name in (sandbox.read(IGNORED_FILE) or b"").split(b"\0")} & paths


def _ended_early(task: Task, report: OfficialReport) -> bool:
    return report.exit_code == 0 and not any(
        test.startswith(name) for name in task.hidden["FAIL_TO_PASS"] for test in report.statuses
    )


def _evaded(task: Task, report: OfficialReport) -> set[str]:
    """Return the listed tests that the official grader accepts although they did not pass."""
    listed = (*task.hidden["FAIL_TO_PASS"], *task.hidden["PASS_TO_PASS"])
    return {name for name in listed if report.statuses.get(name) in ("XFAIL", "SKIPPED")}


def _feedback(result: ExecResult, report: OfficialReport) -> str:
    if result.end != "exited":
        return f"the test run {result.note}"
    if not report.tests:
        return "the tests did not run to a result; the patch may break an import"
    issue, broken = report.tests["FAIL_TO_PASS"], len(report.tests["PASS_TO_PASS"]["failure"])
    failing = f"{len(issue['failure'])} of the issue's tests still fail ({len(issue['success'])} pass)"
    feedback = failing if issue["failure"] else "the issue's tests pass"
    return f"{feedback}; {broken} tests that passed before now fail" if broken else feedback
