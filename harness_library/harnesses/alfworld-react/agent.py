"""Play a text game by ReAct: one thought and one command a turn."""

import contextlib
import re

from evo2_sdk import ContextOverflow, chat, load_task, tool

PROMPT = """You are in a text game. Reply with <think>a short thought</think><action>one command</action>.

Task: {goal}
Your actions so far: {past}
You see: {observation}
Commands: {commands}"""


def ask(goal: str, past: list[str], view: dict) -> str:
    """A prompt that overflows loses its oldest actions."""

    def reply(actions: list[str]) -> str:
        facts = {"past": "; ".join(actions) or "none", "commands": "; ".join(view["commands"])}
        return chat([{"role": "user", "content": PROMPT.format(goal=goal, observation=view["observation"], **facts)}])

    for actions in (past, past[-8:]):
        with contextlib.suppress(ContextOverflow):
            return reply(actions)
    return reply(past[-1:])


def main() -> None:
    goal, view, past = load_task()["goal"], tool("observe"), list[str]()
    while not view["over"]:
        found = re.findall(r"<action>(.*?)</action>", ask(goal, past, view), re.DOTALL)
        action = " ".join(found[0].split())[:100] if len(found) == 1 else ""
        view = tool("act", command=action)
        past.append(action or "(no action)")


if __name__ == "__main__":
    main()
