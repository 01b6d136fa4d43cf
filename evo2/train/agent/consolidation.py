"""From notes and episodes to edits of Experience: the consolidator's prompt, and what its reply does."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import jinja2
from pydantic import BaseModel, ValidationError

from evo2.core.errors import one_line
from evo2.core.experience import (
    MAX_TEXT,
    MAX_TITLE,
    PER_CATEGORY,
    Category,
    EpisodeSummary,
    Experience,
    ExperienceEntry,
    PendingNotes,
)
from evo2.core.json_extraction import last_object
from evo2.core.text import clip, single_line
from evo2.train.agent.episodes import PlayedEpisode

STORIES = 20
"""Of successes, and of failures."""
NOTES = 50
MAX_PENDING_NOTES = 1000
MAX_STORY = 6000
MAX_EDITS = 100
DETAILS = ((STORIES, MAX_STORY, NOTES), (STORIES, 2500, NOTES), (6, 2000, NOTES), (2, 1200, 20), (1, 500, 5))
"""Stories of each outcome, their length, and notes."""
PROMPT = jinja2.Template(Path(__file__).with_name("consolidate.j2").read_text(encoding="utf-8"))
LAST_LINE = PROMPT.render(kind="").splitlines()[-1]


class Malformed(Exception):
    """The reply cannot be applied."""


class ExperienceEdit(BaseModel):
    op: Literal["add", "update", "remove", "skip"]
    id: str | None = None
    category: Category | None = None
    title: str | None = None
    text: str | None = None


def buffered(store: Experience, episode: PlayedEpisode, kind: str, instruction: str) -> Experience:
    """With an episode's counts and finds taken in, and its notes and story waiting."""
    steps = [
        single_line(move.action, 150)
        + ("" if move.valid else " (invalid)")
        + (move.result and f" -> {single_line(move.result, 100)}")
        for move in episode.moves
    ]
    ending = [f"Grader: {single_line(episode.trial.feedback, 200)}"] * bool(episode.trial.feedback)
    story = EpisodeSummary(
        solved=episode.solved, text=clip(" | ".join([single_line(instruction, 400), *steps, *ending]), MAX_STORY)
    )
    old = store.pending.get(kind, PendingNotes())
    notes = list(dict.fromkeys([*old.notes, *episode.trace.journal.notes]))[-MAX_PENDING_NOTES:]
    pending = PendingNotes(notes=notes, stories=_newest([*old.stories, story], STORIES))
    tasks = sorted({*store.tasks, episode.trial.task})
    return store.after(episode.trace.journal).model_copy(
        update={"pending": {**store.pending, kind: pending}, "tasks": tasks}
    )


def prompts(store: Experience, kind: str) -> Iterator[tuple[str, int]]:
    """Ever shorter ones, each with the number of notes that it shows."""
    pending, limits = store.pending[kind], {"limit": PER_CATEGORY, "max_title": MAX_TITLE, "max_text": MAX_TEXT}
    entries = [entry for entry in store.entries if entry.category != "task" or entry.kind in ("", kind)]
    for count, chars, notes in DETAILS:
        lines: dict[str, Sequence[object]] = {
            "entries": [
                {**entry.model_dump(exclude={"kind"}), "text": clip(entry.text, chars // 4)} for entry in entries
            ],
            "notes": pending.notes[:notes],
            "stories": [
                {"solved": each.solved, "steps": clip(each.text, chars)} for each in _newest(pending.stories, count)
            ],
        }
        shown = {name: [json.dumps(line, ensure_ascii=False) for line in each] for name, each in lines.items()}
        yield PROMPT.render(kind=kind, **limits, **shown), notes


def consolidated(store: Experience, kind: str, reply: str, notes: int) -> tuple[Experience, dict[str, int]]:
    """The store after a reply to a prompt that showed so many `notes`, and its edits by kind. Raises Malformed."""
    listed = _last_edits(reply)
    entries, added, counts = {entry.id: entry for entry in store.entries}, store.added, Counter[str]()
    try:
        for edit in map(ExperienceEdit.model_validate, listed):
            words = {
                key: single_line(text, 2 * MAX_TEXT)
                for key in ("title", "text")
                if (text := getattr(edit, key)) is not None
            }
            counts[edit.op] += 1
            if edit.op == "add":
                while f"e{(added := added + 1)}" in entries:
                    pass
                entries[f"e{added}"] = ExperienceEntry.model_validate(
                    {"id": f"e{added}", "category": edit.category, "kind": kind, **words}
                )
            elif edit.op != "skip" and edit.id not in entries:
                raise Malformed(f"there is no entry {one_line(edit.id, 30)}")
            elif edit.op == "update" and not words:
                raise Malformed(f"the update of {edit.id} has no `title` or `text`")
            elif edit.op == "update":
                entries[str(edit.id)] = ExperienceEntry.model_validate({**vars(entries[str(edit.id)]), **words})
            elif edit.op == "remove":
                del entries[str(edit.id)]
    except ValidationError as failure:
        error = failure.errors()[0]
        raise Malformed(f"an edit's {error['loc'][0] if error['loc'] else 'form'}: {error['msg']}") from None
    for (*_, title), _ in (_twins(list(entries.values())) - _twins(store.entries)).most_common(1):
        raise Malformed(f"two entries would have the title '{title}'")
    kept = _evicted(list(entries.values()), {entry.id for entry in store.entries})
    counts["evict"] = len(entries) - len(kept)
    pending = {**store.pending, kind: PendingNotes(notes=store.pending[kind].notes[notes:])}
    update = {
        "entries": kept,
        "added": added,
        "pending": {name: each for name, each in pending.items() if each != PendingNotes()},
    }
    return store.model_copy(update=update), dict(+counts)


def _last_edits(reply: str) -> list[object]:
    if reply.rstrip().endswith(LAST_LINE):
        raise Malformed("the reply repeats the prompt")
    listed = last_object(reply, ["edits"]).get("edits")
    if not isinstance(listed, list) or len(listed) > MAX_EDITS:
        raise Malformed(f"the reply ends with no JSON object that has a list of up to {MAX_EDITS} `edits`")
    return listed


def _twins(entries: list[ExperienceEntry]) -> Counter[tuple[Category, str, str]]:
    """Skills for two types of task may share a title, since the consolidator sees only those of one."""
    titles = Counter((each.category, each.kind * (each.category == "task"), each.title.lower()) for each in entries)
    return titles - Counter(set(titles))


def _evicted(entries: list[ExperienceEntry], old: set[str]) -> list[ExperienceEntry]:
    """The least used go, and of those the oldest. What has just been added has had no chance yet, so it goes last."""
    gone = set[str]()
    for category in {entry.category for entry in entries}:
        own = sorted(
            (each for each in entries if each.category == category), key=lambda each: (each.id not in old, each.uses)
        )
        gone |= {entry.id for entry in own[:-PER_CATEGORY]}
    return [entry for entry in entries if entry.id not in gone]


def _newest(stories: list[EpisodeSummary], count: int) -> list[EpisodeSummary]:
    return [each for solved in (True, False) for each in [each for each in stories if each.solved == solved][-count:]]
