"""The in-process model, on tiny random networks, against transformers' own generate()."""

import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput, ContextOverflow, Outage, RequestRejected, Stopped
from evo2.models import open_model
from evo2.models.base import ModelRequest
from evo2.models.providers.local import _message
from support.local_model import CONTEXT, Tiny, opened, torch

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def model(tiny):
    with opened(tiny.folder) as model:
        yield model


def ask(model, prompt="Hello", max_tokens=12, seed=0, choices=(), **fields):
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": max_tokens, **fields}
    return model.complete(ModelRequest(body, seed=seed, choices=choices))


def texts(*arguments, **fields):
    return [choice["message"]["content"] for choice in ask(*arguments, **fields)["choices"]]


def before_each_pass(model, action):
    """`action` gets the shape of the input: rows and tokens."""
    return model._engine()._network.register_forward_pre_hook(
        lambda network, arguments, keywords: action(*keywords["input_ids"].shape), with_kwargs=True
    )


def staggered(model, jobs):
    """Start one more job at every third forward pass. Gives the replies and the shape of each pass."""
    engine, later, shapes, futures = model._engine(), list(jobs[1:]), [], []

    def on_pass(rows, tokens):
        shapes.append((rows, tokens))
        if later and len(shapes) % 3 == 0:
            futures.append(pool.submit(texts, model, *later.pop(0)))
            while engine._waiting.empty() and not futures[-1].done():
                time.sleep(0.001)

    with ThreadPoolExecutor(len(jobs)) as pool, before_each_pass(model, on_pass):
        replies = texts(model, *jobs[0])
        for future in futures:
            replies += future.result()
    return replies, shapes


SHARED = "Write a function that " * 5
JOBS = [
    (SHARED + "adds", 40),
    ("Hi", 5),
    (SHARED + "sorts a list", 25),
    (SHARED + "adds", 8),
    ("A long one. " * 45, 12),
    ("x", 1),
    (SHARED[:50], 30),
    ("Hello", 20),
]


def test_batches_that_requests_join_and_leave_equal_generate(tiny, model):
    replies, shapes = staggered(model, JOBS)
    assert replies == [tiny.expected(*job) for job in JOBS]
    assert len(set(replies)) == len(JOBS)
    assert max(rows for rows, _ in shapes) >= 3
    assert len(shapes) < sum(map(len, replies)) * 0.6


def test_only_the_new_end_of_a_prompt_is_read(tiny, model):
    read = []
    with before_each_pass(model, lambda rows, tokens: read.append(tokens)):
        for prompt in (SHARED + "a", SHARED + "b", SHARED + "b"):
            assert texts(model, prompt, 1) == [tiny.expected(prompt, 1)]
    tail = len("b") + 1 + len("assistant: ")
    assert read == [len("user: " + SHARED) + tail, tail]  # the repeated prompt is not read at all


@pytest.mark.parametrize(("kind", "more"), [("Mistral", {"sliding_window": 8}), ("Bloom", {})])
def test_a_model_with_a_sliding_window_or_alibi_runs_each_request_alone(tmp_path, kind, more):
    other = Tiny(tmp_path, kind, **more)
    with opened(tmp_path) as model:
        replies, shapes = staggered(model, JOBS[:4])
        assert "one request at a time" in model.check()
    assert replies == [other.expected(*job) for job in JOBS[:4]]
    assert {rows for rows, _ in shapes} == {1}


def packed_layers(model):
    return sum(type(layer).__name__ == "PackedLinear" for layer in model._engine()._network.modules())


def test_weights_are_packed_only_if_they_fit_16_bits_and_give_the_same_replies(tmp_path, model):
    if "fbgemm" not in torch.backends.quantized.supported_engines:
        pytest.skip("this torch has no kernels for packed weights")
    half = Tiny(tmp_path, half=True, attention_bias=True)
    with opened(tmp_path) as packed:
        assert (packed_layers(model), packed_layers(packed)) == (0, 2 * 7 + 1)
        assert staggered(packed, JOBS[:4])[0] == [half.expected(*job) for job in JOBS[:4]]


def test_max_tokens_and_stop_strings_end_a_reply(tiny, model):
    whole = tiny.expected("Hello", 12)
    reply = ask(model)
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 12)
    assert reply["usage"]["prompt_tokens"] == len("user: Hello") + 1 + len("assistant: ")
    for stop in (whole[5:8], ["", whole[9:], whole[5:8]]):
        [choice] = ask(model, stop=stop)["choices"]
        assert (choice["message"]["content"], choice["finish_reason"]) == (whole.partition(whole[5:8])[0], "stop")


def test_the_end_token_ends_a_reply_and_is_not_in_it(model):
    ended = [c for c in ask(model, max_tokens=100, temperature=100, n=8)["choices"] if c["finish_reason"] == "stop"]
    assert ended
    assert all(len(choice["message"]["content"]) < 100 for choice in ended)
    assert not any("<end>" in choice["message"]["content"] for choice in ended)


def test_samples_differ_and_follow_their_seed_whatever_shares_the_batch(model):
    three = texts(model, temperature=1, n=3, seed=7)
    assert len(set(three)) == 3
    assert texts(model, temperature=1, seed=7) == three[:1]
    assert texts(model, temperature=1, seed=100)[0] not in three


@pytest.mark.parametrize("fields", [{"top_k": 1}, {"top_p": 1e-3}, {"top_p": 1e-300, "top_k": 10**30}])
def test_the_narrowest_sampling_is_greedy(tiny, model, fields):
    assert texts(model, temperature=5, **fields) == [tiny.expected("Hello", 12)]


def test_a_constrained_reply_is_one_of_the_choices(model):
    choices = ["adopt a", "adopt ab", "keep"]
    assert set(texts(model, max_tokens=1, choices=choices, temperature=100, n=40)) == set(choices)


def test_a_prefilled_reply_is_continued(tiny, model):
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "def f("}]
    assert texts(model, messages=messages, continue_final_message=True) == [tiny.expected("Hello", 12, "def f(")]


def test_a_reply_stops_at_the_context_and_a_longer_prompt_overflows(model):
    usage = ask(model, "x" * (CONTEXT - 20))["usage"]
    assert usage["total_tokens"] == model.context_tokens() == CONTEXT
    with pytest.raises(ContextOverflow):
        ask(model, "x" * (CONTEXT - 18))


def called(arguments):
    return [{"role": "assistant", "tool_calls": [{"function": {"name": "cat", "arguments": arguments}}]}]


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": -1},
        {"n": 0},
        {"stop": 7},
        {"messages": [{"role": "stranger", "content": "Hello"}]},
        {"messages": called("[" * 100_000)},
    ],
)
def test_a_bad_request_is_the_senders_fault(model, fields):
    with pytest.raises(RequestRejected):
        ask(model, **fields)


def test_a_tool_call_whose_arguments_are_not_json_has_none_as_in_vllm(model):
    assert texts(model, messages=called("{")) == texts(model, messages=called("{}"))


def test_half_a_surrogate_pair_in_a_tool_call_is_replaced(model):
    assert texts(model, messages=called('{"path": "\\ud800"}')) == texts(model, messages=called('{"path": "?"}'))


def test_tool_calls_are_read_from_the_text_only_when_whole():
    text = 'Look.<tool_call>{"name": "ls", "arguments": {"path": "."}}</tool_call>'
    message, reason = _message(text, "stop", has_tools=True)
    [call] = message["tool_calls"]
    assert (message["content"], reason, call["function"]["name"]) == ("Look.", "tool_calls", "ls")
    assert json.loads(call["function"]["arguments"]) == {"path": "."}
    broken = text.replace("}}", "}")
    assert _message(broken, "stop", has_tools=True) == ({"content": broken}, "stop")


def test_a_failed_pass_is_an_outage_that_the_engine_survives(tiny, model):
    def fail(rows, tokens):
        if tokens == 1:
            raise RuntimeError("out of memory")

    with before_each_pass(model, fail), pytest.raises(Outage, match="out of memory"):
        ask(model)
    assert texts(model) == [tiny.expected("Hello", 12)]


def test_a_stop_ends_the_wait(model):
    request, answered = ModelRequest({"messages": [{"role": "user", "content": "Hello"}]}), threading.Event()
    request.stop.set()
    with before_each_pass(model, lambda rows, tokens: answered.wait(5) and None), pytest.raises(Stopped):
        model.complete(request)
    answered.set()


def test_two_roles_share_the_weights_until_the_last_one_closes(tiny, model):
    engine = model._engine()
    with opened(tiny.folder, "evolver") as evolver:
        assert evolver._engine() is engine
    assert texts(model) == [tiny.expected("Hello", 12)]
    assert model._engine() is engine


@pytest.mark.parametrize("damage", ["no folder", "model.safetensors", "config.json"])
def test_a_model_that_cannot_be_loaded_is_bad_input(tmp_path, damage):
    folder = tmp_path / "model"
    if damage != "no folder":
        (Tiny(folder).folder / damage).write_text("cut off")
    with opened(folder) as model, pytest.raises(BadInput, match=r"cannot load executor\.model"):
        model.check()


def test_an_eval_on_a_real_model_and_its_replay(toy, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    try:
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
            hub.hf_hub_download(SMALL_MODEL, name)
    except hub.errors.LocalEntryNotFoundError:
        pytest.skip(f"{SMALL_MODEL} is not cached, and the hub cannot be reached")
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    toy.tasks(2)
    executor = f"executor={{model: {SMALL_MODEL}, max_tokens: 16}}"
    result = toy.eval(executor)
    assert [(trial.outcome, trial.calls) for trial in result.trials] == [("finished", 1)] * 2
    assert (result.usage.executor_calls, result.usage.usd, toy.server.requests) == (2, 0, [])
    monkeypatch.setattr(
        "evo2.models.providers.local.loading.load", lambda *_: pytest.fail("a replay must not load the model")
    )
    again = toy.eval(executor, "replay_from=[run]", out=toy.folder / "again")
    assert (again.usage.replayed_calls, again.usage.replayed_tokens) == (2, result.usage.executor_tokens)


def test_new_weights_in_a_folder_get_a_new_fingerprint(tmp_path):
    def fingerprint():
        with contextlib.closing(open_model(ModelConfig(model=str(tmp_path)), "executor", Path())) as model:
            return model.complete(ModelRequest({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}))[
                "system_fingerprint"
            ]

    Tiny(tmp_path)
    first, second = fingerprint(), fingerprint()
    Tiny(tmp_path, half=True)
    assert first == second != fingerprint()
