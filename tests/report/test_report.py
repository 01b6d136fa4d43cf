"""report.html, from real runs, read as a browser would."""

import json
import re
import shutil
from html import escape
from html.parser import HTMLParser

import pytest

from evo2.core.errors import Outage
from evo2.core.records import Node, Saving, Usage, Verdict
from evo2.report.charts import cost_chart, interval_chart
from evo2.report.viewer import diffs
from evo2.report.viewer.page import write_report
from evo2.report.viewer.tree_figure import tree_figure
from evo2.store.run import RunStore
from support.campaign import EXTRACT, KEEP, append, block, by_role, decide, solution, task_number
from support.fake_openai import error


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.elements, self._open, self._texts = html, [], [], {}
        self.feed(html)
        stored = re.search(r'<script id="parts" type="application/json">(.*?)</script>', html)
        self.parts = json.loads(stored[1]) if stored else {}
        for name, part in self.parts.items():
            self.feed(f'<section id="{escape(name)}">{part}</section>')

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag in ("html", "section", "article"):
            self._open.append(dict(attributes).get("id", tag))

    def handle_endtag(self, tag):
        if tag in ("html", "section", "article"):
            self._open.pop()

    def handle_data(self, data):
        for name in self._open if not self.cdata_elem else ():
            self._texts.setdefault(name, []).append(data)

    def text(self, section="html"):
        return " ".join(" ".join(self._texts[section]).split())

    def having(self, tag, name):
        return [found for each, found in self.elements if each == tag and name in found.get("class", "").split()]

    def check_inert(self):
        assert not {tag for tag, _ in self.elements} & {"img", "link", "iframe"}
        assert [found.get("id") for tag, found in self.elements if tag == "script"] in (
            ["parts", "index", None],
            ["parts", None],
        )
        assert not [name for _, found in self.elements for name in found if name.startswith("on") or name == "src"]
        targets = {f"#{found['id']}" for _, found in self.elements if "id" in found}
        links = {found["href"] for _, found in self.elements if "href" in found}
        assert {link for link in links if not link.startswith("#trials?")} <= targets


def read(folder):
    page = Page((folder / "report.html").read_text(encoding="utf-8"))
    page.check_inert()
    return page


def rewrite(folder):
    with RunStore(folder) as run:
        write_report(run)
    return read(folder)


def node(name, parent=None, **fields):
    return Node(id=name, parent=parent, harness=name, commit=name, **fields)


def test_a_search_tells_its_verdict_and_every_variant(toy):
    toy.tasks(10)
    toy.server.script = by_role(
        proposer=[EXTRACT, append("a = 1"), EXTRACT, block("not in the file", "x")],
        reflector=[KEEP, decide("crossover", "Bring in extraction.", "1a")],
    )
    toy.search(
        "tasks.split={search: 2, select: 1, test: 7}",
        "search.iterations=3",
        "search.pool.root_chance=1",
        "search.finalists=1",
        "executor.price={input: 1000, output: 1000}",
    )
    page = read(toy.out)
    assert page.text("verdict").startswith("Gain shown")
    for fact in ("Gain, points +100.0", "p-value 0.016", "Looks at the test tasks 1", "all 3 iterations are done"):
        assert fact in page.text("verdict")
    assert [found["href"] for found in page.having("a", "best")] == ["#variant-1a"] * 3
    assert len(page.having("path", "edge")) == 4
    assert len(page.having("path", "crossover")) == 1
    assert "the dollars that the campaign had spent" in page.text("cost")
    assert "1a ★ winner 100.0% 100.0% +100.0 seed 0.0% 0.0%" in page.text("finalists")
    assert "The Reflector said crossover from 1a Bring in extraction." in page.text("variant-2a")
    for fact in ("written", "100.0% ( +100.0 )", "Parent 2a Donor 1a New code ran yes", "Save only the fenced code."):
        assert fact in page.text("variant-2b")
    assert '<span class="removed">-code = reply</span>' in page.parts["variant-2b"]
    assert "1a written here Save only the fenced code. +100.0 +100.0 to +100.0 4 0 1a 2b" in page.text("library")
    assert "Iteration 3 unapplied" in page.text("refused")
    assert "Executor, paid 10 150" in page.text("bill")
    assert "Backend bubblewrap Memory 2,048 MB (" in page.text("setup")

    with RunStore(toy.out, writable=True) as run:
        config, verdict = run.state.config, run.state.verdict
        run.state.config = config.model_copy(update={"search": config.search.model_copy(update={"edits": "adopt"})})
        run.state.verdict = verdict.model_copy(update={"shown": False})
        run.state.warnings = ["Too few tasks"]
    told = rewrite(toy.out).text("verdict")
    assert told.startswith("Gain not shown")
    assert "Warning: Too few tasks" in told
    assert "wrote no code" not in told, "edits written before the limit was set still count"


def test_an_eval_counts_its_outcomes_and_failures(toy):
    toy.server.script = by_role(executor=lambda request: solution(request, right=task_number(request) > 0))
    toy.eval()
    page = read(toy.out)
    assert page.text("score").startswith("75.0% on 4 tasks Finished 4")
    assert page.text("failures").endswith(" 1")
    assert "Executor, paid 4 60" in page.text("bill")


@pytest.mark.parametrize(("command", "headline"), [("search", "No verdict"), ("eval", "No score yet")])
def test_a_run_paused_before_any_score_has_a_page(toy, command, headline):
    toy.server.script = lambda request: error(503, "down for repairs")
    with pytest.raises(Outage):
        getattr(toy, command)("executor.retries=0")
    page = read(toy.out)
    assert headline in page.text()
    assert not page.having("a", "best")
    with RunStore(toy.out, writable=True) as run:
        run.db.rows("DELETE FROM nodes")
    assert re.search("no (variants|results) yet", rewrite(toy.out).text())


def test_a_folder_with_no_results_has_a_page(tmp_path):
    with RunStore(tmp_path, writable=True):
        assert "no results yet" in rewrite(tmp_path).text()


def test_a_huge_diff_an_unscored_variant_and_a_lost_repository(toy, monkeypatch):
    monkeypatch.setattr(diffs, "MAX_DIFF_LINES", 400)
    lines = "\n".join(f"value_{number} = {number}" for number in range(1000))
    toy.server.script = by_role(proposer=append(lines))
    child = toy.search().nodes[1]
    with RunStore(toy.out, writable=True) as run:
        run.save_node(child.model_copy(update={"score": None, "tokens_per_task": None}))
    told = rewrite(toy.out).text("variant-1a")
    for fact in ("not scored", "+1,000", "+value_0 = 0", "This diff is clipped", child.commit[:12]):
        assert fact in told
    assert "+value_999" not in told.partition("This diff is clipped")[0]
    shutil.rmtree(toy.out / "harnesses.git")
    assert "The diff cannot be read" in rewrite(toy.out).text("variant-1a")


def test_a_revision_is_credited_with_its_own_gain(toy):
    half = 'code = reply.split("```")[1][6:] if "add_0" in reply else reply'
    toy.server.script = by_role(
        proposer=["One task.\n" + block("code = reply", half), "All.\n" + block(half, half.replace("add_0", "add_"))],
        reflector=decide("revise", "Do it for all."),
    )
    toy.search("tasks.split={search: 4, select: 0, test: 0}")
    page = read(toy.out)
    assert "( +75.0 )" in page.text("variant-1b")
    assert "It revises 1a , and a variant that adopts it takes both edits . +75.0 3 0 1b" in page.text("library")
    assert "+100.0" not in page.text("library")


def test_a_cost_verdict_shows_its_saving_its_margin_and_its_level(toy):
    toy.search("tasks.split={search: 2, select: 1, test: 1}")
    cost = Saving(unit="tokens", before=100, after=40, saving=0.6, low=0.5, high=0.7, p=0.001)
    facts = {"gain": 0, "low": -0.03, "high": 0.03, "margin": 0.05, "cost": cost, "p_margin": 0.01, "shown": True}
    with RunStore(toy.out, writable=True) as run:
        run.state.verdict = run.state.verdict.model_copy(update=facts | {"level": 0.99, "stopped_early": True})
    page = rewrite(toy.out)
    assert page.text("verdict").startswith("Cheaper by 60%, and no worse than the margin of 5 points")
    for fact in ("Saving, in tokens 60.0%", "99% interval -3.0 to +3.0", "Margin, points -5.0", "stopped early 1"):
        assert fact in page.text("verdict")
    assert len(page.having("line", "margin")) == 1


def test_a_large_tree_has_no_overlap_and_its_best_line_is_the_top_row():
    nodes = [node("0", score=0), *(node(str(n), str(n // 3), score=n / 300) for n in range(1, 300))]
    figure = tree_figure(nodes, "299")
    boxes = {box.node.id: box for box in figure.boxes}
    assert len({(box.x, box.y) for box in figure.boxes}) == 300
    assert all(boxes[each.parent].x < boxes[each.id].x for each in nodes[1:])
    assert all(box.x + figure.scale.box_width < figure.width and box.y < figure.height for box in figure.boxes)
    assert [name for name, box in boxes.items() if box.y == boxes["0"].y] == ["0", "1", "3", "11", "33", "99", "299"]
    assert (boxes["0"].shade, boxes["299"].shade) == (0, figure.shades - 1)


def test_a_donor_from_the_library_draws_no_edge():
    figure = tree_figure([node("seed"), node("1b", "seed", donor="extract-code")], None)
    assert [edge.kind for edge in figure.edges] == ["parent"]


def test_the_best_so_far_follows_spending_and_never_falls():
    runs = [("seed", 0.0, 100), ("1a", 1.0, 400), ("2a", 0.6, 200), ("3a", 0.2, 500), ("4a", None, 0)]
    chart = cost_chart([node(name, score=score, spent=Usage(executor_tokens=tokens)) for name, score, tokens in runs])
    assert (chart.unit, len(chart.points)) == ("tokens", 4)
    assert chart.best_so_far == [(20, 0), (40, 0), (40, 60), (80, 60), (80, 100), (100, 100)]


@pytest.mark.parametrize(("low", "high"), [(-0.3, -0.1), (-0.05, 0.2), (0, 0), (1, 1)])
def test_an_interval_is_drawn_on_the_right_side_of_zero(low, high):
    chart = interval_chart(Verdict(gain=(low + high) / 2, low=low, high=high, tasks=5))
    assert 0 < chart.zero < 100
    assert 0 <= chart.low <= chart.gain <= chart.high <= 100
    assert (chart.low > chart.zero, chart.high < chart.zero) == (low > 0, high < 0)
