"""Which of a harness's files a prompt shows, and how it names the others."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from evo2.core.harness import MANIFEST, Harness
from evo2.core.text import clip
from evo2.search.edits.apply import plain_text
from evo2.search.prompting.evidence import Evaluation

PROMPT_LINES = 60
MIN_PROMPT_LINE = 40
NEVER_RAN = "never ran"


@dataclass(frozen=True)
class SourceFile:
    path: str
    frozen: bool
    text: str | None
    """None if it is not shown."""
    role: str = ""
    """Why it matters, if anything says that it does."""


def rank_files(harness: Harness, focus: str, evaluation: Evaluation | None) -> dict[str, str]:
    """Return every path with its role, the most useful first."""
    executed, opening = (evaluation.executed_lines, evaluation.opening) if evaluation else ({}, "")
    words, prompts = set(re.findall(r"[\w.-]+", harness.command)), _prompt_files(harness, opening, executed)

    def rank(path: str) -> tuple[int, str]:
        module = path.removesuffix(".py").removesuffix("/__main__").removeprefix("src/").replace("/", ".")
        if path == MANIFEST:
            return 0, ""
        if re.search(rf"(HARNESS\W*|\s){re.escape(path)}\b", harness.command) or ("-m" in words and module in words):
            return 0, "starts the agent"
        if path in prompts:
            return 1, "holds prompt text"
        role = f"{executed[path]} lines ran" if path in executed else ""
        if path in focus or role:
            return 2 if path in focus else 3, role
        return 4, NEVER_RAN if executed and path.endswith(".py") else ""

    ranks = {path: rank(path) for path in harness.files}
    sizes = {path: len(file.data) for path, file in harness.files.items()}
    order = {path: (harness.is_frozen(path), ranks[path][0], -executed.get(path, 0), sizes[path]) for path in ranks}
    return {path: ranks[path][1] for path in sorted(order, key=order.__getitem__)}


def _prompt_files(harness: Harness, opening: str, executed: Collection[str]) -> set[str]:
    """Return the fewest files that hold the first request's lines. An agent often ships similar, unused prompts."""
    lines = [line.strip().encode(errors="replace") for line in opening.splitlines()]
    samples = [line for line in lines if len(line) >= MIN_PROMPT_LINE][:PROMPT_LINES]
    held = {path: {line for line in samples if line in file.data} for path, file in harness.files.items()}
    found = set()
    while any(held.values()):
        best = max(held, key=lambda path: (len(held[path]), path in executed or path in harness.command))
        found.add(best)
        held = {path: lines - held[best] for path, lines in held.items()}
    return found


def select_files(harness: Harness, ranked: dict[str, str], room: int) -> list[SourceFile]:
    """Choose the files to show in `room` characters. Each is whole or left out, as an edit must quote it exactly."""
    files = []
    is_crowded = sum(len(file.data) for file in harness.files.values() if file.text) > room
    for path, role in ranked.items():
        file = harness.files[path]
        cost = len(file.data) + len(path) + 12
        is_shown = cost <= room and bool(file.text) and not (is_crowded and role == NEVER_RAN)
        room -= cost * is_shown
        files.append(SourceFile(path, harness.is_frozen(path), plain_text(file) if is_shown else None, role))
    return files


def file_list(files: Sequence[SourceFile], chars: int) -> str:
    """List the files that are not shown: first those with a role, then the rest by folder."""
    hidden, folders = [file for file in files if file.text is None], defaultdict(list)
    for path in sorted(PurePosixPath(file.path) for file in hidden if file.role in ("", NEVER_RAN)):
        folders[path.parent].append(path.name)
    lines = [f"{file.path} ({file.role})" for file in hidden if file.role not in ("", NEVER_RAN)]
    lines += [(f"in {folder}/: " if folder.name else "") + ", ".join(names) for folder, names in folders.items()]
    return clip("\n".join(lines), chars)
