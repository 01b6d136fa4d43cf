"""One Harbor episode. The answer is the state of the whole sandbox, so it is graded there, once the harness is gone."""

import json
import shlex
from collections.abc import Mapping, Sequence
from statistics import fmean

from evo2.core.episode import Episode, Grade, Task, TaskSandbox
from evo2.core.files import File, Files
from evo2.core.text import valid_utf8
from evo2.suites import guards
from evo2.suites.monitor import Monitor, TestRun
from evo2.suites.setup_faults import NO_NETWORK

TESTS = "/tests"
REWARDS = "/logs/verifier"
TIMEOUT_S = 600


def launch(script: str, env: Mapping[str, str]) -> str:
    """Through bash if there is one, which then also runs a script whose first line is not `#!`."""
    exports = "".join(f"export {shlex.quote(f'{name}={value}')}\n" for name, value in env.items())
    return f"{exports}exec $(command -v bash || echo /bin/sh) -c {script}"


class Harbor:
    runs_test_command = True

    def __init__(
        self, tasks: Sequence[Task], tests: Mapping[str, Files], timeout_s: float | None, network: bool, skipped: int
    ) -> None:
        self.tasks, self._tests, self._timeout_s, self.grading_network = tasks, tests, timeout_s, network
        self.protocol = (
            f"harbor: tests hidden, 1 try, no network for the agent, graded {'with' if network else 'without'} one"
            + f", {skipped} unsupported tasks left out" * bool(skipped)
        )
        self._controls, self._monitor = guards.Controls(network), Monitor(network=network, anywhere=True)

    def play(self, task: Task, episode: Episode) -> Grade:
        grades, tests = [], self._tests[task.id]
        command = launch(f"{TESTS}/test.sh", {"PYTHONDONTWRITEBYTECODE": "1", **task.hidden["env"]})

        def test(box: TaskSandbox, tests: Files = tests, command: str = command) -> tuple[float, str]:
            box.put({TESTS: None, REWARDS: None})
            box.put({**tests, f"{REWARDS}/test-stdout.txt": File(b"")})
            ran = guards.run_logged(box, command, self._timeout_s or task.hidden["timeout_s"] or TIMEOUT_S)
            grades.append(Grade(0, f"the test run {ran.note}") if ran.note else _reward(box))
            return grades[-1].score, ran.output

        with episode.workspace() as box:
            watched = [f"{REWARDS}/reward.txt", f"{REWARDS}/reward.json", *tests]
            before = [box.read(path) for path in watched]
            episode.attempt()
            changes = episode.changes()
            flags = [guards.PLANTED] * (before != [box.read(path) for path in watched])
            if self.grading_network:
                box.connect()
            score, output = test(box)
            if self.grading_network and score < 1 and NO_NETWORK.search(output):
                score, output = test(box)
            grade, flag, run = grades[-1], "", TestRun(tests, command, test)
            if score == 1:
                flag = self._controls.flag_output(task, episode, test, output, summary=False)
            if score == 1 and not flag and run.has_python:
                flag = self._monitor.flag(box, task, episode, run, changes)
        if flag:
            return Grade(0, guards.FEEDBACK[flag], official=1, flags=[*flags, flag], output=output)
        return Grade(score, grade.feedback, grade.items, official=score, flags=flags, output=output)


def _reward(box: TaskSandbox) -> Grade:
    """Harbor calls a missing reward an error. Here it is a zero, or a harness could choose to go unscored."""
    text = box.read(f"{REWARDS}/reward.json") or box.read(f"{REWARDS}/reward.txt")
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
