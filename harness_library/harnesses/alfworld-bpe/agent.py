"""Play a text game with the BPE workspace. A turn is one command, or one action of the workspace, and costs a step."""

import contextlib
import re

from evo2_bpe import Workspace
from evo2_sdk import ContextOverflow, chat, load_task, tool
from observer import observe

RULES = "You are in a text game. Reply with <think>a short thought</think><action>one command</action>."
MORE = "In place of a command, you may spend the step on one of these:"
MALFORMED = "Your reply needs exactly one <action>...</action>."
GO = "go to "


def build_prompt(workspace: Workspace, goal: str, places: list[str], past: list[str], view: dict, known: str) -> str:
    """What changes least comes first, so that a server can reuse its work on the turn before."""
    lines = [
        RULES,
        f"{MORE}\n{workspace.guide()}" if workspace.verbs else "",
        f"Task: {goal}",
        f"You can go to: {', '.join(places)}",
        f"Your actions so far: {'; '.join(past) or 'none'}",
        known,
        f"You see: {view['observation']}",
        f"Other commands: {'; '.join(each for each in view['commands'] if not each.startswith(GO))}",
    ]
    return "\n".join(filter(None, lines))


def ask(workspace: Workspace, goal: str, places: list[str], past: list[str], view: dict, result: str) -> str:
    """A prompt that overflows loses its oldest actions, and the end of the workspace's text."""

    def reply(actions: list[str], chars: int | None) -> str:
        known = [workspace.panels(goal)[:chars], result and f"Result: {result[:chars]}"]
        prompt = build_prompt(workspace, goal, places, actions, view, "\n".join(filter(None, known)))
        return chat([{"role": "user", "content": prompt}])

    for actions, chars in ((past, None), (past[-8:], 800)):
        with contextlib.suppress(ContextOverflow):
            return reply(actions, chars)
    return reply(past[-1:], 200)


def find_action(reply: str) -> str:
    found = re.findall(r"<action>(.*?)</action>", reply, re.DOTALL)
    return " ".join(found[0].lower().split()) if len(found) == 1 else ""


def take(workspace: Workspace, action: str, view: dict) -> tuple[dict, str]:
    """What is seen after an action, and the workspace's answer, which is shown for one turn."""
    try:
        if not action:
            raise ValueError(MALFORMED)
        result, valid = workspace.act(action), True
    except ValueError as error:
        result, valid = str(error), False
    if result is not None:
        return {**tool("wait", action=action, valid=valid), "observation": view["observation"]}, result
    view = tool("act", command=action)
    observe(workspace, action, view["observation"])
    return view, ""


def main() -> None:
    workspace, goal, past, result = Workspace(), load_task()["goal"], list[str](), ""
    view = {**tool("observe"), "observation": "You are in the middle of a room."}
    places = [each.removeprefix(GO) for each in view["commands"] if each.startswith(GO)]
    while not view["over"]:
        action = find_action(ask(workspace, goal, places, past, view, result))
        view, result = take(workspace, action, view)
        past.append(action[:100] or "(no action)")


if __name__ == "__main__":
    main()
