"""Evo2's own chat requests, sent to Anthropic, OpenAI's Responses and Azure in their own protocols."""

import contextlib
from pathlib import Path

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

import evo2
from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput, ContextOverflow, Outage, RequestRejected
from evo2.models import open_model, streams
from evo2.models.base import ModelRequest, read_reply
from evo2.models.prices import Prices
from evo2.models.protocols.base import Unsupported
from support.campaign import by_role
from support.fake_openai import FakeOpenAI, Raw, chat_reply, error, tool_reply
from support.fake_providers import FakeResponses, fake_server

ASK = [{"role": "user", "content": "Go"}]
TOOLS = [{"type": "function", "function": {"name": "ls", "parameters": {"type": "object"}}}]
KEY = "made-up-key-0123456789"
PRICE = {"input": 1, "output": 5, "cached_input": 0.1, "cache_write": 1.25}
both = pytest.mark.parametrize("protocol", ["messages", "responses"])


@pytest.fixture
def connect(monkeypatch):
    monkeypatch.setenv("MADE_UP_KEY", KEY)
    monkeypatch.setattr("evo2.models.providers.openai.model.back_off", lambda *arguments: None)
    with contextlib.ExitStack() as stack:

        def start(protocol, script=lambda request: "Hi", path="/v1", server=None, **settings):
            server = stack.enter_context(contextlib.closing(server or fake_server(protocol, script)))
            address = {"base_url": server.url.removesuffix("/v1") + path, "protocol": protocol}
            config = ModelConfig(model="standin", api_key_env="MADE_UP_KEY", **address | settings)
            return stack.enter_context(contextlib.closing(open_model(config, "executor", Path()))), server

        yield start


@pytest.mark.parametrize(
    ("base_url", "protocols"),
    [
        ("https://api.anthropic.com/v1", ("messages",)),
        ("https://api.anthropic.com", ("messages",)),
        ("https://mine.services.ai.azure.com/anthropic", ("messages",)),
        ("https://api.openai.com/v1", ("chat", "responses")),
        ("https://mine.openai.azure.com/openai/v1/", ("chat", "responses")),
        ("https://mine.openai.azure.com/openai/deployments/a?api-version=2024-10-21", ("chat",)),
        ("http://localhost:8000/v1", ("chat",)),
    ],
)
def test_the_address_decides_the_protocol(base_url, protocols):
    assert ModelConfig(model="any", base_url=base_url).protocols == protocols


def test_anthropic_gets_its_headers_and_its_route_and_lists_its_retirements(connect):
    model, server = connect("messages", path="/anthropic")
    model.complete(ModelRequest({"messages": ASK}))
    assert (server.requests[0].path, server.requests[0].headers["x-api-key"]) == ("/anthropic/v1/messages", KEY)
    server.models = [{"id": "standin-20240101", "retires_at": "2025-01-02T00:00:00Z"}]
    with pytest.raises(BadInput, match="shut standin down on 2025-01-02"):
        model.check()


def test_azure_gets_its_key_and_version_and_its_deployment_need_not_be_listed(connect):
    model, server = connect("responses", path="/openai?api-version=preview")
    server.models = [{"id": "a-base-model"}]
    assert "unchecked" in model.check()
    model.complete(ModelRequest({"messages": ASK}))
    assert (server.requests[0].path, server.requests[0].headers["api-key"]) == (
        "/openai/responses?api-version=preview",
        KEY,
    )


def test_openai_gets_in_responses_the_requests_that_it_refuses_in_chat(connect):
    class Both(FakeResponses):
        def answer(self, request):
            if "/responses" in request.path:
                return super().answer(request)
            refusal = "Function tools with reasoning_effort are not supported. To use function tools, use /v1/responses"
            self.requests.append(request)
            return error(400, refusal) if "tools" in request.body else chat_reply("Hi")

    model, server = connect(None, path="/openai/v1?api-version=preview", server=Both())
    for fields in ({"tools": TOOLS}, {"tools": TOOLS}, {}):
        model.complete(ModelRequest({"messages": ASK, **fields}))
    routes = [request.path.partition("?")[0].rpartition("/")[2] for request in server.requests]
    assert routes == ["completions", "responses", "responses", "completions"]


def test_a_conversation_is_cached_and_billed_at_the_cached_rate(connect):
    model, server = connect(
        "messages", lambda request: tool_reply("ls", {}, call_id=f"c{len(request.body['messages'])}")
    )
    server.caches, prices = True, Prices(ModelConfig(model="standin", base_url=server.url, price=PRICE))
    messages, billed, uncached = [{"role": "system", "content": "Rules. " * 2000}, *ASK], 0, 0
    for _ in range(36):
        body = {"messages": list(messages), "tools": TOOLS}
        reply = model.complete(ModelRequest(body))
        cost, message = prices.cost(body, reply), reply["choices"][0]["message"]
        billed, uncached = billed + cost.usd, uncached + prices.usd(cost.input_tokens, cost.output_tokens)
        messages += [
            message,
            {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "file " * 400},
        ]
    details = reply["usage"]["prompt_tokens_details"]
    assert details["cached_tokens"] + details["cache_write_tokens"] == cost.input_tokens
    assert cost.usd * 1e6 == pytest.approx(
        0.1 * details["cached_tokens"] + 1.25 * details["cache_write_tokens"] + 5 * 5
    )
    assert 0.1 < billed / uncached < 0.2


def test_a_lone_prompt_is_not_written_to_the_cache_and_a_senders_own_markers_stand(connect):
    model, server = connect("messages")
    marked = [{"type": "text", "text": "Rules", "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    model.complete(ModelRequest({"messages": ASK}))
    model.complete(ModelRequest({"messages": [{"role": "system", "content": marked}, *ASK], "tools": TOOLS}))
    assert [str(request.native).count("cache_control") for request in server.requests] == [0, 1]
    assert server.requests[1].native["system"] == marked


@pytest.mark.parametrize("price", [PRICE, None])
def test_a_cache_write_for_an_hour_and_a_compaction_are_billed(connect, price):
    written = {"cache_creation_input_tokens": 3000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
    usage = {"iterations": [{"input_tokens": 100, "output_tokens": 10, **written}, {"cache_read_input_tokens": 500}]}
    reply = {"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn", "usage": usage}
    model, _ = connect("messages", lambda request: Raw(200, reply))
    prices = Prices(ModelConfig(model="claude-haiku-4-5", base_url="https://api.anthropic.com", price=price))
    cost = prices.cost({}, model.complete(ModelRequest({"messages": ASK})))
    assert (cost.input_tokens, cost.usd * 1e6) == (3600, pytest.approx(100 + 2000 * 1.25 + 1000 * 2 + 50 + 50))


@pytest.mark.parametrize("price", [{"input": 0.2, "output": 1.2, "cache_write": 0.25}, None])
def test_a_cache_write_for_twelve_hours_is_billed(connect, price):
    written = {"cache_write_tokens": 3000, "cache_write_tokens_details": {"ttl_12h_tokens": 1000}}
    usage = {"input_tokens": 3100, "output_tokens": 0, "input_tokens_details": written}
    reply = {"output": [{"type": "message", "content": [{"text": "Hi"}]}], "usage": usage}
    model, _ = connect("responses", lambda request: Raw(200, reply))
    prices = Prices(ModelConfig(model="gpt-5.6-luna", base_url="https://api.openai.com/v1", price=price))
    cost = prices.cost({}, model.complete(ModelRequest({"messages": ASK})))
    assert cost.usd == pytest.approx(prices.usd(100 + 2000 * 5 // 4 + 1000 * 5 // 2, 0))


@pytest.mark.parametrize(
    ("protocol", "official"), [("messages", MessageCreateParamsBase), ("responses", ResponseCreateParamsBase)]
)
def test_fields_of_chat_become_only_those_that_the_official_client_knows(connect, protocol, official):
    model, server = connect(protocol)
    fields = {"max_completion_tokens": 77, "modalities": ["text"], "store": False, "user": "a", "metadata": {"a": "b"}}
    fields |= {"prompt_cache_key": "a", "prompt_cache_retention": "24h", "safety_identifier": "a", "verbosity": "low"}
    model.complete(ModelRequest({"messages": ASK, "reasoning": {"effort": "low"}, **fields}))
    [request] = server.requests
    assert (request.native.keys() - official.__annotations__.keys(), request.body["max_tokens"]) == (set(), 77)
    assert ("metadata" in request.native) == (protocol == "responses")


@both
def test_a_conversation_goes_on_after_a_reply_that_was_cut_off_in_its_reasoning(connect, protocol):
    replies = iter([chat_reply(None, "length", reasoning="Hm"), "Hi"])
    model, _ = connect(protocol, lambda request: next(replies))
    message = model.complete(ModelRequest({"messages": ASK, "tools": TOOLS}))["choices"][0]["message"]
    assert message.keys() & {"thinking_blocks", "reasoning_items"}
    assert read_reply(model.complete(ModelRequest({"messages": [*ASK, message, *ASK]}))).text == "Hi"


@pytest.mark.parametrize("helps", [False, True])
def test_one_conversations_refusal_does_not_take_the_effort_from_another(connect, helps):
    def script(request):
        is_refused = len(request.body["messages"]) > 1 and ("reasoning_effort" in request.body or not helps)
        return error(400, "messages.1: expected `thinking`") if is_refused else "Hi"

    model, server = connect("chat", script)
    for messages in ([*ASK, {"role": "assistant", "content": "So"}, *ASK], ASK):
        with contextlib.suppress(RequestRejected):
            body = {"messages": messages, "reasoning_effort": "high"}
            model.complete(ModelRequest(body, optional=["reasoning_effort"]))
    assert server.requests[-1].body.items() >= {"messages": ASK, "reasoning_effort": "high"}.items()


def test_one_refused_effort_does_not_change_how_another_is_asked_for(connect):
    def script(request):
        is_refused = request.native.get("output_config") == {"effort": "xhigh"}
        return error(400, "This model does not support effort level 'xhigh'") if is_refused else "Hi"

    model, server = connect("messages", script)
    for effort in ("xhigh", "low"):
        model.complete(ModelRequest({"messages": ASK, "reasoning_effort": effort}))
    assert [request.native["thinking"]["type"] for request in server.requests] == ["adaptive", "enabled", "adaptive"]


def test_reasoning_effort_becomes_the_thinking_that_the_model_takes(connect):
    def script(request):
        is_adaptive = request.native["thinking"]["type"] == "adaptive"
        return error(400, "adaptive thinking is not supported on this model") if is_adaptive else "Hi"

    model, server = connect("messages", script)
    for limit in ({}, {"max_tokens": 4000}):
        model.complete(ModelRequest({"messages": ASK, "reasoning_effort": "medium", "temperature": 0, **limit}))
    assert [request.native["thinking"].get("budget_tokens") for request in server.requests] == [None, 8192, 2000]
    assert server.requests[0].native["output_config"] == {"effort": "medium"}
    assert not any("temperature" in request.native for request in server.requests)


@both
def test_settings_are_translated(connect, protocol):
    model, server = connect(protocol)
    wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": {"type": "object"}, "strict": True}}
    fields = {"tool_choice": {"type": "function", "function": {"name": "ls"}}, "parallel_tool_calls": False}
    fields |= {"max_tokens": 77, "temperature": 0.5}
    body = {"messages": ASK, "tools": TOOLS, "seed": 1, "response_format": wanted, **fields}
    model.complete(ModelRequest(body, choices=["a", "b"]))
    assert server.requests[0].body.items() >= fields.items()
    assert server.requests[0].body["response_format"]["json_schema"]["schema"] == {"type": "object"}
    with pytest.raises(Unsupported, match="has no `n`"):
        model.complete(ModelRequest({"messages": ASK, "n": 2}))
    assert len(server.requests) == 1


def test_a_stop_text_works_though_responses_has_none(connect):
    model, _ = connect("responses", lambda request: "Act: ls\nObservation: made up")
    reply = model.complete(ModelRequest({"messages": ASK, "stop": "\nObservation"}, on_chunk=pytest.fail))
    assert read_reply(reply).text == "Act: ls"


def test_a_custom_tool_of_a_chat_request_stays_one(connect):
    model, server = connect("responses", lambda request: tool_reply("patch", {"input": "X"}))
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    message = model.complete(ModelRequest({"messages": ASK, "tools": tools}))["choices"][0]["message"]
    assert message["tool_calls"] == [{"id": "call_1", "type": "custom", "custom": {"name": "patch", "input": "X"}}]
    result = {"role": "tool", "tool_call_id": "call_1", "content": "ok"}
    model.complete(ModelRequest({"messages": [*ASK, message, result], "tools": tools}))
    assert [item["type"] for item in server.requests[1].native["input"][1:]] == [
        "custom_tool_call",
        "custom_tool_call_output",
    ]


@pytest.mark.parametrize(
    ("protocol", "event", "raised"),
    [
        ("messages", {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, None),
        ("messages", {"type": "ping"}, None),
        ("responses", {"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"}, None),
        ("responses", {"type": "response.failed", "response": {"error": {"code": "insufficient_quota"}}}, Outage),
        ("responses", {"type": "error", "error": {"code": "context_length_exceeded"}}, ContextOverflow),
    ],
)
def test_an_error_inside_a_stream_is_retried_or_raised_by_its_kind(connect, protocol, event, raised):
    replies = iter([Raw(200, iter([streams.event(event)])), "Hi"])
    model, _ = connect(protocol, lambda request: next(replies))
    with pytest.raises(raised) if raised else contextlib.nullcontext():
        assert read_reply(model.complete(ModelRequest({"messages": ASK}, stream=True))).text == "Hi"


@both
def test_a_stream_that_breaks_off_is_billed_and_is_an_outage(connect, protocol):
    model, server = connect(protocol)
    answer, billed = server.answer, []
    server.answer = lambda request: Raw(200, iter(list(answer(request).body)[:-1]))
    with pytest.raises(Outage, match="broke off a stream"):
        model.complete(ModelRequest({"messages": ASK}, on_chunk=lambda chunk: None, on_discarded=billed.append))
    assert [read_reply(each).text for each in billed] == ["Hi"]


def test_a_server_of_another_protocol_is_a_wrong_config(connect):
    model, _ = connect("messages", server=FakeOpenAI(lambda request: error(404, "Not Found")))
    with pytest.raises(BadInput, match=r"executor\.protocol"):
        model.complete(ModelRequest({"messages": ASK}))


@both
def test_a_search_runs_with_every_role_on_such_a_server(toy, protocol):
    with contextlib.closing(fake_server(protocol, by_role())) as server:
        toy.tasks(8)
        toy.search(f"executor.base_url={server.url}", f"executor.protocol={protocol}")
    assert {request.role for request in server.requests} == {"executor", "proposer", "reflector"}
    assert [node.score for node in evo2.read_run(toy.out).nodes] == [0, 1]
