"""Experience: what an agent carries from one episode to the next, such as lessons and where things were found."""

import contextlib
import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from evo2.core.errors import BadInput, one_line
from evo2.core.records import BpeJournal, Record
from evo2.core.text import digest, read_text

FILE = "experience.json"
FORMAT = 1
PER_CATEGORY = 80
MAX_TITLE = 100
MAX_TEXT = 600
MAX_MB = 50

Category = Literal["general", "task", "mistake"]


class ExperienceEntry(Record):
    id: Annotated[str, Field(min_length=1, max_length=20)]
    category: Category
    title: Annotated[str, Field(min_length=1, max_length=MAX_TITLE)]
    text: Annotated[str, Field(min_length=1, max_length=MAX_TEXT)]
    kind: str = ""
    """The type of the tasks that taught it."""
    uses: int = 1


class LocationPrior(Record):
    """Where a kind of thing has been found, and how often."""

    places: dict[str, int]
    uses: int = 1


class EpisodeSummary(Record):
    solved: bool
    text: str


class PendingNotes(Record):
    """What waits to be consolidated, for one type of task."""

    notes: list[str] = []
    stories: list[EpisodeSummary] = []


class Experience(Record):
    format: int = FORMAT
    entries: list[ExperienceEntry] = []
    """Oldest first."""
    priors: dict[str, LocationPrior] = {}
    pending: dict[str, PendingNotes] = {}
    added: int = 0
    """How many entries it has ever had, so that no id is used twice."""
    tasks: list[str] = []
    """Every task that shaped it. None of them may be held out in a campaign that uses it."""

    @property
    def recallable(self) -> dict[str, object]:
        """The part of the store that a harness is given."""
        return self.model_dump(include={"entries": {"__all__": {"id", "category", "title", "text"}}}) | {
            "priors": {thing: prior.places for thing, prior in self.priors.items()}
        }

    @property
    def id(self) -> str:
        return digest(self.recallable)[:12]

    @property
    def sizes(self) -> dict[str, int]:
        counts = Counter[str](entry.category for entry in self.entries)
        return {**{name: counts[name] for name in ("general", "task", "mistake")}, "places": len(self.priors)}

    def after(self, journal: BpeJournal) -> "Experience":
        """Return the store with an episode's recalls counted and its finds added. This needs no model call."""
        uses = Counter(journal.recalled)
        entries = [entry.model_copy(update={"uses": entry.uses + uses[entry.id]}) for entry in self.entries]
        priors = {
            name: LocationPrior(places=old.places, uses=old.uses + uses[name]) for name, old in self.priors.items()
        }
        for thing, place in journal.found:
            if thing not in priors and len(priors) >= PER_CATEGORY:
                del priors[min(priors, key=lambda name: priors[name].uses)]
            old = priors.get(thing, LocationPrior(places={}))
            places = Counter(old.places) + Counter([place])
            priors[thing] = LocationPrior(places=dict(places.most_common(PER_CATEGORY)), uses=old.uses)
        return self.model_copy(update={"entries": entries, "priors": priors})


def read_experience(path: Path | None) -> Experience:
    """Read an Experience store from its file, or from a run folder. With no path, the store is empty."""
    if not path:
        return Experience()
    path = path / FILE if path.is_dir() else path
    text = read_text(path, "Experience store", MAX_MB)
    with contextlib.suppress(ValueError, TypeError, LookupError, RecursionError):
        if (found_format := json.loads(text)["format"]) > FORMAT:
            raise BadInput(f"{path} has format {found_format}, and this version reads up to {FORMAT}; upgrade evo2")
    try:
        found = Experience.model_validate_json(text)
    except ValidationError as failure:
        error = failure.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, error["loc"])), error["msg"]]))
        raise BadInput(f"{path} is not an Experience store ({one_line(cause, 150)}); fix it") from None
    for name, size in found.sizes.items():
        if size > PER_CATEGORY:
            raise BadInput(f"{path} has {size} entries of the category {name}, over the limit of {PER_CATEGORY}")
    for name, count in Counter(entry.id for entry in found.entries).most_common(1):
        if count > 1:
            raise BadInput(f"{path}: the id {name} is used twice; give each entry its own")
    return found
