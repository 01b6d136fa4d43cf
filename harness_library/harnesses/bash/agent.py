"""Let the model work in a shell, one command a turn, until it says that it is done."""

import re

from evo2_sdk import chat, load_task, run

MAX_TURNS = 30
SYSTEM = """You solve a task by running shell commands in its folder.
Each reply holds exactly one command, in a ```bash code fence. You then see its output.
When the task is done, reply with the one word DONE."""


def first_messages(task: dict) -> list[dict]:
    prompt = task["instruction"]
    if task.get("files"):
        prompt += f"\n\nPut your work in: {', '.join(task['files'])}"
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]


def find_command(reply: str) -> str:
    found = re.search(r"```(?:bash|sh)\n(.*?)\n```", reply, re.DOTALL)
    return found[1] if found else ""


def observe(command: str) -> str:
    result = run(command)
    observation = f"exit status {result.code}\n{result.output}"
    return observation


def main() -> None:
    task = load_task()
    messages = first_messages(task)
    for _ in range(MAX_TURNS):
        reply = chat(messages)
        messages.append({"role": "assistant", "content": reply})
        command = find_command(reply)
        if not command:
            break
        observation = observe(command)
        messages.append({"role": "user", "content": observation})


if __name__ == "__main__":
    main()
