"""Ask the model for a function, and save its answer."""

from evo2_sdk import chat, load_task
from fences import extract_code


def build_messages(task: dict) -> list[dict]:
    prompt = task["instruction"]
    return [{"role": "user", "content": prompt}]


def write_code(task: dict, messages: list[dict], **settings: object) -> str:
    reply = chat(messages, **settings)
    reply = extract_code(reply)
    code = reply
    return code


def solve(task: dict) -> str:
    messages = build_messages(task)
    code = write_code(task, messages)
    return code


def main() -> None:
    task = load_task()
    code = solve(task)
    with open(task["files"][0], "w", encoding="utf-8") as file:
        file.write(code)


if __name__ == "__main__":
    main()
