"""Servers that stall, send nothing, cut prompts or refuse a setting. None of it may become a stored score."""

import contextlib
import itertools
import json
import socket
import threading
import time
from pathlib import Path

import pytest

from evo2.config.budget import BudgetConfig
from evo2.config.models import ModelConfig
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, BudgetReached, ContextOverflow, Outage, RequestRejected
from evo2.core.records import Cost
from evo2.evaluate.trial.judge import ROOM_TO_REASON, ask_judge
from evo2.gateway.gateway import Gateway
from evo2.models import open_encoder, open_model, streams
from evo2.models.base import ModelRequest
from evo2.models.budget import Budget
from evo2.models.providers.local import SamplingSettings
from evo2.models.providers.openai.chat_request import RUNAWAY_TOKENS
from evo2.models.providers.openai.connection import proxy_for
from evo2.models.providers.openai.model import PROBE
from evo2.models.replay import CachedModel
from evo2.models.replay_keys import ReplayKey
from evo2.store.replies import StoredReplies
from evo2.store.run import RunStore
from support.fake_openai import Raw, chat_reply, error

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "ls", "parameters": {"type": "object"}}}]
NO_TEMPERATURE = error(
    400, "Unsupported value: 'temperature' does not support that. Only the default (1) is supported."
)


class NoPause(threading.Event):
    def wait(self, timeout=None):
        return self.is_set()


@pytest.fixture
def run(tmp_path):
    with RunStore(tmp_path / "run", writable=True) as run:
        yield run


@pytest.fixture
def model(server):
    with contextlib.ExitStack() as stack:

        def make(name="executor", **settings):
            config = ModelConfig(**{"model": "standin", "base_url": server.url, "retries": 1, **settings})
            opened = open_encoder(config) if name == "embedder" else open_model(config, name, Path())
            return config, stack.enter_context(contextlib.closing(opened))

        yield make


@pytest.fixture
def executor(model, run):
    """Each is a new start of one run."""

    def make(payer="executor", caps=None, **settings):
        budget = Budget(caps or BudgetConfig(), run.usage, NoPause())
        return CachedModel(*model(payer, **settings), StoredReplies(run), budget, 0, payer=payer)

    return make


def post(executor, path="/v1/chat/completions", **fields):
    """One call in a new trial. Gives its gateway, and the reply's text or the error."""
    gateway, sent = Gateway(executor, SandboxConfig(), "task", 0), []
    _, last = gateway.handle(path, json.dumps({"messages": HELLO, **fields}).encode(), sent.append)
    reply = streams.assemble(streams.parse([*sent, last])) if sent else json.loads(last)
    return gateway, reply.get("error") or reply["choices"][0]["message"]["content"]


def is_probe(request):
    return request.body["messages"] == PROBE["messages"]


def endless(part, first=b""):
    yield first
    for _ in range(3000):
        time.sleep(0.02)
        yield part


def delta(finish_reason=None, **fields):
    return streams.event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]})


EMPTY = {
    "no tokens": lambda request: chat_reply(None, usage=(12, 0)),
    "no finish reason": lambda request: chat_reply("", None),
    "white space that is billed": lambda request: chat_reply(" \n", reasoning_content="", tool_calls=[]),
    "a stream": lambda request: Raw(200, iter([delta(role="assistant", content=""), delta("stop")])),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", EMPTY)
def test_a_server_that_sends_only_empty_replies_leaves_nothing_to_replay(executor, server, kind, stream):
    server.script = EMPTY[kind]
    with pytest.raises(Outage, match="reply was empty, even to a harmless request"):
        post(executor(), stream=stream)
    server.script = lambda request: "Hi"
    assert post(executor(), stream=stream)[1] == "Hi"


@pytest.mark.parametrize("kind", EMPTY)
def test_an_empty_reply_to_one_request_alone_is_the_models_own_and_is_replayed(executor, server, kind):
    server.script = lambda request: "OK" if is_probe(request) else EMPTY[kind](request)
    first, text = post(executor(retries=4), stop=["H"])
    assert not (text or "").strip()
    again, _ = post(executor(), stop=["H"])
    assert (again.calls[0].replayed, again.calls[0].response) == (True, first.calls[0].response)


def test_an_empty_reply_that_an_earlier_version_stored_is_paid_for_again(executor, server, run):
    server.script = lambda request: "Hi"
    key = post(executor())[0].calls[0].key
    StoredReplies(run).save(key, chat_reply(""), Cost())
    assert [post(executor())[1], post(executor())[1], len(server.requests)] == ["Hi", "Hi", 2]


STALLS = {
    "blanks": lambda request: Raw(200, endless(b" "), {"Content-Type": "application/json"}),
    "comments": lambda request: Raw(200, endless(b": keep-alive\n\n")),
    "empty chunks": lambda request: Raw(200, endless(delta(content=""))),
    "a slow stream": lambda request: Raw(200, endless(delta(content="."))),
    "an endless error": lambda request: Raw(400, endless(b" ")),
}


@pytest.mark.parametrize("kind", STALLS)
def test_the_time_out_covers_a_whole_request(model, server, kind):
    server.script = STALLS[kind]
    with pytest.raises(Outage, match=r"no whole reply in 0.3 s.*raise judge\.timeout_s"):
        model("judge", timeout_s=0.3, retries=0)[1].complete(ModelRequest({"messages": HELLO}, "judge"))


def test_it_covers_embeddings_too(model, server):
    server.script = STALLS["blanks"]
    with pytest.raises(Outage, match="no whole reply"):
        model("embedder", timeout_s=0.3, retries=0)[1].embed(["a"], NoPause())


def test_it_covers_headers_that_never_end(model):
    def trickle():
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            for part in endless(b"HTTP/1.1 102 Processing\r\n\r\n"):
                connection.sendall(part)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        with pytest.raises(Outage, match="no whole reply"):
            model(base_url=address, timeout_s=0.3, retries=0)[1].complete(ModelRequest({"messages": HELLO}))


def test_retries_end_with_the_campaigns_time(executor, server):
    server.script = STALLS["comments"]
    with pytest.raises(BudgetReached, match="hours"):
        post(executor(caps=BudgetConfig(hours=1 / 3600), timeout_s=0.3, retries=1000))


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_for_an_endless_reply_is_the_harnesss_fault(executor, server, run, stream):
    flood = delta(content="la " * RUNAWAY_TOKENS)
    server.script = lambda request: (
        Raw(200, endless(delta(content="la"), flood)) if request.body.get("stream") else error(504, "gateway time-out")
    )
    gateway, refusal = post(executor(timeout_s=2), stream=stream)
    assert "still writing" in refusal["message"]
    assert gateway.server_wait.seconds() < 1
    assert run.usage().executor_tokens > RUNAWAY_TOKENS


def test_a_server_that_refuses_streams_is_asked_whole_again_after_a_time_out(executor, server):
    whole = iter([error(504, "gateway time-out"), "OK", "Hi"])
    server.script = lambda request: error(400, "no streams") if request.body.get("stream") else next(whole)
    assert post(executor())[1] == "Hi"


def counting(read):
    """A server that takes a word for a token, and reads so many of them."""
    return lambda request: chat_reply(
        "Hi", usage=(read(sum(len(m["content"].split()) for m in request.body["messages"])), 1)
    )


def prompt(words, word="word"):
    return [{"role": "user", "content": f"{word} " * words}]


@pytest.mark.parametrize(
    ("read", "words", "window"),
    [
        (lambda count: min(count, 2048), 2100, 2048),
        (lambda count: min(count, 3000), 50_000, 3000),
        (lambda count: count if count <= 8192 else 4098, 8200, 4098),
    ],
)
def test_a_cut_prompt_is_an_overflow_that_names_the_cause(executor, server, read, words, window):
    server.script, shared = counting(read), executor()
    assert post(shared, messages=prompt(1500))[1] == "Hi"
    gateway, refusal = post(shared, messages=prompt(words))
    assert refusal["code"] == "context_length_exceeded"
    assert f"cuts a long prompt to {window} tokens" in gateway.refusal
    assert post(shared, messages=prompt(1600))[1] == "Hi"
    gateway, refusal = post(executor(context_tokens=window), messages=prompt(words))
    assert (refusal["code"], gateway.refusal, gateway.warnings) == ("context_length_exceeded", "", set())


def test_an_evolver_that_is_cut_stops_the_run_unless_its_context_is_known(model, server):
    server.script, ask = counting(lambda count: min(count, 2048)), ModelRequest({"messages": prompt(9000)}, "proposer")
    with pytest.raises(Outage, match=r"evolver\.context_tokens=2048"):
        model("evolver")[1].complete(ask)
    with pytest.raises(ContextOverflow):
        model("evolver", context_tokens=2048)[1].complete(ask)


@pytest.mark.parametrize(
    "script",
    [
        counting(lambda count: count),
        counting(lambda count: 2000),
        lambda request: (
            error(400, "prompt is too long") if "Say OK" in request.prompt else chat_reply("Hi", usage=(2000, 1))
        ),
    ],
    ids=["reads all", "always gives one count", "refuses what does not fit"],
)
def test_text_that_takes_few_tokens_is_not_taken_for_cut_and_is_checked_once(executor, server, script):
    server.script, shared = script, executor()
    assert post(shared, messages=prompt(2000, "=" * 60))[1] == "Hi"
    before = len(server.requests)
    assert post(shared, messages=prompt(2000, "-" * 60))[1] == "Hi"
    assert len(server.requests) == before + 1


@pytest.mark.parametrize(
    "message",
    [
        "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192. Given: 9000",
        "Input tokens exceed the configured limit of 272000 tokens.",
    ],
)
def test_an_overflow_is_known_in_each_providers_words(executor, server, message):
    server.script = lambda request: error(400, message)
    gateway, refusal = post(executor())
    assert (refusal["code"], gateway.refusal) == ("context_length_exceeded", "")


def test_tools_that_a_server_stops_taking_are_its_fault_but_a_bad_tool_is_the_harnesss(executor, server):
    def refusing(refuses):
        return lambda request: error(400, "no such tool choice") if refuses(request.body.get("tools")) else "Hi"

    server.script = refusing(bool)
    assert post(executor(), tools=TOOLS)[0].refusal == "no such tool choice"
    server.script = refusing(lambda tools: tools == TOOLS * 2)
    assert post(executor(), tools=TOOLS)[1] == "Hi"
    assert post(executor(), tools=TOOLS * 2)[0].refusal == "no such tool choice"
    server.script = refusing(bool)
    with pytest.raises(Outage, match="no such tool choice"):
        post(executor(), tools=TOOLS, messages=prompt(1))


def test_our_temperature_is_left_out_where_it_is_refused_and_a_harnesss_own_is_not(executor, server):
    server.script = lambda request: NO_TEMPERATURE if request.body.get("temperature", 0.5) != 0.5 else "Hi"
    shared = executor()
    for words, temperature in enumerate(["0.8", "0.8", "0.5"], 1):
        assert post(shared, f"/temperature/{temperature}/v1/chat/completions", messages=prompt(words))[1] == "Hi"
    assert [request.body.get("temperature") for request in server.requests] == [0.8, None, None, 0.5]
    assert "Unsupported value" in post(shared, temperature=0.8)[0].refusal


def judged(judge, warnings=None):
    return ask_judge(judge, "Is it right?", 10, "Yes|No", {}, [].append if warnings is None else warnings.append)


def test_a_reasoning_model_can_judge_with_no_settings(executor, server):
    def script(request):
        if "temperature" in request.body:
            return NO_TEMPERATURE
        return "Yes" if request.body["max_tokens"] > 500 else chat_reply(None, "length")

    server.script = script
    assert judged(executor("judge")) == "Yes"
    with pytest.raises(Outage, match="Unsupported value"):
        judged(executor("judge", params={"temperature": 0}))


@pytest.mark.parametrize("reply", [chat_reply("On and on", "length"), chat_reply(""), error(400, "flagged")], ids=str)
def test_an_answer_that_trips_the_judge_does_not_stop_the_run(executor, server, reply):
    server.script, warnings = lambda request: "OK" if is_probe(request) else reply, []
    assert judged(executor("judge", max_tokens=ROOM_TO_REASON), warnings) in ("On and on", "", None)
    assert len(warnings) == 1


def test_a_providers_own_fields_reach_the_server_and_count_for_replay(executor, server):
    numbers = itertools.count()
    server.script = lambda request: str(next(numbers))
    own = {"thinking_budget": 64, "stop_token_ids": [2], "extra_body": {"google": {"thinking_config": {"level": 1}}}}
    gateway, _ = post(executor(), **own, metadata={"at": 1}, session_id="a")
    assert (server.requests[0].body, gateway.warnings) == ({"model": "standin", "messages": HELLO, **own}, set())
    assert [post(executor(), **own, session_id="b")[1], post(executor(), **own | {"thinking_budget": 0})[1]] == [
        "0",
        "1",
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"web_search_options": {}},
        {"enableSearch": True},
        {"provider": {"sort": "throughput"}},
        {"lora_path": "other"},
        {"custom_logit_processor": "code"},
        {"best_of": 500},
        {"extra_body": {"model": "larger"}},
        {"callback": "https://example.invalid/"},
    ],
    ids=str,
)
def test_a_field_that_leaves_the_trials_terms_is_dropped_and_named(executor, server, fields):
    server.script, [name] = lambda request: "Hi", fields
    gateway, _ = post(executor(), **fields)
    assert (name in server.requests[0].body, [name in each for each in gateway.warnings]) == (False, [True])
    gateway, _ = post(executor(params={name: "the user's"}), **fields)
    assert (server.requests[1].body[name], gateway.warnings) == ("the user's", set())


def test_fields_that_a_model_in_process_ignores_are_named():
    asked = {"messages": HELLO, "top_k": 5, "tool_choice": "auto", "frequency_penalty": 0, "response_format": {"a": 1}}
    assert SamplingSettings.ignored(asked) == ["response_format"]


@pytest.fixture
def proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return monkeypatch.setenv


def test_a_proxy_carries_requests_to_other_machines_only(executor, server, proxies):
    proxies("HTTP_PROXY", server.url.removesuffix("/v1"))
    proxies("https_proxy", "gopher://unused")
    proxies("no_proxy", "[::1],.exempt.invalid")
    server.script = lambda request: request.path
    assert post(executor(base_url="http://gpu.invalid/v1"))[1] == "http://gpu.invalid/v1/chat/completions"
    assert post(executor(), messages=prompt(1))[1] == "/v1/chat/completions"
    assert proxy_for("http://gpu.exempt.invalid:8000/v1") is None
    assert proxy_for("http://0.0.0.0:8000/v1") is None


def test_probes_leave_room_for_a_thinking_budget(executor, server):
    def script(request):
        if request.body["max_tokens"] <= 2000:
            return error(400, "max_tokens must be greater than thinking.budget_tokens")
        return error(400, "roles must alternate") if request.prompt == "Hello" else "OK"

    server.script = script
    thinking = executor(params={"max_tokens": 8000, "thinking": {"budget_tokens": 2000}})
    with pytest.raises(RequestRejected, match="must alternate"):
        thinking.call(ReplayKey("a" * 32), {**thinking.config.params, "messages": HELLO}, None)
    assert thinking.versions_now()


@pytest.mark.parametrize("proxy", ["socks://me:secret@127.0.0.1:9", "http://me:secret@127.0.0.1:port"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(model, proxies, proxy):
    proxies("ALL_PROXY", proxy)
    with pytest.raises(BadInput, match="ALL_PROXY") as raised:
        model(base_url="http://gpu.invalid/v1")
    assert "secret" not in str(raised.value)


def test_an_address_with_a_query_keeps_it_and_azure_gets_its_header(executor, server, monkeypatch):
    monkeypatch.setenv("MADE_UP_KEY", "made-up")
    server.script = lambda request: f"{request.path} {request.headers['api-key']}"
    azure = executor(base_url=f"{server.url}/?api-version=1", api_key_env="MADE_UP_KEY")
    assert post(azure)[1] == "/v1/chat/completions?api-version=1 made-up"


def test_the_list_of_models_is_read_in_each_providers_form(model, server):
    server.models = [
        {"id": "alias-20250101", "context_length": 9000, "shutdown_date": "2999-01-01"},
        {"id": "gone", "shutdown_date": "2020-02-03"},
    ]
    alias = model(model="alias")[1]
    assert (alias.context_tokens(), "shuts down on 2999-01-01" in alias.check()) == (9000, True)
    with pytest.raises(BadInput, match="shut gone down on 2020-02-03"):
        model(model="gone")[1].check()


def test_failures_that_a_request_causes_do_not_count_as_waiting_for_the_server(model, server):
    server.script = lambda request: "OK" if is_probe(request) else time.sleep(0.2) or error(500, "ow")
    ask = ModelRequest({"messages": HELLO}, stop=NoPause())
    with pytest.raises(RequestRejected):
        model(retries=4)[1].complete(ask)
    assert abs(ask.server_wait.seconds()) < 0.7
