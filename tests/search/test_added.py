"""`evo2 add`: a user's own variant in a search that is running or has ended."""

import json

import pytest
from typer.testing import CliRunner

import evo2
from evo2.cli.main import app
from evo2.suites import load_suite
from evo2.suites.split import split_tasks
from support.campaign import AGENT, append, block, by_role
from support.service_repo import FIXED

SPLIT = "tasks.split={search: 2, select: 1, test: 1}"


def own(toy, source, name="own", manifest=""):
    (folder := toy.folder / name).mkdir()
    (folder / "agent.py").write_text(source)
    (folder / "harness.toml").write_text((toy.folder / "agent/harness.toml").read_text() + manifest)
    return folder


def test_a_variant_added_to_an_ended_search_can_win_and_that_is_a_second_look(toy):
    campaign = toy.campaign(SPLIT)
    searched = (
        split_tasks(load_suite(campaign.tasks).tasks, campaign.tasks, 0).search[0].id.removeprefix("starter/add_")
    )
    skip_one = f'code = reply.split("```")[1][len("python") :] * (not reply.count(" + {searched}\\n"))'
    toy.server.script = by_role(proposer=block("code = reply", skip_one))
    assert (toy.search(SPLIT).verdict.looks, evo2.read_run(toy.out).best) == (1, "1a")
    words = ["add", str(toy.out), str(own(toy, FIXED)), "--parent", "1a", "--reason", "Never skip.", "--json"]
    first, again = (json.loads(CliRunner().invoke(app, words).stdout) for _ in range(2))
    assert first == again == {"node": "u1", "parent": "1a", "is_running": False, "warnings": []}
    assert "u1 waits to be scored; run the search again" in evo2.read_run(toy.out).warnings[-1]
    evo2.add_variant(toy.out, own(toy, f"{AGENT}# starter/add_3 is special\n", "leaky"))

    result = toy.search(SPLIT)
    node = result.nodes[-1]
    assert (node.id, node.origin, node.parent, node.reason, node.score) == ("u1", "user", "1a", "Never skip.", 1)
    assert (result.best, result.verdict.looks, len(toy.server.asked("proposer"))) == ("u1", 2, 1)
    assert "your own variant" in result.verdict.note
    assert "u2 was refused: agent.py holds a task's id" in result.warnings[-1]
    assert "Never skip." in (toy.out / "report.html").read_text()
    evo2.export_run(toy.out, "bundle", toy.folder / "bundle")
    assert evo2.verify_bundle(toy.folder / "bundle", regrade=False).ok

    for harness, parent, advice in [
        (toy.folder / "own", None, "has this harness already, as u1"),
        (own(toy, "", "empty"), "9a", "has no variant '9a'"),
        (own(toy, "", "needy", '[dependencies]\npip = ["six"]\n'), None, "its dependencies are not"),
        (toy.folder / "typo", None, "does not exist"),
    ]:
        with pytest.raises(evo2.BadInput, match=advice):
            evo2.add_variant(toy.out, harness, parent=parent)


def test_a_running_search_takes_it_and_tells_the_evolver(toy):
    added = []

    def add_meanwhile(request):
        added.append(evo2.add_variant(toy.out, own(toy, FIXED), reason="Cut the prose."))
        return append("a = 1")

    toy.server.script = by_role(proposer=[add_meanwhile, append("b = 1")])
    result = toy.search(SPLIT, "search.iterations=2", "search.reflector=false", "search.finalists=1")
    assert (added[0].is_running, [node.id for node in result.nodes]) == (True, ["seed", "1a", "u1", "2a"])
    assert "- u1, on seed: Cut the prose." in toy.server.asked("proposer")[-1].prompt
    assert result.verdict.winner_score == 1


def test_only_a_search_takes_one(toy):
    toy.tasks(1)
    toy.eval()
    with pytest.raises(evo2.BadInput, match="evo2 eval --against"):
        evo2.add_variant(toy.out, own(toy, FIXED))
