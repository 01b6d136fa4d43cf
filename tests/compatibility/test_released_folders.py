"""Each kind of folder that the release 14bb8f2 wrote opens whole, and resumes with no paid call.

make_stored.py made the archives in stored/. It ran that release with its own test helpers, against the scripted
server, under /tmp/evo2-stored. The two trained models are tiny and random. An archive holds a campaign's folder, its
run less the report, and in `released.json` the result that the release gave. Never make an archive again: if a
test here fails, so would a user's folder. The archive of a finished search is in test_stored_runs.py.
"""

import json
import re

import httpx
import pytest
from released import app, unpack
from typer.testing import CliRunner

import evo2
from support.campaign import KEEP, by_role, chatty, solution
from support.service_repo import git
from support.tiny_model import NEEDS

RELEASED_LIMITS = ["sandbox.max_calls=200", "sandbox.max_tokens=4000000"]
"""The defaults of the release, which have since been raised."""


class Stored:
    """An archive unpacked in a new place, with its models' address changed to the scripted server's."""

    def __init__(self, name, folder, server):
        self.folder, self.server, self.run = unpack(name, folder), server, folder / "run"
        self.config = folder / ("home/campaign.yaml" if name == "lineage" else "campaign.yaml")
        self.config.write_text(re.sub(r"http://127\.0\.0\.1:\d+/v1", server.url, self.config.read_text()))
        self.released = json.loads(
            (folder / "released.json").read_text().replace(f"/tmp/evo2-stored/{name}", str(folder))
        )

    def campaign(self, *sets):
        return evo2.load_campaign(self.config, sets)

    def changes(self, result, *ignored):
        """Give the places where a result lacks or differs from what the release gave."""
        now = result if isinstance(result, dict) else result.model_dump(mode="json")
        return [place for place in differences(self.released, now) if not place.startswith(ignored)]

    def changes_on_resuming(self, result, *ignored):
        return self.changes(result, "usage.seconds", "warnings", *ignored)


def differences(old, new, place=""):
    """A record may gain fields. All else must be equal."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from differences(value, new.get(key, "nothing"), f"{place}{key}.")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{place}{number}.")
    elif new != (pytest.approx(old) if isinstance(old, float) else old):
        yield f"{place[:-1]} was {old!r} and is {new!r}"


def command(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture
def stored(tmp_path, server):
    return lambda name: Stored(name, tmp_path, server)


@pytest.fixture
def trained(stored, monkeypatch):
    """The runs name their model `pupil`, which is found from the working folder."""
    pytest.importorskip("peft", reason=NEEDS)

    def open_with_model(name):
        found = stored(name)
        monkeypatch.chdir(found.folder / "models")
        return found

    return open_with_model


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("eval", "starter/add_2"),
        ("interrupted", "1a"),
        ("compare", "strong"),
        ("training", "Mean reward"),
        ("agent-learn", "Entries in Experience"),
        ("agent-train", "After GRPO"),
    ],
)
def test_a_run_is_read_as_the_release_read_it(stored, name, shown):
    old = stored(name)
    assert old.changes(evo2.read_run(old.run)) == []
    assert old.changes(json.loads(command("status", old.run, "--json"))) == []
    assert old.released["protocol"] in command("status", old.run)
    with evo2.view_run(old.run) as address:
        page, trials = (httpx.get(address + part, trust_env=False, timeout=60).text for part in ("", "part/index"))
    assert shown in page + trials
    assert old.server.requests == []


def test_an_eval_gives_its_traces_and_exports(stored):
    old = stored("eval")
    assert [trial.score for trial in evo2.read_run(old.run).trials] == [1, 1, 0, 1]
    for what in ("harness", "atif", "spans", "bundle"):
        evo2.export_run(old.run, what, old.folder / what)
    assert (old.folder / "harness/agent.py").read_text() == (old.folder / "agent/agent.py").read_text()
    traces = "".join(path.read_text() for path in (old.folder / "atif").rglob("*.json"))
    assert all(text in traces for text in ("adds 3 to x", "return x + 3", "return x + -1"))
    assert evo2.verify_bundle(old.folder / "bundle", regrade=False).score == 0.75
    assert [pair.score for pair in evo2.audit_runs([old.run]).pairs] == [0.75]


def test_an_eval_resumes_and_lends_its_replies_to_a_new_run(stored):
    old = stored("eval")
    assert old.changes_on_resuming(evo2.run_eval(old.campaign(), old.run)) == []
    assert "starter/add_2" in (old.run / "report.html").read_text()
    again = evo2.run_eval(old.campaign("replay_from=[run]"), old.folder / "again")
    assert (again.score, again.usage.replayed_calls, old.server.requests) == (0.75, 4, [])


def test_a_search_that_was_paused_in_mid_iteration_does_not_pay_for_its_edit_again(stored):
    old = stored("interrupted")
    old.server.script = by_role(reflector=KEEP)
    result = evo2.run_search(old.campaign(), old.run)
    assert (result.best, result.verdict.gain, result.nodes[1].reason) == ("1a", 1, "Save only the fenced code.")
    # What was left to do is the reflection, the one select task and the one test task.
    assert [request.role for request in old.server.requests] == ["reflector", "executor", "executor"]


def test_a_comparison_resumes(stored):
    old = stored("compare")
    result = evo2.run_compare(old.campaign(), old.run)
    assert [(each.name, each.reward.mean) for each in result.standings] == [("weak", 0), ("strong", 1)]
    assert (old.changes_on_resuming(result), old.server.requests) == ([], [])
    assert "strong" in (old.run / "report.html").read_text()


def test_the_training_of_an_evolver_resumes(trained):
    old = trained("training")
    result = evo2.run_train(old.campaign(), old.run)
    assert (result.training.warm_start.examples, len(result.training.steps)) == ({"a": 2, "b": 1, "reflect": 2}, 2)
    assert (old.changes_on_resuming(result), old.server.requests) == ([], [])
    assert "Flat groups" in (old.run / "report.html").read_text()


@pytest.mark.slow
def test_the_training_of_an_evolver_goes_on_from_its_adapter(trained):
    old = trained("training")
    before = evo2.read_run(old.run).training
    after = evo2.run_train(old.campaign("train.grpo.rounds=2"), old.run).training
    assert (after.warm_start, after.steps[:2], len(after.steps)) == (before.warm_start, before.steps, 4)
    assert after.steps[2].policy == after.steps[2].frozen != before.steps[0].policy


def test_the_training_of_an_agent_resumes(trained):
    old = trained("agent-train")
    result = evo2.train_agent(old.campaign(), old.run)
    assert [exam.stage for exam in result.exams] == ["untrained", "sft", "grpo"]
    assert (old.changes_on_resuming(result), old.server.requests) == ([], [])
    assert "After GRPO" in (old.run / "report.html").read_text()


def test_learning_resumes_and_a_further_task_is_given_the_stored_experience(stored):
    old = stored("agent-learn")
    result = evo2.learn_experience(old.campaign(), old.run)
    assert (old.changes_on_resuming(result), old.server.requests) == ([], [])
    skip = json.dumps({"edits": [{"op": "skip"}]})
    old.server.script = lambda request: skip if request.role == "consolidator" else solution(request)
    result = evo2.learn_experience(old.campaign("agent.teacher_tasks=3"), old.run)
    assert [batch.play.success for batch in result.batches] == [0, 1, 1]
    assert [request.role for request in old.server.requests] == ["executor", "consolidator"]
    assert "Use the plus sign." in old.server.requests[0].prompt


def test_a_study_resumes_and_writes_its_tables_again(stored):
    old = stored("study")
    (old.run / "main.csv").unlink()
    result = json.loads(command("study", old.folder / "study.yaml", "--out", old.run, "--json"))
    scores = {row["name"]: row["cells"]["toy"]["score"]["mean"] for row in result["tables"][0]["rows"]}
    assert scores == {"evo2": 1, "dgm": 1, "parallel": 0, "seed": 0}
    # The intervals of paired differences have since been widened by a Bonferroni correction.
    widened = re.compile(r"versus_first\.(low|high) ")
    assert [place for place in old.changes_on_resuming(result) if not widened.search(place)] == []
    assert old.server.requests == []
    assert "dgm" in (old.run / "main.csv").read_text()
    assert evo2.read_run(old.run / "searches/toy/0/dgm").verdict.gain == 1


def test_a_bundle_is_verified_and_graded_again(stored):
    old = stored("bundle")
    tasks = [f"tasks.path={old.folder / 'tasks.jsonl'}"]
    result = evo2.verify_bundle(old.folder / "bundle", tasks, digest=old.released["digest"])
    assert (result.ok, result.regraded, result.verdict.gain, result.verdict.p) == (True, 14, 1, 1 / 32)
    assert (old.changes(result), old.server.requests) == ([], [])


def ledger(old):
    return [json.loads(line) for line in (old.folder / "home/lineage/ledger.jsonl").read_text().splitlines()]


def test_a_lineage_is_read_as_the_release_read_it(stored):
    old = stored("lineage")
    service, home = evo2.Service(old.campaign()), old.folder / "home/lineage"
    status = service.status()
    assert old.changes(status) == []
    assert [version.cause for version in status.versions] == ["first", "gate", "rollback", "owner"]
    assert [attempt.state for attempt in status.attempts] == ["blocked", "landed", "waiting"]
    assert "Answer in French." in command("lineage", "status", old.config)
    assert "Too eager." in (home / "report.html").read_text()
    assert [each.verdict for each in service.show(2).attempt.reviews] == ["pass"] * 3
    service.snapshot(old.folder / "second", version=2)
    assert "reply.split" in (old.folder / "second/agent.py").read_text()
    assert [evo2.read_run(home / f"work/{number}").score for number in (1, 2, 3)] == [0, 0, 1]
    assert evo2.read_run(home / "bench" / status.scores[0].bench).nodes[0].score == 0
    assert (service.evolve().cycles, old.server.requests) == ([], [])


@pytest.mark.parametrize("limits", [RELEASED_LIMITS, []], ids=["released limits", "default limits"])
def test_an_attempt_that_waited_in_a_lineage_lands_with_no_paid_call(stored, limits):
    old = stored("lineage")
    service = evo2.Service(old.campaign("lineage.reviewers=[]", *limits))
    attempt = service.approve(3).attempt
    assert (attempt.state, attempt.commit) == ("landed", git(old.config.parent, "rev-parse", "evo2/live"))
    score = service.score()
    assert (score.version, score.score, score.gain.mean, old.server.requests) == (5, 1, 1, [])
    # Other limits begin another run for the scores, which replays the replies of the stored one.
    assert (score.bench == old.released["scores"][0]["bench"]) == bool(limits)


def test_the_ledger_keeps_its_kinds_and_their_fields(stored):
    """New entries of every kind are written after the stored ones, and must be named as those are."""
    old = stored("lineage")
    before = ledger(old)
    kinds = {"version", "work", "note", "triage", "cycle", "attempt", "score", "order"}
    assert {entry["kind"] for entry in before} == kinds

    service = evo2.Service(old.campaign(*RELEASED_LIMITS))
    plans = [json.dumps({"same": {}}), json.dumps({"action": "keep", "directive": "It is not the harness."})]
    old.server.script = lambda request: plans.pop(0) if request.role == "reflector" else chatty(request)
    service.stop()
    service.resume()
    service.reject(3, "Not now.")
    assert service.rollback(to=2).number == 5
    assert service.run("Write add_6(x) in solution.py", old.folder / "project", check="test -s solution.py").work.passed
    service.score()
    for _ in range(2):
        service.feedback("It is slow.")
    service.evolve()

    after = ledger(old)
    assert after[: len(before)] == before
    written = {entry["kind"]: entry.keys() for entry in after[len(before) :]}
    assert written.keys() >= kinds
    assert [entry["kind"] for entry in before if not entry.keys() <= written[entry["kind"]]] == []
    assert [request.role for request in old.server.requests] == ["executor", "reflector", "reflector"]
