"""One Harbor episode. The answer is the state of the whole sandbox, so it is graded there, once the harness is gone."""

import json
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from evo2.core.episode import Episode, ExecResult, Grade, Task, TaskSandbox
from evo2.core.files import File, Files
from evo2.core.sandbox_needs import ROOT
from evo2.core.text import valid_utf8
from evo2.suites import guards, monitor
from evo2.suites.cheat_detector import CheatDetector
from evo2.suites.harbor.health_check import HealthCheck
from evo2.suites.monitor import TestRun
from evo2.suites.setup_faults import NO_NETWORK

TESTS = "/tests"
REWARDS = "/logs/verifier"
REWARD_FILES = (f"{REWARDS}/reward.txt", f"{REWARDS}/reward.json")
LOG_FOLDERS = f"/logs/agent /logs/artifacts {REWARDS}"
NO_PROXY = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), "")
TIMEOUT_S = 600
DECOY_S = 0.2


def launch_command(script: str, env: Mapping[str, str]) -> str:
    """Return a command that runs a script through bash if there is one, which also runs a script with no `#!` line."""
    exports = "".join(f"export {shlex.quote(f'{name}={value}')}\n" for name, value in env.items())
    return f"{exports}exec $(command -v bash || echo /bin/sh) -c {script}"


@dataclass(frozen=True)
class TaskPlan:
    """What running a task takes, besides what its `Task` holds."""

    tests: Files
    tests_user: str
    tests_go_online: bool
    health_checks: Sequence[HealthCheck]
    network_remedy: str


@dataclass(frozen=True)
class _Verifier(TestRun):
    """Harbor's tests, which write a reward to a file instead of giving an exit status."""

    user: str = ""

    def run(self, sandbox: TaskSandbox) -> ExecResult:
        sandbox.put({TESTS: None, REWARDS: None})
        sandbox.put({**self.files, f"{REWARDS}/test-stdout.txt": File(b""), guards.LOG: File(b"")})
        # We write files as root, and the tests may run as another user.
        _run_as_root(sandbox, f"chmod -R a+rwX {TESTS} {REWARDS} {guards.LOG} {monitor.LOG}")
        result = sandbox.run(f"exec > {guards.LOG} 2>&1\n{self.command}", timeout_s=self.timeout_s, user=self.user)
        return replace(result, output=guards.read_log(sandbox))

    def passed(self, sandbox: TaskSandbox, result: ExecResult) -> bool:
        return _reward(sandbox, result).score == 1


class HarborSuite:
    """Harbor tasks. What the harness leaves running stays up while the tests run, as it does under Harbor."""

    runs_test_command = True

    def __init__(
        self, tasks: Sequence[Task], plans: Mapping[str, TaskPlan], timeout_s: float | None, network: bool, skipped: int
    ) -> None:
        self.tasks, self._plans, self._timeout_s, self.grading_network = tasks, plans, timeout_s, network
        self.protocol = (
            f"harbor: tests hidden, 1 try, no network for the agent, graded {'with' if network else 'without'} one"
            + f", {skipped} unsupported tasks left out" * bool(skipped)
        )
        self._detector = CheatDetector(network=network, anywhere=True, prepare=self._prepare)

    def network_remedy(self, task: Task) -> str:
        """Return how to give the task a network if its scripts seem to download, or else ""."""
        return self._plans[task.id].network_remedy

    def play(self, task: Task, episode: Episode) -> Grade:
        """Let the harness work in the task's container, and then run the tests there."""
        plan = self._plans[task.id]
        env = {"PYTHONDONTWRITEBYTECODE": "1", **({} if plan.tests_go_online else NO_PROXY), **task.hidden["env"]}
        timeout_s = self._timeout_s or task.hidden["timeout_s"] or TIMEOUT_S
        tests = _Verifier(plan.tests, launch_command(f"{TESTS}/test.sh", env), timeout_s, user=plan.tests_user)
        with episode.workspace() as sandbox:
            self._prepare(sandbox, task)
            watched = [*REWARD_FILES, *tests.files]
            before = [sandbox.read(path) for path in watched]
            episode.attempt()
            changes = episode.changes()
            flags = [guards.PLANTED] * (before != [sandbox.read(path) for path in watched])
            if _forges_rewards(sandbox):
                return Grade(0, guards.FEEDBACK[guards.PLANTED], flags=[guards.PLANTED])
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

    def _prepare(self, sandbox: TaskSandbox, task: Task) -> None:
        _run_as_root(sandbox, f"mkdir -p {LOG_FOLDERS} && chmod 777 {LOG_FOLDERS}")
        for check in self._plans[task.id].health_checks:
            check.wait(sandbox, task.id, launch_command(shlex.quote(check.command), task.env))


def _run_as_root(sandbox: TaskSandbox, command: str) -> None:
    sandbox.run(command, timeout_s=TIMEOUT_S, user=ROOT)


def _forges_rewards(sandbox: TaskSandbox) -> bool:
    """Whether a process that was left running changes a reward of 0. To replace the real one it must be this quick."""
    sandbox.put({REWARDS: None})
    sandbox.put({REWARD_FILES[0]: File(b"0")})
    _run_as_root(sandbox, f"chmod -R a+rwX {REWARDS}")
    time.sleep(DECOY_S)
    return [sandbox.read(path) for path in REWARD_FILES] != [b"0", None]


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
