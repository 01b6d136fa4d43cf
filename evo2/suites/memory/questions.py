"""What the memory suites share, so that one harness runs on both."""

import contextlib
import json
from collections.abc import Sequence
from datetime import datetime

from evo2.core.episode import Answer, Episode, Task
from evo2.core.files import text_file
from evo2.core.text import Json, single_line, valid_utf8

CONVERSATION = "conversation.json"
ANSWERS = "answer.txt"
MAX_ANSWER = 8000
CALLS_PER_QUESTION = 20
CALLS_PER_TURN = 4
LAYOUT = (
    f"{CONVERSATION} holds a long conversation: a list of sessions, oldest first, each with its `date` and its "
    "`turns`, which have a `speaker` and a `text`."
)

Session = tuple[str, list[tuple[str, str]]]
"""A date, and the speaker and text of each turn."""


def conversation_json(sessions: Sequence[Session], date_format: str) -> list[Json]:
    """Return the sessions as the harness reads them: by date, or as they came if a date is not in this format."""
    with contextlib.suppress(ValueError):
        sessions = sorted(sessions, key=lambda session: datetime.strptime(session[0], date_format))
    return [{"date": day, "turns": [{"speaker": who, "text": text} for who, text in turns]} for day, turns in sessions]


def memory_task(
    task_id: str,
    group: str,
    sessions: list[Json],
    questions: Sequence[Json],
    answers: Sequence[str],
    hidden: Json,
    kind: str = "",
) -> Task:
    """Make a task. Each of the `questions` has a `question`, and may have the `date` on which it is asked."""
    if len(questions) == 1:
        when = f" It is asked on {questions[0]['date']}." if questions[0].get("date") else ""
        asked = f"Write the answer to this question in {ANSWERS}.{when}\n\n{questions[0]['question']}"
    else:
        asked = (
            f"The JSON file at $EVO2_TASK lists {len(questions)} `questions` about it. Write a short answer to each in "
            f'{ANSWERS}, one a line and in their order. Where the conversation does not say, write "not mentioned".'
        )
    reference = "".join(single_line(answer, MAX_ANSWER) + "\n" for answer in answers)
    turns = sum(len(session["turns"]) for session in sessions)
    return Task(
        id=valid_utf8(task_id),
        instruction=valid_utf8(f"{LAYOUT} {asked}"),
        group=valid_utf8(group),
        kind=kind,
        workspace={CONVERSATION: text_file(json.dumps(sessions))},
        public={"files": [ANSWERS], "questions": list(questions)},
        hidden=hidden,
        reference=reference,
        limits={"max_calls": CALLS_PER_QUESTION * len(questions) + CALLS_PER_TURN * turns},
        solution=Answer({ANSWERS: text_file(reference)}),
    )


def collect_answers(task: Task, episode: Episode) -> list[str]:
    """Run the harness and return one answer for each question. A missing answer is empty."""
    with episode.workspace():
        episode.attempt()
        file = episode.changes().get(ANSWERS)
    text = file.data.decode("utf-8-sig", errors="replace") if file and file.kind != "link" else ""
    count = len(task.public["questions"])
    lines = [text] if count == 1 else text.split("\n", count)[:count]
    return [line.strip()[:MAX_ANSWER] for line in lines] + [""] * (count - len(lines))
