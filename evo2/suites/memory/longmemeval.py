"""LongMemEval (Wu et al. 2025, MIT). A task is one question with its own chat history, and a model grades it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from evo2.config.base import Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Episode, Grade, Task
from evo2.suites.memory.questions import ANSWERS, Session, collect_answers, in_order, memory_task
from evo2.suites.memory.rubrics import fill, official_prompts, own_prompts
from evo2.suites.rows import distinct, download, read_rows

URL = "https://huggingface.co/datasets/xiaowu0162/longmemeval-cleaned/resolve/main/longmemeval_s_cleaned.json"
MAX_MB = 500
DATE = "%Y/%m/%d (%a) %H:%M"
UNANSWERABLE = "_abs"
VERDICT_TOKENS = 10
VERDICT = r"(?i)yes|\bno\b"


class Options(Section):
    prompts: Literal["own", "official"] = "own"


class Turn(BaseModel):
    role: str
    content: str


class Row(BaseModel):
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
    haystack_sessions: list[list[Turn]]

    @model_validator(mode="after")
    def _dated(self) -> Self:
        if len(self.haystack_dates) != len(self.haystack_sessions):
            raise ValueError("`haystack_dates` must have one date for each of the `haystack_sessions`")
        return self


def load(config: TasksConfig) -> "LongMemEval":
    is_official = read_options(config, Options).prompts == "official"
    prompts = official_prompts(config.path) if is_official else own_prompts()
    tasks = distinct((place, _task(row)) for place, row in read_rows(config.path or download(URL), Row, MAX_MB))
    wording = "prompts" if is_official else "rules in our words"
    return LongMemEval(tasks, f"longmemeval: judged by a model, with the official {wording}", prompts)


def _task(row: Row) -> Task:
    """The file's session ids and `has_answer` marks point at the answer, so the harness gets neither."""
    sessions = [
        Session(date, [{"speaker": turn.role, "text": turn.content} for turn in turns])
        for date, turns in zip(row.haystack_dates, row.haystack_sessions, strict=True)
    ]
    rule = "abstention" if UNANSWERABLE in row.question_id else row.question_type
    return memory_task(
        row.question_id,
        row.question_id.replace(UNANSWERABLE, ""),
        in_order(sessions, DATE),
        [{"question": row.question, "date": row.question_date}],
        [row.answer],
        {"right": row.answer, "rule": rule},
        row.question_type,
    )


@dataclass(frozen=True)
class LongMemEval:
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
        return Grade(
            0,
            "it answers what the history does not say"
            if rule == "abstention"
            else f"a wrong answer, of the type {rule}",
            output=output,
        )
