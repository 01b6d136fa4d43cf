"""`evo2 grade`: score anyone's predictions."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, model_validator

from evo2.config.campaign import Campaign
from evo2.core.episode import Answer, Task
from evo2.core.errors import BadInput, one_line
from evo2.core.files import is_inside, text_file
from evo2.core.progress import ProgressCallback
from evo2.core.text import decode, suggest, valid_utf8
from evo2.evaluate.answers import GivenAnswer, inputs_for_answers
from evo2.evaluate.run import chosen_tasks, score_tasks
from evo2.evaluate.setup_check import SetupCheck
from evo2.suites import load_suite, rows
from evo2.suites.base import hooks
from evo2.suites.functions import SOLUTION

PATCH_KEYS = ("model_patch", AliasPath("test_result", "git_patch"), "git_patch", "patch")
"""Where SWE-bench, OpenHands (now and earlier) and SWE-bench Pro keep a prediction."""


class Prediction(BaseModel):
    """One given answer. Keys that are not named here are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    instance_id: str = Field(validation_alias=AliasChoices("instance_id", "task_id", "id"))
    model_patch: str | None = Field(default=None, validation_alias=AliasChoices(*PATCH_KEYS))
    files: dict[str, str | None] | None = None
    completion: str | None = None
    """As in HumanEval's samples: the text that follows the prompt."""

    @model_validator(mode="before")
    @classmethod
    def _pick_patch(cls, row: object) -> object:
        if isinstance(row, dict) and row.keys() & {"problem_statement", "test_patch"}:
            # In a data set's row, `patch` is the true fix and nobody's prediction.
            return {key: value for key, value in row.items() if key != "patch"}
        if isinstance(row, dict) and row.get("error") and "test_result" in row:
            return {"git_patch": None, **row}  # OpenHands writes no patch for a run that failed
        return row


def grade_predictions(
    campaign: Campaign, path: Path, out: Path, side: str | None, on_progress: ProgressCallback | None
) -> None:
    """Grade the predictions in a file, and store the result as a run in `out`."""
    suite = load_suite(campaign.tasks)
    tasks = chosen_tasks(campaign, suite, side)
    if len(forms := {bool(hooks(suite, task).grade_patch) for task in tasks}) > 1:
        raise BadInput("one of these suites takes patches and the other does not; grade one side, with --split")
    answers = read_predictions(path, {task.id: task for task in tasks}, takes_patches=forms.pop())
    ids = {task.id for task in tasks}
    if ids.isdisjoint(answers):
        first = one_line(next(iter(answers)), 80)
        raise BadInput(f"{path} has no prediction for these tasks; its first is for '{first}': {suggest(first, ids)}")
    warnings = []
    if missing := len(ids - answers.keys()):
        warnings.append(f"{missing} of {len(ids)} tasks have no prediction, and score 0; tasks.ids chooses fewer")
    if others := sorted(answers.keys() - ids):
        warnings.append(f"{len(others)} predictions are for other tasks, such as {one_line(others[0], 80)}")
    given = {task.id: GivenAnswer(task, answers.get(task.id)) for task in tasks}
    inputs = inputs_for_answers(campaign, suite, given, SetupCheck(campaign, suite).confirm)
    score_tasks(inputs, inputs.suite.tasks, out, "grade", on_progress, warnings)


def read_predictions(
    path: Path, tasks: Mapping[str, Task], *, takes_patches: bool
) -> dict[str, Answer | tuple[Answer, ...] | str]:
    """Return the answer for each task id in a file: a patch, files, or several samples. Raises BadInput."""
    answers: dict[str, Answer | tuple[Answer, ...] | str] = {}
    samples: dict[str, list[Answer]] = {}
    takes_completions = any(task.public.get("files") == [SOLUTION] for task in tasks.values())
    for place, value in _values(path):
        row = rows.check_row(place, value, Prediction, "fix the prediction")
        if row.files is not None:
            if outside := [name for name in row.files if not is_inside(name) or not name.isprintable()]:
                raise BadInput(f"{place}: {outside[0]!r} is not a plain path inside the workspace")
            files = {name: None if text is None else text_file(text) for name, text in row.files.items()}
            answer: Answer | str = Answer(files)
        elif takes_patches and "model_patch" in row.model_fields_set:
            answer = valid_utf8(row.model_patch or "")
        elif takes_completions and row.completion is not None:
            prompt = tasks[row.instance_id].hidden.get("prelude", "") if row.instance_id in tasks else ""
            samples.setdefault(row.instance_id, []).append(Answer({SOLUTION: text_file(prompt + row.completion)}))
            continue
        else:
            wanted = "`model_patch`" if takes_patches else "`completion` or `files`" if takes_completions else "`files`"
            raise BadInput(f"{place}: {wanted} is missing; this suite needs it")
        if answers.setdefault(row.instance_id, answer) != answer:
            raise BadInput(f"{place}: a second, different prediction for {one_line(row.instance_id, 80)}; keep one")
    if both := sorted(answers.keys() & samples.keys()):
        raise BadInput(f"{path} has both `files` and a `completion` for {one_line(both[0], 80)}; keep one kind")
    answers |= {name: tuple(each) if len(each) > 1 else each[0] for name, each in samples.items()}
    if not answers:
        raise BadInput(f"{path} holds no predictions; check --predictions")
    return answers


def _values(path: Path) -> Iterator[tuple[str, object]]:
    """Yield each prediction with its place. The file holds JSON lines, a list, or one object keyed by task id."""
    if rows.is_large_jsonl(path):  # OpenHands keeps each whole trajectory in the file
        yield from rows.read_large(path)
        return
    whole = None
    with contextlib.suppress(ValueError, RecursionError):
        whole = json.loads(decode(rows.unpacked(path, "predictions file"), path))
    if not isinstance(whole, dict):
        yield from rows.read_values(path)
    elif whole and all(isinstance(value, dict) for value in whole.values()):
        yield from ((f"{path}, {one_line(key, 80)}", {"id": key, **value}) for key, value in whole.items())
    else:
        yield f"{path}, line 1", whole
