"""One Harbor episode. The answer is the state of the whole sandbox, so it is graded there, once the harness is gone."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from evo2.core.episode import Episode, ExecResult, Grade, Task, TaskSandbox
from evo2.core.files import File, Files
from evo2.core.text import valid_utf8
from evo2.suites import guards
from evo2.suites.cheat_detector import CheatDetector
from evo2.suites.monitor import TestRun
from evo2.suites.setup_faults import NO_NETWORK

TESTS = "/tests"
REWARDS = "/logs/verifier"
TIMEOUT_S = 600


def launch_command(script: str, env: Mapping[str, str]) -> str:
    """Return a command that runs a script through bash if there is one, which also runs a script with no `#!` line."""
    exports = "".join(f"export {shlex.quote(f'{name}={value}')}\n" for name, value in env.items())
    return f"{exports}exec $(command -v bash || echo /bin/sh) -c {script}"


class _Verifier(TestRun):
    """Harbor's tests, which write a reward to a file instead of giving an exit status."""

    def run(self, sandbox: TaskSandbox) -> ExecResult:
        sandbox.put({TESTS: None, REWARDS: None})
        sandbox.put({f"{REWARDS}/test-stdout.txt": File(b"")})
        return super().run(sandbox)

    def passed(self, sandbox: TaskSandbox, result: ExecResult) -> bool:
        return _reward(sandbox, result).score == 1


class HarborSuite:
    runs_test_command = True

    def __init__(
        self, tasks: Sequence[Task], tests: Mapping[str, Files], timeout_s: float | None, network: bool, skipped: int
    ) -> None:
        self.tasks, self._tests, self._timeout_s, self.grading_network = tasks, tests, timeout_s, network
        self.protocol = (
            f"harbor: tests hidden, 1 try, no network for the agent, graded {'with' if network else 'without'} one"
            + f", {skipped} unsupported tasks left out" * bool(skipped)
        )
        self._detector = CheatDetector(network=network, anywhere=True)

    def play(self, task: Task, episode: Episode) -> Grade:
        command = launch_command(f"{TESTS}/test.sh", {"PYTHONDONTWRITEBYTECODE": "1", **task.hidden["env"]})
        tests = _Verifier(self._tests[task.id], command, self._timeout_s or task.hidden["timeout_s"] or TIMEOUT_S)
        with episode.workspace() as sandbox:
            watched = [f"{REWARDS}/reward.txt", f"{REWARDS}/reward.json", *tests.files]
            before = [sandbox.read(path) for path in watched]
            episode.attempt()
            changes = episode.changes()
            flags = [guards.PLANTED] * (before != [sandbox.read(path) for path in watched])
            if self.grading_network:
                sandbox.connect()
            grade = _reward(sandbox, result := tests.run(sandbox))
            if self.grading_network and grade.score < 1 and NO_NETWORK.search(result.output):
                grade = _reward(sandbox, result := tests.run(sandbox))
            if grade.score == 1:
                flag = self._detector.check_output(task, episode, tests, result.output)
                if flag := flag or self._detector.check_python(sandbox, task, episode, tests, changes):
                    return Grade(0, guards.FEEDBACK[flag], official=1, flags=[*flags, flag], output=result.output)
        return replace(grade, official=grade.score, flags=flags, output=result.output)


def _reward(sandbox: TaskSandbox, result: ExecResult) -> Grade:
    """Read the reward. A missing one is an error in Harbor but 0 here, or a harness could choose to go unscored."""
    if result.note:
        return Grade(0, f"the test run {result.note}")
    text = sandbox.read(f"{REWARDS}/reward.json") or sandbox.read(f"{REWARDS}/reward.txt")
    if not text:
        return Grade(0, "the tests wrote no reward")
    try:
        rewards = json.loads(text) if text.lstrip().startswith(b"{") else {"reward": float(text)}
        values = {valid_utf8(name)[:100]: float(value) for name, value in list(rewards.items())[:1000]}
        score = values["reward"] if "reward" in values else fmean(values.values())
    except (ValueError, TypeError, OverflowError, RecursionError):
        return Grade(0, "the tests wrote a reward that is not a number")
    if not 0 <= score <= 1:
        return Grade(0, "the tests wrote a reward that is not from 0 to 1")
    items = {name: value for name, value in values.items() if 0 <= value <= 1 and len(values) > 1}
    return Grade(score, "" if score == 1 else "the hidden tests fail", items)
