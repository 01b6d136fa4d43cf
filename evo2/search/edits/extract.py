"""Edit extraction: concrete edits in a reply's chat or reasoning, rewritten as actions by a parser."""

import re

from evo2.core.files import Files
from evo2.search.edits.actions import Action, Replace, Unreadable
from evo2.search.edits.parse import Parsed, parse_edits, split_lines

FUNCTION = re.compile(r"^(?:async )?def (\w+)\(.*\n(?:[ \t)].*\n|\n+(?=[ \t]))*", re.MULTILINE)


def extract_edits(reply: Parsed, reasoning: str, files: Files) -> list[Action]:
    """For a reply with no action. Reasoning holds drafts, so only its last edit of each place counts."""
    if actions := _from_snippets(reply, files):
        return actions
    thought = parse_edits(reasoning, files)
    drafts = [each for each in thought.actions if not isinstance(each, Unreadable)] or _from_snippets(thought, files)
    return list({_place(action): action for action in drafts}.values())


def _place(action: Action) -> object:
    return type(action), getattr(action, "path", None), getattr(action, "old", None)


def _from_snippets(parsed: Parsed, files: Files) -> list[Action]:
    actions: list[Action] = []
    for language, text in parsed.snippets:
        is_diff = language in ("diff", "patch") or text.startswith(("--- ", "diff --git"))
        actions += _from_diff(text, files) if is_diff else _from_functions(text, files)
    return actions


def _from_diff(text: str, files: Files) -> list[Action]:
    """Line numbers are ignored, since models get them wrong."""
    hunks: list[tuple[str | None, list[str]]] = []
    path = None
    for line in split_lines(text):
        if line.startswith("+++ "):
            name = line[4:].strip()
            if name == "/dev/null":
                return [Unreadable("to remove a file, write the line: delete PATH")]
            path = name if name in files else name.removeprefix("b/")
        if line.startswith(("+++ ", "@@")) or not hunks:
            hunks.append((path, []))
        if line[0] in " +-\n" and not line.startswith(("+++ ", "--- ")):
            hunks[-1][1].append(" \n" if line == "\n" else line)
    return [
        Replace(name, _without("+", lines), _without("-", lines))
        for name, lines in hunks
        if any(line[0] != " " for line in lines)
    ]


def _without(sign: str, hunk: list[str]) -> str:
    return "".join(line[1:] for line in hunk if line[0] != sign)


def _from_functions(text: str, files: Files) -> list[Action]:
    """A snippet that holds a new version of a function replaces it, and brings its imports and helpers along."""
    old = [
        (found[1], path, found[0])
        for path, file in files.items()
        if path.endswith(".py")
        for found in FUNCTION.finditer((file.text or "").replace("\r\n", "\n"))
    ]
    actions: list[Replace] = []
    rest = text
    for new in FUNCTION.finditer(text):
        same_name = [(path, source) for name, path, source in old if name == new[1]]
        if len(same_name) == 1:
            rest = rest.replace(new[0], "")
            if same_name[0][1] != new[0]:
                actions.append(Replace(*same_name[0], new[0]))
    if actions and rest.strip():
        first = actions[0]
        actions[0] = Replace(first.path, first.old, f"{rest.strip()}\n\n\n{first.new}")
    return list(actions)
