"""Scripted models with planned quality: a harness that says "skill 5" solves the tasks numbered under 5."""

import json
import re

from support.campaign import AGENT, KEEP, solution, task_number
from support.fake_openai import chat_reply

REVISE = json.dumps({"action": "revise", "directive": "Raise the skill in agent.py."})


def skilled(skill):
    return AGENT.replace('task["instruction"]', f'task["instruction"] + " skill {skill}"')


def skill_of(text):
    return int(re.search(r"skill (\d+)", text)[1])


def edit(skill, note=""):
    return f"Try skill {skill}.\n\nagent.py\n```\n{skilled(f'{skill}{note}')}```\n"


def executor(request):
    return solution(request, task_number(request) < skill_of(request.prompt))


def script(proposals, tokens=lambda request: 500):
    """`proposals` is a list of edits, or a function of the request."""

    def reply(request):
        if request.role == "executor":
            return executor(request)
        if request.role == "reflector":
            return REVISE if "# The weakness" in request.prompt else KEEP
        return proposals(request) if callable(proposals) else proposals.pop(0)

    return lambda request: chat_reply(reply(request), usage=(tokens(request) - 1, 1))


def set_up(toy, skill, search, select=(), test=()):
    """Set the seed harness's skill, and the task numbers on each side. Returns the override that names the split."""
    toy.harness(skilled(skill))
    toy.tasks(1 + max(*search, *select, *test))
    sides = {"search": search, "select": select, "test": test}
    split = {side: [f"starter/add_{number}" for number in numbers] for side, numbers in sides.items()}
    (toy.folder / "split.json").write_text(json.dumps(split))
    return "tasks.split_file=split.json"
