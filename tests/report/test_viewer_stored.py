"""Comparing, filtering and reading traces in Chromium, on the runs that the release stored."""

import contextlib
import itertools
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import evo2
from evo2.core.records import TraceAction
from evo2.report.viewer.addresses import trial_address
from evo2.report.viewer.evolver_turns import read_conversation
from evo2.report.viewer.page import RunPage, write_report
from evo2.search.evolver.investigation.agent import AgentResult
from evo2.store.run import RunStore
from support.campaign import tool_call_reply
from support.traces import real_episodes, trace_of

STORED = Path(__file__).parents[1] / "compatibility/stored"
PHONE = {"width": 375, "height": 700}
SHORT = [{"role": "user", "content": "Fix it."}, {"role": "assistant", "content": "Done."}]


def unpack(name, folder):
    shutil.unpack_archive(STORED / f"{name}.tar.xz", folder)
    return folder / ("home/lineage" if name == "lineage" else "run")


@pytest.fixture
def search(tmp_path):
    """A finished search, open for writing. 1a fixes nothing, and its revision 1b fixes every task."""
    with RunStore(unpack("format-1", tmp_path), writable=True) as run:
        yield run


def replace_trial(run, variant, task, trace=None, **fields):
    node = next(node for node in run.nodes() if node.id == variant)
    trial = run.trials(node.harness, task)[0]
    run.save_trial(trial.model_copy(update=fields), trace or run.trace(trial))


@contextlib.contextmanager
def shown(run, how):
    if how == "saved":
        write_report(run)
        yield (run.folder / "report.html").as_uri()
    else:
        with evo2.view_run(run.folder) as address:
            yield address


def fits(page):
    """Nothing pushes the page sideways, and no table squeezes its first column."""
    widths = page.locator("main table:not(.trials) tbody tr > :first-child:visible").evaluate_all(
        "cells => cells.map(cell => cell.offsetWidth)"
    )
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth") and min(widths) >= 100


@pytest.mark.parametrize(
    "name", ["eval", "format-1", "interrupted", "compare", "training", "agent-learn", "agent-train"]
)
def test_each_kind_of_run_lists_and_opens_its_trials_on_a_phone(name, tmp_path, page):
    with RunStore(folder := unpack(name, tmp_path)) as run:
        total = run.trial_count()
    page.set_viewport_size(PHONE)
    with evo2.view_run(folder) as address:
        page.goto(address)
        expect(page.locator("#found")).to_contain_text(f"{total} trials.")
        assert fits(page)
        assert "exam" not in page.locator("body").inner_text().lower().replace("example", "")
        task = page.locator("#list td.task a").last
        name = task.inner_text().partition(" #")[0]
        task.click()
        expect(page.locator("#part-trial .title")).to_have_text(name)
        assert page.locator("#panel").evaluate("panel => panel.scrollWidth <= panel.clientWidth")


@pytest.mark.parametrize(("name", "run", "runs"), [("study", "searches/toy/0/dgm", 3), ("lineage", "work/2", 4)])
def test_a_study_and_a_lineage_list_their_runs(name, run, runs, tmp_path, page):
    page.set_viewport_size(PHONE)
    with evo2.view_run(unpack(name, tmp_path)) as address:
        page.goto(address)
        expect(page.locator("#runs tbody tr")).to_have_count(runs)
        assert fits(page)
        assert (name == "study") == page.locator("#tables pre").first.is_visible()
        assert page.request.get(f"{address}run/..%2F..%2F/").status == 404
        page.get_by_role("link", name=run).click()
        page.locator("#list td.task a").first.click()
        expect(page.locator("#part-trial")).to_be_visible()


def test_a_finished_control_is_not_said_to_wait_for_a_score(tmp_path):
    with RunStore(unpack("study", tmp_path) / "searches/toy/0/parallel") as run:
        view, control = RunPage(run), run.nodes()[1]
        for html in (view.served("stamp"), view.part(f"variant-{control.id}")):
            assert "a control runs only on the test tasks" in html
            assert not re.search("scored? yet", html.partition("<script")[0])


@pytest.mark.parametrize("how", ["served", "saved"])
def test_comparing_variants_and_going_back_to_the_same_place(search, page, how):
    panel, split = page.locator("#panel"), search.state.split
    page.set_viewport_size({"width": 900, "height": 400})
    with shown(search, how) as address:
        page.goto(address)
        entries = page.evaluate("history.length")
        page.get_by_role("link", name="Compare", exact=True).click()
        expect(panel.locator(".title")).to_have_text("1b against seed")
        for side, tasks in split:
            cells = panel.locator(f'tr[data-key="{side}"] td').all_inner_texts()
            assert cells[:6] == [str(len(tasks)), "0.0%", "100.0%", "+100.0", str(len(tasks)), "0"]
        whole = panel.locator(".diff .added").count()

        panel.get_by_text("Fixed on search tasks").click()
        (link := panel.get_by_role("link", name=split.test[0], exact=True)).focus()
        top = panel.evaluate("panel => panel.scrollTop")
        link.press("Enter")
        expect(panel.locator(".outcomes h3")).to_have_text([re.compile(r"seed\s*0.0%"), re.compile(r"1b\s*100.0%")])
        assert not re.search(r"succeeded|1\.00", panel.locator(".outcomes").inner_text())
        page.go_back()
        expect(link).to_be_focused()
        expect(panel.get_by_role("link", name=split.search[0], exact=True)).to_be_hidden()
        assert panel.evaluate("panel => panel.scrollTop") == top > 0

        panel.locator("[name=from]").select_option("1a")
        expect(panel.locator(".title")).to_have_text("1b against 1a")
        assert 0 < panel.locator(".diff .added").count() < whole
        page.keyboard.press("Escape")
        expect(page).to_have_url(address)
        assert page.evaluate("history.length") == entries + 2
        page.go_forward()
        expect(panel.locator(".title")).to_have_text("1b against seed")


@pytest.mark.parametrize("how", ["served", "saved"])
def test_finding_failures(search, page, how):
    first, second = search.state.split.search[:2]
    replace_trial(search, "1a", first, outcome="timed_out", note="over 60 s", tokens=7777)
    replace_trial(search, "1a", second, outcome="crashed", note="exit status 1", feedback="KeyError: 'path'")
    found, rows, total = page.locator("#found"), page.locator("#list tbody tr"), search.trial_count()
    with shown(search, how) as address:
        page.goto(address)
        page.locator("#grid").scroll_into_view_if_needed()
        looks = {
            page.locator(f"#grid .cell.{mark}").first.evaluate("cell => getComputedStyle(cell).backgroundColor")
            for mark in ("passed", "wrong", "crashed", "timed_out")
        }
        assert len(looks) == 4
        labels = [label.bounding_box() for label in page.locator("#grid .side").all()]
        assert [left["x"] + left["width"] <= right["x"] for left, right in itertools.pairwise(labels)] == [True] * 2

        expect(found).to_contain_text(f"{total} trials. The first 20 are shown.")
        page.get_by_role("button", name="Show more").click()
        expect(rows).to_have_count(total)
        for _ in range(2):
            page.get_by_role("button", name="Tokens").click()
        expect(rows.first).to_contain_text("7,777")
        page.locator("[name=text]").fill("keyerror")
        expect(rows).to_have_text([re.compile(f"1a{second}search crashed")])
        page.get_by_role("link", name="Clear the filters").click()
        page.locator("[name=split]").select_option("test")
        page.locator("[name=outcome]").select_option("passed")
        expect(rows).to_have_count(len(search.state.split.test))
        page.reload()
        expect(found).to_contain_text(f"{len(search.state.split.test)} of {total} trials")

        page.goto(f"{address}#variant-1a")
        page.locator("#failed tr", has_text="timed out").get_by_role("link").click()
        expect(rows).to_have_text([re.compile(f"1a{first}search timed out")])
        expect(rows).to_be_in_viewport()
        rows.locator("td.task a").click()
        expect(page.locator("#part-trial")).to_contain_text("over 60 s")
        page.keyboard.press("Escape")
        expect(page).to_have_url(re.compile(r"#trials\?cause="))
        expect(rows.locator("td.task a")).to_be_focused()


def test_a_fixed_link_opens_the_repeat_that_changed(search):
    config, task = search.state.config, search.state.split.search[0]
    search.state.config = config.model_copy(update={"tasks": config.tasks.model_copy(update={"repeats": 2})})
    replace_trial(search, "seed", task, repeat=1)
    replace_trial(search, "1a", task, repeat=1, score=1)
    assert f'href="#{trial_address("1a", task, 1)}"' in RunPage(search).part("variant-1a")


@pytest.mark.parametrize("kind", ["command", "process"])
def test_a_command_that_only_the_child_ran_is_not_folded_away(search, kind):
    task, command = search.state.split.search[0], TraceAction(kind=kind, input="pytest -x", status=1, after=1)
    replace_trial(search, "seed", task, trace_of(SHORT))
    replace_trial(search, "1a", task, trace_of(SHORT, actions=[command]))
    html = RunPage(search).part(trial_address("1a", task, 0))
    assert "They made the same model calls. Their commands or results first differ at call 1" in html
    assert ("pytest -x" in html, "The same in both" in html) == (True, False)


def test_real_episodes_read_as_a_line_a_turn_and_can_be_searched(search, page, data):
    episodes = sorted(real_episodes(data), key=lambda episode: -len(episode["messages"]))
    # The three longest, one after another, make an episode of over 250 calls.
    messages = [*episodes[0]["messages"], *(each for episode in episodes[1:3] for each in episode["messages"][2:])]
    patch, task = episodes[0]["info"]["submission"], search.state.split.search[0]
    parent = trace_of(messages, patch="", grader_output="FAILED test_xref")
    messages[61] = {"role": "user", "content": messages[61]["content"] + "\nRun the tests."}
    child = trace_of(messages, patch=patch)
    child.calls[30].request["temperature"] = 0.7
    replace_trial(search, "seed", task, parent, calls=len(parent.calls))
    replace_trial(search, "1a", task, child, calls=len(child.calls))
    panel = page.locator("#panel")
    with shown(search, "served") as address:
        page.goto(f"{address}#{trial_address('1a', task, 0)}")
        expect(panel.locator("#first-difference")).to_have_text("The first call that differs is call 31")
        expect(panel.locator("#request .added")).to_have_text(["+temperature: 0.7", "+Run the tests."])
        assert panel.locator(".turn").count() == len(child.calls) > 250
        assert max(panel.locator(".turn").evaluate_all("turns => turns.map(turn => turn.offsetHeight)")) < 30
        number, longest = max(
            enumerate(child.calls[31:], 32), key=lambda each: len(each[1].request["messages"][-1]["content"])
        )
        (turn := panel.locator(f'.turn[data-key="{number}"]')).locator("summary").click()
        assert longest.request["messages"][-1]["content"].strip() in turn.inner_text()
        added = [line for line in patch.splitlines() if line.startswith("+") and not line.startswith("+++")]
        assert panel.locator(".patch .added").all_text_contents() == added
        panel.get_by_text("The grader's output").click()
        expect(panel.get_by_text("FAILED test_xref")).to_be_visible()

        page.keyboard.press("Escape")
        page.locator("[name=text]").fill("TextlikeNode")
        expect(page.locator("#found")).to_contain_text("0 of")
        page.locator("[name=traces]").check()
        expect(page.locator("#list td.variant")).to_have_text(["seed", "1a"])
        expect(page.locator("#list td.cause").first).to_contain_text("it changed no file")


def test_the_turns_of_a_harness_in_the_evolver_s_seat_are_shown(search):
    asked = tool_call_reply("bash", command="cat evidence/index.md")["choices"][0]["message"]
    messages = [
        {"role": "user", "content": "The briefing"},
        asked,
        {"role": "tool", "tool_call_id": "call", "content": "Two tasks fail."},
        {"role": "assistant", "content": "```bash\ngit diff\n```"},
        {"role": "user", "content": "No change yet."},
    ]
    search.save_exchange(search.exchange(1, "a", 0).model_copy(update={"iteration": 9, "messages": messages}))
    search.save_record("agent/9a/0", AgentResult(changes={}, tries=[], fault="it ran out of turns"))
    talk = read_conversation(search, 9, "a")
    assert (talk.prompt, talk.turns[-1].problem) == ("The briefing", "it ran out of turns")
    assert [(turn.line, turn.blocks[-1].text) for turn in talk.turns[:-1]] == [
        ("bash: cat evidence/index.md", "Two tasks fail."),
        ("git diff", "No change yet."),
    ]


def test_an_agent_s_test_evaluations_link_to_their_trials(tmp_path, page):
    with evo2.view_run(unpack("agent-train", tmp_path)) as address:
        page.goto(address)
        page.get_by_role("link", name="After SFT").click()
        expect(page.locator("#list td.split")).to_have_text(["test: After SFT"] * 2)
        page.locator("#list td.task a").first.click()
        expect(page.locator("#part-trial .links")).to_contain_text("▸ test: After SFT")
