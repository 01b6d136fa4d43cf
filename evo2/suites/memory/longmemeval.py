"""LongMemEval (Wu et al. 2025, MIT). A task is one question with its own chat history, and a model grades it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from evo2.config.base import Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Episode, Grade, Task
from evo2.suites.memory.questions import ANSWERS, collect_answers, conversation_json, memory_task
from evo2.suites.memory.rubrics import fill, official_prompts, own_prompts
from evo2.suites.rows import download, read_rows, unique_tasks

URL = "https://huggingface.co/datasets/xiaowu0162/longmemeval-cleaned/resolve/main/longmemeval_s_cleaned.json"
MAX_MB = 500
DATE = "%Y/%m/%d (%a) %H:%M"
UNANSWERABLE = "_abs"
VERDICT_TOKENS = 10
VERDICT = r"(?i)yes|\bno\b"


class LongMemEvalOptions(Section):
    prompts: Literal["own", "official"] = "own"


class LongMemEvalTurn(BaseModel):
    role: str
    content: str


class LongMemEvalRow(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    question_id: str = Field(min_length=1)
    question_type: Literal[
        "single-session-user",
        "single-session-assistant",
        "single-session-preference",
        "multi-session",
        "temporal-reasoning",
        "knowledge-update",
    ]
    question: str = Field(min_length=1)
    answer: str
    question_date: str = ""
    haystack_dates: list[str]
    haystack_sessions: list[list[LongMemEvalTurn]]

    @model_validator(mode="after")
    def _dated(self) -> Self:
        if len(self.haystack_dates) != len(self.haystack_sessions):
            raise ValueError("`haystack_dates` must have one date for each of the `haystack_sessions`")
        return self


def load(config: TasksConfig) -> "LongMemEvalSuite":
    is_official = read_options(config, LongMemEvalOptions).prompts == "official"
    prompts = official_prompts(config.path) if is_official else own_prompts()
    rows = read_rows(config.path or download(URL), LongMemEvalRow, MAX_MB)
    tasks = unique_tasks((place, _task(row)) for place, row in rows)
    wording = "prompts" if is_official else "rules in our words"
    return LongMemEvalSuite(tasks, f"longmemeval: judged by a model, with the official {wording}", prompts)


def _task(row: LongMemEvalRow) -> Task:
    """Make a task without the row's session ids and `has_answer` marks, since they point at the answer."""
    turns = [[(turn.role, turn.content) for turn in session] for session in row.haystack_sessions]
    rule = "abstention" if UNANSWERABLE in row.question_id else row.question_type
    return memory_task(
        row.question_id,
        row.question_id.replace(UNANSWERABLE, ""),
        conversation_json(list(zip(row.haystack_dates, turns, strict=True)), DATE),
        [{"question": row.question, "date": row.question_date}],
        [row.answer],
        {"right": row.answer, "rule": rule},
        row.question_type,
    )


@dataclass(frozen=True)
class LongMemEvalSuite:
    tasks: Sequence[Task]
    protocol: str
    prompts: Mapping[str, str]
    needs_judge: bool = True

    def play(self, task: Task, episode: Episode) -> Grade:
        if not (answer := collect_answers(task, episode)[0]):
            return Grade(0, f"{ANSWERS} holds no answer")
        rule, question = task.hidden["rule"], task.public["questions"][0]["question"]
        prompt = fill(self.prompts.get(rule, self.prompts["plain"]), question, task.hidden["right"], answer)
        if (verdict := episode.judge(prompt, max_tokens=VERDICT_TOKENS, verdict=VERDICT)) is None:
            return Grade(0, "the judge refused to read the answer")
        output = f"Answer: {answer}\nExpected: {task.hidden['right']}\nThe judge: {verdict}"
        if "yes" in verdict.lower():
            return Grade(1, output=output)
        if rule == "abstention":
            return Grade(0, "it answers what the history does not say", output=output)
        return Grade(0, f"a wrong answer, of the type {rule}", output=output)
