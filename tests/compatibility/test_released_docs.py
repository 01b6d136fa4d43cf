"""The examples in the manual of the release 14bb8f2 still work.

stored/docs.tar.xz holds that release's README.md, CONTRIBUTING.md and docs/*.md unchanged, as make_stored.py packed
them. Every `evo2` command is parsed and every YAML example is loaded. The guides and the Python examples are run.

One example is left out: the model backend in CONTRIBUTING.md is a change to the package itself, and imports names that
the release's manual says may change.
"""

import json
import re
import shlex
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from markdown_it import MarkdownIt
from released import CLI, app, key_paths, unpack
from typer.testing import CliRunner

import evo2
from support.campaign import block, by_role, chatty, solution, toy_task


class Manual:
    def __init__(self, folder):
        self.pages = {
            path.relative_to(folder).as_posix(): MarkdownIt().parse(path.read_text()) for path in folder.rglob("*.md")
        }

    def blocks(self, page, language, section=None):
        found, heading, tokens = [], None, self.pages[page]
        for place, token in enumerate(tokens):
            if token.type == "heading_open":
                heading = tokens[place + 1].content
            if token.type == "fence" and token.info == language and section in (None, heading):
                found.append(token.content)
        return found

    def shell_lines(self, page, section=None):
        texts = self.blocks(page, "sh", section)
        return [line for text in texts for line in text.replace("\\\n", "").splitlines() if line]

    def commands(self):
        """Give the words after each `evo2` that begins a command."""
        for line in (line for page in self.pages for line in self.shell_lines(page)):
            lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            for command in re.split(r"\0[&|;<>]+\0", "\0".join(["", *lexer, ""])):
                words = [word for word in command.split("\0") if word]
                while words and re.match(r"\w+=", words[0]):
                    del words[0]
                if words and Path(words[0]).name == "evo2":
                    yield words[1:]


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    return Manual(unpack("docs", tmp_path_factory.mktemp("manual")))


@pytest.fixture
def follow(toy, monkeypatch):
    """Give a function that types shell lines in the world's folder, and gives all that they print."""
    monkeypatch.chdir(toy.folder)

    def type_line(line):
        words = shlex.split(line, comments=True)
        if words[0] == "cd":
            monkeypatch.chdir(words[1])
            return ""
        if words[:2] == ["evo2", "view"]:
            with evo2.view_run(words[2]) as address:
                return httpx.get(address, trust_env=False, timeout=60).text
        if words[0] == "evo2":
            result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            return result.stdout
        done = subprocess.run(line, shell=True, capture_output=True, text=True)
        # With --no-index, git's exit status is 1 if there is a difference.
        assert done.returncode == ("--no-index" in words), done.stderr
        return done.stdout

    return lambda lines: "".join(map(type_line, lines))


def with_server(text, toy):
    return re.sub(r"\bURL\b|http://localhost:8000/v1", toy.server.url, text.replace("MODEL_NAME", "standin"))


def right_if_told(words):
    return lambda request: solution(request, right=words in request.prompt)


def parse(words):
    """Read the words as the real command line does, and give the command's name. Nothing is run."""
    command, words = CLI, list(words)
    while words and words[0] in getattr(command, "commands", ()):
        command = command.commands[words.pop(0)]
    if hasattr(command, "commands"):
        assert all(any(word in param.opts for param in command.params) for word in words), words
    else:
        command.make_context(command.name, words)
    return command.name


def values_of(flag, words):
    return [words[place + 1] for place, word in enumerate(words) if word == flag]


def test_every_command_parses_and_sets_known_keys(manual):
    schemas = {kind: evo2.json_schema(kind) for kind in ("campaign", "study")}
    known = {kind: set(key_paths(schema, schema["definitions"])) for kind, schema in schemas.items()}
    commands, unknown = list(manual.commands()), []
    for words in commands:
        keys = known["study" if parse(words) == "study" else "campaign"]
        for key in (each.partition("=")[0] for each in values_of("--set", words)):
            # These sections take any key.
            if re.sub(r"\b(options|params|set|suites)\..*", r"\1", key) not in keys:
                unknown.append(key)
    assert (len(commands) > 50, unknown) == (True, [])


def test_every_preset_that_is_named_is_still_shipped(manual, tmp_path):
    presets = {preset for words in manual.commands() for preset in values_of("--preset", words)}
    assert presets
    for preset in presets:
        evo2.init_campaign(tmp_path / preset, preset)
        assert evo2.load_campaign(tmp_path / preset / "campaign.yaml").tasks.suite


def holds(loaded, example):
    """Tell whether loaded settings have each number and each key of an example. A text may have become a path."""
    if isinstance(example, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in example.items())
    return loaded == example if isinstance(example, int | float) else loaded is not None


def test_every_example_of_a_campaign_loads(manual, toy):
    others = ("docs/audit.md", "docs/own-tasks.md", "docs/studies.md")
    texts = [text for page in manual.pages if page not in others for text in manual.blocks(page, "yaml")]
    assert len(texts) == 13
    for folder in ("agents/one", "runs/another-search"):
        (toy.folder / folder).mkdir(parents=True)
    for text in texts:
        example = yaml.safe_load(with_server(text, toy))
        toy.config.write_text(json.dumps(toy.settings | example))
        assert holds(toy.campaign().model_dump(), example), text


def test_the_example_of_a_study_loads(manual, toy):
    for name in ("polyglot.yaml", "swe.yaml"):
        (toy.folder / name).write_text(toy.config.read_text())
    (path := toy.folder / "study.yaml").write_text(with_server(manual.blocks("docs/studies.md", "yaml")[0], toy))
    assert isinstance(evo2.load_study(path), evo2.Study)


def test_the_example_of_a_judge_is_asked(manual, toy, monkeypatch):
    monkeypatch.setenv("VAR", "key")
    text = with_server(manual.blocks("docs/audit.md", "yaml")[0], toy).replace("usd: 5", "tokens: 100000")
    (judge := toy.folder / "judge.yaml").write_text(text)
    toy.tasks(1)
    toy.eval()
    toy.server.script = lambda request: "I cannot tell."
    evo2.audit_runs([toy.out], judge=judge)
    assert toy.server.requests[-1].body["model"] == "NAME"


def test_the_examples_of_tasks_are_sound(manual, toy):
    project, function = manual.blocks("docs/own-tasks.md", "yaml")
    (toy.folder / "functions.yaml").write_text(function)
    campaign = toy.campaign("tasks={suite: starter, path: functions.yaml}")
    assert evo2.check_tasks(campaign, repeats=1, cheats=False).ok
    # The image is the reader's own, and the sandbox here may have no pytest.
    plain = project.replace("-m pytest", "-c 'import test_app; test_app.test_two()'")
    (toy.folder / "project.yaml").write_text(plain.replace("  image: my-project:latest\n", ""))
    assert evo2.check_tasks(toy.campaign("tasks={suite: jsonl, path: project.yaml}"), repeats=1, cheats=False).ok


def test_the_quick_start_and_the_python_api_lead_to_a_better_harness(manual, follow, toy):
    page = "docs/quickstart.md"
    follow(manual.shell_lines(page, "Describe the campaign"))
    toy.tasks(8)
    small = {"suite": "starter", "path": "../tasks.jsonl", "split": {"search": 1, "select": 1, "test": 6}}
    settings = yaml.safe_load(Path("campaign.yaml").read_text())
    settings |= yaml.safe_load(with_server(manual.blocks(page, "yaml")[0], toy))
    Path("campaign.yaml").write_text(yaml.safe_dump(settings | {"tasks": small, "search": {"iterations": 1}}))
    edit = block('prompt = task["instruction"]', 'prompt = task["instruction"] + " Think."')
    toy.server.script = by_role(right_if_told("Think."), f"Ask it to think.\n{edit}")

    assert "<title>" in follow(manual.shell_lines(page, "Search"))
    assert "+100.0 points" in follow(manual.shell_lines(page, "Read the verdict"))
    assert '+    prompt = task["instruction"] + " Think."' in follow(manual.shell_lines(page, "Take the winner"))

    # This example extends the same run.
    exec(manual.blocks("docs/commands.md", "python")[0].replace("better-agent", "from-python"), {})
    assert " Think." in Path("from-python/agent.py").read_text()


OWN_AGENT = """\
import json, os, sys, urllib.request

body = json.dumps({"model": "mine", "messages": [{"role": "user", "content": sys.argv[2]}]}).encode()
with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as response:
    code = json.load(response)["choices"][0]["message"]["content"]
open("solution.py", "w").write(code)
"""


@pytest.mark.slow
def test_an_agent_of_the_readers_own_is_evolved(manual, follow, toy):
    page, section = "docs/harnesses.md", "Evolving your own agent"
    Path("my-agent").mkdir()
    Path("my-agent/main.py").write_text(OWN_AGENT)
    Path("my-agent/harness.toml").write_text(manual.blocks(page, "toml", section)[0])
    campaign = with_server(manual.blocks(page, "yaml", section)[0], toy)
    Path("campaign.yaml").write_text(campaign + "search: {iterations: 1}")
    rows = (
        {"id": task["name"], "instruction": task["signature"], "command": "python3 solution.py && test -s solution.py"}
        for task in map(toy_task, range(4))
    )
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    toy.server.script = by_role(chatty, block("write(code)", 'write(code.split("```")[1][6:])', "main.py"))
    assert '+open("solution.py", "w").write(code.split' in follow(manual.shell_lines(page, section))
    assert evo2.read_run("runs/search").verdict.gain == 1


def test_the_harness_that_uses_the_sdk_tries_again(manual, toy):
    toy.harness(manual.blocks("docs/harnesses.md", "python")[0])
    toy.tasks(1)
    toy.server.script = lambda request: solution(request, right=request.body.get("temperature") == 0.8)
    assert (toy.eval().score, len(toy.server.requests)) == (1, 2)


def test_the_harness_that_uses_the_workspace_is_given_its_experience(manual, toy):
    example = manual.blocks("docs/bpe.md", "python")[0]
    ask = 'chat([{"role": "user", "content": result + workspace.act("recall pytest")}])'
    toy.harness(f'from evo2_sdk import chat\ntask = "Find the mug."\n{example}{ask}\n')
    (toy.folder / "experience.json").write_text(manual.blocks("docs/bpe.md", "json")[0])
    toy.tasks(1)
    toy.server.script = lambda request: "Done."
    toy.eval("bpe.experience=experience.json")
    (request,) = toy.server.requests
    assert all(text in request.prompt for text in ("on shelf 2", "Run pytest from the root."))


def test_the_suite_with_tools_grades_a_harness(manual, toy):
    (toy.folder / "shop.py").write_text(manual.blocks("docs/task-protocol.md", "python")[0])
    toy.harness(
        "from evo2_sdk import chat, tool\n"
        'order = chat([{"role": "user", "content": "Which order?"}])\n'
        'tool("refund", order=order, amount=tool("look_up", order=order)["paid"])\n'
    )
    toy.server.script = lambda request: "B2"
    trials = toy.eval("tasks={suite: shop.py:Shop}").trials
    assert {trial.task: trial.score for trial in trials} == {"refund-A1": 0, "refund-B2": 1, "refund-C3": 0}


def test_the_suite_of_shell_scripts_is_sound(manual, follow):
    Path("sums.py").write_text(manual.blocks("CONTRIBUTING.md", "python", "A suite")[0])
    assert "Of 2 tasks, 2 are sound" in follow(manual.shell_lines("CONTRIBUTING.md", "A suite"))


def test_the_method_searches(manual, follow):
    Path("greedy.py").write_text(manual.blocks("docs/methods.md", "python")[0])
    follow(manual.shell_lines("CONTRIBUTING.md", "A method"))
    result = evo2.read_run("runs/greedy")
    assert (result.method, result.best) == ("Greedy", "1a")


@pytest.mark.slow
def test_the_strategy_is_adopted(manual, follow, toy):
    toy.server.script = by_role(right_if_told("Mind the edge cases."))
    *making, trying = manual.shell_lines("CONTRIBUTING.md", "A strategy")
    follow(making)
    Path("edge-cases/strategy.toml").write_text(manual.blocks("CONTRIBUTING.md", "toml", "A strategy")[0])
    follow([trying])
    assert [(node.origin, node.score) for node in evo2.read_run("runs/edge").nodes[1:]] == [("adopted", 1)]
