"""Keeping Belief up to date from the game's own words, by rules alone."""

import re

from evo2_bpe import Workspace

NAME = r"\w+ \d+"
CHANGES = {"heat": "heated", "cool": "cooled", "clean": "cleaned", "sliced": "sliced", "turn on": "on", "open": "open"}
UNDONE = {"heated": "cooled", "cooled": "heated", "open": "closed"}


def observe(workspace: Workspace, command: str, text: str) -> None:
    if text.startswith("You arrive"):
        workspace.flag(command.removeprefix("go to "), "visited")
    if found := re.search(rf"(?:On the ({NAME})|The ({NAME}) is open\. In it), you see (.*)", text):
        for thing in re.findall(NAME, found[3]):
            workspace.relate(thing, f"on {found[1]}" if found[1] else f"in {found[2]}")
    if found := re.search(rf"The ({NAME}) is closed|You close the ({NAME})", text):
        workspace.flag(found[1] or found[2], "closed", instead_of="open")
    if found := re.match(rf"You pick up the ({NAME}) from the ({NAME})", text):
        if "picked up" not in workspace.belief.flags.get(found[1], []):
            workspace.found(found[1].split()[0], found[2].split()[0])
        workspace.relate(found[1], "held by you")
        workspace.flag(found[1], "picked up")
        keep_plan(workspace, f"deal with {found[1]}")
    if found := re.match(rf"You (?:put|move) the ({NAME}) (?:in/on|to) the ({NAME})", text):
        workspace.relate(found[1], f"in/on {found[2]}")
        keep_plan(workspace, f"do what is left after {found[1]} is at {found[2]}")
    if found := re.match(rf"You ({'|'.join(CHANGES)}) the ({NAME})", text):
        workspace.flag(found[2], flag := CHANGES[found[1]], instead_of=UNDONE.get(flag, ""))


def keep_plan(workspace: Workspace, goal: str) -> None:
    """With the stores always on, the model has no `commit`."""
    if workspace.mode == "always_on":
        workspace.subgoal(goal)
