"""The host's side of the BPE workspace: the file that a harness starts from, and the journal that it leaves."""

import json
from collections import Counter

from evo2.config.training import BpeConfig
from evo2.core.experience import MAX_TEXT, MAX_TITLE, Experience
from evo2.core.records import BpeJournal
from evo2.core.text import single_line

VERBS = ("track", "commit", "recall", "note")
MAX_BYTES = 4 << 20
MAX_NOTES = 20
MAX_FINDS = 20
MAX_RECALLED = 1000


def workspace_file(config: BpeConfig, experience: Experience) -> bytes:
    store = experience if config.has_experience else Experience()
    return json.dumps({"mode": config.mode, "stores": config.stores, **store.recallable}).encode()


def read_journal(data: bytes) -> BpeJournal:
    """Parse the journal, and skip lines that are not events. The harness wrote it, so all is checked and bounded."""
    calls, notes, recalled, found = Counter[str](), list[str](), list[str](), list[tuple[str, str]]()
    for line in data[:MAX_BYTES].splitlines():
        try:
            event = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if not isinstance(event, list) or not all(isinstance(each, str) and each.strip() for each in event):
            continue
        match event:
            case ["call", verb] if verb in VERBS:
                calls[verb] += 1
            case ["note", text]:
                notes.append(single_line(text, MAX_TEXT))
            case ["recalled", name]:
                recalled.append(single_line(name, MAX_TITLE))
            case ["found", thing, place]:
                found.append((single_line(thing, MAX_TITLE), single_line(place, MAX_TITLE)))
    return BpeJournal(
        calls=dict(calls),
        notes=list(dict.fromkeys(notes))[:MAX_NOTES],
        recalled=recalled[:MAX_RECALLED],
        found=list(dict.fromkeys(found))[:MAX_FINDS],
    )
