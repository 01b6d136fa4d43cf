"""Claude Code and Codex, installed from PyPI and unchanged. benchmarks/real_agents.py covers the other agents."""

import json

import pytest

from evo2.core.files import File, write_files
from support.fake_providers import PROTOCOLS
from support.real_agents import (
    FIX,
    agent_campaign,
    results,
    run_commands,
    run_on_two_days,
    search_instructions,
    text_of,
)

AGENTS = ("claude-code", "codex")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("agent", AGENTS)
def test_it_solves_a_task_and_an_edited_copy_replays_that_on_another_day(tmp_path, agent, protocol):
    with agent_campaign(tmp_path, agent, protocol, None) as toy:
        first, second = run_on_two_days(toy, agent)
        assert (first.outcome, first.score, first.calls) == ("finished", 1, 10)
        assert (second.score, second.replayed_calls, len(toy.server.requests)) == (1, 10, 10)
        traces = toy.trace(first), toy.trace(second, tmp_path / "second")
    assert traces[0].calls[0].request != traces[1].calls[0].request, "the date should differ"
    assert list(traces[0].changes) == ["app.py"]


@pytest.mark.parametrize(("agent", "evolver"), [AGENTS, AGENTS[::-1]])
def test_one_as_the_evolver_improves_the_other_by_its_instruction_file(tmp_path, agent, evolver):
    with agent_campaign(tmp_path, agent, "chat", None) as toy:
        nodes = search_instructions(toy, agent, evolver)
        assert [(node.id, node.score, node.reason) for node in nodes[1:]] == [("1a", 1, "Say what to do.")]
        assert nodes[0].score == 0
        assert "double: score 1" in results(toy.server.asked("proposer")[-1])[-1]


@pytest.mark.parametrize(("agent", "hooks_file"), [("claude-code", "settings.json"), ("codex", "hooks.json")])
def test_a_skill_and_a_hook_in_the_harness_take_effect(tmp_path, agent, hooks_file):
    hook = {"type": "command", "command": "echo The hook ran."}
    files = {
        "skills/bisect/SKILL.md": "---\nname: bisect\ndescription: Halve the history.\n---\nRun git bisect.\n",
        hooks_file: json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}),
    }
    with agent_campaign(tmp_path, agent, "chat", run_commands([FIX])) as toy:
        write_files({path: File(text.encode()) for path, text in files.items()}, tmp_path / "added")
        for path in (tmp_path / "added").iterdir():
            path.replace(tmp_path / "agent/config" / path.name)
        assert toy.eval().score == 1
        prompt = text_of(toy.server.requests[0])
    assert ("Halve the history." in prompt, "The hook ran." in prompt) == (True, True)
