"""The manual: its commands parse, its guides run, its links resolve, and its reference is whole."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer
import yaml

import evo2
from evo2.cli.main import app
from support.campaign import block, by_role, chatty, solution, toy_task
from support.manual import OWN_AGENT, ROOT, Reader, blocks, shell_lines, tokens

PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
CLI = typer.main.get_command(app)
SCHEMAS = {kind: evo2.json_schema(kind) for kind in ("campaign", "study")}


def evo2_commands(line):
    """The words after each `evo2` that begins a command."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for command in re.split(r"\0[&|;<>]+\0", "\0".join(["", *lexer, ""])):
        words = [word for word in command.split("\0") if word]
        while words and re.match(r"\w+=", words[0]):
            del words[0]
        if words and Path(words[0]).name == "evo2":
            yield words[1:]


def keys_under(shape, schema):
    """Each key of a section with its shape, or None if any key will do."""
    if "$ref" in shape:
        return keys_under(schema["definitions"][shape["$ref"].rpartition("/")[2]], schema)
    if "anyOf" in shape:
        return keys_under(shape["anyOf"][0], schema)
    return shape.get("properties", None if shape.get("type") == "object" else {})


def unknown_keys(settings, shape, schema):
    if isinstance(settings, dict) and (known := keys_under(shape, schema)) is not None:
        for key, value in settings.items():
            yield from unknown_keys(value, known[key], schema) if key in known else [key]


def slips(words):
    """What the real command line would refuse. Nothing is run."""
    command, words = CLI, list(words)
    while words and words[0] in getattr(command, "commands", ()):
        command = command.commands[words.pop(0)]
    if hasattr(command, "commands"):
        return [word for word in words if not any(word in param.opts for param in command.params)]
    try:
        sets = command.make_context(command.name, words).params.get("sets") or []
    except Exception as error:  # noqa: BLE001 (typer does not export the class)
        return [str(error)]
    schema, found = SCHEMAS["study" if command.name == "study" else "campaign"], []
    for path, _, text in (each.partition("=") for each in sets):
        settings = yaml.safe_load(text)
        for key in reversed(path.split(".")):
            settings = {key: settings}
        found += unknown_keys(settings, schema, schema)
    return found


@pytest.mark.parametrize(
    ("line", "slip"),
    [
        ("evo2 serach a --out b", "serach"),
        ("cd a && X=1 evo2 tasks check a --repeat 1 # note", "--repeat"),
        ("evo2 search a > log", "out"),
        ("evo2 eval a --out b --set search.racing.enable=false", "enable"),
        ("evo2 eval a --out b --set 'evolver={modle: m}'", "modle"),
    ],
)
def test_a_slip_in_a_command_would_be_seen(line, slip):
    (words,) = evo2_commands(line)
    assert slip in slips(words)[0]


def test_every_command_in_the_manual_parses():
    commands = [(page, words) for page in PAGES for line in shell_lines(page) for words in evo2_commands(line)]
    assert len(commands) > 50
    assert [(page, words, slips(words)) for page, words in commands if slips(words)] == []


def anchors(page):
    parsed = tokens(page)
    headings = [parsed[at + 1].content for at, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    inline = (child for token in tokens(page) for child in token.children or [])
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    return [target for target in targets if target and "://" not in target]


def test_every_link_resolves_and_the_readme_lists_every_page():
    broken = []
    for page in PAGES:
        for link in links(page):
            name, _, anchor = link.partition("#")
            target = (ROOT / page).parent / name if name else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page, link))
    assert set(PAGES[1:]) <= set(links("README.md"))
    assert broken == []


def command_names(group, before=""):
    for name, command in group.commands.items():
        yield from command_names(command, f"{name} ") if hasattr(command, "commands") else [before + name]


def test_the_reference_has_every_command_and_public_name():
    page = (ROOT / "docs/commands.md").read_text() + (ROOT / "docs/python.md").read_text()
    assert [name for name in command_names(CLI) if not re.search(rf"`evo2 {name}[ `]", page)] == []
    assert [name for name in evo2.__all__ if not re.search(rf"`(with )?{name}[(`]", page)] == []


def undocumented(shape, schema, text, path=""):
    """A key has a row in a table of settings, or is named in the row of its section or under its heading."""
    for key, inner in (keys_under(shape, schema) or {}).items():
        if "description" not in inner and f"`{key}`" not in text:
            yield path + key
        under_heading = re.search(rf"^## `{key}`$(.*?)^## ", text, re.MULTILINE | re.DOTALL)
        about = under_heading[1] if under_heading else inner.get("description", text)
        yield from undocumented(inner, schema, about, f"{path}{key}.")


@pytest.mark.parametrize("kind", SCHEMAS)
def test_the_reference_has_every_setting(kind):
    text = (ROOT / "docs/config.md").read_text() if kind == "campaign" else ""
    assert list(undocumented(SCHEMAS[kind], SCHEMAS[kind], text)) == []


@pytest.fixture
def reader(toy, monkeypatch):
    return Reader(toy, monkeypatch)


def right_if_told(words):
    return lambda request: solution(request, right=words in request.prompt)


def test_the_quick_start_leads_to_a_verdict_and_a_better_harness(reader, toy):
    page = "docs/quickstart.md"
    reader.follow(page, "Describe the campaign")
    toy.tasks(8)
    small = {"suite": "starter", "path": "../tasks.jsonl", "split": {"search": 1, "select": 1, "test": 6}}
    settings = yaml.safe_load(Path("campaign.yaml").read_text()) | yaml.safe_load(reader.ours(blocks(page, "yaml")[0]))
    Path("campaign.yaml").write_text(yaml.safe_dump(settings | {"tasks": small, "search": {"iterations": 1}}))
    edit = block('prompt = task["instruction"]', 'prompt = task["instruction"] + " Think."')
    toy.server.script = by_role(right_if_told("Think."), f"Ask it to think.\n{edit}")

    assert "<title>" in reader.follow(page, "Search")
    assert "+100.0 points" in reader.follow(page, "Read the verdict")
    assert evo2.read_run("runs/first").verdict.shown
    assert '+    prompt = task["instruction"] + " Think."' in reader.follow(page, "Take the winner")


def test_an_agent_that_knows_nothing_of_us_is_evolved_as_its_guide_says(reader, toy):
    page, section = "docs/your-agent.md", "Evolving your own agent"
    Path("my-agent").mkdir()
    Path("my-agent/main.py").write_text(OWN_AGENT)
    Path("my-agent/harness.toml").write_text(blocks(page, "toml", section)[0])
    Path("campaign.yaml").write_text(reader.ours(blocks(page, "yaml", section)[0]) + "search: {iterations: 1}")
    rows = (
        {"id": task["name"], "instruction": task["signature"], "command": "python3 solution.py && test -s solution.py"}
        for task in map(toy_task, range(4))
    )
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    toy.server.script = by_role(chatty, block("write(code)", 'write(code.split("```")[1][6:])', "main.py"))

    assert '+open("solution.py", "w").write(code.split' in reader.follow(page, section)
    result = evo2.read_run("runs/search")
    assert (result.verdict.gain, result.usage.executor_calls, len(toy.server.asked())) == (1, 3, 4)


def test_the_contributors_method_searches(reader):
    Path("greedy.py").write_text(blocks("docs/extending.md", "python")[0])
    reader.follow("CONTRIBUTING.md", "A suite, method, provider, backend, evolver or objective")
    result = evo2.read_run("runs/greedy")
    assert (result.method, result.best) == ("Greedy", "1a")


def test_the_contributors_strategy_is_adopted(reader, toy):
    toy.server.script = by_role(right_if_told("Mind the edge cases."))
    *making, trying = shell_lines("CONTRIBUTING.md", "A strategy")
    for line in making:
        reader.type(line)
    Path("edge-cases/strategy.toml").write_text(blocks("CONTRIBUTING.md", "toml", "A strategy")[0])
    reader.type(trying)
    assert [(node.origin, node.score) for node in evo2.read_run("runs/edge").nodes[1:]] == [("adopted", 1)]
