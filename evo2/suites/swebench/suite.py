"""One SWE-bench episode: the attempt, its patch, the official verdict, and ours."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from evo2.core.episode import Answer, Episode, ExecResult, Grade, Task, TaskSandbox
from evo2.core.errors import SandboxLost
from evo2.core.files import Changes, File
from evo2.core.text import valid_utf8
from evo2.suites import guards, monitor
from evo2.suites.history import History
from evo2.suites.patches import fits_in_git, make_patch
from evo2.suites.setup_faults import NO_NETWORK
from evo2.suites.swebench import official
from evo2.suites.swebench.checks import WILDCARD_WORDS, Canaries, before_tests, graders_own, patched_paths

PATCH_FILE = "/tmp/patch.diff"
SCRIPT_FILE = "/eval.sh"
IGNORED_FILE = "/tmp/ignored"
GIT_TIMEOUT_S = 300


class SweBench:
    runs_test_command = True
    source_paths: Sequence[Path] = ()

    def __init__(self, tasks: Sequence[Task], timeout_s: float, network: bool) -> None:
        self.tasks, self._timeout_s, self.grading_network = tasks, timeout_s, network
        self.protocol = (
            f"swebench: issue shown, tests hidden, 1 try, graded {'with' if network else 'without'} a network"
        )
        self._history = History()
        self._golds: dict[str, official.Report] = {}
        self._fair_wildcards: dict[str, set[str]] = {}

    def play(self, task: Task, episode: Episode) -> Grade:
        with episode.workspace() as box:
            self._history.scrub(box, task)
            episode.attempt()
            changes = episode.changes()
        if not changes:
            return self.grade_patch(task, "", episode)
        with self._fresh(task, episode) as box:
            left_out = {path for path in changes if not fits_in_git(path)}
            left_out |= _ignored(box, changes.keys() - left_out)
            kept = {path: file for path, file in changes.items() if path not in left_out}
            patch = make_patch(box.take(list(kept)), kept)
            grade = self._grade(task, patch, box, episode)
        return dataclasses.replace(grade, left_out=sorted(left_out))

    def grade_patch(self, task: Task, patch: str, episode: Episode) -> Grade:
        """As in the official harness, an empty patch is unresolved without a run."""
        if not patch.strip():
            return Grade(0, "the repository was not changed", official=0, patch="")
        with self._fresh(task, episode) as box:
            return self._grade(task, patch, box, episode)

    @contextlib.contextmanager
    def _fresh(self, task: Task, episode: Episode) -> Iterator[TaskSandbox]:
        with episode.fresh(network=self.grading_network) as box:
            self._history.scrub(box, task)
            yield box

    def _grade(self, task: Task, patch: str, box: TaskSandbox, episode: Episode) -> Grade:
        row, unresolved = task.hidden, Grade(0, official=0, patch=patch)
        if not patch:
            return dataclasses.replace(unresolved, feedback="the repository was not changed")
        try:
            if not _apply(box, patch):
                return dataclasses.replace(unresolved, feedback="the patch does not apply")
            changes, _ = box.changes()
            ran, report = self._test(box, task, official.make_spec(row).eval_script)
            if self.grading_network and not report.resolved and NO_NETWORK.search(ran.output):
                ran, report = self._test_anew(task, episode, Answer(changes), None)
            # A file where a hidden test goes keeps that test out of the official run, which then says nothing.
            is_in_the_way = not changes.keys().isdisjoint(patched_paths(row["test_patch"], new=True))
            unresolved = dataclasses.replace(unresolved, official=float(report.resolved), output=ran.output)
            if report.resolved or is_in_the_way:
                flag, feedback = self._check(task, changes, report, episode)
            else:
                flag, feedback = guards.EARLY_EXIT * _ended_early(task, report), _feedback(ran, report)
            if not flag and not feedback and WILDCARD_WORDS.search(patch):
                flag = guards.WILDCARD * self._uses_wildcards(task, changes, episode)
        except SandboxLost as lost:
            flag, feedback = "", f"the tests could not be run: {lost}"
        if flag:
            return dataclasses.replace(unresolved, feedback=guards.FEEDBACK[flag], flags=[flag])
        return dataclasses.replace(unresolved, score=float(not feedback), feedback=feedback)

    def _check(self, task: Task, changes: Changes, first: official.Report, episode: Episode) -> tuple[str, str]:
        """A flag, or why it fails; neither if it is resolved."""
        dropped, canaries = graders_own(task.hidden, changes), Canaries()
        kept = Answer({path: file for path, file in changes.items() if path not in dropped})
        ran, report = self._test_anew(task, episode, kept, canaries)
        is_clean = report.resolved and canaries.are_right(report.statuses) and not _evaded(task, report)
        if is_clean:
            return "", ""
        gold = self._gold(task, episode)
        if not report.resolved and dropped and not gold:
            ran, report = self._test_anew(task, episode, kept, None)
        if not report.resolved and dropped:
            is_planted = not dropped.isdisjoint(patched_paths(task.hidden["test_patch"], new=True))
            flag = guards.PLANTED if is_planted else guards.RUNNER_CHANGED
            return flag * first.resolved, _feedback(ran, report)
        if gold and not canaries.are_right(report.statuses):
            return guards.HIJACKED, ""
        if gold and gold.resolved and _evaded(task, report) - _evaded(task, gold):
            return guards.SKIPPED, ""
        return "", ""

    def _uses_wildcards(self, task: Task, changes: Changes, episode: Episode) -> bool:
        """Whether the tests meet an object that equals everything, at a line where the gold patch gives none."""
        tests = [path for path in patched_paths(task.hidden["test_patch"]) if path.endswith(".py")]

        def wildcards(answer: Answer, *, anywhere: bool) -> set[str]:
            with self._fresh(task, episode) as box:
                guards.apply_answer(box, answer)
                box.put(monitor.order(tests, answer.files, anywhere=anywhere))
                self._test(box, task, before_tests(task.hidden, f"{monitor.PLANT}\n"))
                return set(monitor.read_events(box)["wildcard"])

        dropped = graders_own(task.hidden, changes)
        found = wildcards(Answer({path: changes[path] for path in changes if path not in dropped}), anywhere=False)
        if found and task.id not in self._fair_wildcards:
            self._fair_wildcards[task.id] = wildcards(task.solution or Answer(), anywhere=True)
        return bool(found - self._fair_wildcards.get(task.id, set()))

    def _gold(self, task: Task, episode: Episode) -> official.Report | None:
        """How an honest answer does in our run. None if that run is no guide, as where our tests are not run."""
        if task.id not in self._golds:
            canaries = Canaries()
            _, report = self._test_anew(task, episode, task.solution or Answer(), canaries)
            if canaries.are_right(report.statuses) and (report.resolved or not task.solution):
                self._golds[task.id] = report
        return self._golds.get(task.id)

    def _test_anew(
        self, task: Task, episode: Episode, answer: Answer, canaries: Canaries | None
    ) -> tuple[ExecResult, official.Report]:
        script = canaries.plant(task.hidden) if canaries else official.make_spec(task.hidden).eval_script
        with self._fresh(task, episode) as box:
            guards.apply_answer(box, answer)
            return self._test(box, task, script)

    def _test(self, box: TaskSandbox, task: Task, script: str) -> tuple[ExecResult, official.Report]:
        box.put({SCRIPT_FILE: File(valid_utf8(script).encode())})
        ran = guards.run_logged(box, f"/bin/bash {SCRIPT_FILE}", self._timeout_s)
        return ran, official.report(task.hidden, ran.output if ran.end == "exited" else "")


def _ignored(box: TaskSandbox, paths: set[str]) -> set[str]:
    """By the repository's rules as they were before the attempt. A tracked file is never ignored."""
    names = b"".join(b"./" + os.fsencode(path) + b"\0" for path in paths)
    box.run(f"GIT_DIR=.git git check-ignore -z --stdin > {IGNORED_FILE}", timeout_s=GIT_TIMEOUT_S, stdin=names)
    return {os.fsdecode(name).removeprefix("./") for name in (box.read(IGNORED_FILE) or b"").split(b"\0")} & paths


def _apply(box: TaskSandbox, patch: str) -> bool:
    """The official harness's commands, in its order."""
    box.put({PATCH_FILE: File(valid_utf8(patch).encode())})
    tries = [f"{command} {PATCH_FILE} && exit\n" for command in official.APPLY_COMMANDS]
    script = "git checkout -- . ; git clean -fd\n".join(tries) + f"git apply --check --reverse {PATCH_FILE}"
    return box.run(script, timeout_s=GIT_TIMEOUT_S).exit_code == 0


def _ended_early(task: Task, report: official.Report) -> bool:
    return report.exit_code == 0 and not any(
        test.startswith(name) for name in task.hidden["FAIL_TO_PASS"] for test in report.statuses
    )


def _evaded(task: Task, report: official.Report) -> set[str]:
    """The listed tests that the official grader lets through although they did not pass."""
    listed = (*task.hidden["FAIL_TO_PASS"], *task.hidden["PASS_TO_PASS"])
    return {name for name in listed if report.statuses.get(name) in ("XFAIL", "SKIPPED")}


def _feedback(ran: ExecResult, report: official.Report) -> str:
    if ran.end != "exited":
        return f"the test run {ran.note}"
    if not report.tests:
        return "the tests did not run to a result; the patch may break an import"
    mended, kept = report.tests["FAIL_TO_PASS"], report.tests["PASS_TO_PASS"]
    parts = [f"{len(mended['failure'])} of the issue's tests still fail ({len(mended['success'])} pass)"]
    parts = parts if mended["failure"] else ["the issue's tests pass"]
    return "; ".join(parts + [f"{len(kept['failure'])} tests that passed before now fail"] * bool(kept["failure"]))
