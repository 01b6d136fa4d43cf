"""`engine: vllm`, with a stand-in for the program. test_vllm.py has the real one."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evo2
from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput, Outage
from evo2.models import open_model
from evo2.models.base import ModelRequest, read_reply
from evo2.models.gpus import TRAINER, GpuLease, trainer_gpus
from evo2.models.providers.vllm import command
from evo2.models.providers.vllm.pool import SERVERS, keep_servers
from support.adapters import stub
from support.campaign import by_role, chatty
from support.fake_vllm import FakeVllm
from support.vllm_program import FakePrograms
from support.waiting import until

HELLO = {"messages": [{"role": "user", "content": "Hello."}]}
ENGINE = "executor={model: standin, engine: vllm}"


@pytest.fixture
def programs(tmp_path, server, monkeypatch):
    pytest.importorskip("transformers", reason="pip install 'evo2-harness[local]'")
    monkeypatch.setattr(command, "_parsers", lambda *_: {"--tool-call-parser": "hermes"})
    server.script = FakeVllm(lambda request: "ok")
    programs = FakePrograms(tmp_path, server, monkeypatch)
    yield programs
    assert programs.alive() == []


@pytest.fixture
def start(programs):
    with contextlib.ExitStack() as stack:

        def opened(section="executor", model="standin", **settings):
            config = ModelConfig(model=model, engine="vllm", **settings)
            return stack.enter_context(contextlib.closing(open_model(config, section, Path())))

        yield opened


def say(model, **fields):
    return read_reply(model.complete(ModelRequest(HELLO, **fields))).text


def flag(start, name):
    return start["words"][start["words"].index(name) + 1]


def kill(programs):
    os.kill(programs.starts[-1]["pid"], signal.SIGKILL)


def test_a_search_starts_one_server_for_both_roles_and_ends_it(toy, programs, monkeypatch):
    toy.server.script, messages = by_role(), []
    monkeypatch.setenv("VLLM_API_KEY", "meant for another server")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    result = evo2.run_search(toy.campaign(ENGINE, "budget.usd=1"), toy.out, on_progress=messages.append)
    assert [node.score for node in result.nodes] == [0, 1]
    [start] = programs.starts
    assert start["env"] == {} and "--enable-lora" not in start["words"]
    assert "--enable-auto-tool-choice" in start["words"] and flag(start, "--tool-call-parser") == "hermes"
    assert not Path(flag(start, "--uds")).parent.exists()
    assert any(each.message.startswith("Starting vLLM for standin") for each in messages)


def test_a_run_that_only_replays_starts_nothing_and_the_users_own_server_is_the_same_model(toy, programs):
    toy.server.script = by_role()
    toy.eval("executor.engine=vllm")
    assert toy.eval(ENGINE, "replay_from=[run]", out=toy.folder / "again").usage.executor_calls == 0
    assert programs.starts == []


@pytest.mark.parametrize("fault", [kill, FakePrograms.stop_engine])
def test_a_death_in_mid_call_costs_no_trial_and_no_retry(toy, programs, fault):
    once = threading.Lock()

    def executor(request):
        if once.acquire(blocking=False):
            fault(programs)
        return chatty(request)

    toy.server.script = by_role(executor)
    toy.harness((toy.folder / "agent/agent.py").read_text().replace("= reply", '= reply.split("```")[1][6:]'))
    assert toy.eval(ENGINE, "executor.retries=0").score == 1
    assert len(programs.starts) == 2


def test_an_engine_that_hangs_is_started_again(start, programs, server):
    released = threading.Event()
    server.script = lambda request: "ok" if len(programs.starts) > 1 else released.wait(30) and "late"
    model = start(timeout_s=0.3, retries=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evo2.models.providers.vllm.process.HEALTH_S", 1)
        assert say(model) == "ok"
    released.set()


def test_a_call_that_kills_every_server_pauses_the_run(start, programs, server):
    server.script = lambda request: kill(programs) or "ok"
    with pytest.raises(Outage, match=r"died 3 times during one call \(it was killed, perhaps for memory\)") as raised:
        say(start())
    assert raised.value.lasting and len(programs.starts) == 3
    Path(str(raised.value).split()[-1]).unlink()


def test_a_failed_start_names_its_first_error_once_for_all_waiting_calls(start, programs):
    programs.fail_to_start(
        "WARNING ImportError: no such kernel\n"
        "(EngineCore pid=7) ERROR ValueError: 16 GiB KV cache is needed, which is larger than the available\n"
        "(APIServer pid=5) RuntimeError: Engine core initialization failed. See root cause above.\n"
    )
    model, together = start(), threading.Barrier(4)

    def refusal(_):
        together.wait()
        with pytest.raises(BadInput, match=r"did not start \(16 GiB KV cache .*\.context_tokens") as raised:
            say(model)
        return str(raised.value)

    with ThreadPoolExecutor(4) as pool:
        [message] = set(pool.map(refusal, range(4)))
    assert len(programs.starts) == 1
    log = Path(message.split()[-1])
    assert "vllm serve standin" in log.read_text()
    log.unlink()


def test_a_failed_servers_output_outlasts_another_of_the_same_name_whatever_that_is(programs):
    name = "compare.evolvers.Qwen/Qwen3-8B"
    with contextlib.closing(open_model(ModelConfig(model="standin", engine="vllm"), name, Path())) as model:
        say(model)
        programs.fail_to_start("ValueError: no room")
        with pytest.raises(BadInput, match="no room") as raised:
            SERVERS.server(ModelConfig(model="other", engine="vllm"), name).call(print)
    log = Path(str(raised.value).split()[-1])
    assert "no room" in log.read_text()
    log.unlink()


def test_a_missing_program_names_the_extra(start, programs, monkeypatch):
    monkeypatch.setattr(command.shutil, "which", lambda *_, **__: None)
    with pytest.raises(BadInput, match=r"evo2-harness\[vllm\]"):
        start().check()


def test_the_server_and_its_workers_end_when_evo2_is_killed(programs):
    script = (
        "import os, pathlib, sys; from evo2.models.providers.vllm.process import VllmProcess\n"
        "socket = pathlib.Path(sys.argv[1], 'private/socket'); socket.parent.mkdir()\n"
        "process = VllmProcess(['vllm', 'serve', 'standin'], os.environ, socket, pathlib.Path(sys.argv[1], 'log'))\n"
        "process.wait_until_ready(lambda: None); os.kill(os.getpid(), 9)"
    )
    folder = programs.folder.parent
    assert subprocess.run([sys.executable, "-c", script, "."], cwd=folder).returncode == -signal.SIGKILL
    assert len(programs.starts) == 1
    until(lambda: not programs.alive())
    assert not (folder / "private").exists()


def test_adapters_come_back_after_a_restart_and_a_deleted_one_is_not_missed(start, programs, server, tmp_path):
    model = start("evolver")
    SERVERS.expect_training(ModelConfig(model="standin", engine="vllm"), "evolver", 24, 1)
    old, new = (model.adapters().load(stub(tmp_path / name)) for name in ("old", "new"))
    kill(programs)
    assert say(model, adapter=new) == "ok"
    assert server.requests[-1].body["model"] == new and server.script.names == [old, new, new]
    model.adapters().unload(new)
    model.adapters().load(stub(tmp_path / "newest"))
    assert new not in server.script.loaded
    assert [flag(each, "--max-lora-rank") for each in programs.starts] == ["32", "32"]


def test_a_role_that_needs_more_than_the_server_has_restarts_it(start, programs, tmp_path):
    say(start(context_tokens=1024))
    start("evolver", context_tokens=2048).adapters().load(stub(tmp_path / "adapter"))
    say(start("judge"))
    assert [flag(each, "--max-model-len") for each in programs.starts[:2]] == ["1024", "2048"]
    assert ["--enable-lora" in each["words"] for each in programs.starts] == [False, True, True]
    assert "--max-model-len" not in programs.starts[2]["words"]


def test_the_users_flags_win(start, programs):
    say(start(context_tokens=1024, engine_args="--max_model_len=4096 --tool-call-parser 'my parser'"))
    words = programs.starts[0]["words"]
    assert "--max-model-len" not in words and "hermes" not in words and "my parser" in words


def test_sampling_follows_the_campaigns_random_seed(start, server):
    say(start(), seed=7)
    assert server.requests[-1].body["seed"] == 7


def test_with_enough_cards_each_has_its_own_and_a_busy_one_is_left_alone(start, programs):
    programs.cards(79, 79, 79, 79, 5)
    executor, evolver = start(gpus=2), start("evolver", "other")
    SERVERS.expect_training(ModelConfig(model="other", engine="vllm"), "evolver", 16, 1)
    say(executor), say(evolver), say(executor)
    assert [each["env"]["CUDA_VISIBLE_DEVICES"] for each in programs.events] == ["2,3", "1"]
    assert flag(programs.starts[0], "--tensor-parallel-size") == "2"
    assert not any("--enable-sleep-mode" in each["words"] for each in programs.starts)
    assert trainer_gpus()[0].index == 0


def test_on_one_card_two_servers_and_the_trainer_take_turns(start, programs):
    programs.cards(79)
    executor, evolver, vacated = start(), start("evolver", "other"), []
    say(executor), say(executor), say(evolver)
    [card] = trainer_gpus()
    assert card.free_gib == 79 - 2 * 3
    with contextlib.closing(GpuLease(TRAINER, [card], lambda: vacated.append(len(programs.events)))) as trainer:
        with trainer.turn():
            assert programs.events[-1] == {"what": "sleep", "model": "other"}
        say(executor)
    steps = [f"{each['what']} {each['model']}" for each in programs.events]
    assert steps == ["start standin", "sleep standin", "start other", "sleep other", "wake_up standin"]
    assert vacated == [4]


def test_the_teachers_server_is_counted_before_the_executors_starts(toy, start, programs):
    programs.cards(79)
    with keep_servers(toy.campaign(ENGINE, "agent.teacher={model: other, engine: vllm}")):
        say(start())
    assert "--enable-sleep-mode" in programs.starts[0]["words"]


@pytest.mark.slow
def test_a_study_keeps_only_the_servers_of_the_search_at_hand(toy, programs):
    alive = []
    toy.server.script = lambda request: alive.append(len(programs.alive())) or by_role()(request)
    evolvers = {name: {"model": name, "engine": "vllm"} for name in ("first", "second")}
    executor = {"model": "standin", "engine": "vllm", "base_url": None}
    shared = {"executor": executor, "budget": {"tokens": 40_000}, "search.iterations": 1}
    study = {"suites": {"toy": "campaign.yaml"}, "set": shared, "evolvers": evolvers}
    (path := toy.folder / "study.yaml").write_text(json.dumps(study))
    evo2.run_study(evo2.load_study(path), toy.out)
    models = [each["model"] for each in programs.starts]
    assert models.count("standin") == 1 and {"first", "second"} < set(models)
    assert max(alive) == 2 * 3  # each server has three processes


def test_a_server_that_cannot_sleep_is_ended_for_anothers_turn(start, programs):
    programs.cards(79)
    say(executor := start())
    say(start("judge", "other"))
    say(executor)
    steps = [f"{each['what']} {each['model']}" for each in programs.events]
    assert steps == ["start standin", "start other", "sleep other", "start standin"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("provider: vllm", "give `engine: vllm`"),
        ("gpus: 2", "give `engine: vllm` too"),
        ("engine: vllm, engine_args: --port 8000", "Evo2 sets --port itself"),
        ("engine: vllm, engine_args: --hf_token=abc123", "^(?!.*abc123).*set HF_TOKEN instead"),
        ("engine: vllm, engine_args: vllm serve m", "must be flags of `vllm serve`"),
        ("""engine: vllm, engine_args: "--a 'b" """, "No closing quotation"),
    ],
)
def test_bad_settings_are_named(toy, settings, message):
    with pytest.raises(BadInput, match=message):
        toy.campaign(f"executor={{model: m, {settings}}}")
