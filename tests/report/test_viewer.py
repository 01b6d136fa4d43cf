"""The viewer and report.html, on real runs, in headless Chromium."""

import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

import evo2
from evo2.report.viewer import trial_pair
from evo2.report.viewer.html import trial_name
from evo2.report.viewer.page import RunPage, write_report
from evo2.store.run import RunStore
from support.campaign import EXTRACT, HOSTILE, append, block, by_role, chatty, decide

CHECK = 'chat([{"role": "user", "content": "Check " + task["entry_point"]}])'
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("Chromium is not on PATH; install it (on Debian: apt install chromium)")
    with sync_playwright() as playwright:
        page, faults, asked = playwright.chromium.launch(executable_path=program).new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: asked.append(request.url))
        yield page
    assert not faults
    assert all(url.startswith(("file:", "http://127.0.0.1:")) for url in asked)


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
    panel.get_by_role("link", name="1a").click()
    panel.locator(".links a").first.click()
    expect(panel.locator("#first-difference")).to_have_text("They made the same model calls")
    before, after = panel.locator(".differs").all_inner_texts()
    assert before.startswith("Here's the code")
    assert after.strip().startswith("def add_")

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
    expect(panel.locator('[data-call="1"]')).to_be_hidden()
    left, right = panel.locator('[data-call="2"] > div').all()
    expect(left).to_have_text("1a has no call 2")
    expect(right).to_contain_text("Check add_")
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


def test_a_live_run_updates_in_place(toy, page):
    asked, go = threading.Event(), threading.Event()
    toy.server.script = by_role(proposer=lambda request: (asked.set(), go.wait(120), EXTRACT)[-1])
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(toy.search)
        try:
            assert asked.wait(120)
            with evo2.view_run(toy.out) as address:
                page.goto(address)
                expect(page.locator("#verdict")).to_contain_text("still running")
                expect(page.locator("#tree a")).to_have_count(1)
                page.locator("#tree a").focus()
                go.set()
                expect(page.locator("#verdict")).to_contain_text("all 1 iterations are done")
                expect(page.locator("#tree a")).to_have_count(2)
                expect(page.locator('#tree a[data-node="seed"]')).to_be_focused()
            expect(page.locator("#link")).to_contain_text("not connected")
        finally:
            go.set()
    assert search.result().best == "1a"


def test_hostile_text_stays_text_and_no_other_script_runs(toy, page):
    toy.server.script = by_role(
        executor=lambda request: f"said {HOSTILE}<!--<script>",
        proposer=[append(f"# diff {HOSTILE}\u202e", f"reason {HOSTILE}"), block(HOSTILE, "x")],
        reflector=decide("revise", f"directive {HOSTILE}"),
    )
    child = toy.search().nodes[1]
    with RunStore(toy.out, writable=True) as run:
        run.save_node(child.model_copy(update={"reason": f"{child.reason}\0\x1b\ud800"}))
        write_report(run)
    report, panel = toy.out / "report.html", page.locator("#panel")
    page.goto(f"{report.as_uri()}#variant-1a")
    for text in (rf"reason {HOSTILE}\x00\x1b\ud800", rf"+# diff {HOSTILE}\u202e", f"directive {HOSTILE}"):
        expect(panel).to_contain_text(text)
    panel.locator("td a").click()
    expect(panel).to_contain_text(f"said {HOSTILE}<!--<script>")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)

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
                for token in ("", "stamp", "part/variant-seed", "é/", f"{other.split('/')[3]}/"):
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
            part = RunPage(run).part(trial_name("seed", trial.task, 0))
            return part.count("data-call="), " ".join(re.findall(r'class="notice">([^<]*)', part))

        assert shown() == (100, "30 calls are left out here. ")
        path.write_bytes(whole[: len(whole) // 2])
        calls, note = shown()
        assert 40 < calls < 70
        assert f"half written; only its first {calls} model calls" in note

        trace = json.loads(gzip.decompress(whole))
        trace["calls"][3]["request"]["messages"][0]["content"] = "x" * (2 << 20)
        path.write_bytes(gzip.compress(json.dumps(trace).encode()))
        monkeypatch.setattr(trial_pair, "MAX_BYTES", 1 << 20)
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
        assert list(RunPage(run).embedded()) == ["variant-1a"]
        run.save_node(child.model_copy(update={"commit": f"--output={toy.folder / 'written'}"}))
        assert "is not a commit" in RunPage(run).part("variant-1a")
    assert not (toy.folder / "written").exists()
