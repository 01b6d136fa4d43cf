"""A harness that runs another one several times. Its settings are in the JSON file of the same name.

`parallel` starts each try from the same workspace, and the model picks among the answers without running any.
`sequential` shows each try the answer so far, and asks for a better one.
"""

from __future__ import annotations

import difflib
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from evo2_sdk import ModelError, chat, load_task

SHOWN_CHARS = 16_000
REVIEW = (
    "\n\nAn earlier try made this change:\n\n{}\n\nCheck it against the task, and give a better answer if it is wrong."
)
JUDGE = "{}\n\nHere are {} answers to this task.\n\n{}\n\nWhich is most likely right? Reply with its number only."

Content = tuple[int, bytes]
"""A file's mode and bytes, or 0 and a link's target."""
Changes = dict[str, "Content | None"]


def paths(root: Path) -> set[str]:
    found = set()
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in (".git", "__pycache__")]
        links = [name for name in subfolders if Path(folder, name).is_symlink()]
        found |= {str(Path(folder, name).relative_to(root)) for name in names + links}
    return found


def read(path: Path) -> Content | None:
    if path.is_symlink():
        return 0, os.fsencode(os.readlink(path))
    return (path.stat().st_mode, path.read_bytes()) if path.is_file() else None


def changes_since(original: Path) -> Changes:
    now = ((name, read(Path(name))) for name in sorted(paths(original) | paths(Path())))
    return {name: content for name, content in now if content != read(original / name)}


def write(changes: Changes) -> None:
    for name in changes:
        if Path(name).is_symlink() or Path(name).is_file():
            os.unlink(name)
    for name, content in changes.items():
        if content:
            path, (mode, data) = Path(name), content
            shutil.rmtree(path, ignore_errors=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            if mode:
                path.write_bytes(data)
                path.chmod(mode)
            else:
                path.symlink_to(os.fsdecode(data))


def describe(changes: Changes, original: Path, room: int) -> str:
    def lines(content: Content | None) -> list[str]:
        return content[1].decode(errors="replace").splitlines() if content else []

    parts = []
    for name, content in changes.items():
        before = lines(read(original / name))
        diff = difflib.unified_diff(before, lines(content), name, name, lineterm="")
        parts.append("\n".join(diff if before else [f"{name}:", *lines(content)]))
    return "\n".join(parts)[:room] or "(nothing)"


def attempt(command: str, scratch: Path, addition: str = "", temperature: float | None = None) -> None:
    task, environment = load_task(), dict(os.environ)
    task["instruction"] += addition
    (scratch / "task.json").write_text(json.dumps(task), encoding="utf-8")
    (scratch / "instruction.txt").write_text(task["instruction"], encoding="utf-8", errors="replace")
    environment.update(EVO2_TASK=str(scratch / "task.json"), EVO2_INSTRUCTION=str(scratch / "instruction.txt"))
    if temperature is not None:
        environment["OPENAI_BASE_URL"] = environment["OPENAI_BASE_URL"].replace("/v1", f"/temperature/{temperature}/v1")
        environment["ANTHROPIC_BASE_URL"] += f"/temperature/{temperature}"
    # Naming this file tells the monitor that the command is a part of the harness, and no tool call.
    subprocess.run(["env", "/bin/sh", "-c", command, os.path.abspath(__file__)], env=environment, check=False)


def judge(answers: list[Changes], original: Path) -> Changes:
    """If the model names none, the answer that came most often."""
    distinct = [answer for place, answer in enumerate(answers) if answer and answer not in answers[:place]]
    distinct.sort(key=lambda answer: -answers.count(answer))
    if len(distinct) < 2:
        return distinct[0] if distinct else {}
    room = SHOWN_CHARS // len(distinct)
    shown = "\n\n".join(f"Answer {n}:\n{describe(answer, original, room)}" for n, answer in enumerate(distinct, 1))
    try:
        reply = chat([{"role": "user", "content": JUDGE.format(load_task()["instruction"], len(distinct), shown)}])
    except ModelError:
        reply = ""
    named = [int(number) for number in re.findall(r"\b\d{1,2}\b", reply) if 1 <= int(number) <= len(distinct)]
    return distinct[named[0] - 1 if named else 0]


def main() -> None:
    settings = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    command, scratch = settings["command"], Path(tempfile.mkdtemp())
    original = scratch / "original"
    shutil.copytree(".", original, symlinks=True, ignore=shutil.ignore_patterns(".git", "__pycache__"))
    attempt(command, scratch)
    answers = [changes_since(original)]
    for _ in range(settings["tries"] - 1):
        if settings["mode"] == "parallel":
            write({name: read(original / name) for name in answers[-1]})
            attempt(command, scratch, temperature=settings["temperature"])
        else:
            attempt(command, scratch, REVIEW.format(describe(answers[-1], original, SHOWN_CHARS)))
        answers.append(changes_since(original))
    if settings["mode"] == "parallel":
        write({**{name: read(original / name) for name in answers[-1]}, **judge(answers, original)})


if __name__ == "__main__":
    main()
