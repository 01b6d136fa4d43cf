"""ALFWorld on the real packages and games."""

import contextlib
import itertools
import json
import runpy
import subprocess
import sys
import tarfile
from collections import Counter
from pathlib import Path

import pytest

import evo2
from evo2.config.tasks import TasksConfig
from evo2.suites import load_suite
from evo2.suites.alfworld.games import find_games
from evo2.suites.alfworld.running import RunningGame
from evo2.suites.split import split_tasks
from evo2.train.agent.episodes import read_episode
from evo2.train.agent.sft_examples import from_episodes
from support.campaign import in_turn
from support.fake_openai import Raw

pytest.importorskip("alfworld", reason="pip install 'evo2-harness[alfworld]'")

TEACHER = Path(__file__).parents[2] / "benchmarks/alfworld/teacher.py"
PENCIL = "pick_and_place_simple-Pencil-None-Desk"
SMALL = (PENCIL, "look_at_obj_in_light-CD-None-DeskLamp-308", "pick_clean_then_place_in_recep-SoapBar-None-Cabinet-424")
OVERFLOW = Raw(400, {"error": {"message": "Too long.", "code": "context_length_exceeded"}}, {})
PLAIN = """\
import json, sys, textworld
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
file, commands = sys.argv[1], sys.argv[2:]
game = textworld.start(file, textworld.EnvInfos(won=True, admissible_commands=True), wrappers=[AlfredDemangler()])
states = [game.reset(), *(game.step(each)[0] for each in commands)]
print(json.dumps([(each.feedback, each.admissible_commands, each.won) for each in states]))
"""


@pytest.fixture(scope="module")
def games(data, tmp_path_factory):
    """One game of each of a few tasks in small rooms, which start quickly."""
    folder, left = tmp_path_factory.mktemp("games"), set(SMALL)
    with tarfile.open(data / "alfworld/games.tar.xz") as archive:
        for member in archive:
            name = next((name for name in left if name in member.name), None)
            if name and member.name.endswith(".tw-pddl") and ("_unseen" if name != PENCIL else "_seen") in member.name:
                archive.extract(member, folder, filter="data")
                left.remove(name)
    assert not left
    return folder


def only_pencil(games, steps):
    return (
        f"tasks={json.dumps({'suite': 'alfworld', 'path': str(games), 'options': {'sets': ['seen'], 'steps': steps}})}"
    )


def pencil_plan(games):
    with contextlib.closing(RunningGame(find_games(games, ["seen"], ["pick"])[0], plan=True)) as running:
        return running.view.plan


def test_all_games_load_and_only_the_benchmarks_own_are_tested_on(data):
    config = TasksConfig(suite="alfworld", path=data / "alfworld/games.tar.xz")
    tasks = load_suite(config).tasks
    assert Counter(task.kind.partition("/")[0] for task in tasks) == {"seen": 140, "unseen": 134, "train": 200}
    assert len({task.kind for task in tasks}) == 18
    split = split_tasks(tasks, config, 0)
    assert {task.id.partition("/")[0] for task in split.search + split.select} == {"valid_train"}
    assert len(split.test) == 274
    with pytest.raises(evo2.BadInput, match="275 test tasks, and the suite has 274"):
        split_tasks(tasks, TasksConfig(suite="alfworld", split={"test": 275}), 0)


def test_the_planner_wins_through_the_product(toy, games):
    campaign, told = toy.campaign(f"tasks={{suite: alfworld, path: {games}}}"), []
    result = evo2.check_tasks(campaign, repeats=1, on_progress=told.append)
    assert [(each.reference, each.empty) for each in result.tasks] == [([1], [0])] * 3
    assert (told[2].phase, told[2].seconds_left) == ("references", pytest.approx(told[2].usage.seconds / 2))
    assert told[2].usage.seconds > 0


def test_the_planner_wins_a_game_whose_whole_kitchen_it_would_search_for_minutes(toy, data):
    task = "valid_seen/pick_two_obj_and_place-Knife-None-Drawer-18/trial_T20190907_065232_689984"
    tasks = f"tasks={{suite: alfworld, path: {data / 'alfworld/games.tar.xz'}, ids: [{task}]}}"
    assert [each.reference for each in evo2.check_tasks(toy.campaign(tasks), repeats=1).tasks] == [[1]]


def test_our_faster_engine_plays_as_plain_textworld_does(games, tmp_path, monkeypatch):
    def play():
        with contextlib.closing(RunningGame(game)) as running:
            views = [running.view]
            for command in commands:
                running.step(command)
                views.append(running.view)
        return [[view.text, view.commands, view.won] for view in views]

    (game,) = find_games(games, ["unseen"], ["clean"])
    with contextlib.closing(RunningGame(game, plan=True)) as running:
        commands = ["inventory", *running.view.plan[:2], "look", "inventory", *running.view.plan[2:]]
    monkeypatch.setenv("EVO2_CACHE", str(tmp_path))
    compiled = play()
    (stored,) = (tmp_path / "alfworld").iterdir()
    inode, cached = stored.stat().st_ino, play()
    assert stored.stat().st_ino == inode
    stored.write_bytes(stored.read_bytes()[:100])
    repaired = play()
    file = next(games.rglob(f"{game.id}/game.tw-pddl"))
    plain = subprocess.run([sys.executable, "-c", PLAIN, file, *commands], capture_output=True, check=True).stdout
    assert json.loads(plain) == compiled == cached == repaired
    assert compiled[-1][2]


def test_the_bpe_harness_wins_with_its_workspace_and_bad_actions_only_cost_steps(toy, games):
    *fetch, go, put = pencil_plan(games)
    before, after = ["commit find pencil", "recall where is pencil"], [*fetch, "note it", "track pencil", go, put]
    bad = [
        "I would look around.",
        "<action>look</action><action>look</action>",
        "<action>fly</action>",
        "<action>note</action>",
    ]
    good = [f"<think>Hm.</think><action>{action.upper()}</action>" for action in before + after]
    toy.server.script = in_turn(*good[:2], *bad, *good[2:])
    result = toy.eval("harness=library:alfworld-bpe", only_pencil(games, 40))
    trace = toy.trace(result.trials[0])
    assert result.score == 1
    assert [move["valid"] for move in trace.state["moves"]] == [True] * 2 + [False] * 4 + [True] * (
        len(trace.calls) - 6
    )
    assert trace.journal.calls == {"commit": 1, "recall": 1, "note": 1, "track": 1}
    assert [thing for thing, _ in trace.journal.found] == ["pencil"]
    results = [
        line for request in toy.server.requests for line in request.prompt.splitlines() if "Result: pencil" in line
    ]
    assert len(results) == 1
    assert "held by you, picked up" in results[0]


@pytest.mark.parametrize(("mode", "calls"), [("inline", {"recall": 1}), ("none", {})])
def test_the_benchmarks_teacher_wins_in_one_growing_conversation(toy, games, mode, calls):
    def teach(request):
        texts = [
            "# Your reply so far\n\n" * (each["role"] == "assistant") + each["content"]
            for each in request.body["messages"]
        ]
        return runpy.run_path(TEACHER)["decide"]("\n\n".join(texts))

    toy.server.script = teach
    (toy.folder / "known.json").write_text(json.dumps({"priors": {"pencil": {"places": {"sofa": 2, "shelf": 1}}}}))
    bpe = f"bpe={{mode: {mode}, experience: {toy.folder / 'known.json'}}}"
    result = toy.eval("harness=library:alfworld-chat", only_pencil(games, 25), bpe)
    trace = toy.trace(result.trials[0])
    prompts, actions = [call.request["messages"] for call in trace.calls], [m["action"] for m in trace.state["moves"]]
    assert (result.score, trace.journal.calls, len(trace.journal.found)) == (1, calls, len(calls))
    assert ("go to shelf 1" in actions[:2]) == bool(calls)
    assert all(later[:-2] == earlier for earlier, later in itertools.pairwise(prompts))


def test_the_chat_harness_forgets_old_turns_when_it_overflows_and_gives_up_after_four_bad_commands(toy, games):
    def babble(request):
        return OVERFLOW if len(request.body["messages"]) > 4 else "babble"

    toy.server.script = babble
    trial = toy.eval("harness=library:alfworld-chat", only_pencil(games, 12)).trials[0]
    assert (trial.outcome, trial.feedback.splitlines()[-1]) == ("finished", "4 of 4 actions were not valid.")
    sent = [request.body["messages"] for request in toy.server.requests]
    assert list(map(len, sent)) == [2, 4, 6, 4, 6, 4]
    assert all(messages[:2] == sent[0] for messages in sent)


def test_the_steps_run_out_and_the_game_stays_out_of_reach(toy, games):
    toy.harness(
        "import glob, os\nfrom evo2_sdk import ModelError, tool\n"
        f"found = glob.glob({str(games)!r} + '/*')\n"
        "print(open(os.environ['EVO2_TASK']).read(), found, sorted(tool('act', command=7)))\n"
        "tool('wait', action='think'), tool('act', command='look')\n"
        "try:\n    tool('act', command='look')\nexcept ModelError as error:\n    print(error)\n"
    )
    trial = toy.eval(only_pencil(games, 3)).trials[0]
    output = toy.trace(trial).output
    assert (trial.outcome, trial.score, trial.feedback) == (
        "finished",
        0,
        "the steps ran out\n1 of 3 actions were not valid.",
    )
    assert output.endswith("[] ['commands', 'observation', 'over', 'steps_left']\nthe game is over\n")
    assert "define" not in output


def test_react_wins_in_the_newer_grammar_on_an_older_game(toy, games):
    plan = [each.replace("put ", "move ").replace("in/on", "to") for each in pencil_plan(games)]
    toy.server.script = in_turn(*(f"<action>{command}</action>" for command in plan))
    assert plan[-1].startswith("move")
    assert toy.eval("harness=library:alfworld-react", only_pencil(games, len(plan))).score == 1


@pytest.mark.parametrize("harness", ["react", "bpe"])
def test_an_agent_that_fills_its_context_plays_on_and_pays_for_every_step(toy, games, harness):
    def babble(request):
        return OVERFLOW if request.prompt.count("babble") > 2 else "<action>babble</action>"

    toy.server.script = babble
    trial = toy.eval(f"harness=library:alfworld-{harness}", only_pencil(games, 12)).trials[0]
    assert (trial.outcome, trial.feedback.splitlines()[-1]) == ("finished", "12 of 12 actions were not valid.")


def test_a_teacher_whose_prompt_overflowed_still_teaches_only_its_valid_actions(toy, games):
    plan = [f"<action>{command}</action>" for command in pencil_plan(games)]
    toy.server.script = in_turn(OVERFLOW, "<action>fly</action>", *plan)
    trial = toy.eval("harness=library:alfworld-react", only_pencil(games, 20)).trials[0]
    lessons = from_episodes([read_episode(trial, toy.trace(trial), 0)], "teacher")
    assert [getattr(each, "reply", each) for each in lessons] == ["it was not valid"] * 2 + plan


@pytest.mark.parametrize("folder", [".", "missing"])
def test_without_games_the_download_is_named(tmp_path, monkeypatch, folder):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / folder))
    with pytest.raises(evo2.BadInput, match="run `alfworld-download`"):
        load_suite(TasksConfig(suite="alfworld"))


def test_damaged_games_are_named(toy, games, tmp_path):
    file = tmp_path / "data/valid_seen/pick_and_place_simple-x/trial/game.tw-pddl"
    file.parent.mkdir(parents=True)
    whole = json.loads(next(games.rglob("game.tw-pddl")).read_text())
    for content, message in (
        ("{", "not valid JSON"),
        ('{"solvable": true}', "is not a game"),
        (json.dumps({**whole, "solvable": False}), "holds no solvable game"),
        (json.dumps({**whole, "pddl_problem": "(define"}), "TextWorld cannot run valid_seen/pick"),
    ):
        file.write_text(content)
        with pytest.raises(evo2.BadInput, match=message):
            toy.eval("harness=library:alfworld-react", only_pencil(tmp_path / "data", 3))
    with pytest.raises(evo2.BadInput, match="no folder, zip or tar"):
        toy.eval(only_pencil(file, 3))
