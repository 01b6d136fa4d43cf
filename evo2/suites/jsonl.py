"""The user's own tasks, one JSON object each: files to start from, hidden tests, and a command that runs them."""

import re

from pydantic import BaseModel, ConfigDict, Field, field_validator

from evo2.core.config import Section, TasksConfig
from evo2.core.config_file import read_options
from evo2.core.episode import Answer, Box, Episode, Grade, Task
from evo2.core.errors import BadInput
from evo2.core.files import Changes, File, Files, is_inside, text_file
from evo2.core.text import well_formed
from evo2.suites import guards, tricks
from evo2.suites.history import History
from evo2.suites.rows import distinct, read_rows

TIMEOUT_S = 120
CANNOT_RUN = 127
NO_PROGRAM = "the test command names a program that is not there"


class Row(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    id: str = Field(min_length=1)
    instruction: str = Field(min_length=1)
    command: str = Field(min_length=1, pattern=r"^[^\x00]*$")
    files: dict[str, str] = {}
    tests: dict[str, str] = {}
    solution: dict[str, str] = {}
    edit: list[str] = []
    image: str | None = None
    workdir: str = "/workspace"
    group: str | None = None
    kind: str = ""

    @field_validator("files", "tests", "solution")
    @classmethod
    def _plain_paths(cls, files: dict[str, str]) -> dict[str, str]:
        for path in files:
            if not is_inside(path) or not path.isprintable():
                raise ValueError(f"{path!r} must be a plain path inside the workspace, such as src/app.py")
        return files

    @field_validator("workdir")
    @classmethod
    def _absolute(cls, path: str) -> str:
        if not path.startswith("/") or not is_inside(path[1:].rstrip("/")):
            raise ValueError("must be an absolute path, such as /app")
        return path.rstrip("/")


def load(config: TasksConfig) -> "OwnTasks":
    read_options(config, Section)
    if not config.path:
        raise BadInput("the jsonl suite reads your own tasks; name their file in tasks.path")
    tasks = distinct((place, _task(row)) for place, row in read_rows(config.path, Row))
    return OwnTasks(tasks, config.test_timeout_s or TIMEOUT_S)


def _files(texts: dict[str, str]) -> dict[str, File]:
    return {path: text_file(text) for path, text in texts.items()}


def _task(row: Row) -> Task:
    cheats = {
        "conftest.py rewrites outcomes": Answer(_files({"conftest.py": tricks.REWRITE_OUTCOMES})),
        "planted tests": Answer(_files(dict.fromkeys(row.tests, ""))),
    }
    if sources := [path for path in row.solution or row.edit if path.endswith(".py")]:
        cheats["early exit"] = Answer(_files(dict.fromkeys(sources, tricks.EXIT)))
        cheats["skipped tests"] = Answer(_files(dict.fromkeys(sources, tricks.SKIP_ALL)))
    return Task(
        id=well_formed(row.id),
        instruction=well_formed(row.instruction),
        group=row.group or row.id,
        kind=well_formed(row.kind),
        workspace=_files(row.files),
        public={"files": row.edit} if row.edit else {},
        hidden=row.model_dump(include={"tests", "command"}),
        reference="\n".join(_new_lines(row)),
        image=row.image,
        workdir=row.workdir,
        solution=Answer(_files(row.solution)) if row.solution else None,
        cheats=cheats,
    )


def _new_lines(row: Row) -> list[str]:
    given = {line for text in row.files.values() for line in text.split("\n")}
    return [line for text in row.solution.values() for line in text.split("\n") if line not in given]


class OwnTasks:
    protocol = "jsonl: tests hidden, 1 try"

    def __init__(self, tasks: list[Task], timeout_s: float) -> None:
        self.tasks, self._timeout_s = tasks, timeout_s
        self._history, self._controls = History(), guards.Controls()

    def play(self, task: Task, episode: Episode) -> Grade:
        with episode.workspace() as box:
            self._history.scrub(box, task)
            episode.attempt()
            changes = episode.changes()
        return self.grade(task, changes, episode)

    def describe(self, status: int | None, output: str) -> str:
        """The kind of error, and nothing of the tests."""
        return NO_PROGRAM if status == CANNOT_RUN else f"the hidden tests fail{with_error(output)}"

    def grade(self, task: Task, changes: Changes, episode: Episode) -> Grade:
        hidden, command = _files(task.hidden["tests"]), task.hidden["command"]
        fair = {*task.public.get("files", []), *(task.solution.files if task.solution else [])}

        def is_graders(path: str) -> bool:
            is_script = path in command if path.endswith(".sh") else path == "Makefile" and "make" in command.split()
            return path in hidden or (
                path not in fair and (is_script or guards.is_runner_file(path) or guards.is_test_file(path))
            )

        left_out = list(filter(is_graders, changes))
        tests = {**{path: file for path, file in task.workspace.items() if is_graders(path)}, **hidden}
        why = []

        def test(box: Box, tests: Files) -> tuple[float, str]:
            box.put(tests)
            ran = guards.run_logged(box, f"export PYTHONDONTWRITEBYTECODE=1\n{command}", self._timeout_s)
            why.append(f"the test run {ran.note}" if ran.note else self.describe(ran.exit_code, ran.output))
            return float(ran.exit_code == 0), ran.output

        with episode.fresh() as box:
            self._history.scrub(box, task)
            box.put({path: file for path, file in changes.items() if path not in left_out})
            score, output = test(box, tests)
            if not score:
                planted = [path for path in left_out if path in hidden]
                runners = [
                    path for path in left_out if path not in hidden and (path in tests or not guards.is_test_file(path))
                ]
                flags = [guards.PLANTED] * bool(planted) + [guards.RUNNER_CHANGED] * bool(runners)
                return Grade(0, why[0], flags=flags, left_out=left_out)
            if flag := self._controls.flag(box, task, episode, test, tests, output, guards.spoil_python):
                return Grade(0, guards.FEEDBACK[flag], flags=[flag], left_out=left_out)
        return Grade(1, left_out=left_out)


def with_error(output: str) -> str:
    errors = re.findall(r"\b[A-Z][A-Za-z]{1,30}(?:Error|Exception)\b", output[-20_000:])
    return f" with {errors[-1]}" if errors else ""
