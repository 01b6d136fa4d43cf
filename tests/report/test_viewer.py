"""The viewer and report.html, on real runs, in headless Chromium."""

import gzip
import json
import os
import re
import signal
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect

import evo2
from evo2.report.viewer import trial_pair
from evo2.report.viewer.addresses import trial_address
from evo2.report.viewer.page import RunPage, write_report
from evo2.store.run import RunStore
from support.campaign import EXTRACT, HOSTILE, append, block, by_role, chatty, decide

CHECK = 'chat([{"role": "user", "content": "Check " + task["entry_point"]}])'


def two_edits(toy):
    """1a fixes every task with no new call, and 1b adds a second call."""
    toy.server.script = by_role(
        proposer=[EXTRACT, append(CHECK, "Ask for a check.")], reflector=decide("revise", "Have the code checked.")
    )
    return toy.search("tasks.split={search: 2, select: 1, test: 1}")


def walk(page, address):
    page.goto(address)
    panel = page.locator("#panel")
    page.locator('#tree a[data-node="1b"]').click()
    expect(panel.locator(".diff .added")).to_have_text(f"+{CHECK}")
    expect(panel).to_contain_text("Have the code checked.")
    panel.get_by_text("What the Proposer was shown").click()
    expect(panel.get_by_text("# The source of")).to_be_visible()
    panel.get_by_role("link", name="1a", exact=True).click()
    expect(panel.locator(".title")).to_contain_text("1a")
    panel.locator(".changes a").first.click()
    expect(panel.locator("#first-difference")).to_have_text("They made the same model calls")
    before, after = panel.locator(".patch").all_inner_texts()
    assert ("+Here's the code" in before, "+Here's the code" in after, "+def add_" in after) == (True, False, True)

    page.keyboard.press("Escape")
    expect(page).to_have_url(address)
    page.locator('#tree a[data-node="seed"]').focus()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_url(f"{address}#variant-1b")
    expect(panel).to_contain_text("Ask for a check.")
    page.keyboard.press("Escape")
    page.locator("#grid .name[tabindex='0']").focus()
    for key in ("ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile("#trial-1b-"))

    page.reload()
    expect(panel.locator("#first-difference")).to_have_text("The first call that differs is call 2")
    expect(panel.locator("#first-difference")).to_be_focused()
    expect(panel.locator('.turn[data-key="1"]')).to_be_hidden()
    left, right = panel.locator('.turn[data-key="2"] .line').all()
    expect(left).to_have_text("1a has no call 2")
    expect(panel.locator('.turn[data-key="2"] .sides')).to_contain_text("Check add_")
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    page.goto(f"{address}#variant-9z")
    expect(panel).to_contain_text(re.compile("no such variant|does not hold that"))


def test_from_the_tree_to_a_diff_to_the_two_traces_served_and_as_a_file(toy, page):
    two_edits(toy)
    with evo2.view_run(toy.out) as address:
        walk(page, address)
    page.goto("about:blank")
    page.context.set_offline(True)
    walk(page, (toy.out / "report.html").as_uri())
    shades = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        shades.add(page.evaluate("() => getComputedStyle(document.body).backgroundColor"))
    assert len(shades) == 2


def test_hostile_text_stays_text_and_no_other_script_runs(toy, page):
    toy.server.script = by_role(
        executor=lambda request: f"said {HOSTILE}<!--<script>",
        proposer=[append(f"# diff {HOSTILE}\u202e", f"reason {HOSTILE}"), block(HOSTILE, "x")],
        reflector=decide("revise", f"directive {HOSTILE}"),
    )
    child = toy.search().nodes[1]
    with RunStore(toy.out, writable=True) as run:
        run.save_node(child.model_copy(update={"reason": f"{child.reason}\0\x1b\ud800"}))
        trial = run.trials(child.harness)[0]
        odd = {"task": f"{HOSTILE}\x1b", "feedback": f"{HOSTILE}\0\ud800\n<!--<script>"}
        run.save_trial(trial.model_copy(update=odd), run.trace(trial))
        write_report(run)
    report, panel = toy.out / "report.html", page.locator("#panel")
    page.goto(f"{report.as_uri()}#variant-1a")
    for text in (rf"reason {HOSTILE}\x00\x1b\ud800", rf"+# diff {HOSTILE}\u202e", f"directive {HOSTILE}"):
        expect(panel).to_contain_text(text)
    panel.get_by_role("link", name="All its trials").click()
    page.locator("[name=task]").select_option(rf"{HOSTILE}\x1b")
    expect(page.locator("#list td.cause")).to_contain_text(rf"{HOSTILE}\x00\ud800")
    page.locator("#list td.task a").click()
    expect(panel).to_contain_text(f"said {HOSTILE}<!--<script>")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)

    planted = report.read_text().replace("</main>", "<script>document.title = 'ran'</script></main>")
    for html, has_run in ((planted, False), (planted.replace("Content-Security-Policy", "none"), True)):
        report.write_text(html)
        page.goto("about:blank")
        page.goto(report.as_uri())
        assert (page.title() == "ran") == has_run


def test_the_command_serves_only_this_run_only_to_localhost_with_its_token_and_writes_nothing(toy):
    toy.tasks(1)
    toy.eval()
    before = (toy.out / "run.db").read_bytes()
    words = [sys.executable, "-m", "evo2", "view", toy.out]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process, httpx.Client(trust_env=False) as web:
        try:
            address = re.search(r"http://127\.0\.0\.1:(\d+)/\w{32}/", process.stdout.readline())
            assert "0.0% on 1 tasks" in web.get(address[0], timeout=60).text
            for host, status in (("localhost:1", 200), ("example.test", 403), ("localhost.example.test", 403)):
                assert web.get(address[0], headers={"Host": host}).status_code == status
            for path in ("run.db", "%2e%2e/campaign.yaml", "part/..%2f..%2fcampaign.yaml", "part/trial-seed-x-²"):
                assert web.get(address[0] + path).status_code == 404
            with evo2.view_run(toy.out) as other:
                for token in ("", "status", "part/variant-seed", "é/", f"{other.split('/')[3]}/"):
                    assert web.get(f"http://127.0.0.1:{address[1]}/{token}").status_code == 403
            assert web.post(address[0]).status_code == 501
            with (
                pytest.raises(evo2.BadInput, match="choose another --port"),
                evo2.view_run(toy.out, port=int(address[1])),
            ):
                pass
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert (toy.out / "run.db").read_bytes() == before


def test_a_broken_enormous_or_foreign_trace_is_shown_in_part_with_a_note(toy, monkeypatch):
    toy.tasks(1)
    toy.harness("from evo2_sdk import chat\nfor n in range(130): chat([{'role': 'user', 'content': f'add_{n}'}])")
    toy.server.script = lambda request: chatty(request) + os.urandom(200).hex()
    (trial,) = toy.eval().trials
    with RunStore(toy.out) as run:
        path = run.trace_path(trial)
        whole = path.read_bytes()

        def shown():
            part = RunPage(run).part(trial_address("seed", trial.task, 0))
            return len(re.findall(r'class="turn" data-key="[1-9]', part)), " ".join(
                re.findall(r'class="notice">([^<]*)', part)
            )

        assert shown() == (130, "")
        monkeypatch.setattr(trial_pair, "MAX_CALLS", 100)
        assert shown() == (100, "The last 30 calls are left out here. ")
        path.write_bytes(whole[: len(whole) // 2])
        calls, note = shown()
        assert 40 < calls < 70
        assert f"half written; only its first {calls} model calls" in note

        trace = json.loads(gzip.decompress(whole))
        trace["calls"][3]["request"]["messages"][0]["content"] = "x" * (2 << 20)
        path.write_bytes(gzip.compress(json.dumps(trace).encode()))
        monkeypatch.setattr(trial_pair, "MAX_TRACE_BYTES", 1 << 20)
        assert shown() == (3, "The trace is over 1 MB; only its first 3 model calls are read.")

        (toy.folder / "elsewhere").write_bytes(whole)
        path.unlink()
        path.symlink_to(toy.folder / "elsewhere")
        assert shown() == (0, "The trace lies outside the run folder, so it is not read.")
    (toy.out / "harnesses.git").rename(toy.folder / "other.git")
    (toy.out / "harnesses.git").symlink_to(toy.folder / "other.git")
    with pytest.raises(evo2.BadInput, match="link out of the run folder"), evo2.view_run(toy.out):
        pass


def test_a_report_over_its_limit_keeps_the_winner_s_line_and_a_commit_is_no_option(toy, monkeypatch):
    child = two_edits(toy).nodes[1]
    with RunStore(toy.out, writable=True) as run:
        monkeypatch.setattr("evo2.report.viewer.page.MAX_EMBEDDED_BYTES", 1)
        assert list(RunPage(run).embedded()) == ["compare?from=seed&to=1a"]
        run.save_node(child.model_copy(update={"commit": f"--output={toy.folder / 'written'}"}))
        assert "is not a commit" in RunPage(run).part("variant-1a")
    assert not (toy.folder / "written").exists()
