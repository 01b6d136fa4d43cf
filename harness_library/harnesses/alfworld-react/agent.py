"""Play a text game by ReAct: one thought and one command a turn."""

import re

from evo2_sdk import chat, load_task, tool

PROMPT = """You are in a text game. Reply with <think>a short thought</think><action>one command</action>.

Task: {goal}
Your actions so far: {past}
You see: {observation}
Commands: {commands}"""


def main() -> None:
    goal, view, past = load_task()["goal"], tool("observe"), list[str]()
    while not view["over"]:
        facts = {"past": "; ".join(past) or "none", "commands": "; ".join(view["commands"])}
        reply = chat([{"role": "user", "content": PROMPT.format(goal=goal, observation=view["observation"], **facts)}])
        found = re.findall(r"<action>(.*?)</action>", reply, re.DOTALL)
        action = " ".join(found[0].split())[:100] if len(found) == 1 else ""
        view = tool("act", command=action)
        past.append(action or "(no action)")


if __name__ == "__main__":
    main()
