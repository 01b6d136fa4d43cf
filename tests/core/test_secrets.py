"""A plain secret in a harness is neither sent to the evolver nor published. Every key here is drawn at random."""

import random
import string

import pytest

import evo2
from evo2.core.errors import BadInput
from evo2.core.files import File
from evo2.core.secrets import find_secrets
from evo2.store.run import RunStore
from support.campaign import AGENT

ALPHANUMERIC = string.ascii_letters + string.digits


def random_text(count, seed=0, letters=ALPHANUMERIC):
    return "".join(random.Random(seed).choices(letters, k=count))


def keys(seed=0):
    return [
        f"sk-ant-api03-{random_text(95, seed, ALPHANUMERIC + '-_')}",
        f"sk-proj-{random_text(156, seed, ALPHANUMERIC + '-_')}",
        f"sk-or-v1-{random_text(64, seed, '0123456789abcdef')}",
        f"sk-{random_text(32, seed, '0123456789abcdef')}",
        f"ghp_{random_text(36, seed)}",
        f"github_pat_{random_text(22, seed)}_{random_text(59, seed)}",
        f"hf_{random_text(34, seed, string.ascii_letters)}",
        f"AIza{random_text(35, seed)}",
        f"AKIA{random_text(16, seed, string.ascii_uppercase + '234567')}",
        f"xoxb-4820571936-5720394816-{random_text(24, seed)}",
        f"postgres://app:{random_text(24, seed)}@localhost/db",
        f"-----BEGIN RSA PRIVATE KEY-----\r\n{random_text(64, seed)}\r\n",
        f"-----BEGIN PRIVATE KEY-----\\n{random_text(64, seed)}\\n",
    ]


def found(text, path="src/settings.py"):
    return [what for _, _, what in find_secrets({path: File(text.encode())})]


@pytest.mark.parametrize("kind", range(len(keys())))
def test_a_key_of_a_known_format_is_found(kind):
    assert sum(bool(found(f'KEY = "{keys(seed)[kind]}"\n')) for seed in range(300)) >= 297


@pytest.mark.parametrize(
    "text",
    [
        "OPENAI_API_KEY=sk-" + "x" * 48,
        "sk-ant-api03-your-key-goes-here-and-is-rather-long",
        "sk-1234567890abcdef1234567890abcdef",
        "AKIA" + "IOSFODNN7EXAMPLE",
        "ghp_" + "A" * 36,
        f"task-{random_text(40)} and disk-{random_text(40)}",
        'class="sk-toggleable__control-and-label-arrow-2"',
        r"sk-[A-Za-z0-9]{48}|-----BEGIN RSA PRIVATE KEY-----",
        "https://user:YOUR_ACCESS_TOKEN_HERE@localhost and redis://app:${REDIS_PASSWORD}@localhost",
        f'analytics_project_key = "phc_{random_text(43)}"  # sha256 {random_text(64, 1, "0123456789abcdef")}',
    ],
)
def test_placeholders_patterns_and_public_ids_pass(text):
    assert found(text) == []


@pytest.mark.parametrize("path", ["tests/a.py", "src/test_a.py", "src/a.test.ts", "a_test.go", "x/__fixtures__/id.pem"])
def test_a_fixture_passes_unless_it_holds_a_secret_that_is_in_use(path, monkeypatch):
    assert found("\n".join(keys()), path) == []
    monkeypatch.setenv("WAREHOUSE_PASSWORD", random_text(20, 7))
    assert found(f"login('{random_text(20, 7)}')", path) == ["the value of your variable WAREHOUSE_PASSWORD"]


@pytest.mark.parametrize("path", ["latest/a.py", "contest.py", "inspect_config.yaml"])
def test_a_name_that_only_resembles_a_fixture_does_not_pass(path):
    assert found(keys()[0], path)


def test_a_harness_with_a_key_can_be_scored_but_not_sent_or_published(toy):
    key = keys()[4]
    toy.harness(AGENT, files={"conf/ci.yaml": f"user: me\ntoken: {key}\n"})
    with pytest.raises(BadInput, match=r"line 2 .* conf/ci\.yaml holds a GitHub token") as refusal:
        toy.search()
    assert (key[4:12] in str(refusal.value), toy.server.requests) == (False, [])
    toy.eval()
    for what in ("bundle", "exchanges", "library", "sft"):
        with pytest.raises(BadInput, match="so it is not exported"):
            evo2.export_run(toy.out, what, toy.folder / what)
        assert not (toy.folder / what).exists()
    evo2.export_run(toy.out, "harness", toy.folder / "back")

    toy.eval("not_secret=[conf]")
    evo2.export_run(toy.out, "bundle", toy.folder / "bundle")
    assert toy.search("not_secret=[conf/*.yaml]", out=toy.folder / "search").iterations


def test_no_export_holds_what_the_hidden_tests_printed(toy):
    toy.search("tasks.split={search: 2, select: 1, test: 1}")
    with RunStore(toy.out, writable=True) as run:
        for trial in [trial for node in run.nodes() for trial in run.trials(node.harness)]:
            run.save_trial(trial, run.trace(trial).model_copy(update={"grader_output": "hidden-words"}))
    for what in ("bundle", "exchanges", "library", "sft", "atif"):
        evo2.export_run(toy.out, what, toy.folder / "exports" / what)
    files = [path for path in (toy.folder / "exports").rglob("*") if path.is_file()]
    assert [path for path in files if b"hidden-words" in path.read_bytes()] == []
