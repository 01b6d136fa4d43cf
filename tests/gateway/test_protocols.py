"""What passes through, what is translated, and what is refused by name."""

import contextlib
import copy
import json
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

import evo2
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import Outage, RequestRejected
from evo2.gateway.gateway import Gateway
from evo2.gateway.protocols import CALL_ROUTES
from evo2.gateway.protocols.base import CallContext
from evo2.models import streams
from evo2.models.protocols import SERVER_PROTOCOLS
from evo2.models.protocols.base import translating
from support.campaign import AGENT, solution
from support.fake_openai import Raw, chat_reply, error, tool_reply
from support.fake_providers import fake_server, signature
from support.gateways import open_executor

MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
ASK = [{"role": "user", "content": "Go"}]
READ = {"name": "read", "description": "Read a file.", "input_schema": {"type": "object"}}
CLAUDE = {
    "max_tokens": 4000,
    "system": [
        {"type": "text", "text": "x-anthropic-billing-header: cch=1;"},
        {"type": "text", "text": "Be brief.", **MARK},
    ],
    "tools": [READ | {"eager_input_streaming": True}, {"type": "bash_20250124", "name": "bash"}],
    "thinking": {"type": "enabled", "budget_tokens": 2000},
    "context_management": {"edits": [{"type": "clear_tool_uses_20250919", "exclude_tools": ["read"]}]},
    "metadata": {"user_id": "session 1"},
    "messages": [
        *ASK,
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": signature("Hm.")},
                {"type": "redacted_thinking", "data": "sealed"},
                {"type": "tool_use", "id": "a", "name": "read", "input": {"path": "x"}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "a", "content": "no", "is_error": True, **MARK}],
        },
    ],
}
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"}}
CODEX = {
    "instructions": "Be brief.",
    "tools": [
        PATCH,
        {"type": "namespace", "name": "team", "description": "", "tools": [{"type": "function", "name": "ask"}]},
    ],
    "reasoning": {"effort": "high", "summary": "auto"},
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "session 1",
    "store": False,
    "input": [
        {"type": "message", "id": "msg_1", "role": "developer", "content": [{"type": "input_text", "text": "Rules"}]},
        {"type": "agent_message", "content": [{"type": "encrypted_content", "encrypted_content": "Go"}]},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": signature([])},
        {"type": "message", "role": "assistant", "phase": "commentary", "content": "Patching."},
        {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "X"},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "ok"},
    ],
}
REQUESTS = {"messages": CLAUDE, "responses": CODEX}


def post(front, route, body, send=None):
    status, reply = front.gateway.handle(f"/v1/{route}", json.dumps(body).encode(), send)
    return status, reply if body.get("stream") and status == 200 else json.loads(reply)


def changed(body, old, new):
    assert old in json.dumps(body)
    return json.loads(json.dumps(body).replace(old, new))


@pytest.mark.parametrize("protocol", REQUESTS)
def test_a_request_passes_through_as_it_is_but_for_the_model_and_the_price(connect, protocol):
    front, more = connect(protocol), {"model": "larger", "service_tier": "priority", "inference_geo": "us"}
    assert post(front, f"{protocol}?beta=true&anthropic-beta=one-2025, two", REQUESTS[protocol] | more)[0] == 200
    [request] = front.server.requests
    assert request.native == REQUESTS[protocol] | {"model": "standin"}
    assert request.headers["anthropic-beta"] == "one-2025,two"
    assert len(front.gateway.warnings) == 2


@pytest.mark.parametrize(("params", "sent"), [({}, "2026-10-21"), ({"temperature": 0}, "2023-06-01")])
def test_anthropics_version_passes_through_unless_it_would_refuse_the_temperature(connect, params, sent):
    front = connect("messages", params=params)
    post(front, "messages?anthropic-version=2026-10-21", {"messages": ASK, "max_tokens": 9})
    assert front.server.requests[0].headers["anthropic-version"] == sent


@pytest.mark.parametrize(
    ("protocol", "given", "field", "sent"),
    [
        ("responses", {"reasoning": None}, "reasoning", {"effort": "low"}),
        ("responses", {"reasoning": {"summary": "auto"}}, "reasoning", {"effort": "low", "summary": "auto"}),
        ("responses", {}, "reasoning", CODEX["reasoning"]),
        ("messages", {}, "output_config", None),
    ],
)
def test_params_fill_in_just_what_a_request_that_passes_through_leaves_open(connect, protocol, given, field, sent):
    front = connect(protocol, params={"reasoning_effort": "low"})
    post(front, protocol, REQUESTS[protocol] | given)
    assert front.server.requests[0].native.get(field) == sent


@pytest.mark.parametrize(
    ("protocol", "old", "new", "replays"),
    [
        ("messages", "session 1", "session 2", True),
        ("messages", "cch=1", "cch=2", True),
        ("messages", "Be brief.", "Be terse.", False),
        ("messages", "2000", "2001", False),
        ("messages", "sealed", "other", False),
        ("messages", '["read"]', '["bash"]', False),
        ("responses", "session 1", "session 2", True),
        ("responses", "msg_1", "msg_2", True),
        ("responses", "Rules", "Laws", False),
        ("responses", "developer", "system", False),
        ("responses", "commentary", "final_answer", False),
        ("responses", '"auto"', '"detailed"', False),
    ],
)
def test_replay_ignores_labels_and_sees_what_the_chat_form_lacks(connect, protocol, old, new, replays):
    front = connect(protocol)
    post(front, protocol, REQUESTS[protocol])
    front.new_trial()
    post(front, protocol, changed(REQUESTS[protocol], old, new))
    assert [call.replayed for call in front.gateway.calls] == [replays]


def test_a_stream_passes_through_whole_and_replays_the_same_message(connect):
    cited = {"type": "char_location", "cited_text": "x"}
    blocks = [
        ({"type": "thinking", "thinking": ""}, [{"thinking": "H"}, {"thinking": "m"}, {"signature": "s"}]),
        ({"type": "redacted_thinking", "data": "sealed"}, []),
        ({"type": "text", "text": ""}, [{"citation": cited}, {"text": "So"}]),
        (
            {"type": "tool_use", "id": "a", "name": "read", "input": {}},
            [{"partial_json": '{"p'}, {"partial_json": '":1}'}],
        ),
    ]
    events = [{"type": "message_start", "message": {"id": "m", "model": "standin", "usage": {"input_tokens": 3}}}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}}
    events += [ending, {"type": "message_stop"}]
    front, parts = connect("messages", lambda request: Raw(200, map(streams.event, events))), []
    parts.append(post(front, "messages", CLAUDE | {"stream": True}, parts.append)[1])
    assert list(streams.parse(parts)) == events
    front.new_trial()
    assert post(front, "messages", CLAUDE)[1]["content"] == [
        {"type": "thinking", "thinking": "Hm", "signature": "s"},
        blocks[1][0],
        {"type": "text", "text": "So", "citations": [cited]},
        blocks[3][0] | {"input": {"p": 1}},
    ]
    assert [(call.replayed, call.cost.tokens) for call in front.gateway.calls] == [(True, 12)]


SCREEN = {"type": "computer_screenshot", "image_url": "data:image/png;base64,AA=="}
RAN = [{"stdout": "fine", "stderr": "", "outcome": {"type": "exit", "exit_code": 3}}]
FOUND = [{"type": "function", "name": "found"}]


def test_replay_sees_which_stream_a_command_wrote_to(connect):
    front, call = connect("responses"), {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}}
    for result in (RAN[0], RAN[0] | {"stdout": "", "stderr": "fine"}):
        front.new_trial()
        post(
            front,
            "responses",
            {"input": [*ASK, call, {"type": "shell_call_output", "call_id": "a", "output": [result]}]},
        )
    assert len(front.server.requests) == 2


@pytest.mark.parametrize(
    ("protocol", "path", "name", "is_same"),
    [
        ("messages", "", "standin-20260101", True),
        ("chat", "?api-version=preview", "gpt-2026-01-01", True),
        ("messages", "", "another", False),
    ],
)
def test_a_reply_that_only_echoed_the_name_does_not_pin_the_model(run, protocol, path, name, is_same):
    def ask(served):
        server.answer = lambda request: (
            answer(replace(request, body=request.body | {"stream": False})) | {"model": served}
        )
        gateway = Gateway(executor, SandboxConfig(), served, 0)
        return gateway.handle("/v1/chat/completions", json.dumps({"messages": ASK}).encode(), None)[0]

    server = fake_server(protocol)
    answer = server.answer
    with contextlib.closing(server), open_executor(run, base_url=server.url + path, protocol=protocol) as executor:
        assert ask("standin") == 200
        if is_same:
            assert ask(name) == 200
        with pytest.raises(Outage, match="has changed"):
            ask("standin-20270101" if is_same else name)


@pytest.mark.parametrize("server", ["chat", "messages"])
@pytest.mark.parametrize(
    ("tool", "name", "arguments", "item", "result", "shown"),
    [
        (PATCH, "patch", {"input": "X\n"}, {"type": "custom_tool_call", "input": "X\n"}, {"output": "ok"}, "ok"),
        (CODEX["tools"][1], "team__ask", {}, {"namespace": "team", "name": "ask"}, {"output": "ok"}, "ok"),
        (
            {"type": "local_shell"},
            "local_shell",
            {"command": ["ls"]},
            {"type": "local_shell_call"},
            {"output": "a"},
            "a",
        ),
        ({"type": "shell"}, "shell", {"commands": ["ls"]}, {"type": "shell_call"}, {"output": RAN}, "[exit code 3]"),
        (
            *({"type": "apply_patch"}, "apply_patch", {"type": "delete_file", "path": "a"}),
            *({"type": "apply_patch_call"}, {"status": "failed"}, "failed"),
        ),
        (
            *({"type": "computer"}, "computer", {"actions": [{"type": "wait"}]}),
            *({"type": "computer_call"}, {"output": SCREEN}, SCREEN["image_url"]),
        ),
        (
            *({"type": "tool_search", "execution": "client"}, "tool_search", {"query": "x"}),
            *({"type": "tool_search_call"}, {"type": "tool_search_output", "tools": FOUND}, '"name": "found"'),
        ),
    ],
)
def test_each_kind_of_tool_is_a_function_to_the_model(connect, server, tool, name, arguments, item, result, shown):
    front = connect(server, lambda request: tool_reply(name, arguments))
    [call] = post(front, "responses", {"input": ASK, "tools": [tool]})[1]["output"]
    TypeAdapter(ResponseOutputItem).validate_python(call)
    assert call | item == call
    result = {"type": f"{call['type']}_output", "call_id": call["call_id"]} | result
    assert post(front, "responses", {"input": [*ASK, call, result], "tools": [tool]})[0] == 200
    sent = front.server.requests[-1].body
    function = sent["messages"][1]["tool_calls"][0]["function"]
    assert sent["tools"][0]["function"]["name"] == function["name"] == name
    assert json.loads(function["arguments"]).items() >= arguments.items()
    assert shown in json.dumps([sent["messages"][2:], sent["tools"][1:]])


def test_anthropics_own_tools_get_a_schema_and_a_deferred_one_waits_until_it_is_loaded(connect):
    front = connect("chat")
    editor = {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}
    body = CLAUDE | {"tools": [editor, READ | {"defer_loading": True}]}
    post(front, "messages", body)
    post(front, "messages", changed(body, '"no"', '[{"type": "tool_reference", "tool_name": "read"}]'))
    before, after = ([tool["function"] for tool in request.body["tools"]] for request in front.server.requests)
    assert "old_str" in before[0]["parameters"]["properties"]
    assert [tool["name"] for tool in (*before, *after)] == [editor["name"], editor["name"], "read"]


def test_a_translation_has_one_system_message_and_no_user_message_after_a_user_or_a_tool(connect):
    front, note = connect("chat"), {"role": "system", "content": "Note"}
    post(front, "messages", CLAUDE | {"messages": [*ASK, note, *CLAUDE["messages"][1:], note]})
    assert [(each["role"], each["content"]) for each in front.server.requests[0].body["messages"]] == [
        ("system", "Be brief."),
        ("user", "Go\n\nNote"),
        ("assistant", ""),
        ("tool", "Error:\n\nno\n\nNote"),
    ]


def test_broken_arguments_reach_the_agent_as_a_call_that_it_can_refuse(connect):
    call = {"function": {"name": "read", "arguments": '{"path": '}}
    front = connect("chat", lambda request: chat_reply(None, tool_calls=[call]))
    [block] = post(front, "messages", CLAUDE)[1]["content"]
    assert block["id"] and block["input"] == {"unparsed_arguments": '{"path": '}


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("reasoning_effort", '"llama" does not support thinking'),
        ("max_tokens", "max_tokens is too large: 128000. This model supports at most 16384 completion tokens"),
        ("max_tokens", "This model's maximum context length is 32768 tokens. You requested 128000 output tokens"),
    ],
)
def test_a_setting_that_was_meant_for_another_model_is_left_out_if_it_is_refused(connect, field, message):
    def script(request):
        return error(400, message) if request.body.get(field, 0) not in (0, 16) else "Hi"

    assert post(connect("chat", script), "messages", CLAUDE | {"max_tokens": 128_000})[0] == 200


def test_the_users_own_limit_on_a_reply_is_never_left_out(connect):
    front = connect("chat", lambda request: error(400, "over the maximum context length"), max_tokens=20_000)
    assert post(front, "messages", CLAUDE | {"max_tokens": 128_000})[0] == 400
    assert [request.body["max_tokens"] for request in front.server.requests] == [20_000]


LINK = {"type": "image", "source": {"type": "url", "url": "http://example.invalid/a.png"}}
FETCH = {"type": "input_file", "file_url": "http://example.invalid/a.pdf"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.mark.parametrize("passes_through", [False, True])
@pytest.mark.parametrize(
    ("route", "fields", "name"),
    [
        ("messages", {"tools": [SEARCH]}, "web_search_20250305"),
        ("messages", {"tools": [READ, {"type": "code_execution_20250825"}]}, "code_execution_20250825"),
        ("messages", {"mcp_servers": [{"name": "a"}]}, "mcp_servers"),
        ("messages", {"messages": [{"role": "user", "content": [LINK]}]}, "no network"),
        (
            "messages",
            {"messages": [{"role": "user", "content": [{"type": "tool_addition", "tool": SEARCH}]}]},
            "web_search",
        ),
        ("responses", {"tools": [PATCH, {"type": "mcp"}]}, "mcp"),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "shell"),
        ("responses", {"input": [{"type": "additional_tools", "tools": [{"type": "file_search"}]}]}, "file_search"),
        ("responses", {"input": [{"role": "user", "content": [FETCH]}]}, "no network"),
        ("responses", {"conversation": "conv_1"}, "conversation"),
        ("responses/compact", {}, "/v1/responses/compact"),
        ("messages/batches", {}, "/v1/messages/batches"),
    ],
)
def test_what_cannot_be_served_is_named_and_reaches_no_server(connect, passes_through, route, fields, name):
    protocol = route.partition("/")[0]
    front = connect(protocol if passes_through else "chat")
    status, reply = post(front, route, REQUESTS[protocol] | fields)
    assert status == (404 if "/" in route else 400)
    assert name in reply["error"]["message"] == front.gateway.unsupported
    assert reply.get("type") == ("error" if protocol == "messages" else None)
    assert front.server.requests == []


def test_a_web_search_that_is_only_on_offer_is_dropped_with_a_warning(connect):
    front = connect("responses")
    assert post(front, "responses", CODEX | {"tools": [PATCH, {"type": "web_search"}]})[0] == 200
    assert front.server.requests[0].native["tools"] == [PATCH]
    assert "`web_search` was dropped" in "".join(front.gateway.warnings)


def test_an_item_that_only_its_own_protocol_knows_passes_through_or_is_named(connect):
    body = {"input": [{"type": "compaction", "encrypted_content": "sealed"}, *ASK]}
    assert post(connect("responses"), "responses", body)[0] == 200
    nested = {"input": [{"type": "program_output", "result": [FETCH]}]}
    assert "no network" in post(connect("responses"), "responses", nested)[1]["error"]["message"]
    assert "`compaction` cannot be translated" in post(connect("chat"), "responses", body)[1]["error"]["message"]


def test_probes_and_telemetry_are_no_fault(connect):
    gateway = connect("chat").gateway
    requests = ("/api/hello", b""), ("/v1/traces/ingest", b"{}"), ("/v1/responses", b"")
    assert [gateway.handle(path, body, None)[0] for path, body in requests] == [404, 404, 426]
    assert (gateway.unsupported, gateway.warnings, gateway.calls_started) == ("", set(), 0)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
        yield value, key
        yield from places(value[key])


@settings(max_examples=400, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(list(REQUESTS)), st.booleans(), st.data())
def test_a_damaged_request_is_served_or_refused_and_never_crashes_the_host(protocol, passes_through, data):
    body = copy.deepcopy(REQUESTS[protocol])
    holder, key = data.draw(st.sampled_from(list(places(body))))
    holder[key] = data.draw(
        st.sampled_from([None, 7, True, "", "text", "evo2.!", [], {}, [7], [{}], {"type": 7}, "gone"])
    )
    if holder[key] == "gone":
        del holder[key]
    try:
        call = CALL_ROUTES[f"/{protocol}"](body, CallContext(), passes_through)
        with translating():
            call.fingerprint(call.native) if passes_through else None
            [each().write_request(call.chat) for each in SERVER_PROTOCOLS.values()]
    except RequestRejected:
        return
    assert call.end_stream(tool_reply("patch", {"input": "X"}, "Hi", reasoning="Hm"))


OLD_ROUTE = """
import os, urllib.request
try: urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/completions", b"{}")
except OSError: pass
"""


def test_a_seed_harness_that_ends_on_an_unserved_route_fails_doctor_and_gets_no_score(toy):
    toy.harness(OLD_ROUTE)
    [failed] = [check for check in evo2.check_campaign(toy.campaign()).checks if not check.ok]
    assert (failed.name, "the route /v1/completions is not served" in failed.detail) == ("harness", True)
    toy.harness(AGENT.replace("code = reply", f"code = exec({OLD_ROUTE!r}) or '' if 'add_1' in reply else reply"))
    toy.server.script = solution
    with pytest.raises(evo2.BadInput, match=r"no score on .*/v1/completions is not served"):
        toy.eval()
    assert {trial.score for trial in evo2.read_run(toy.out).trials} <= {1, None}


def test_a_seed_harness_that_carries_on_without_the_route_is_scored_only_if_it_lost_nothing(toy):
    toy.harness(OLD_ROUTE + AGENT)
    toy.server.script = lambda request: solution(request) if "add_1" not in str(request.body) else "No idea"
    assert "/v1/completions is not served" in "".join(evo2.check_campaign(toy.campaign()).warnings)
    with pytest.raises(evo2.BadInput, match=r"no score on .*/v1/completions is not served"):
        toy.eval()
    assert {trial.score for trial in evo2.read_run(toy.out).trials} == {1, None}


@pytest.mark.parametrize(
    ("path", "body", "is_kept"),
    [
        ("/v1/embeddings", {"input": "x"}, True),
        ("/v1/responses/compact", CODEX, True),
        ("/v1/responses/resp_1", None, True),
        ("/v1/responses", {"input": [{"type": "compaction"}]}, True),
        ("/v1/messages", CLAUDE | {"tools": [SEARCH]}, False),
        ("/v1/responses", {"input": [{"role": "user", "content": [FETCH]}]}, False),
        ("/api/show", {"model": "standin"}, False),
    ],
)
def test_what_evo2_lacks_outlasts_a_later_call_but_the_network_and_a_probe_do_not(connect, path, body, is_kept):
    front = connect("chat")
    front.gateway.handle(path, json.dumps(body).encode() if body else b"", None)
    assert (named := front.gateway.unsupported)
    assert post(front, "messages", CLAUDE)[0] == 200
    assert front.gateway.unsupported == (named if is_kept else "")


def test_doctor_names_a_feature_that_the_servers_protocol_lacks(toy):
    toy.harness(AGENT.replace("}])", "}], n=2)"))
    checks = evo2.check_campaign(toy.campaign("executor.protocol=messages")).checks
    assert ["has no `n`" in check.detail for check in checks if not check.ok] == [True]
    assert toy.server.requests == []
