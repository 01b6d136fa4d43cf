"""A small campaign in a temporary folder: toy tasks, a harness, and a scripted server for both models."""

import json
import re
import subprocess
import sys

import yaml

import evo2
from evo2.config.search import SearchConfig
from evo2.search.strategies.library import load_strategies
from evo2.search.strategies.strategy import write_strategy
from evo2.store.run import RunStore
from support.fake_openai import chat_reply, tool_reply

AGENT = """\
from evo2_sdk import chat, load_task

task = load_task()
reply = chat([{"role": "user", "content": task["instruction"]}])
code = reply
open("solution.py", "w").write(code)
"""
KEEP = '{"action": "keep", "directive": "", "donor": null}'


def toy_task(number):
    return {
        "name": f"add_{number}",
        "signature": f"add_{number}(x)",
        "does": f"adds {number} to x",
        "example": f"assert add_{number}(1) == {number + 1}",
        "tests": f"assert add_{number}(100) == {number + 100}",
        "reference": f"def add_{number}(value):\n    total = value + {number}\n    return total\n",
    }


def task_number(request):
    return int(re.search(r"add_(\d+)", request.prompt)[1])


def solution(request, right=True):
    number = task_number(request)
    return f"def add_{number}(x):\n    return x + {number if right else -1}\n"


def chatty(request):
    """A right answer that only a harness which extracts the code can use."""
    return f"Here's the code:\n```python\n{solution(request)}```\n"


def block(old, new, path="agent.py"):
    return f"{path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


EXTRACT = "Save only the fenced code.\n\n" + block("code = reply", 'code = reply.split("```")[1][len("python") :]')


LAST_LINE = 'open("solution.py", "w").write(code)'
HOSTILE = """"'></title></pre></svg><script>document.title="ran"</script><img src=x onerror=alert(1)>{{7*7}}"""


def append(line, reason="Add a line."):
    return f"{reason}\n" + block(LAST_LINE, f"{LAST_LINE}\n{line}")


def decide(action, directive, donor=None):
    return json.dumps({"action": action, "directive": directive, "donor": donor})


def by_role(executor=chatty, proposer=EXTRACT, reflector=KEEP):
    """Each role is a reply, a function of the request, or a list of either, whose last item repeats."""
    roles = {"executor": executor, "proposer": proposer, "reflector": reflector}

    def script(request):
        reply = roles[request.role]
        if isinstance(reply, list):
            reply = reply.pop(0) if len(reply) > 1 else reply[0]
        return reply(request) if callable(reply) else reply

    return script


def costing(tokens, script):
    """The same script, with each reply billed at this many tokens."""
    return lambda request: chat_reply(script(request), usage=(tokens - 1, 1))


def tool_call_reply(name, **arguments):
    return tool_reply(name, arguments, call_id="call")


def in_turn(*replies):
    return by_role(executor=list(replies))


class ToyCampaign:
    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        self.config, self.out = folder / "campaign.yaml", folder / "run"
        self.harness()
        self.tasks(4)
        self.settings = {
            "harness": "./agent",
            "executor": {"model": "standin", "base_url": server.url, "retries": 1},
            "tasks": {"suite": "starter", "path": "tasks.jsonl"},
            "search": {"iterations": 1, "concurrency": 1, "builtin_strategies": False},
            "sandbox": {"backend": "bubblewrap", "workers": 2, "timeout_s": 60},
        }
        self.config.write_text(yaml.safe_dump(self.settings))

    def harness(self, source=AGENT, command='"$EVO2_PYTHON" "$EVO2_HARNESS/agent.py"', frozen=(), files=None):
        manifest = f"command = {json.dumps(command)}\nfrozen = {json.dumps(list(frozen))}\n"
        for name, text in {"agent.py": source, "harness.toml": manifest, **(files or {})}.items():
            path = self.folder / "agent" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def tasks(self, count):
        (self.folder / "tasks.jsonl").write_text("".join(json.dumps(toy_task(n)) + "\n" for n in range(count)))

    def library(self):
        """The setting that puts a strategy on offer, since the shipped ones do not suit this harness."""
        write_strategy(load_strategies(SearchConfig())[0], self.folder / "strategy")
        return "search.library=[strategy]"

    def campaign(self, *sets):
        return evo2.load_campaign(self.config, sets)

    def eval(self, *sets, out=None):
        return evo2.run_eval(self.campaign(*sets), out or self.out)

    def search(self, *sets, out=None):
        return evo2.run_search(self.campaign(*sets), out or self.out)

    def trials(self, node):
        with RunStore(self.out) as run:
            return run.trials(node.harness)

    def trace(self, trial, out=None):
        with RunStore(out or self.out) as run:
            return run.trace(trial)

    def start(self, command, *sets, out=None):
        """`evo2 eval` or `evo2 search` as a process, with --json."""
        words = [command, self.config, "--out", out or self.out, "--json", *(f"--set={each}" for each in sets)]
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, "-m", "evo2", *words], stdout=pipe, stderr=pipe, text=True)
