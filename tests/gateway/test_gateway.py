"""The gateway, as the real `openai` client sees it."""

import contextlib
import itertools
import json
import queue
import threading
from pathlib import Path

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evo2.config.budget import BudgetConfig
from evo2.config.models import ModelConfig
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import Outage
from evo2.gateway.gateway import Gateway
from evo2.models import open_model, streams
from evo2.models.budget import Budget
from evo2.models.replay import CachedModel
from evo2.sandboxes.requests import LimitPassed
from evo2.store.replies import StoredReplies
from evo2.train.agent.grpo import segments_of
from evo2.train.grpo import PLAIN_SAMPLING
from support.campaign import solution
from support.fake_openai import FakeOpenAI, Raw, chat_reply, error
from support.fake_vllm import FakeVllm

KEY = "made-up-key-0123456789"
MESSAGES = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in ("ls", "cat")]
CALLS = [
    {"id": "a", "type": "function", "function": {"name": "ls", "arguments": '{"path": "."}'}},
    {"id": "b", "type": "function", "function": {"name": "cat", "arguments": "{}"}},
]
HEAD = {"id": "standin", "object": "chat.completion.chunk", "created": 1, "model": "standin"}


@pytest.fixture
def trial(server, run, monkeypatch):
    """Makes the gateway of a new trial of one task."""
    monkeypatch.setenv("MADE_UP_KEY", KEY)
    server.script = lambda request: "Hi"
    config = ModelConfig(
        model="standin", base_url=server.url, api_key_env="MADE_UP_KEY", max_tokens=100, params={"top_p": 0.5}
    )
    stop = threading.Event()
    with contextlib.closing(open_model(config, "executor", Path())) as model:
        executor = CachedModel(config, model, StoredReplies(run), Budget(BudgetConfig(), run.usage, stop), 0)
        yield lambda **limits: Gateway(executor, SandboxConfig(**limits), "task", 0)


@pytest.fixture
def client(trial):
    """Each request is the first of a new trial, so a repeated one is replayed."""

    def serve(request):
        gateway, parts = trial(), queue.SimpleQueue()

        def handle():
            body = json.dumps(request.body).encode()
            parts.put(gateway.handle("/v1/chat/completions", body, parts.put))

        def stream(part):
            while isinstance(part, bytes):
                yield part
                part = parts.get(timeout=30)
            yield part[1]

        threading.Thread(target=handle, daemon=True).start()
        first = parts.get(timeout=30)
        return Raw(200, stream(first)) if isinstance(first, bytes) else Raw(*first)

    with contextlib.closing(FakeOpenAI(serve)) as front:
        yield openai.OpenAI(base_url=front.url, api_key="placeholder", max_retries=0)


def post(gateway, send=None, **fields):
    status, body = gateway.handle("/v1/chat/completions", json.dumps({"messages": MESSAGES, **fields}).encode(), send)
    return status, body if fields.get("stream") else json.loads(body)


def chunk(finish_reason=None, **delta):
    return {**HEAD, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def test_the_model_is_pinned_and_the_key_added(client, server):
    extra = {"service_tier": "priority", "user": "me", "models": ["larger"], "temperature": 0.3}
    reply = client.chat.completions.create(model="larger", messages=MESSAGES, extra_body=extra)
    assert reply.choices[0].message.content == "Hi"
    [request] = server.requests
    assert request.body == {
        "model": "standin",
        "messages": MESSAGES,
        "temperature": 0.3,
        "top_p": 0.5,
        "max_tokens": 100,
    }
    assert request.headers["authorization"] == f"Bearer {KEY}"


def test_a_reply_limit_can_be_lowered_but_not_raised(trial, server):
    for fields in ({"max_tokens": 7}, {"max_completion_tokens": 8}, {"max_tokens": 9999}):
        post(trial(), **fields)
    assert [request.body["max_tokens"] for request in server.requests] == [7, 8, 100]


def test_only_chat_and_the_one_model_are_served(trial, server):
    assert [model["id"] for model in json.loads(trial().handle("/v1/models", b"", None)[1])["data"]] == ["standin"]
    assert trial().handle("/v1/embeddings", b"{}", None)[0] == 404
    assert trial().handle("/v1/chat/completions", b"{", None)[0] == 400
    assert server.requests == []


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": []},
        {"messages": ["Hello"]},
        {"max_tokens": -1},
        {"max_tokens": "7"},
        {"n": 1000},
        {"temperature": float("nan")},
        {"stop": json.loads("[" * 70 + "]" * 70)},
        {"tools": [{"type": "web_search"}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "picture.png"}}]}]},
    ],
)
def test_a_bad_request_never_reaches_the_server(trial, server, fields):
    status, body = post(trial(), **fields)
    assert (status, body["error"]["code"], server.requests) == (400, "invalid_request", [])


def test_content_that_needs_no_fetch_is_passed_on(trial):
    parts = [
        {"type": "text", "text": "\ud800", "image_url": None},
        {"type": "image_url", "image_url": {"url": "data:,"}},
    ]
    assert post(trial(), messages=[{"role": "user", "content": parts}])[0] == 200


def test_the_client_can_tell_an_overflow(client, server):
    server.script = lambda request: error(400, "This model's maximum context length is 8 tokens.")
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(model="any", messages=MESSAGES)
    assert raised.value.code == "context_length_exceeded"


@pytest.mark.parametrize("limit", [{"max_calls": 2}, {"max_tokens": 30}])
def test_limits_count_paid_and_replayed_calls_alike(trial, server, limit):
    for replayed in (False, True):
        gateway = trial(**limit)
        post(gateway)
        post(gateway)
        with pytest.raises(LimitPassed):
            post(gateway)
        assert [call.replayed for call in gateway.calls] == [replayed] * 2
    assert len(server.requests) == 2


def test_a_harness_over_its_limit_is_ended_and_its_workspace_graded(toy):
    toy.tasks(1)
    toy.harness(
        "from evo2_sdk import chat, load_task\n"
        "while True:\n"
        "    code = chat([{'role': 'user', 'content': load_task()['instruction']}])\n"
        "    with open('solution.py', 'w') as file:\n"
        "        file.write(code)\n"
    )
    toy.server.script = solution
    [trial] = toy.eval("sandbox.max_calls=3").trials
    assert (trial.outcome, trial.score, trial.calls, len(toy.server.requests)) == ("over_limit", 1, 3, 3)


def content(completion):
    [choice] = completion.choices
    calls = [(call.id, call.function.name, call.function.arguments) for call in choice.message.tool_calls]
    return choice.message.content, calls, choice.finish_reason, completion.usage.total_tokens


def streamed(client, on_event=lambda: None):
    options = {"include_usage": True}
    with client.chat.completions.stream(model="any", messages=MESSAGES, tools=TOOLS, stream_options=options) as stream:
        for _ in stream:
            on_event()
        return content(stream.get_final_completion())


def whole(client):
    return content(client.chat.completions.create(model="any", messages=MESSAGES, tools=TOOLS))


EXPECTED = ("Let me\u2028look", [("a", "ls", '{"path": "."}'), ("b", "cat", "{}")], "tool_calls", 15)


def test_a_stream_arrives_live_and_replays_the_same_streamed_or_whole(client, server):
    seen, live = threading.Event(), []

    def parts():
        yield streams.event(chunk(role="assistant", content="Let me"))
        live.append(seen.wait(20))
        for each in [
            chunk(content="\u2028look"),
            chunk(tool_calls=[{**CALLS[0], "index": 0, "function": {"name": "ls", "arguments": '{"pa'}}]),
            chunk(tool_calls=[{"index": 0, "function": {"arguments": 'th": "."}'}}]),
            chunk(tool_calls=[{**CALLS[1], "index": 1}]),
            chunk("tool_calls"),
        ]:
            yield b": ping\r\n\r\ndata:\r\n\r\ndata: " + json.dumps(each, ensure_ascii=False).encode() + b"\r\n\r\n"
        yield streams.event({**HEAD, "choices": [], "usage": chat_reply("")["usage"]}).strip()

    server.script = lambda request: Raw(200, parts())
    assert [streamed(client, seen.set), streamed(client), whole(client)] == [EXPECTED] * 3
    assert live == [True]
    assert [request.body["tools"] for request in server.requests] == [TOOLS]


def test_an_agent_that_streams_leaves_its_token_ids_for_training(trial, server):
    server.script = FakeVllm(lambda request: "Hi")
    gateway, sent = trial(), []
    gateway._executor.forced = PLAIN_SAMPLING
    assert post(gateway, sent.append, stream=True, seed=7) == (200, streams.DONE)
    assert streams.assemble(streams.parse(sent))["choices"][0]["message"]["content"] == "Hi"
    assert [each.completion_ids for each in segments_of(gateway.calls, "standin", 100)] == [[5, 0]]
    assert server.requests[0].body.get("seed") is None


def test_a_whole_reply_replays_as_a_stream(client, server):
    calls = [{**call, "index": 0} for call in CALLS]
    server.script = lambda request: chat_reply(EXPECTED[0], "tool_calls", tool_calls=calls)
    assert [whole(client), streamed(client)] == [EXPECTED] * 2
    assert len(server.requests) == 1


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_tool_calls_that_a_server_does_not_number_stay_apart(index):
    chunks = [chunk(tool_calls=[{**call, **index}]) for call in CALLS]
    assert streams.assemble(chunks)["choices"][0]["message"]["tool_calls"] == CALLS


@pytest.mark.parametrize(
    "end", [b"", b'data: {"cho', b'data: {"error": {"message": "ow", "code": 400}}\n\n', b'data: {"choices": [7]}\n\n']
)
def test_a_stream_that_breaks_off_is_billed_not_stored_and_not_streamed_again(trial, server, run, end):
    broken = [streams.event(chunk(content="Half")), end]
    server.script = lambda request: Raw(200, iter(broken)) if request.body.get("stream") else "Whole"
    with pytest.raises(Outage, match="broke off"):
        post(trial(), [].append, stream=True)
    assert run.usage().executor_calls == 1
    sent = []
    assert post(trial(), sent.append, stream=True) == (200, streams.DONE)
    assert streams.assemble(streams.parse(sent))["choices"][0]["message"]["content"] == "Whole"


def test_a_stream_that_breaks_before_its_first_chunk_is_asked_again_unseen(trial, server):
    replies = [b'data: {"cho', streams.event(chunk("stop", content="Hi"))]
    server.script = lambda request: Raw(200, iter([replies.pop(0)]))
    sent = []
    post(trial(), sent.append, stream=True)
    assert list(streams.parse(sent)) == [chunk("stop", content="Hi")]


words = st.text(min_size=1, max_size=8)
functions = st.fixed_dictionaries({"name": words, "arguments": st.text()})
calls = st.lists(st.fixed_dictionaries({"id": words, "type": st.just("function"), "function": functions}), min_size=1)
messages = st.fixed_dictionaries(
    {"role": st.just("assistant"), "content": st.none() | st.text()},
    optional={"reasoning_content": st.text(), "tool_calls": calls},
)
choices = st.fixed_dictionaries({"message": messages, "finish_reason": st.sampled_from(["stop", "length"])})
completions = st.lists(choices, min_size=1, max_size=3).map(
    lambda made: {**chat_reply(""), "choices": [{"index": index, **choice} for index, choice in enumerate(made)]}
)


def cut(data, whole):
    places = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=4)))
    return [whole[start:end] for start, end in itertools.pairwise([0, *places, len(whole)])]


def deltas(data, message):
    for field in ("reasoning_content", "content"):
        if message.get(field) is not None:
            yield from ({"role": "assistant", field: part} for part in cut(data, message[field]))
    for index, call in enumerate(message.get("tool_calls", [])):
        yield {"tool_calls": [{**call, "index": index, "function": {"name": call["function"]["name"]}}]}
        for part in cut(data, call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": part}}]}


@given(completions)
def test_a_completion_survives_being_taken_apart(completion):
    assert streams.assemble([*streams.disassemble(completion), streams.usage_chunk(completion)]) == completion


@given(completions, st.data())
def test_a_completion_survives_any_split_into_chunks_and_packets(completion, data):
    rows = [
        [
            *({"index": choice["index"], "delta": delta} for delta in deltas(data, choice["message"])),
            {"index": choice["index"], "finish_reason": choice["finish_reason"]},
        ]
        for choice in completion["choices"]
    ]
    chunks = [{**HEAD, "choices": [part]} for parts in itertools.zip_longest(*rows) for part in parts if part]
    chunks.append(streams.usage_chunk(completion))
    wire = "".join(f"data: {json.dumps(each, ensure_ascii=False)}\n\n" for each in chunks).encode() + streams.DONE
    assert streams.assemble(streams.parse(cut(data, wire))) == completion
