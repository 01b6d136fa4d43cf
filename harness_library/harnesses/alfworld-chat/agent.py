"""Play a text game as one short conversation, for small models. The BPE workspace is there unless `bpe.mode` is none.

Each prompt continues the one before, so a server reads only the new turn, and training reads an episode once. The
commands that work are not listed, and the model writes its own.
"""

import re

from evo2_bpe import Workspace
from evo2_sdk import ContextOverflow, chat, load_task, tool

RULES = (
    "Play a text game. Reply with a line of thought, then a line with one command: "
    "go to P, open P, take X from P, put X in/on P, use X, or clean, heat or cool X with P."
)
NAME = r"\w+ \d+"
MAX_FAILURES = 4
"""The agent gives up after so many invalid commands in a row."""


def list_places(commands: list[str]) -> str:
    """Name every place in the game's own order, as in `bed 1, drawer 1-3`."""
    numbers: dict[str, list[int]] = {}
    for kind, number in re.findall(r"(?m)^go to (\w+) (\d+)$", "\n".join(commands)):
        numbers.setdefault(kind, []).append(int(number))
    return ", ".join(f"{kind} {min(each)}" + f"-{max(each)}" * (len(each) > 1) for kind, each in numbers.items())


def shorten(observation: str) -> str:
    return re.sub(r"You arrive at [^.]*\. |\b(?:and )?a (?=\w+ \d)", "", observation)


def remember(workspace: Workspace, observation: str) -> None:
    """Tell Belief what is where, and Experience where a kind of thing was picked up."""
    if found := re.search(rf"(?:On the|The) ({NAME}).*, you see (.*)", observation):
        for thing in re.findall(NAME, found[2]):
            workspace.relate(thing, f"at {found[1]}")
    if found := re.match(rf"You (?:put|move) the ({NAME}) \S+ the ({NAME})", observation):
        workspace.relate(found[1], f"left at {found[2]}")
        workspace.flag(found[1], "moved")
    if found := re.match(rf"You pick up the ({NAME}) from the ({NAME})", observation):
        workspace.relate(found[1], "held by you")
        if "moved" not in workspace.belief.flags.get(found[1], []):
            workspace.found(found[1].split()[0], found[2].split()[0])


def ask(messages: list[dict]) -> str:
    """A conversation that overflows loses the older half of its turns, and keeps the rules and the task."""
    while len(messages) > 2:
        try:
            return chat(messages)
        except ContextOverflow:
            del messages[2 : 2 + max(1, len(messages) // 4) * 2]
    return chat(messages)


def take(workspace: Workspace, action: str) -> tuple[dict, str, bool]:
    """Return the game's view after an action, the text to show, and whether the action was valid."""
    try:
        if (result := workspace.act(action)) is not None:
            return tool("wait", action=action), result, True
    except ValueError as error:
        return tool("wait", action=action, valid=False), str(error), False
    view = tool("act", command=action)
    remember(workspace, view["observation"])
    return view, shorten(view["observation"]), view["observation"] != "Nothing happens."


def main() -> None:
    workspace, goal, view, failures = Workspace(), load_task()["goal"], tool("observe"), 0
    messages = [{"role": "system", "content": f"{RULES}\n{workspace.guide()}".strip()}]
    text = f"Task: {goal}\nPlaces: {list_places(view['commands'])}"
    while not view["over"] and failures < MAX_FAILURES:
        panels = workspace.panels(goal) if workspace.mode == "always_on" else ""
        messages.append({"role": "user", "content": f"{text}\n{panels}".strip()})
        messages.append({"role": "assistant", "content": (reply := ask(messages))})
        view, text, is_valid = take(workspace, reply.strip().rpartition("\n")[2].lower().strip(" ."))
        failures = 0 if is_valid else failures + 1


if __name__ == "__main__":
    main()
