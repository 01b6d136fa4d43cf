"""A scripted teacher for library:alfworld-bpe. It reads the prompt on standard input, and knows nothing else."""

import re
import sys

TREATMENTS = {
    "clean": ("clean", "sinkbasin"),
    "hot": ("heat", "microwave"),
    "heat": ("heat", "microwave"),
    "cool": ("cool", "fridge"),
}
CLOSED = ("cabinet", "drawer", "safe")


def kind(name):
    return name.rpartition(" ")[0]


def decide(prompt):
    """A thought and an action."""
    said = dict(re.findall(r"(?m)^([A-Z][\w ]+): (.*)", prompt))
    words, places = said["Task"].rstrip(".").split(), said["You can go to"].split(", ")
    past, commands = said["Your actions so far"].split("; "), said["Other commands"].split("; ")
    to_light = "desklamp" in words
    at = next(n for n, word in enumerate(words) if word in ("and", "in", "on", "under", "with"))
    thing, goal, treatment = words[at - 1], words[-1], next((TREATMENTS[w] for w in words if w in TREATMENTS), None)
    last_put = max((n for n, action in enumerate(past) if action.startswith(("put ", "move "))), default=-1)
    recent = past[last_put + 1 :]
    held = next((" ".join(action.split()[1:3]) for action in recent if action.startswith("take ")), None)
    here = next((action[6:] for action in reversed(past) if action.startswith("go to ")), "")

    def offered(*starts):
        return next((command for command in commands if command.startswith(starts)), None)

    def go(name):
        return f"go to {next(place for place in places if kind(place) == name)}"

    def search(wanted, skip=""):
        hinted = re.search(rf"\b{wanted} was found at ([^;]*)", said.get("Hints", ""))
        hints = hinted[1].split(", ") if hinted else []
        left = [place for place in places if f"go to {place}" not in past and place != skip] or places
        return "go to " + min(left, key=lambda p: (hints.index(kind(p)) if kind(p) in hints else 9, kind(p) in CLOSED))

    if past == ["none"]:
        return "Plan.", f"commit find {thing}"
    if len(past) == 1:
        return "Where?", f"recall where is {thing}"
    if not held:
        placed = " ".join(past[last_put].split()[1:3]) if last_put >= 0 else None
        takes = [
            each for each in commands if each.startswith(f"take {thing} ") and not each.startswith(f"take {placed} ")
        ]
        if takes:
            return "Found it.", takes[0]
        if placed and not recent:
            return "One more.", f"track {thing}"
        if seen := [
            p for name, p in re.findall(rf"({thing} \d+): (?:on|in) (\w+ \d+)", said.get("Result", "")) if p != here
        ]:
            return "Seen before.", f"go to {seen[0]}"
        return ("Look inside.", offered("open ")) if offered("open ") else ("Search.", search(thing))
    if past[-1].startswith("take ") and last_put < 0:
        return "Keep this.", f"note {thing} was at {kind(here)}"
    if to_light:
        if offered("use desklamp"):
            return "Light it.", offered("use desklamp")
        tables = [place for place in places if kind(place) in ("desk", "sidetable", "dresser", "diningtable", "shelf")]
        since = recent[next(n for n, action in enumerate(recent) if action.startswith("take ")) :]
        return "Find the lamp.", next(
            (f"go to {p}" for p in tables + places if f"go to {p}" not in since and p != here), "look"
        )
    if treatment and not any(action.startswith(f"{treatment[0]} ") for action in recent):
        return "Treat it.", offered(f"{treatment[0]} {held}") or go(treatment[1])
    if kind(here) == goal:
        return "Place it.", offered(f"put {held} ", f"move {held} ") or offered("open ") or "look"
    return "Deliver.", go(goal)


if __name__ == "__main__":
    print("<think>{}</think><action>{}</action>".format(*decide(sys.stdin.read())), end="")
