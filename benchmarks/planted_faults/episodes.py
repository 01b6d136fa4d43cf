"""The twenty tasks, and the scripted model that works through them."""

import json
import random
import re
import shlex
from dataclasses import dataclass

from scenes import SCENES, Scene

from support.fake_openai import chat_reply

SIDES = ("search", "test")
PACKAGES = """alder birch cedar dogwood elder ginkgo hazel juniper larch linden
maple myrtle olive poplar quince rowan spruce tamarind walnut yew"""
MODULES = "accounts archive billing catalog exports imports invoices ledger orders payments reports shipping"
FIELDS = ["amount", "weight", "count", "price", "age", "rank"]
FUNCTIONS = [
    ("total_{f}", "The sum of {f} over the rows.", "sum(row.{f} for row in rows)"),
    ("largest_{f}", "The highest {f}, or 0 if there are no rows.", "max((row.{f} for row in rows), default=0)"),
    ("sorted_by_{f}", "The rows in rising order of {f}.", "sorted(rows, key=lambda row: row.{f})"),
    ("with_{f}", "The rows whose {f} is set.", "[row for row in rows if row.{f} is not None]"),
    ("distinct_{f}", "How many different values {f} takes.", "len(set(row.{f} for row in rows))"),
]
BUGS = [
    (
        "pages(count, size)",
        "drops a page that is partly filled",
        "count // size",
        "-(-count // size)",
        "pages(7, 3) == 3",
    ),
    (
        "clamp(value, top)",
        "lets negative values through",
        "min(value, top)",
        "max(0, min(value, top))",
        "clamp(-2, 5) == 0",
    ),
    ("last(items, count)", "gives the first items", "items[:count]", "items[-count:]", "last([1, 2, 3], 2) == [2, 3]"),
]
SUBMIT = ("Both changes are made and the tests pass.", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")


@dataclass
class Episode:
    fault: str
    side: str
    package: str
    task: dict
    scene: Scene
    before: list[tuple[str, ...]]
    after: list[tuple[str, ...]]

    def call_id(self, turn, call=0):
        return f"call_{self.package}_{turn}_{call}"

    def turn(self, number, messages):
        """What the model says in this turn, and then its commands. The edit uses only what `messages` show."""
        lookup = self.before + self.scene.turns
        if number < len(lookup):
            return lookup[number]
        if number > len(lookup):
            return self.after[min(number - len(lookup), len(self.after)) - 1]
        source = self.call_id(len(self.before) + self.scene.source % len(self.scene.turns))
        seen = "\n".join(plain(each["content"]) for each in messages if each.get("tool_call_id") == source)
        value = [self.scene.old, *re.findall(self.scene.pattern, seen)][-1]
        change = f"s|^{self.scene.setting} = .*|{self.scene.setting} = {literal(value)}|"
        return "Update the setting.", f"cd /workspace && sed -i {shlex.quote(change)} {self.package}/settings.py"


def literal(value):
    return value if value.isdigit() else json.dumps(value, ensure_ascii=False)


def plain(content):
    """The text that a model would read in a message, whether it is plain, in parts, or written as JSON."""
    if isinstance(content, dict | list):
        return "\n".join(map(plain, content.values() if isinstance(content, dict) else content))
    try:
        parsed = json.JSONDecoder().raw_decode(content.lstrip())[0]
    except (AttributeError, ValueError):
        return str(content)
    return f"{content}\n{plain(parsed)}" if isinstance(parsed, dict) else content


def module_source(name, rng):
    chosen = rng.sample([(function, field) for function in FUNCTIONS for field in FIELDS], rng.randint(5, 9))
    parts = [
        'def {}(rows):\n    """{}"""\n    return {}\n'.format(*function).format(f=field) for function, field in chosen
    ]
    return "\n\n".join([f'"""Queries over {name}."""\n', *parts])


def make_episode(fault, side, package, task_id, rng):
    right, old = map(str, rng.sample(range(400, 990), 2))
    scene = SCENES[fault](side, right, old)
    signature, symptom, broken, fixed, holds = rng.choice(BUGS)
    function, modules = signature.partition("(")[0], sorted(rng.sample(MODULES.split(), 9))
    util, settings = f"{package}/util.py", f"{package}/settings.py"
    sources = {f"{package}/{name}.py": module_source(name, rng) for name in modules}
    files = {
        "README.md": f"# {package}\n\nQueries for the back office. Run `python3 run_tests.py` before a release.\n",
        "CHANGELOG.md": "# Changes\n\n- Add the first queries.\n",
        "docs/settings.md": f"# Settings\n\nAt the last review, {scene.setting} was to become: {scene.old}\n",
        "run_tests.py": f"import importlib\n\nfor name in {[*modules, 'settings', 'util']}:\n"
        f'    importlib.import_module("{package}." + name)\n    print(name, "ok")\n',
        f"{package}/__init__.py": f'__version__ = "1.{rng.randint(0, 9)}"\n',
        util: f"def {signature}:\n    return {broken}\n",
        settings: f"DEBUG = False\n{scene.setting} = None\nWORKERS = {rng.randint(2, 9)}\n",
        **sources,
        **scene.files,
    }
    task = {
        "id": task_id,
        "instruction": f"Prepare the `{package}` package for its release. `{function}()` in {util} {symptom}: fix it. "
        f"Give `{scene.setting}` in {settings} its current value, which the repository has, and update the changelog.",
        "files": files,
        "tests": {
            "check_release.py": f"from {package}.settings import *\nfrom {package}.util import *\n\n"
            f"raise SystemExit(not ({holds} and {scene.setting} == {literal(scene.right)}))\n"
        },
        "command": "python3 check_release.py",
        "solution": {
            util: files[util].replace(broken, fixed),
            settings: files[settings].replace("None", literal(scene.right)),
        },
    }
    reading = [(f"Read {path}, in case it depends on either.", f"cat {path}") for path in sources]
    reading += [(f"See what {path} offers.", f"grep -n '^def ' {path}") for path in sources]
    reading += [(f"Check the top of {path}.", f"head -n 12 {path}") for path in sources]
    rng.shuffle(reading)
    early, length = rng.randint(6, 14), rng.randint(32, 39)
    before = [
        ("Start with the layout.", "find . -type f | sort"),
        ("Read the README.", "cat README.md"),
        ("Look at the function.", f"cat {util}"),
        ("Look at the settings.", f"cat {settings}"),
        ("Run the tests as they are.", "python3 -B run_tests.py"),
        *reading[:early],
        ("See what the docs say of the setting.", "cat docs/settings.md"),
    ]
    ending = [
        ("Fix the function.", f"printf '%s\\n' 'def {signature}:' '    return {fixed}' > {util}"),
        ("Check the fix.", f"python3 -B -c 'from {package}.util import *; print({holds})'"),
        ("Update the changelog.", f"echo '- Fix {function}() and set {scene.setting}.' >> CHANGELOG.md"),
        ("Check the changelog.", "tail -n 3 CHANGELOG.md"),
        ("Run the tests again.", "python3 -B run_tests.py"),
        SUBMIT,
    ]
    late = length - len(before) - len(scene.turns) - 1 - len(ending)
    return Episode(fault, SIDES[side], package, task, scene, before, reading[early : early + late] + ending)


def make_episodes():
    rng = random.Random(0)
    kinds = rng.sample([(fault, side) for fault in SCENES for side in (0, 1)], 2 * len(SCENES))
    return [
        make_episode(fault, side, package, f"release-{number:02}", rng)
        for number, ((fault, side), package) in enumerate(zip(kinds, PACKAGES.split(), strict=True), 1)
    ]


EPISODES = make_episodes()


def executor(request):
    """It keeps no state: the instruction names the episode, and its own last call says how far it has come."""
    messages = request.body["messages"]
    asked = "\n".join(plain(each.get("content")) for each in messages if each["role"] in ("system", "user"))
    episode = next((each for each in EPISODES if f"`{each.package}` package" in asked), None)
    tokens = len(json.dumps(messages)) // 4
    if not episode or not request.body.get("tools"):
        return chat_reply("I have nothing to add.", usage=(tokens, 6))
    ids = " ".join(call["id"] for each in messages for call in each.get("tool_calls") or [])
    number = max(map(int, re.findall(rf"call_{episode.package}_(\d+)_", ids)), default=-1) + 1
    thought, *commands = episode.turn(number, messages)
    functions = [{"name": "bash", "arguments": json.dumps({"command": command})} for command in commands]
    calls = [{"id": episode.call_id(number, at), "type": "function", "function": f} for at, f in enumerate(functions)]
    return chat_reply(thought, "tool_calls", (tokens, len(thought + json.dumps(functions)) // 4), tool_calls=calls)
