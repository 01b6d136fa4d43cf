"""Descriptions and schemas for the tools that a protocol defines by name alone.

The vendor's models were trained on these tools. Any other model must be told what they do, as it is for a function.
"""

from evo2.core.text import Json

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
TEXTS, RANGE = {"type": "array", "items": TEXT}, {"type": "array", "items": NUMBER}


def schema(*required: str, **properties: Json) -> Json:
    """The JSON schema of an object."""
    return {"type": "object", "properties": properties, "required": list(required)}


def _one_of(*names: str) -> Json:
    return {"type": "string", "enum": list(names)}


EDITING = (
    "`view` shows `path`, or its lines in `view_range`. `create` writes `file_text`. `str_replace` changes the one "
    "occurrence of `old_str` to `new_str`. `insert` adds `insert_text` after the line `insert_line`."
)
EDITS = ("view", "create", "str_replace", "insert")
EDIT_FIELDS: dict[str, Json] = dict.fromkeys(("path", "file_text", "old_str", "new_str", "insert_text"), TEXT)
EDIT_FIELDS |= {"view_range": RANGE, "insert_line": NUMBER}

ANTHROPIC: dict[str, tuple[str, Json]] = {
    "bash": ("Run a command in a persistent bash shell.", schema(command=TEXT, restart={"type": "boolean"})),
    "text_editor": (
        f"Read and edit files. {EDITING}",
        schema("command", "path", command=_one_of(*EDITS), **EDIT_FIELDS),
    ),
    "memory": (
        f"Keep notes in files under /memories. {EDITING} `delete` removes `path`. "
        "`rename` moves `old_path` to `new_path`.",
        schema("command", command=_one_of(*EDITS, "delete", "rename"), old_path=TEXT, new_path=TEXT, **EDIT_FIELDS),
    ),
}
"""By the tool's type, without its date."""

SCREEN_ACTION = schema(
    "type",
    type=_one_of("screenshot", "click", "double_click", "move", "drag", "scroll", "type", "keypress", "wait"),
    button=_one_of("left", "right", "wheel", "back", "forward"),
    text=TEXT,
    keys=TEXTS,
    path={"type": "array", "items": schema("x", "y", x=NUMBER, y=NUMBER)},
    **dict.fromkeys(("x", "y", "scroll_x", "scroll_y"), NUMBER),
)
OPENAI: dict[str, tuple[str, Json]] = {
    "local_shell": (
        'Run a program. `command` is its argument list, such as ["bash", "-lc", "ls"].',
        schema("command", command=TEXTS, working_directory=TEXT, timeout_ms=NUMBER),
    ),
    "shell": (
        "Run shell commands, one after another.",
        schema("commands", commands=TEXTS, timeout_ms=NUMBER, max_output_length=NUMBER),
    ),
    "apply_patch": (
        "Create, update or delete the file at `path`. For a new file, each line of `diff` starts with `+`. For an "
        "update, `diff` has hunks that each start with a line `@@`. "
        "Their lines start with a space (context), `-` or `+`.",
        schema("type", "path", type=_one_of("create_file", "update_file", "delete_file"), path=TEXT, diff=TEXT),
    ),
    "computer": (
        "Use the screen, mouse and keyboard. The result is a screenshot.",
        schema("actions", actions={"type": "array", "items": SCREEN_ACTION}),
    ),
    "tool_search": ("Search for more tools.", schema("query", query=TEXT)),
}
