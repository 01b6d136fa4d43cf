"""What every running harness is given: the files that describe its task, and its environment variables."""

import json

from evo2.config.models import ModelConfig
from evo2.core.episode import Task
from evo2.core.files import File
from evo2.evaluate.trial.tools import with_tools
from evo2.sandboxes.base import DEPENDENCIES, HARNESS, RUNTIME, SCRATCH
from evo2.sandboxes.sandbox import PORT

TASK_FILE = f"{SCRATCH}/task.json"
INSTRUCTION_FILE = f"{SCRATCH}/instruction.txt"
LINES_FILE = f"{SCRATCH}/lines"
COMMANDS_FILE = f"{SCRATCH}/commands"
BPE_FILE = f"{SCRATCH}/bpe.json"
JOURNAL_FILE = f"{SCRATCH}/journal"
RIPGREP_FILE = f"{SCRATCH}/ripgreprc"
"""By default ripgrep prints files in the order that its threads finish, which would end replay."""


def task_files(task: Task, instruction: str, bpe: bytes) -> dict[str, File]:
    """Return the files that tell a harness its task. `bpe` is what its BPE workspace starts from."""
    instruction = with_tools(instruction, task.tools)
    tools = {"tools": [tool.schema for tool in task.tools]} if task.tools else {}
    return {
        TASK_FILE: File(json.dumps({"instruction": instruction, **task.public, **tools}).encode()),
        BPE_FILE: File(bpe),
        RIPGREP_FILE: File(b"--sort=path\n"),
        INSTRUCTION_FILE: File(instruction.encode(errors="replace")),
    }


def harness_environment(task: Task, model: ModelConfig, *, has_dependencies: bool, coverage: bool) -> dict[str, str]:
    """Return the variables that docs/harnesses.md lists, on top of the task's own."""
    return {
        "RIPGREP_CONFIG_PATH": RIPGREP_FILE,
        **task.env,
        "EVO2_HARNESS": HARNESS,
        "EVO2_DEPENDENCIES": DEPENDENCIES if has_dependencies else "",
        "EVO2_TASK": TASK_FILE,
        "EVO2_INSTRUCTION": INSTRUCTION_FILE,
        "EVO2_MODEL": str(model.model),
        "EVO2_CONTEXT_TOKENS": str(model.context_tokens or ""),
        "EVO2_TOOLS_URL": f"http://127.0.0.1:{PORT}/tools",
        "EVO2_LINES": LINES_FILE if coverage else "",
        "EVO2_COMMANDS": COMMANDS_FILE,
        "EVO2_BPE": BPE_FILE,
        "EVO2_JOURNAL": JOURNAL_FILE,
        "OPENAI_BASE_URL": f"http://127.0.0.1:{PORT}/v1",
        "OPENAI_API_KEY": "evo2-placeholder",
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{PORT}",
        "ANTHROPIC_API_KEY": "evo2-placeholder",
        "PYTHONPATH": ":".join(filter(None, [f"{RUNTIME}/own/site", task.env.get("PYTHONPATH")])),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
