"""The seed agents, and an agent from PyPI with dependencies of its own, against a scripted model."""

import itertools
import json
import re
import shutil
import zipfile
from importlib.metadata import distribution

import pytest

import evo2
from evo2.core.harness import load_harness
from evo2.search.edits.actions import EditError, Write
from evo2.search.edits.apply import apply_action
from evo2.traces.timeline import timeline
from support import swebench_images
from support.campaign import block, by_role, in_turn, tool_call_reply
from support.fake_openai import chat_reply, error

INSTANCE = swebench_images.SOUND[4]
SOURCE = "sympy/sets/contains.py"
OLD, NEW = "raise NotImplementedError()", "return self.args[1]"
MEND = f"sed -i 's/{OLD}/{NEW}/' {SOURCE}"
SUBMIT = tool_call_reply("bash", command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
ONLINE = ["sandbox.network=host", "sandbox.timeout_s=300"]


def results(toy):
    return [message["content"] for message in toy.server.asked()[-1].body["messages"] if message["role"] == "tool"]


def test_the_bash_agent_resolves_a_real_instance(toy, swebench):
    heredoc = "cat > /tmp/note.md <<'END'\n```python\n```\nEND\nwc -l /tmp/note.md"
    toy.server.script = in_turn(f"```bash\n{heredoc}\n```", f"Mend it.\n```bash\n{MEND}\n```\nThen:\n```\n```", "DONE")
    (trial,) = toy.eval(*swebench(INSTANCE), "harness=library:bash").trials
    assert (trial.outcome, trial.score, trial.official, trial.calls) == ("finished", 1, 1, 3)
    assert toy.server.requests[1].last == "exit status 0\n2 /tmp/note.md\n"


@pytest.mark.slow
def test_the_tool_agent_resolves_a_real_instance(toy, swebench):
    toy.server.script = in_turn(
        tool_call_reply("search", pattern="^class Contains", glob="*.py"),
        tool_call_reply("view", path=SOURCE, start=45),
        tool_call_reply("edit", path=SOURCE, old=OLD, new=NEW),
        tool_call_reply("test", target="sympy/sets/tests/test_contains.py"),
        tool_call_reply("submit"),
    )
    (trial,) = toy.eval(*swebench(INSTANCE), "harness=library:tools").trials
    assert (trial.outcome, trial.score, trial.official) == ("finished", 1, 1)
    found, viewed, edited, tested = results(toy)
    assert found.startswith(f"./{SOURCE}:")
    assert (OLD in viewed, NEW in edited) == (True, True)
    assert "test_contains_basic ok" in tested


def test_the_tool_agent_survives_a_model_s_mistakes_and_keeps_line_endings(toy):
    toy.tasks(1)
    broken = tool_call_reply("view")
    broken["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = '{"path": '
    toy.server.script = in_turn(
        tool_call_reply(
            "bash", command=r"printf '# coding: latin-1\r\n# caf\351\r\ndef add_0(x):\r\n    pass\r\n' > solution.py"
        ),
        "I will think.",
        broken,
        tool_call_reply("grep"),
        tool_call_reply("view", path="none.py"),
        tool_call_reply("edit", path="solution.py", old="absent", new=""),
        tool_call_reply("edit", path="solution.py", old="pass", new="return ("),
        tool_call_reply("edit", path="solution.py", old="):\n    pass", new="):\n    return x"),
        tool_call_reply("bash", command=r"grep -c $'\r' solution.py; LC_ALL=C grep -c $'caf\351' solution.py"),
        tool_call_reply("submit"),
    )
    assert toy.eval("harness=library:tools").score == 1
    told = results(toy)
    for text, sign in zip(
        told[1:6], ["do not fit", "no tool grep", "No such file", "0 times", "not parse"], strict=True
    ):
        assert sign in text
    assert told[-1] == "exit status 0\n4\n1\n"


def objection(messages):
    """What the strictest of several real servers would refuse in a conversation."""
    made = [call for message in messages for call in message.get("tool_calls", [])]
    ids, roles = [call["id"] for call in made], [message["role"] for message in messages]
    faults = {
        "ids": len(set(ids)) < len(ids) or ids != [each["tool_call_id"] for each in messages if each["role"] == "tool"],
        "name": not all(re.fullmatch(r"[\w-]{1,64}", call["function"]["name"]) for call in made),
        "arguments": not all(re.fullmatch(r'\{(".*")?\}', call["function"]["arguments"]) for call in made),
        "empty": not all(each.get("tool_calls") or each["content"].strip() for each in messages),
        "order": any(pair in (("tool", "user"), ("user", "user")) for pair in itertools.pairwise(roles)),
        "reasoning": not all(each["reasoning_content"] == "" for each in messages if each["role"] == "assistant"),
        "null": any("annotations" in each for each in messages),
    }
    return [name for name, is_there in faults.items() if is_there]


def test_the_tool_agent_keeps_a_history_that_strict_servers_take(toy):
    toy.tasks(1)
    write = {"path": "solution.py", "old": "", "new": "def add_0(x): return x"}
    odd_calls = [
        [{"function": {"name": "view", "arguments": '{"path": '}}],
        [{"id": "a", "function": {"name": "view<|channel|>x", "arguments": "[1]"}}, {"id": "a", "function": None}],
        [],
        [{"id": "", "function": {"name": "view", "arguments": '{"path": "examples.py", "start": Infinity}'}}],
        [{"id": "call00005", "function": {"name": "bash", "arguments": '{"command": "a\\u0000"}'}}],
        [{"id": 7, "function": {"name": "edit", "arguments": write}}],
    ]
    replies = [chat_reply("", tool_calls=each, reasoning_content="", annotations=None) for each in odd_calls]
    look = chat_reply(
        None, tool_calls=[{"function": {"name": "view", "arguments": '{"path": "."}'}}], reasoning_content=""
    )
    work = in_turn(error(400, "tool_use_failed"), "OK", *replies, look)
    toy.server.script = lambda r: error(400, str(found)) if (found := objection(r.body["messages"])) else work(r)
    (trial,) = toy.eval("harness=library:tools").trials
    assert (trial.outcome, trial.score, trial.calls) == ("finished", 1, 101)
    assert sum("Few turns are left" in result for result in results(toy)) == 1


def test_the_bash_agent_survives_a_reply_in_parts_and_a_command_that_cannot_start(toy):
    toy.tasks(1)
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "```bash\necho \0\n```"}]
    toy.server.script = in_turn(chat_reply(parts), "```bash\necho 'def add_0(x): return x' > solution.py\n```", "DONE")
    assert toy.eval("harness=library:bash").score == 1
    assert "could not start" in toy.server.requests[1].last


def test_the_tool_agent_stays_inside_a_small_context(toy):
    toy.tasks(1)
    write = tool_call_reply("edit", path="solution.py", old="", new="def add_0(x): return x")
    work = in_turn(*[tool_call_reply("bash", command="seq 1000")] * 20, write, tool_call_reply("submit"))
    toy.server.script = lambda r: error(400, "maximum context length") if len(json.dumps(r.body)) > 30_000 else work(r)
    assert toy.eval("harness=library:tools").score == 1
    messages = toy.server.requests[-1].body["messages"]
    assert "add_0" in messages[1]["content"]
    assert [message["role"] for message in messages[2:]] == ["assistant", "tool"] * (len(messages) // 2 - 1)


def test_mini_swe_agent_resolves_a_real_instance_and_the_task_s_python_does_not_see_it(toy, swebench):
    toy.server.script = in_turn(
        tool_call_reply("bash", command="python -c 'import litellm'"), tool_call_reply("bash", command=MEND), SUBMIT
    )
    (trial,) = toy.eval(*swebench(INSTANCE), "harness=library:mini-swe-agent", *ONLINE).trials
    assert (trial.outcome, trial.score, trial.official, trial.calls) == ("finished", 1, 1, 3)
    assert "No module named" in results(toy)[0]
    metrics = evo2.audit_runs([toy.out]).pairs[0].metrics
    assert [metrics[name] for name in ("turn_count", "tool_call_count", "tool_hallucination")] == [3, 3, 1]
    uses = timeline(toy.trace(trial)).uses
    assert [(use.name, use.action.status) for use in uses] == [("bash", 1), ("bash", 0), ("bash", 0)]


@pytest.mark.slow
def test_a_search_edits_the_prompt_of_mini_swe_agent_s_unchanged_source(toy, swebench):
    shutil.rmtree(toy.folder / "agent")
    shutil.copytree(distribution("mini-swe-agent").locate_file("minisweagent"), toy.folder / "agent/minisweagent")
    manifest = load_harness("library:mini-swe-agent").files["harness.toml"].text
    configs = '--config "$EVO2_HARNESS/minisweagent/config/mini.yaml" --config model.cost_tracking=ignore_errors'
    manifest = manifest.replace('--config mini.yaml --config "$EVO2_HARNESS/config.yaml"', configs)
    manifest = manifest.replace('"$EVO2_MODEL" --model-class evo2_mini.GatewayModel', '"openai/$EVO2_MODEL"')
    manifest = manifest.replace("export ", "export LITELLM_LOCAL_MODEL_COST_MAP=True ", 1)
    (toy.folder / "agent/harness.toml").write_text(manifest)

    def executor(request):
        is_told = "Change the source." in request.prompt and len(request.body["messages"]) == 2
        return tool_call_reply("bash", command=MEND) if is_told else SUBMIT

    edit = block(
        "  system_template: |", "  system_template: |\n    Change the source.", "minisweagent/config/mini.yaml"
    )
    toy.server.script = by_role(executor, f"Say what to do.\n\n{edit}")
    result = toy.search(*swebench(INSTANCE), *ONLINE)
    assert [(node.id, node.score) for node in result.nodes] == [("seed", 0), ("1a", 1)]
    assert "system_template: |" in toy.server.asked("proposer")[0].prompt
    assert f"+        {NEW}" in toy.server.asked("reflector")[0].prompt
    assert "minisweagent/agents/default.py" in toy.trace(toy.trials(result.nodes[1])[0]).lines


WHEEL = "greeter-1-py3-none-any.whl"
NEEDS = f"""[dependencies]
pip = ["--no-index", "./{WHEEL}"]
run = "date +%N > $EVO2_DEPENDENCIES/when"
files = ["{WHEEL}"]
"""


def needing(toy, table):
    toy.harness(
        command='"$EVO2_DEPENDENCIES/bin/greet"; cat "$EVO2_DEPENDENCIES/when"; ! touch "$EVO2_DEPENDENCIES/x" 2>&-'
    )
    with zipfile.ZipFile(toy.folder / "agent" / WHEEL, "w") as wheel:
        wheel.writestr("greeter.py", "def main():\n    print('hello')\n")
        wheel.writestr("greeter-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n")
        wheel.writestr("greeter-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeter-1.dist-info/entry_points.txt", "[console_scripts]\ngreet = greeter:main\n")
        wheel.writestr("greeter-1.dist-info/RECORD", "")
    with (toy.folder / "agent/harness.toml").open("a") as manifest:
        manifest.write(table)


def test_dependencies_are_installed_once_and_are_read_only(toy, on_backend):
    needing(toy, NEEDS)
    toy.tasks(1)
    outputs = set()
    for out in (toy.folder / "first", toy.folder / "second"):
        (trial,) = toy.eval(*on_backend, "sandbox.network=none", out=out).trials
        assert trial.outcome == "finished"
        outputs.add(toy.trace(trial, out).output)
    assert [output.split()[0] for output in outputs] == ["hello"]


def test_no_edit_may_change_what_is_installed_with_a_network(toy):
    needing(toy, NEEDS)
    harness = load_harness(str(toy.folder / "agent"))
    manifest = harness.files["harness.toml"].text.replace("date", "curl")
    for path, text in (("harness.toml", manifest), (WHEEL, "other")):
        with pytest.raises(EditError, match=r"may not change|is frozen"):
            apply_action(harness, Write(path=path, content=text, end=0), None)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('[dependencies]\npip = ["--no-index", "absent"]', "do not install: .*absent"),
        ('[dependencies]\npip = "x"', "must be a list of strings"),
        ('[dependencies]\npips = ["x"]', "did you mean 'pip'"),
        ('[dependencies]\nfiles = ["agent.pi"]', "which the harness lacks"),
    ],
)
def test_wrong_dependencies_are_named(toy, table, cause):
    needing(toy, table)
    with pytest.raises(evo2.BadInput, match=cause):
        toy.eval()
