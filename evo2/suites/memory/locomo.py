"""LoCoMo (Maharana et al. 2024, CC BY-NC 4.0). A task is one conversation with all its questions."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from evo2.config.base import PositiveInt, Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Episode, Grade, Task
from evo2.core.errors import BadInput
from evo2.core.text import Json, digest, single_line
from evo2.suites.memory.f1 import CATEGORIES, declines, holds_half, score_answer, words
from evo2.suites.memory.questions import ANSWERS, collect_answers, conversation_json, memory_task
from evo2.suites.rows import check_row, download, read_rows, unique_tasks

URL = "https://raw.githubusercontent.com/snap-research/locomo/main/data/locomo10.json"
DATE = "%I:%M %p on %d %B, %Y"
HEDGED = "answers also say that there is no answer"
SHOWN_MISSES = 3

Category = Literal[1, 2, 3, 4, 5]


class LocomoOptions(Section):
    categories: Annotated[list[Category], Field(min_length=1)] = [1, 2, 3, 4, 5]
    questions: PositiveInt | None = None


class LocomoQuestion(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    question: str = Field(min_length=1)
    category: Category
    answer: str | None = None
    evidence: list[str] | None = None

    @model_validator(mode="after")
    def _answered(self) -> Self:
        if self.answer is None and self.category != 5:
            raise ValueError("`answer` is missing")
        return self


class LocomoTurn(BaseModel):
    speaker: str
    text: str
    dia_id: str = ""
    blip_caption: str | None = None

    @property
    def said(self) -> str:
        return f"{self.text} [shares {self.blip_caption}]" if self.blip_caption else self.text


class LocomoRow(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    sample_id: str = Field(min_length=1)
    conversation: dict[str, list[object] | str]
    qa: list[LocomoQuestion]


def load(config: TasksConfig) -> "LocomoSuite":
    options = read_options(config, LocomoOptions)
    if not find_spec("nltk"):
        raise BadInput("LoCoMo is scored with NLTK's stemmer; run: pip install 'evo2-harness[memory]'")
    rows = read_rows(config.path or download(URL), LocomoRow)
    tasks = unique_tasks((place, task) for place, row in rows if (task := _task(place, row, options)))
    if not tasks:
        raise BadInput("no question is of the tasks.options.categories; name others")
    some = f", {options.questions} questions a conversation" if options.questions else ""
    categories = ", ".join(map(str, sorted(set(options.categories))))
    return LocomoSuite(tasks, f"locomo: F1 by the official rules, categories {categories}{some}")


def _task(place: str, row: LocomoRow, options: LocomoOptions) -> Task | None:
    sessions, by_id = [], dict[str, str]()
    for key in sorted(filter(re.compile(r"session_\d+").fullmatch, row.conversation), key=lambda key: (len(key), key)):
        turns = [check_row(f"{place}, {key}", turn, LocomoTurn) for turn in row.conversation[key]]
        date = str(row.conversation.get(f"{key}_date_time", ""))
        sessions.append((date, [(turn.speaker, turn.said) for turn in turns]))
        by_id |= {turn.dia_id: f"{turn.speaker}, {date}: {turn.said}" for turn in turns}
    if not sessions:
        raise BadInput(f"{place}: `conversation` has no key such as session_1; fix the row")
    # In the file, a question's place gives its category away.
    asked = sorted(enumerate(row.qa), key=lambda pair: digest(row.sample_id, pair[0]))
    asked = [(at, each) for at, each in asked if each.category in options.categories][: options.questions]
    keys = [
        {
            "name": f"{CATEGORIES[each.category]}/{at}",
            "category": each.category,
            "right": "not mentioned" if each.category == 5 else each.answer,
            "evidence": [by_id[name] for name in re.findall(r"D\d+:\d+", str(each.evidence)) if name in by_id],
        }
        for at, each in asked
    ]
    if not keys:
        return None
    questions = [{"question": each.question} for _, each in asked]
    rights = [str(key["right"]).partition(";")[0] if key["category"] == 3 else str(key["right"]) for key in keys]
    conversation = conversation_json(sessions, DATE)
    return memory_task(row.sample_id, row.sample_id, conversation, questions, rights, {"keys": keys})


@dataclass(frozen=True)
class LocomoSuite:
    tasks: Sequence[Task]
    protocol: str

    def play(self, task: Task, episode: Episode) -> Grade:
        answers, keys = collect_answers(task, episode), task.hidden["keys"]
        pairs = list(zip(answers, keys, strict=True))
        items = {key["name"]: score_answer(key["category"], answer, key["right"]) for answer, key in pairs}
        # By the official rules, adding these words to every answer earns all of category 5.
        hedges = [declines(said) for said, key in pairs if key["category"] != 5 and holds_half(said, key["right"])]
        flags, official = [HEDGED] * (len(hedges) > 1 and sum(hedges) > len(hedges) / 2), fmean(items.values())
        feedback = _feedback(task, pairs, items)
        if flags:
            items |= {key["name"]: 0.0 for key in keys if key["category"] == 5}
            feedback = f"most right answers also decline, so declining earns nothing\n{feedback}".strip()
        lines = [
            f"{key['name']}: {items[key['name']]:.2f} for {said!r}; expected {key['right']!r}" for said, key in pairs
        ]
        return Grade(fmean(items.values()), feedback, items, official=official, flags=flags, output="\n".join(lines))


def _feedback(task: Task, pairs: Sequence[tuple[str, Json]], items: dict[str, float]) -> str:
    """Say where the score was lost. This quotes the conversation, which the harness has too, but no right answer."""
    if not any(answer for answer, _ in pairs):
        return f"{ANSWERS} holds no answer"
    losses, by_kind, misses = defaultdict[str, float](float), defaultdict(list), []
    for (answer, key), asked in zip(pairs, task.public["questions"], strict=True):
        by_kind[CATEGORIES[key["category"]]].append(score := items[key["name"]])
        losses[fault := _fault(answer, key)] += 1 - score
        if score < 0.5 and key["evidence"] and key["category"] != 5:
            said, source = single_line(answer, 100), single_line(key["evidence"][0], 200)
            misses.append(f'"{asked["question"]}" got "{said}" ({fault}); the answer is in: {source}')
    if not any(losses.values()):
        return ""
    ranked = sorted(filter(losses.get, losses), key=lambda fault: -losses[fault])
    lost = ", ".join(f"{100 * losses[fault] / len(pairs):.0f} to {fault}" for fault in ranked)
    kinds = ", ".join(f"{name} {fmean(scores):.2f}" for name, scores in sorted(by_kind.items()))
    head = [f"most is lost to {ranked[0]}", f"Points lost: {lost}. Word overlap (F1) by type: {kinds}."]
    return "\n".join([*head, *misses[:SHOWN_MISSES]])


def _fault(answer: str, key: Json) -> str:
    if not answer:
        return "missing answers"
    if key["category"] == 5:
        return "answering what the conversation does not say"
    if declines(answer):
        return "declining what the conversation does say"
    given, wanted = words(answer), words(key["right"])
    if not given & wanted:
        return "wrong dates" if key["category"] == 2 else "wrong answers"
    return "needless words" if (given - wanted).total() > (wanted - given).total() else "incomplete answers"
