"""YAML is read as it was meant, or refused."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evo2
from evo2.config.tasks import TasksConfig
from evo2.config.yaml_reader import parse_settings
from evo2.core.text import decode
from evo2.suites import load_suite

HEAD = "harness: library:raw\ntasks: {suite: starter}\n"
EXECUTOR = "executor: {model: m}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *sets):
        (tmp_path / "c.yaml").write_text(text)
        return evo2.load_campaign(tmp_path / "c.yaml", sets)

    return load


def test_numbers_as_people_type_them(load):
    campaign = load(f"{HEAD}{EXECUTOR}seed: 010\nbudget: {{tokens: 2e6, usd: 1_000}}", "sandbox.max_tokens=1.5E7")
    assert (campaign.budget.tokens, campaign.budget.usd, campaign.seed) == (2_000_000, 1000, 10)
    assert campaign.sandbox.max_tokens == 15_000_000


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sandbox: {timeout_s: 10:00}", "sandbox.timeout_s: must be a number.*'10:00'"),
        ("search: {iterations: 2.5e0}", "search.iterations"),
        ("search: {iterations: yes}", "search.iterations"),
        ("seed: 1\n'seed': 2", "line 5: the key 'seed' is given twice"),
        ("seed: {{ seed }}", "line 4: a key must be text"),
        ("seed: !!python/name:os.getpid", "line 4: could not determine"),
        ("seed:\xa01\nbudget: {usd: 1}", "replace the no-break spaces"),
        ("budget:\n\tusd: 1", "line 5: .*replace the tabs"),
        ("seed: !!bool maybe", "not valid YAML"),
        ("seed: 1\n---\nseed: 2", "line 5"),
    ],
)
def test_what_has_no_one_meaning_is_refused(load, line, cause):
    with pytest.raises(evo2.BadInput, match=cause):
        load(f"{HEAD}{EXECUTOR}{line}\n")


def test_switch_words_are_booleans_only_where_one_may_be_meant(load):
    text = "executor: &e {model: no, params: {kwargs: {think: Off, word: 'no'}, logit_bias: {13: -1e2}}}\n"
    text += "evolver: {<<: *e, model: 2024-08-06}\nsearch: {reflector: no, options: {fast: on}}\nbill_replayed: YES\n"
    campaign = load(HEAD + text, "search.crossover=off", "search.options.slow=no")
    assert (campaign.executor.model, campaign.evolver.model) == ("no", "2024-08-06")
    assert campaign.evolver.params == {"kwargs": {"think": False, "word": "no"}, "logit_bias": {"13": -100}}
    assert (campaign.search.reflector, campaign.search.crossover, campaign.bill_replayed) == (False, False, True)
    assert campaign.search.options == {"fast": True, "slow": False}


IDS = ["3.10", "3.1", "007", "7", "1e3", "0x1F", "1_0", "no", "true", "2024-01-01", "12:30", "+5", "-0"]


@pytest.mark.parametrize("name", ["own.yaml", "own.YML", "own.yaml.gz"])
def test_ids_and_files_stay_as_they_were_typed(load, tmp_path, name):
    rows = "".join(f"- id: {id}\n  instruction: Go.\n  command: true\n  files: {{{id}: {id}}}\n" for id in IDS).encode()
    (tmp_path / name).write_bytes(gzip.compress(rows) if name.endswith("gz") else rows)
    tasks = load_suite(TasksConfig(suite="jsonl", path=tmp_path / name)).tasks
    assert [(task.id, task.workspace[task.id].text) for task in tasks] == list(zip(IDS, IDS, strict=True))
    listed = f"[{', '.join(IDS)}]"
    assert load(f"{HEAD.replace('starter', f'starter, ids: {listed}')}{EXECUTOR}").tasks.ids == IDS
    assert load(HEAD + EXECUTOR, f"tasks.ids={listed}").tasks.ids == IDS


def test_an_id_that_is_a_json_number_keeps_its_last_zero(tmp_path):
    rows = (f'{{"id": {id}, "instruction": "Go.", "command": "true"}}\n' for id in ("2.20", "2.2", "2.0", "20"))
    (tmp_path / "own.jsonl").write_text("".join(rows))
    tasks = load_suite(TasksConfig(suite="jsonl", path=tmp_path / "own.jsonl")).tasks
    assert [task.id for task in tasks] == ["2.20", "2.2", "2.0", "20"]


PLAIN = st.text(st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from(" \n\t"), max_size=8)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | PLAIN


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(PLAIN, inner), max_leaves=6))
def test_json_means_the_same_as_yaml(value):
    assert parse_settings(json.dumps(value, ensure_ascii=False), "--set", "executor.params") == value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_any_unicode_encoding_and_line_ending(encoding):
    assert decode("a: \u00e9\r\nb: \u4e2d\rc\n".encode(encoding), "f") == "a: \u00e9\nb: \u4e2d\nc\n"
    with pytest.raises(evo2.BadInput, match="f, line 2: not UTF-8"):
        decode("a\nb: \u00e9\n".encode("cp1252"), "f")
