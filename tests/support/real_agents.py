"""A repository task and a scripted model for real third-party agents. The script calls each agent's own tools."""

import contextlib
import json
import shutil
import time
from types import SimpleNamespace
from unittest import mock

from evo2.core.files import write_files
from evo2.core.harness import load_harness
from evo2.models import noise
from evo2.sandboxes.base import ENVIRONMENT
from support import jsonl_tasks
from support.campaign import KEEP, ToyCampaign, block, by_role
from support.fake_openai import tool_reply
from support.fake_providers import fake_server
from support.repositories import Repo

INSTRUCTION_FILES = {
    "claude-code": "config/CLAUDE.md",
    "codex": "config/AGENTS.md",
    "opencode": "config/AGENTS.md",
    "aider": "CONVENTIONS.md",
    "agents-sdk": "instructions.md",
}
AGENTS_SDK = {
    "harness.toml": """command = '"$EVO2_PYTHON" "$EVO2_HARNESS/agent.py"'
[dependencies]
pip = ["openai-agents==0.30.0"]
""",
    "instructions.md": "You work alone.\n",
    "agent.py": """import os, pathlib, subprocess
from agents import Agent, Runner, function_tool, set_tracing_disabled

@function_tool
def bash(command: str) -> str:
    return subprocess.run(command, shell=True, stdout=-1, stderr=-2, text=True).stdout

set_tracing_disabled(True)
instructions = pathlib.Path(__file__).with_name("instructions.md").read_text()
agent = Agent(name="coder", instructions=instructions, tools=[bash], model=os.environ["EVO2_MODEL"])
print(Runner.run_sync(agent, open(os.environ["EVO2_INSTRUCTION"]).read(), max_turns=50).final_output)
""",
}
RUN_TESTS = "python3 -m unittest"
FIX = "sed -i 's/return n/return 2 * n/' app.py"
AIDER_FIX = "app.py\n```\n<<<<<<< SEARCH\n    return n\n=======\n    return 2 * n\n>>>>>>> REPLACE\n```\n"
SEARCH = "grep -rl double . ; find . -name '*.py'; ! command -v rg > /dev/null || rg -l double"
TEN_TURNS = [
    *("git log --oneline && git status --short", RUN_TESTS, SEARCH, "cd $(mktemp -d) && pwd", FIX),
    *("ls -l app.py", f"bash -c 'time {RUN_TESTS}'", "python3 -c 'print(object())'", f"{RUN_TESTS} -v"),
]
"""Nine commands, and then the answer."""


def shell_call(request, command):
    """A call to the shell tool that the request offers. Its id depends only on the turn."""
    tools = {tool["function"]["name"]: tool["function"] for tool in request.body["tools"]}
    name = next(name for name in ("Bash", "bash", "exec_command") if name in tools)
    required = tools[name]["parameters"]["required"]
    arguments = {key: command if key in ("command", "cmd") else "Run it" for key in required}
    return tool_reply(name, arguments, call_id=f"call_{len(results(request))}")


def results(request):
    return [message["content"] for message in request.body["messages"] if message["role"] == "tool"]


def text_of(request):
    return json.dumps(request.body["messages"])


def has_edited(request):
    return any(
        each["role"] == "assistant" and "return 2 * n" in str(each["content"]) for each in request.body["messages"]
    )


def run_commands(commands, answer="Done."):
    """A script that runs these commands in turn, and then answers. aider has no tools, and gets the fix as an edit."""

    def script(request):
        if not request.body.get("tools"):
            return AIDER_FIX if FIX in commands and not has_edited(request) else answer
        turn = len(results(request))
        return shell_call(request, commands[turn]) if turn < len(commands) else answer

    return script


@contextlib.contextmanager
def agent_campaign(folder, agent, protocol, script, **sandbox):
    """A campaign with a copy of the agent's seed harness, one repository task, and a server of this protocol."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(fake_server(protocol, script)) as server:
        toy = ToyCampaign(folder, server)
        shutil.rmtree(folder / "agent")
        if agent == "agents-sdk":
            toy.harness(files=AGENTS_SDK)
        else:
            write_files(load_harness(f"library:{agent}").files, folder / "agent")
        repo = Repo(folder / "repo")
        repo.commit("Add modules", {f"lib/part{n % 8}/uses_{n}.py": "from app import double\n" for n in range(40)})
        commit = repo.commit(
            "Add double", {"app.py": "def double(n):\n    return n\n", "test_app.py": jsonl_tasks.TEST}
        )
        task = jsonl_tasks.task(instruction="double() in app.py is wrong. Fix it.", repo="repo", commit=commit)
        jsonl_tasks.write(toy, {key: task[key] for key in task if key != "files"})
        toy.settings["executor"]["protocol"] = protocol
        toy.settings["tasks"] = {"suite": "jsonl", "path": "own.jsonl"}
        toy.settings["sandbox"] |= {"timeout_s": 300, "network": "host", **sandbox}
        toy.config.write_text(json.dumps(toy.settings))
        yield toy


@contextlib.contextmanager
def clock_moved(hours):
    """Move the sandboxes' wall clock by whole hours, through their time zone, and the host's with it.

    A statically linked agent ignores libfaketime. At -12 and +14, the two dates always differ.
    """
    shifted = SimpleNamespace(time=lambda: time.time() + 3600 * hours)
    with mock.patch.dict(ENVIRONMENT, TZ=f"Etc/GMT{-hours:+d}"), mock.patch.object(noise, "time", shifted):
        yield


def run_on_two_days(toy, agent):
    """Run the ten-turn episode, and then an edited copy of the harness on another day. Returns both trials."""
    manifest = toy.folder / "agent/harness.toml"
    if agent == "aider":  # it makes one call for a message, so it is sent ten, with a command's output in each
        messages = [f"/run {command if command != FIX else RUN_TESTS}\nIs it right now?" for command in TEN_TURNS]
        (toy.folder / "agent/messages.txt").write_text("\n".join(["Fix double() in app.py.", *messages, ""]))
        piped = '< "$EVO2_HARNESS/messages.txt"'
        manifest.write_text(manifest.read_text().replace('--message-file "$EVO2_INSTRUCTION"', piped))
    toy.server.script = run_commands(TEN_TURNS)
    with clock_moved(-12):
        (first,) = toy.eval().trials
    manifest.write_text(manifest.read_text() + "# An edit that changes no request.\n")
    with clock_moved(14):
        (second,) = toy.eval("replay_from=[run]", out=toy.folder / "second").trials
    return first, second


ADVICE = "Always change the source."


def search_instructions(toy, agent, evolver=None):
    """Search with an executor that fixes the bug only if its instructions say so. Returns the variants.

    `evolver` is the agent that edits the instruction file. By default the evolver's model writes the edit.
    """
    path = INSTRUCTION_FILES[agent]
    line = (toy.folder / "agent" / path).read_text().strip()
    edit = f"Say what to do.\n\n{block(line, f'{line} {ADVICE}', path)}"
    commands = ["cat evidence/index.md", f"echo '{ADVICE}' >> harness/{path}", "./try double"]
    proposer = edit if not evolver else edit.replace(path, f"harness/{path}") if evolver == "aider" else None

    def executor(request):
        return run_commands([FIX] * (ADVICE in text_of(request)))(request)

    toy.server.script = by_role(executor, proposer or run_commands(commands, "Say what to do."), KEEP)
    return toy.search(*[f"evolver={{harness: 'library:{evolver}'}}"] * bool(evolver)).nodes
