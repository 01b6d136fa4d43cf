"""Watching a run in Chromium while it goes on, ends or dies."""

import threading
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

import evo2
from support.campaign import EXTRACT, by_role, chatty


class Gate:
    """Holds a scripted reply back until it is opened."""

    def __init__(self, reply):
        self.reply, self.reached, self.opened = reply, threading.Event(), threading.Event()

    def __call__(self, request):
        self.reached.set()
        self.opened.wait(180)
        return self.reply(request) if callable(self.reply) else self.reply


def test_a_live_search_shows_its_progress_and_keeps_the_reader_s_place(toy, page):
    answer, review = Gate(EXTRACT), Gate('{"action": "keep", "directive": "", "donor": null}')
    toy.server.script = by_role(proposer=["<bash>echo $((6 * 7))</bash>", answer], reflector=review)
    panel, progress = page.locator("#panel"), page.locator("#progress")
    page.set_viewport_size({"width": 900, "height": 500})
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(toy.search, "budget.tokens=100000", "tasks.split={search: 2, select: 1, test: 1}")
        try:
            assert answer.reached.wait(180)
            with evo2.view_run(toy.out) as address:
                page.goto(address)
                expect(page.locator("#link")).to_have_text("● live")
                for fact in (
                    "Phasesearch",
                    "Iterations0 of 1",
                    "2 done, 0 queued",
                    "Tokens paid45 of 100,000",
                    "Time left",
                ):
                    expect(progress).to_contain_text(fact)
                page.get_by_role("link", name="iteration 1").click()
                panel.get_by_text("bash: echo $((6 * 7))").click()
                expect(panel.locator(".turn")).to_contain_text("42")
                page.keyboard.press("Escape")
                page.locator("[name=outcome]").select_option("wrong")

                answer.opened.set()
                page.locator('#tree a[data-node="1a"]').click()
                prompt = panel.get_by_text("What the Proposer was shown")
                prompt.click()
                panel.evaluate("panel => panel.scrollBy(0, 300)")
                expect(panel.locator("#against")).to_contain_text("Fixed on search tasks: 2")
                top = prompt.bounding_box()["y"]

                review.opened.set()
                expect(panel).to_contain_text("Fixed on test tasks: 1")
                expect(page.locator("#link")).to_have_text("finished")
                expect(panel).to_contain_text("The Reflector said keep")
                expect(panel.get_by_text("# The source of").first).to_be_visible()
                expect(prompt).to_be_focused()
                assert abs(prompt.bounding_box()["y"] - top) < 2
                expect(progress).to_be_empty()
                expect(page.locator("#found")).to_contain_text("4 of 8 trials")
            expect(page.locator("#lost")).to_contain_text("The viewer's server does not answer")
            expect(panel).to_contain_text("Save only the fenced code.")
        finally:
            answer.opened.set()
            review.opened.set()
    assert search.result().best == "1a"


def test_live_goes_off_when_the_run_is_killed(toy, page):
    toy.server.script = by_role(executor=(gate := Gate(chatty)))
    with toy.start("eval") as process:
        try:
            assert gate.reached.wait(180)
            with evo2.view_run(toy.out) as address:
                page.goto(address)
                expect(page.locator("#progress")).to_contain_text("Trials0 of 4")
                process.kill()
                expect(page.locator("#link")).to_have_text("died")
                expect(page.locator("#progress")).to_contain_text("ended without notice")
                expect(page.locator("#progress")).not_to_contain_text("Time left")
        finally:
            process.kill()
            gate.opened.set()
