"""The model's tools. Each function's docstring and parameters are its description."""

import ast
import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, get_args

from evo2_sdk import ModelError, load_task, run
from evo2_sdk import tool as call_task_tool

MAX_RESULT = 10_000
MAX_MATCHES = 60
VIEW_LINES = 200
TIMEOUT_S = 300
TEST_COMMANDS = {
    "examples.py": "python3 -B examples.py",
    "tests/runtests.py": "python3 tests/runtests.py",
    "bin/test": "python3 bin/test",
    "Cargo.toml": "cargo test --offline",
    "go.mod": "go test ./...",
    "pyproject.toml": "python3 -m pytest -q",
    "setup.py": "python3 -m pytest -q",
    "package.json": "npm test --",
}
"""By the first of these files that is there."""


class ToolError(Exception):
    """The model is told, and goes on."""


def clip(text: str) -> str:
    half = MAX_RESULT // 2
    if len(text) <= MAX_RESULT:
        return text
    return f"{text[:half]}\n[... {len(text) - MAX_RESULT} characters left out ...]\n{text[-half:]}"


def read(path: str) -> str:
    return Path(path).read_bytes().decode(errors="surrogateescape")


def numbered(text: str, first: int, last: int) -> str:
    lines = text.removesuffix("\n").split("\n")
    shown = [f"{number}\t{line.rstrip()[:400]}" for number, line in enumerate(lines, 1) if first <= number <= last]
    return "\n".join([*shown, f"({len(lines)} lines in all)"])


def syntax_error(path: str, text: str) -> str:
    try:
        if path.endswith(".py"):
            ast.parse(text.encode(errors="surrogateescape"))
    except (SyntaxError, ValueError) as error:
        return str(error)
    return ""


def search(
    pattern: Annotated[str, "An extended regular expression."],
    path: Annotated[str, "A file or folder."] = ".",
    glob: Annotated[str, "Only files with such a name, as in *.py."] = "*",
) -> str:
    """Find the lines that match a pattern."""
    skipped = "--exclude-dir=.git --exclude-dir=node_modules"
    grep = f"grep -rnIHE {skipped} --include={shlex.quote(glob)} -e {shlex.quote(pattern)} -- {shlex.quote(path)}"
    lines = run(f"{grep} | sort -t: -k1,1 -k2,2n | cut -c1-250 | head -n {MAX_MATCHES + 1}").output.splitlines()
    more = ["(There are more. Narrow the search.)"] * (len(lines) > MAX_MATCHES)
    return "\n".join(lines[:MAX_MATCHES] + more) or "Nothing matches."


def view(
    path: Annotated[str, "A file or folder."],
    start: Annotated[int, "The first line."] = 1,
    end: Annotated[int, f"The last line. At most {VIEW_LINES} are shown."] = 0,
) -> str:
    """Show a file with line numbers, or list a folder."""
    if os.path.isdir(path):
        return clip("\n".join(sorted(entry.name + "/" * entry.is_dir() for entry in os.scandir(path)))) or "(empty)"
    last = int(start) + VIEW_LINES - 1
    return numbered(read(path), int(start), min(int(end or last), last))


def edit(
    path: Annotated[str, "The file."],
    old: Annotated[str, "Text that is in the file exactly once, without line numbers. Empty to write the whole file."],
    new: Annotated[str, "What takes its place."],
) -> str:
    """Replace part of a file, or write a whole one."""
    before = read(path) if old or os.path.exists(path) else ""
    if "\r\n" in before and before.count("\r\n") == before.count("\n"):
        old, new = (text.replace("\r\n", "\n").replace("\n", "\r\n") for text in (old, new))
    if old and (count := before.count(old)) != 1:
        mend = "add lines around it" if count else "view the file, and copy the text with its indentation"
        raise ToolError(f"`old` is in {path} {count} times; {mend}")
    after = before.replace(old, new) if old else new
    if (fault := syntax_error(path, after)) and not syntax_error(path, before):
        raise ToolError(f"nothing was changed, since the file would not parse: {fault}")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(after.encode(errors="surrogateescape"))
    if not old:
        return f"Wrote {path}."
    line = before.count("\n", 0, before.index(old)) + 1
    return clip(f"{path} now reads:\n{numbered(after, line - 3, line + new.count(chr(10)) + 3)}")


def bash(command: Annotated[str, "It gets no input. Each runs in a new shell, in the task's folder."]) -> str:
    """Run a shell command."""
    result = run(command, TIMEOUT_S)
    return clip(f"exit status {result.code}\n{result.output}")


def test(target: Annotated[str, "Arguments for the test runner, such as one test file. Empty runs all."] = "") -> str:
    """Run the project's tests."""
    found = [command for path, command in TEST_COMMANDS.items() if os.path.exists(path)]
    command = load_task().get("test_command") or next(iter(found), None)
    if not command:
        raise ToolError("no tests were found here; write a check of your own and run it with bash")
    return bash(f"{command} {target}")


def submit() -> str:
    """End the work. What the folder holds is your answer."""
    return "Submitted."


def schema(tool: Callable[..., str]) -> dict:
    parameters = {name: get_args(hint) for name, hint in tool.__annotations__.items() if name != "return"}
    properties = {
        name: {"type": "integer" if kind is int else "string", "description": about}
        for name, (kind, about) in parameters.items()
    }
    required = list(parameters)[: len(parameters) - len(tool.__defaults__ or ())]
    shape = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": tool.__name__, "description": tool.__doc__, "parameters": shape}}


def supplied(name: str) -> Callable[..., str]:
    """A tool of the task's own. It takes the place of one of ours with its name."""

    def call(**arguments: object) -> str:
        try:
            return clip(json.dumps(call_task_tool(name, **arguments)))
        except ModelError as error:
            raise ToolError(str(error)) from None

    return call


ALL: list[Callable[..., str]] = [search, view, edit, bash, test, submit]
SUPPLIED = {each["function"]["name"]: each for each in load_task().get("tools", [])}
TOOLS = {tool.__name__: tool for tool in ALL} | {name: supplied(name) for name in SUPPLIED}
SCHEMAS = [schema(tool) for tool in ALL if tool.__name__ not in SUPPLIED] + list(SUPPLIED.values())
