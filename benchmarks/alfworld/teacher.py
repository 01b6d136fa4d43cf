"""A scripted teacher for `pick` games under library:alfworld-chat. It knows only the conversation on standard input.

It searches the places in the order listed, but those that Experience names first, and the unlikely ones last.
"""

import random
import re
import sys

UNLIKELY = ("cabinet", "coffeemachine", "drawer", "fridge", "microwave", "safe", "stoveburner", "toaster")
TURN = r"# Your reply so far\n\n(?:.+\n)?(.+)\n\n(.+)"


def decide(conversation):
    """Return the next reply. A few are slips, on which SFT has no loss, so that the student sees how to recover."""
    thing, goal = re.search(r"Task: put \w+ (\w+) \w+ (\w+)", conversation).groups()
    listed = re.findall(r"(\w+) (?:1-)?(\d+)", re.search(r"Places: (.*)", conversation)[1])
    counts, turns = {kind: int(count) for kind, count in listed}, re.findall(TURN, conversation)
    if not turns and "recall [question]" in conversation:
        return f"recall {thing}"
    visited = [action.removeprefix("go to ") for action, _ in turns if action.startswith("go to ")]
    here, seen = (visited or [""])[-1], turns[-1][1] if turns else ""
    if seen.endswith("is closed."):
        return f"open {here}"
    if held := re.search(r"You pick up the (\w+ \d+)", conversation):
        if seen.startswith("You pick up") and not here.startswith(f"{goal} "):
            return f"Bring {thing} to {goal}\ngo to {goal} 1"
        return f"put {held[1]} in/on {here}"
    if found := re.search(rf"\b{thing} \d+", seen):
        return f"Want {found[0]}\ntake {found[0]} from {here}"

    kind, _, number = here.partition(" ")
    slip = random.Random(conversation).random() if "you see" in seen else 1
    if slip < 0.05:
        return f"Want {thing} 1\ntake {thing} 1 from {here}"
    if slip < 0.2 and int(number) == counts[kind]:
        return f"Want {thing}\ngo to {kind} {int(number) + 1}"
    hinted = re.search(rf"\b{thing} was found at ([^;\n]*)", conversation)
    hints = [each for each in hinted[1].split(", ") if each in counts] if hinted else []
    kinds = hints + sorted(counts, key=lambda each: each in UNLIKELY)
    places = (f"{each} {number}" for each in kinds for number in range(1, counts[each] + 1))
    return f"Want {thing}\ngo to {next((place for place in places if place not in visited), here)}"


if __name__ == "__main__":
    print(decide(sys.stdin.read()), end="")
