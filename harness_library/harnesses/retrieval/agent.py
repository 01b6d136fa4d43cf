"""Embed a conversation's turns once. For each question, show the model the nearest ones."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from evo2_sdk import ContextOverflow, chat, load_task
from memory import Memory

SHOWN = 6
AT_ONCE = 8


def build_prompt(asked: dict, found: list[dict]) -> str:
    excerpts = "\n".join(entry["text"] for entry in found)
    question = asked["question"]
    rules = ["Answer the question from these parts of a conversation."]
    return f"{excerpts}\n\n{' '.join(rules)}\n\nQuestion: {question}"


def ask(asked: dict, found: list[dict]) -> str:
    try:
        return chat([{"role": "user", "content": build_prompt(asked, found)}])
    except ContextOverflow:
        return ask(asked, found[: len(found) // 2]) if found else ""


def answer(memory: Memory, asked: dict) -> str:
    found = memory.search(asked["question"], SHOWN)
    reply = ask(asked, found)
    return " ".join(reply.split())


def main() -> None:
    sessions = json.loads(Path("conversation.json").read_text(encoding="utf-8"))
    memory = Memory(sessions)
    with ThreadPoolExecutor(AT_ONCE) as pool, open("answer.txt", "w", encoding="utf-8") as file:
        for reply in pool.map(lambda asked: answer(memory, asked), load_task()["questions"]):
            print(reply, file=file, flush=True)


if __name__ == "__main__":
    main()
