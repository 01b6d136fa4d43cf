"""Let the model work in a shell, one command a turn, until it says that it is done."""

import re

from evo2_sdk import chat, load_task, run

MAX_TURNS = 100
MAX_OUTPUT = 10_000
TIMEOUT_S = 180
SYSTEM = """You are a software engineer. You solve a task alone, by running shell commands in its folder.
In each reply, think briefly and then give exactly one command, in a ```bash code fence. You then see its output.

- Each command runs in a new shell, with no input and no network. Join steps with &&.
- Read the code that matters before you change it. Edit with sed, a heredoc or a short script.
- Mend the cause, with the smallest change that covers every case of it, and check that it works.
- Your work is graded by tests that you cannot see, so changing tests gains nothing. Keep scratch files in /tmp.

When the task is done, reply with the one word DONE."""


def first_messages(task: dict) -> list[dict]:
    prompt = task["instruction"]
    if task.get("files"):
        prompt += f"\n\nPut your work in: {', '.join(task['files'])}"
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]


def find_command(reply: str) -> str:
    """The first shell fence. A heredoc inside it may hold fences of its own."""
    found = re.search(r"```(?:bash|sh|shell) *\n((?:<<-? *['\"]?(\w+)['\"]?.*?\n\2(?=\n)|.)*?)\n```", reply, re.DOTALL)
    return found[1] if found else ""


def clip(output: str) -> str:
    half = MAX_OUTPUT // 2
    if len(output) <= MAX_OUTPUT:
        return output
    return f"{output[:half]}\n[... the middle is left out; ask for less ...]\n{output[-half:]}"


def observe(command: str) -> str:
    result = run(command, TIMEOUT_S)
    observation = f"exit status {result.code}\n{clip(result.output)}"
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
