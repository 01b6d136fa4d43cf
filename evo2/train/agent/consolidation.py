"""Consolidation, which turns notes and episodes into edits of Experience: the prompt, and applying the reply."""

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

MAX_STORIES = 20
"""How many summaries of successful episodes are kept for each kind of task, and as many of failed ones."""
MAX_PENDING_NOTES = 1000
MAX_STORY = 6000
MAX_EDITS = 100
PROMPT_SIZES = ((MAX_STORIES, MAX_STORY, 50), (MAX_STORIES, 2500, 50), (6, 2000, 50), (2, 1200, 20), (1, 500, 5))
"""For each size of prompt: the summaries of each outcome, the characters of one summary, and the notes."""
PROMPT = jinja2.Template(Path(__file__).with_name("consolidate.j2").read_text(encoding="utf-8"))
LAST_LINE = PROMPT.render(kind="").splitlines()[-1]


class MalformedReply(Exception):
    """The consolidator's reply cannot be applied."""


class ExperienceEdit(BaseModel):
    op: Literal["add", "update", "remove", "skip"]
    id: str | None = None
    category: Category | None = None
    title: str | None = None
    text: str | None = None


def add_episode(store: Experience, episode: PlayedEpisode, kind: str, instruction: str) -> Experience:
    """Return the store with an episode's use counts and finds added, and its notes and summary pending."""
    steps = [
        single_line(move.action, 150)
        + ("" if move.valid else " (invalid)")
        + (move.result and f" -> {single_line(move.result, 100)}")
        for move in episode.moves
    ]
    ending = [f"Grader: {single_line(episode.trial.feedback, 200)}"] * bool(episode.trial.feedback)
    text = clip(" | ".join([single_line(instruction, 400), *steps, *ending]), MAX_STORY)
    old = store.pending.get(kind, PendingNotes())
    notes = list(dict.fromkeys([*old.notes, *episode.trace.journal.notes]))[-MAX_PENDING_NOTES:]
    stories = _newest([*old.stories, EpisodeSummary(solved=episode.solved, text=text)], MAX_STORIES)
    pending = {**store.pending, kind: PendingNotes(notes=notes, stories=stories)}
    tasks = sorted({*store.tasks, episode.trial.task})
    return store.after(episode.trace.journal).model_copy(update={"pending": pending, "tasks": tasks})


def consolidation_prompts(store: Experience, kind: str) -> Iterator[tuple[str, int]]:
    """Yield ever shorter prompts, each with the number of notes that it shows."""
    pending, limits = store.pending[kind], {"limit": PER_CATEGORY, "max_title": MAX_TITLE, "max_text": MAX_TEXT}
    entries = [entry for entry in store.entries if entry.category != "task" or entry.kind in ("", kind)]
    for count, chars, notes in PROMPT_SIZES:
        stories = _newest(pending.stories, count)
        lines: dict[str, Sequence[object]] = {
            "entries": [{**each.model_dump(exclude={"kind"}), "text": clip(each.text, chars // 4)} for each in entries],
            "notes": pending.notes[:notes],
            "stories": [{"solved": each.solved, "steps": clip(each.text, chars)} for each in stories],
        }
        shown = {name: [json.dumps(line, ensure_ascii=False) for line in each] for name, each in lines.items()}
        yield PROMPT.render(kind=kind, **limits, **shown), notes


def apply_reply(store: Experience, kind: str, reply: str, notes: int) -> tuple[Experience, dict[str, int]]:
    """Apply the reply to a prompt that showed so many `notes`. Return the store and counts, or raise MalformedReply."""
    listed = _last_edits(reply)
    entries, added, counts = {entry.id: entry for entry in store.entries}, store.added, Counter[str]()
    try:
        for edit in map(ExperienceEdit.model_validate, listed):
            given = edit.model_dump(include={"title", "text"}, exclude_none=True)
            texts = {key: single_line(text, 2 * MAX_TEXT) for key, text in given.items()}
            counts[edit.op] += 1
            if edit.op == "add":
                while f"e{(added := added + 1)}" in entries:
                    pass
                fields = {"id": f"e{added}", "category": edit.category, "kind": kind, **texts}
                entries[f"e{added}"] = ExperienceEntry.model_validate(fields)
            elif edit.op != "skip" and edit.id not in entries:
                raise MalformedReply(f"there is no entry {one_line(edit.id, 30)}")
            elif edit.op == "update" and not texts:
                raise MalformedReply(f"the update of {edit.id} has no `title` or `text`")
            elif edit.op == "update":
                entries[str(edit.id)] = ExperienceEntry.model_validate({**vars(entries[str(edit.id)]), **texts})
            elif edit.op == "remove":
                del entries[str(edit.id)]
    except ValidationError as failure:
        error = failure.errors()[0]
        raise MalformedReply(f"an edit's {error['loc'][0] if error['loc'] else 'form'}: {error['msg']}") from None
    for (*_, title), _ in (_repeated_titles(list(entries.values())) - _repeated_titles(store.entries)).most_common(1):
        raise MalformedReply(f"two entries would have the title '{title}'")
    kept = _after_eviction(list(entries.values()), {entry.id for entry in store.entries})
    counts["evict"] = len(entries) - len(kept)
    pending = {**store.pending, kind: PendingNotes(notes=store.pending[kind].notes[notes:])}
    pending = {name: each for name, each in pending.items() if each != PendingNotes()}
    return store.model_copy(update={"entries": kept, "added": added, "pending": pending}), dict(+counts)


def _last_edits(reply: str) -> list[object]:
    if reply.rstrip().endswith(LAST_LINE):
        raise MalformedReply("the reply repeats the prompt")
    listed = last_object(reply, ["edits"]).get("edits")
    if not isinstance(listed, list) or len(listed) > MAX_EDITS:
        raise MalformedReply(f"the reply ends with no JSON object that has a list of up to {MAX_EDITS} `edits`")
    return listed


def _repeated_titles(entries: list[ExperienceEntry]) -> Counter[tuple[Category, str, str]]:
    """Count repeated titles. Skills for two kinds of task may share one, as a prompt shows only those of one kind."""
    titles = Counter((each.category, each.kind * (each.category == "task"), each.title.lower()) for each in entries)
    return titles - Counter(set(titles))


def _after_eviction(entries: list[ExperienceEntry], old: set[str]) -> list[ExperienceEntry]:
    """Cut each category to its limit, least used and oldest first. New entries have had no chance, so they go last."""
    gone = set[str]()
    ranked = sorted(entries, key=lambda entry: (entry.id not in old, entry.uses))
    for category in {entry.category for entry in entries}:
        gone.update([entry.id for entry in ranked if entry.category == category][:-PER_CATEGORY])
    return [entry for entry in entries if entry.id not in gone]


def _newest(stories: list[EpisodeSummary], count: int) -> list[EpisodeSummary]:
    return [each for solved in (True, False) for each in [each for each in stories if each.solved == solved][-count:]]
