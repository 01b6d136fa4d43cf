"""Serving adapters: on a server, and in process beside an executor that shares the weights."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import evo2
from evo2.config.budget import BudgetConfig
from evo2.config.models import ModelConfig
from evo2.core.adapters import WEIGHTS, read_adapter
from evo2.core.errors import Stopped
from evo2.models import open_model
from evo2.models.base import ModelRequest
from evo2.models.budget import Budget
from evo2.models.replay import CachedModel
from evo2.store.replies import StoredReplies
from evo2.store.run import RunStore
from support.adapters import stub
from support.campaign import by_role
from support.fake_openai import error
from support.fake_vllm import FakeVllm


def test_each_adapter_has_its_own_name_and_each_proposal_records_its_writer(toy):
    toy.server.script = server = FakeVllm(by_role(proposer="No idea."))
    adapters = [stub(toy.folder / name) for name in ("first", "second")]
    for count, adapter in enumerate(adapters, 1):
        evolver = {"model": "standin", "base_url": toy.server.url, "adapter": str(adapter.folder)}
        toy.search(f"evolver={json.dumps(evolver)}", f"search.iterations={count}", "search.recoveries=0")
    assert [request.body["model"] for request in toy.server.asked("proposer")] == server.names
    assert (len(set(server.names)), server.loaded) == (2, {})
    assert {request.body["model"] for request in toy.server.asked() if "messages" in request.body} == {"standin"}
    with RunStore(toy.out) as run:
        assert [call.adapter for call in run.exchanges()] == [adapter.id for adapter in adapters]


@pytest.mark.parametrize(
    ("served", "message"),
    [([0, 0, 0], "changes nothing there"), ([0.01, -0.02, 0], "as it did in training"), ([1.1, -2, 0.4], None)],
)
def test_an_adapter_must_change_the_output_as_it_did_in_training(server, tmp_path, served, message):
    server.script = script = FakeVllm(by_role())
    script.shift = lambda folder, place: served[place]
    model = open_model(ModelConfig(model="standin", base_url=server.url), "evolver", tmp_path)
    with (
        contextlib.closing(model),
        pytest.raises(evo2.BadInput, match=message) if message else contextlib.nullcontext(),
    ):
        model.adapters().load(stub(tmp_path / "one", [1, -2, 0.5]))
    assert len(script.loaded) == (message is None)


def test_a_server_that_takes_no_adapters_is_named_before_any_trial(toy):
    toy.server.script = lambda request: error(404, "Not Found")
    evolver = {"model": "standin", "base_url": toy.server.url, "adapter": str(stub(toy.folder / "one").folder)}
    with pytest.raises(evo2.BadInput, match="VLLM_ALLOW_RUNTIME_LORA_UPDATING"):
        toy.search(f"evolver={json.dumps(evolver)}")
    assert [request.path for request in toy.server.requests] == ["/v1/load_lora_adapter", "/v1/unload_lora_adapter"]


@pytest.fixture
def adapted(tmp_path):
    """A tiny model whose layers get packed, with a random adapter in PEFT and on disk."""
    peft = pytest.importorskip("peft", reason="pip install 'evo2-harness[train]'")
    from support.local_model import Tiny

    tiny = Tiny(tmp_path / "base", half=True)
    bare = tiny.expected("Hello", 20)
    lora = peft.LoraConfig(r=4, lora_alpha=12, target_modules="all-linear", init_lora_weights=False)
    peft.get_peft_model(tiny.network, lora).save_pretrained(tmp_path / "adapter")
    return tiny, bare, tmp_path / "adapter"


def test_in_process_an_adapter_equals_peft_and_the_executor_does_not_move(adapted):
    from support.local_model import opened

    tiny, bare, folder = adapted
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 20}
    with opened(tiny.folder) as executor, opened(tiny.folder, "evolver") as evolver, ThreadPoolExecutor(6) as pool:
        name = evolver.adapters().load(read_adapter(folder))
        asks = [
            (evolver, ModelRequest(body, adapter=name)),
            (executor, ModelRequest({**body, "adapter": name, "model": name})),
        ] * 3
        replies = list(pool.map(lambda pair: pair[0].complete(pair[1])["choices"][0]["message"]["content"], asks))
    assert replies == [tiny.expected("Hello", 20), bare] * 3
    assert replies[0] != bare


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda key, tensor: (key.replace("layers", "blocks"), tensor), "matches no layer"),
        (lambda key, tensor: (key, tensor[:, :3].contiguous()), "shape does not fit"),
        (lambda key, tensor: (key, 0 * tensor), "changes nothing"),
    ],
)
def test_in_process_an_adapter_that_would_do_nothing_is_refused(adapted, spoil, message):
    from safetensors.torch import load_file, save_file

    from support.local_model import opened

    tiny, _, folder = adapted
    save_file(dict(spoil(*each) for each in load_file(folder / WEIGHTS).items()), folder / WEIGHTS)
    with opened(tiny.folder) as model, pytest.raises(evo2.BadInput, match=message):
        model.adapters().load(read_adapter(folder))


def test_a_call_after_the_campaign_has_stopped_does_not_load_the_adapter_again(server, tmp_path):
    server.script = script = FakeVllm(by_role())
    config = ModelConfig(model="standin", base_url=server.url, adapter=stub(tmp_path / "one").folder)
    (stop := threading.Event()).set()
    with (
        RunStore(tmp_path / "run", writable=True) as run,
        contextlib.closing(open_model(config, "executor", tmp_path)) as model,
        pytest.raises(Stopped),
    ):
        CachedModel(config, model, StoredReplies(run), Budget(BudgetConfig(), run.usage, stop), 0).ask("Hello", {})
    assert script.names == []
