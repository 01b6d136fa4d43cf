"""The commands, their JSON and their errors."""

import contextlib
import importlib.metadata
import itertools
import json
import os
import pty
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import time

import jsonschema
import pytest
import typer
import yaml
from typer.testing import CliRunner

import evo2
from evo2.cli.main import app
from evo2.core.paths import data_dir
from support.campaign import EXTRACT, by_role


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_from_init_to_export(toy):
    folder, out = toy.folder / "new", toy.out
    assert run("init", folder).exit_code == 0
    assert run("init", folder).exit_code == 2
    sets = [
        *("--set", "executor.model=standin", "--set", f"executor.base_url={toy.server.url}"),
        *("--set", "tasks={suite: starter, path: ../tasks.jsonl}", "--set", "search.iterations=1"),
        *("--set", "executor.price={input: 1, output: 2}"),
    ]
    checkup = json.loads(run("doctor", folder / "campaign.yaml", *sets, "--json").stdout)
    assert [check["name"] for check in checkup["checks"] if check["ok"]] == [
        "sandbox",
        "tasks",
        "harness",
        "replay",
        "executor",
        "cost",
    ]
    assert checkup["estimate"]["usd"] > 0
    assert toy.server.requests == []

    toy.server.script = by_role(proposer="adopt add-imports")
    searched = json.loads(run("search", folder / "campaign.yaml", "--out", out, *sets, "--json").stdout)
    assert {"id", "parent", "donor", "score"} <= searched["nodes"][1].keys()
    assert {"gain", "low", "high", "p", "shown"} <= searched["verdict"].keys()
    assert {"executor_calls", "executor_tokens", "replayed_calls", "evolver_tokens", "usd"} <= searched["usage"].keys()
    assert (searched["best"], searched["stopped"]) == ("seed", "iterations")
    assert json.loads(run("status", out, "--json").stdout) == searched
    assert "Verdict: not shown" in run("status", out).stdout
    assert (out / "report.html").exists()

    assert run("export", out, "harness", "--to", folder / "winner", "--node", "1a").exit_code == 0
    assert (folder / "winner/imports.py").exists()
    assert "not an empty folder" in run("export", out, "harness", "--to", folder / "winner").stderr
    run("export", out, "exchanges", "--to", folder / "calls")
    assert json.loads((folder / "calls/exchanges.jsonl").read_text().split("\n")[0])["text"] == "adopt add-imports"


def test_eval_runs_every_task_or_one_side(toy):
    result = json.loads(run("eval", toy.config, "--out", toy.out, "--json").stdout)
    assert [(t["task"], t["outcome"], t["score"]) for t in result["trials"]] == [
        (f"starter/add_{n}", "finished", 0) for n in range(4)
    ]
    assert "Score: 0.0% on 2 tasks" in run("eval", toy.config, "--out", toy.out, "--split", "test").stdout


def test_a_models_words_cannot_steer_the_terminal(toy):
    toy.server.script = by_role(proposer="\x1b[2J[bold]Hi\n" + EXTRACT)
    result = run("search", toy.config, "--out", toy.out)
    for text in (result.stdout, result.stderr):
        assert "[bold]Hi" in text
        assert "\x1b" not in text


BAD = {
    "sandbox.worker=2": "unknown key 'sandbox.worker'; did you mean 'workers'?",
    "budgte.usd=2": "did you mean 'budget'?",
    "sandbox.workers=0": "sandbox.workers: should be greater than or equal to 1",
    "search.iterations=yes": "must be a number",
    "budget.usd=.nan": "budget.usd",
    "budget=5": "must be a section",
    "sandbox.backend=lxc": "there is no 'lxc'; choose from apptainer, bubblewrap, docker, podman",
    "executor.base_url=localhost:8000": "must be an address",
    "executor.api_key_env=EVO2_NO_SUCH_VARIABLE": "export the key",
    "executor=null": "'executor' is missing",
    "evolver.command=no-such-program": "not a program",
    "tasks.suite=mbp": "did you mean 'mbpp'?",
    "tasks.path=absent.jsonl": "absent.jsonl: No such file",
    "tasks.suite=humaneval": "line 1: `task_id` is missing",
    "tasks.split={search: 9}": "the suite has 4",
    "harness=.": "has no harness.toml",
    "harness=library:row": "did you mean 'raw'?",
    "search.prompts=agent": "holds no template",
    "search.library=[agent]": "holds no strategy.toml",
    "search.edits=adopt": "no library patch fits",
    "budget.usd=5": "no known price",
    "seed": "key.path=value",
}


@pytest.mark.parametrize(("override", "message"), BAD.items(), ids=BAD)
def test_bad_input_is_one_line_and_status_2(toy, override, message):
    result = run("search", toy.config, "--out", toy.out, "--set", override, "--json")
    assert result.exit_code == 2
    # The evolver is checked once the run is open, which is after the plan's warnings.
    warning = "Warning: 2 unrelated test tasks are too few to show any gain; raise tasks.split.test\n"
    before = warning if override.startswith("evolver.command") else ""
    assert result.stderr == before + json.loads(result.stdout)["error"] + "\n"
    assert message in result.stderr
    assert toy.server.requests == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no settings"),
        ("a: [1\n", "line 2"),
        ("budget: {}\nbudget: {}\n", "line 2: the key 'budget' is given twice"),
    ],
)
def test_a_damaged_config(toy, text, message):
    toy.config.write_text(text)
    result = run("doctor", toy.config)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_files_saved_on_windows_read_like_clean_ones(toy):
    clean = toy.campaign()
    for path in (toy.config, toy.folder / "agent/harness.toml"):
        path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert toy.campaign() == clean
    assert {trial.outcome for trial in toy.eval().trials} == {"finished"}


@pytest.mark.parametrize("command", ["eval", "search", "doctor"])
def test_an_unreachable_server_is_status_3(toy, command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"executor.base_url=http://127.0.0.1:{unused.getsockname()[1]}/v1"
        result = run(command, toy.config, "--set", address, *(["--out", toy.out] * (command != "doctor")))
    assert result.exit_code == 3
    assert "start it or fix executor.base_url" in result.output


def test_with_no_sandbox_it_refuses_and_says_how_to_get_one(toy, monkeypatch):
    (toy.folder / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(toy.folder))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{toy.folder}/none.sock")
    result = run("eval", toy.config, "--out", toy.out, "--set", "sandbox.backend=auto")
    assert (result.exit_code, toy.out.exists()) == (2, False)
    assert "apt install bubblewrap" in result.stderr


def test_a_folder_of_other_files_is_not_taken_for_a_run(toy):
    assert "holds other files" in run("eval", toy.config, "--out", toy.folder).stderr
    assert "not a run folder" in run("status", toy.folder).stderr


def test_doctor_names_a_harness_that_does_not_start(toy):
    toy.harness("import absent_module")
    result = run("doctor", toy.config)
    assert (result.exit_code, "absent_module" in result.stdout) == (2, True)


@pytest.mark.parametrize("preset", sorted(data_dir("configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_preset_stays_the_same_campaign_through_init(tmp_path, preset):
    copy, original = evo2.load_campaign(evo2.init_campaign(tmp_path, preset.stem)), evo2.load_campaign(preset)
    lineage = {**original.lineage.model_dump(), "home": tmp_path / "lineage"}
    assert copy.model_dump() == {**original.model_dump(), "harness": str(tmp_path / "harness"), "lineage": lineage}


def test_a_search_against_a_server_never_imports_torch(toy):
    script = (
        "import evo2, sys; evo2.run_search(evo2.load_campaign(sys.argv[1]), sys.argv[2]); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, toy.config, toy.out], text=True) == "False\n"


def test_every_public_name_exists():
    assert [getattr(evo2, name).__name__ for name in evo2.__all__] == evo2.__all__


def schema_errors(kind, text):
    schema = json.loads(run("schema", kind).stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return [error.message for error in jsonschema.Draft7Validator(schema).iter_errors(yaml.safe_load(text))]


@pytest.mark.parametrize("preset", sorted(data_dir("configs").rglob("*.yaml")), ids=lambda path: path.stem)
def test_a_preset_fits_its_schema(preset):
    assert schema_errors("study" if preset.parent.name == "studies" else "campaign", preset.read_text()) == []


MINIMAL = {
    "campaign": "harness: library:raw\nexecutor: {model: m}\ntasks: {suite: starter}\n",
    "study": "suites: {a: a.yaml}\n",
}


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("campaign", "budgte: {usd: 1}"),
        ("campaign", "search: {racing: {frist: 4}}"),
        ("campaign", "compare: {evolvers: {one: {modle: m}}}"),
        ("campaign", "folder: here"),
        ("campaign", "file: here"),
        ("campaign", "seed: many"),
        ("campaign", "search: {iterations: yes}"),
        ("campaign", "lineage: {mode: expert}"),
        ("campaign", "sandbox: {workers: 0}"),
        ("campaign", "sandbox: {workers: 1025}"),
        ("campaign", "budget: {usd: 0}"),
        ("campaign", "lineage: {reserve: 1}"),
        ("study", "method: [evo2]"),
        ("study", "seeds: [-1]"),
        ("study", "ablations: [no-reflection]"),
    ],
)
def test_the_schema_and_the_loader_refuse_the_same_slips(tmp_path, kind, line):
    (path := tmp_path / "file.yaml").write_text(MINIMAL[kind] + line)
    assert (schema_errors(kind, MINIMAL[kind]), len(schema_errors(kind, path.read_text()))) == ([], 1)
    with pytest.raises(evo2.BadInput, match=line.partition(":")[0]):
        getattr(evo2, f"load_{kind}")(path)


def test_the_schema_and_the_loader_take_an_empty_section_and_a_value_at_its_bound(tmp_path):
    (path := tmp_path / "file.yaml").write_text(MINIMAL["campaign"] + "search:\nsandbox: {workers: 1024, wall_s: null}")
    assert (schema_errors("campaign", path.read_text()), evo2.load_campaign(path).sandbox.workers) == ([], 1024)


def test_init_points_an_editor_to_a_schema_that_explains_the_keys(tmp_path):
    comment, _, name = evo2.init_campaign(tmp_path).read_text().partition("\n")[0].partition("=")
    schema = json.loads((tmp_path / name).read_text())
    assert (comment, schema) == ("# yaml-language-server: $schema", evo2.json_schema("campaign"))
    for section in ("ModelConfig", "TasksConfig", "SearchConfig", "RacingConfig", "TrainConfig"):
        keys = schema["definitions"][section]["properties"]
        assert [key for key in keys if not keys[key].get("description")] == []
    assert "](" not in json.dumps(schema)
    assert "did you mean 'study'" in run("schema", "studdy").stderr


COMPLETE = {
    "bash": """eval "$(evo2 --show-completion)"
        offer() { read -ra COMP_WORDS <<< "$1"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _evo2_completion evo2
            echo "${COMPREPLY[*]}"; }
        """,
    "fish": """evo2 --show-completion | source
        function offer; echo (complete --do-complete $argv | cut -f 1); end
        """,
}


@pytest.mark.parametrize("shell", COMPLETE)
def test_a_shell_completes_commands_flags_and_presets(tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"install {shell}")
    offers = {"evo2 sea": "search", "evo2 tasks check a --rep": "--repeats", "evo2 init --preset mb": "mbpp-small"}
    script = COMPLETE[shell] + "".join(f"offer '{typed}'\n" for typed in offers)
    env = {**os.environ, "HOME": str(tmp_path), "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    (tmp_path / "script").write_text(script)
    # Typer knows the shell by the parent process, and bash would hand a last command its own process.
    printed = subprocess.check_output([shell, "-c", f"source {tmp_path}/script; true"], env=env, text=True)
    assert printed.splitlines() == list(offers.values())


def printed_and_imported(*words):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "evo2", *words], capture_output=True, text=True)
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    printed, imported = printed_and_imported("--help")
    assert ("--install-completion" in printed, "typer" in imported) == (True, True)
    assert imported.isdisjoint({"pydantic", "rich", "numpy", "httpx", "yaml"})


def test_status_does_not_import_the_search(toy):
    toy.search()
    printed, imported = printed_and_imported("status", toy.out)
    assert ("Verdict" in printed, "pydantic" in imported) == (True, True)
    assert imported.isdisjoint({"networkx", "httpx", "jinja2"})


def test_version_is_the_installed_one():
    result = run("--version")
    assert (result.exit_code, result.stdout) == (0, f"evo2 {importlib.metadata.version('evo2-harness')}\n")


def test_help_lists_each_command_once_in_sections_and_the_first_five_first():
    text = run("--help").stdout
    sections = {
        title: re.findall(r"(?m)^  (\w+) ", body) for title, body in re.findall(r"(?m)^(\w.*):\n((?:.+\n)+)", text)
    }
    del sections["Options"]
    assert next(iter(sections.values())) == ["init", "doctor", "search", "view", "export"]
    assert sorted(itertools.chain(*sections.values())) == sorted(typer.main.get_command(app).commands)
    assert max(map(len, sections.values())) < 10
    assert text.isascii()


@pytest.mark.parametrize(("before", "after"), [(1, 0), (0, 1), (1, 1)])
def test_verbose_prints_the_debug_log_once_and_leaves_the_json_alone(toy, before, after):
    command = ["eval", toy.config, "--out", toy.out, "--json"]
    result = run(*["--verbose"] * before, *command, *["--verbose"] * after)
    assert len(json.loads(result.stdout)["trials"]) == 4
    assert result.stderr.count(": trial: ") == 4
    assert result.stderr == (toy.out / "logs/debug.log").read_text()
    assert run(*command).stderr == ""


def test_verbose_follows_a_subcommand_and_an_error_is_still_json(toy):
    result = run("tasks", "--verbose", "check", toy.folder / "absent.yaml", "--verbose", "--json")
    assert (result.exit_code, json.loads(result.stdout)["error"]) == (2, result.stderr.strip())


def test_verbose_shows_a_models_words_without_their_control_characters(toy):
    toy.server.script = by_role(proposer="\x1b[2JHi\n" + EXTRACT)
    logged = [
        line for line in run("search", toy.config, "--out", toy.out, "--verbose").stderr.split("\n") if "Hi" in line
    ]
    assert any(re.match(r"\d{4}-\d\d-\d\d ", line) for line in logged)
    assert "\x1b" not in "".join(logged)


def test_in_a_terminal_the_debug_log_goes_above_the_progress_line(toy):
    toy.server.script = lambda request: time.sleep(1) or "pass"
    screen, terminal = pty.openpty()
    words = [sys.executable, "-m", "evo2", "eval", toy.config, "--out", toy.out, "--verbose", "--json"]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "200"}
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=terminal, env=env) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # Linux ends a terminal with EIO
            while chunk := file.read(4096):
                shown += chunk
        assert json.loads(process.stdout.read())["stopped"] == "done"
    assert re.search(rb"eval: \d/4 trials", shown)
    # What stays of each line is what follows the last order to erase it.
    lines = [line.rpartition(b"\x1b[2K")[2] for line in shown.split(b"\n")]
    logged = [line for line in lines if b": trial: " in line]
    assert len(logged) == 4
    assert not any(b"/4 trials" in line for line in logged)
