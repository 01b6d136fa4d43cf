"""What is kept of a conversation, and how it is found again."""

import math
from operator import mul

from evo2_sdk import embed

MAX_CHARS = 1000


def entries_of(session: dict) -> list[dict]:
    """One for each turn, or for each piece of a long one."""
    entries = [
        {"text": f"{turn['speaker']}: {turn['text'][start : start + MAX_CHARS]}", "date": session["date"]}
        for turn in session["turns"]
        for start in range(0, len(turn["text"]), MAX_CHARS)
    ]
    return entries


def unit(vector: list[float]) -> list[float]:
    length = math.hypot(*vector) or 1
    return [value / length for value in vector]


class Memory:
    def __init__(self, sessions: list[dict]) -> None:
        entries = [entry for session in sessions for entry in entries_of(session)]
        self.entries = [{**entry, "place": place} for place, entry in enumerate(entries)]
        self.vectors = [unit(vector) for vector in embed([entry["text"] for entry in entries])]

    def search(self, query: str, count: int) -> list[dict]:
        """The best first."""
        wanted = embed([query])[0]
        nearness = [sum(map(mul, wanted, vector)) for vector in self.vectors]
        ranked = sorted(self.entries, key=lambda entry: -nearness[entry["place"]])
        return ranked[:count]
