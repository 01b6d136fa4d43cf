"""Each protocol's official client, validating strictly, on a server of each protocol."""

import json
import threading

import anthropic
import openai
import pytest

from evo2.core.records import Trace
from evo2.models import streams
from evo2.sandboxes.requests import LimitPassed
from evo2.traces.timeline import timeline
from support.fake_openai import Raw, chat_reply, error
from support.fake_providers import PROTOCOLS

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
IMAGE = "data:image/png;base64,aGVsbG8="
STRICT = {"api_key": "placeholder", "max_retries": 0, "_strict_response_validation": True}


class ChatAgent:
    errors = openai

    def __init__(self, front, stream):
        self.client, self.stream = openai.OpenAI(base_url=front.url, **STRICT), stream
        content = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": IMAGE}}]
        self.history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": content}]

    def step(self, on_text=lambda: None):
        """Call the model and answer its tool calls. Returns its text, its calls and the tokens that it read."""
        tools = [{"type": "function", "function": {"name": "cat", "parameters": SCHEMA}}]
        request = {"model": "any", "messages": self.history, "tools": tools}
        if self.stream:
            usage = {"include_usage": True}
            with self.client.chat.completions.stream(**request, stream_options=usage) as events:
                [on_text() for event in events if event.type == "content.delta" and event.delta]
                reply = events.get_final_completion()
        else:
            reply = self.client.chat.completions.create(**request)
        message = reply.choices[0].message
        calls = [(call.id, json.loads(call.function.arguments)) for call in message.tool_calls or []]
        kept = message.model_dump(exclude={"tool_calls", "parsed"}, exclude_none=True)
        for call in message.tool_calls or []:
            function = {"name": call.function.name, "arguments": call.function.arguments}
            kept.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
        self.history += [kept, *({"role": "tool", "tool_call_id": id, "content": f"in {id}"} for id, _ in calls)]
        return message.content, calls, reply.usage.prompt_tokens


class MessagesAgent:
    errors = anthropic

    def __init__(self, front, stream):
        self.client, self.stream = anthropic.Anthropic(base_url=front.root, **STRICT), stream
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGVsbG8="}}
        self.history = [{"role": "user", "content": [{"type": "text", "text": "Look"}, image]}]

    def step(self, on_text=lambda: None):
        request = {"model": "any", "max_tokens": 99, "system": "Be brief.", "messages": self.history}
        request["tools"] = [{"name": "cat", "input_schema": SCHEMA}]
        if self.stream:
            with self.client.messages.stream(**request) as events:
                [on_text() for event in events if event.type == "text"]
                reply = events.get_final_message()
        else:
            reply = self.client.messages.create(**request)
        calls = [(block.id, block.input) for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        results = [{"type": "tool_result", "tool_use_id": id, "content": f"in {id}"} for id, _ in calls]
        self.history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
        return "".join(block.text for block in reply.content if block.type == "text"), calls, reply.usage.input_tokens


class ResponsesAgent:
    errors = openai

    def __init__(self, front, stream):
        self.client, self.stream = openai.OpenAI(base_url=front.url, **STRICT), stream
        content = [{"type": "input_text", "text": "Look"}, {"type": "input_image", "image_url": IMAGE}]
        self.history = [{"role": "user", "content": content}]

    def step(self, on_text=lambda: None):
        request = {"model": "any", "instructions": "Be brief.", "input": self.history, "store": False}
        request["tools"] = [{"type": "function", "name": "cat", "parameters": SCHEMA, "strict": False}]
        if self.stream:
            with self.client.responses.stream(**request) as events:
                seen = [(event, event.type == "response.output_text.delta" and on_text())[0] for event in events]
                reply = events.get_final_response()
            assert [event.sequence_number for event in seen] == list(range(len(seen)))
            assert (
                "".join(each.delta for each in seen if each.type == "response.output_text.delta") == reply.output_text
            )
            items = [event.item for event in seen if event.type == "response.output_item.done"]
        else:
            items = (reply := self.client.responses.create(**request)).output
        calls = [(item.call_id, json.loads(item.arguments)) for item in items if item.type == "function_call"]
        results = [{"type": "function_call_output", "call_id": id, "output": f"in {id}"} for id, _ in calls]
        self.history += [*(item.to_dict() for item in items), *results]
        return reply.output_text, calls, reply.usage.input_tokens


AGENTS = {"chat": ChatAgent, "messages": MessagesAgent, "responses": ResponsesAgent}
every_pair = pytest.mark.parametrize(("agent", "server"), [(a, s) for a in PROTOCOLS for s in PROTOCOLS])


def two_turns(request):
    if request.body["messages"][-1]["role"] == "tool":
        return chat_reply("Done ✓", usage=(70, 5), reasoning_content="Both are read.")
    calls = [
        {"id": name, "type": "function", "function": {"name": "cat", "arguments": json.dumps({"path": name})}}
        for name in ("a", "b")
    ]
    return chat_reply("Reading.", "tool_calls", tool_calls=calls, reasoning_content="I need the files.")


EXPECTED = [("Reading.", [("a", {"path": "a"}), ("b", {"path": "b"})], 10), ("Done ✓", [], 70)]


@every_pair
@pytest.mark.parametrize("stream", [False, True])
def test_an_episode_with_tools_an_image_and_reasoning_runs_and_replays(connect, agent, server, stream):
    front = connect(server, two_turns)
    first = AGENTS[agent](front, stream)
    assert [first.step(), first.step()] == EXPECTED
    system, user, assistant, *results = (last := front.server.requests[-1].body)["messages"]
    assert (last["model"], system["content"], user["content"][1]["image_url"]["url"]) == ("standin", "Be brief.", IMAGE)
    # The Messages and Responses servers have also checked their signatures on this.
    assert assistant["reasoning_content"] == "I need the files."
    assert [(each["tool_call_id"], each["content"]) for each in results] == [("a", "in a"), ("b", "in b")]

    turns = timeline(Trace(calls=front.gateway.calls)).turns
    assert [(turn.reply.text, turn.reply.reasoning) for turn in turns] == [
        ("Reading.", "I need the files."),
        ("Done ✓", "Both are read."),
    ]
    front.new_trial()
    again = AGENTS[agent](front, not stream)
    assert [again.step(), again.step()] == EXPECTED
    assert [call.replayed for call in front.gateway.calls] == [True, True]


@every_pair
def test_an_overflow_is_the_protocols_own_error(connect, agent, server):
    front = connect(server, lambda request: error(400, "This model's maximum context length is 8 tokens"))
    with pytest.raises(AGENTS[agent].errors.BadRequestError) as caught:
        AGENTS[agent](front, stream=False).step()
    assert ("prompt is too long" if agent == "messages" else "context_length_exceeded") in str(caught.value.body)
    with pytest.raises(AGENTS[agent].errors.APIError, match="maximum context length"):
        AGENTS[agent](front, stream=True).step()
    assert [call.response["error"]["code"] for call in front.gateway.calls] == ["context_length_exceeded"] * 2


@every_pair
def test_text_reaches_the_agent_while_the_server_is_still_writing(connect, agent, server):
    front, has_text, waits = connect(server), threading.Event(), []
    answer = front.server.answer

    def slowly(request):
        reply = answer(request)
        chunks = [*streams.disassemble(reply), streams.usage_chunk(reply)] if server == "chat" else []
        parts = [*map(streams.event, chunks), streams.DONE] if chunks else reply.body

        def stream():
            for part in parts:
                yield part
                if b'"Hi"' in part and not waits:
                    waits.append(has_text.wait(20))

        return Raw(200, stream())

    front.server.answer = slowly
    assert AGENTS[agent](front, stream=True).step(has_text.set) == ("Hi", [], 10)
    assert waits == [True]


@pytest.mark.parametrize("agent", ["messages", "responses"])
def test_reasoning_in_many_chunks_streams_and_goes_back_to_the_server(connect, agent, monkeypatch):
    monkeypatch.setattr("evo2.gateway.protocols.translated.KEEP_ALIVE_S", -1)
    signed = {"extra_content": {"google": {"thought_signature": "sealed"}}}
    call = {"index": 0, "id": "a", "type": "function", "function": {"name": "cat", "arguments": "{}"}, **signed}
    deltas = [
        {"reasoning": "One, "},
        {"reasoning": "two."},
        {"content": "Rea"},
        {"content": "d"},
        {"tool_calls": [call]},
    ]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": "stop"}]}]
    front = connect("chat", lambda request: Raw(200, map(streams.event, chunks)))
    caller = AGENTS[agent](front, stream=True)
    (text, [(first_id, _)], _), (_, [(second_id, _)], _) = caller.step(), caller.step()
    assert (text, first_id) == ("Read", "a") and second_id != first_id
    returned = front.server.requests[-1].body["messages"][2]
    assert (returned["reasoning"], returned["tool_calls"][0]["extra_content"]) == ("One, two.", signed["extra_content"])


def test_tokens_are_counted_with_no_call(connect):
    front = connect("chat")
    claude, gpt = anthropic.Anthropic(base_url=front.root, **STRICT), openai.OpenAI(base_url=front.url, **STRICT)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 900_000}}
    short, long, with_image = (
        claude.messages.count_tokens(model="any", messages=[{"role": "user", "content": content}]).input_tokens
        for content in ("word", "word " * 1000, [image])
    )
    assert short < 30 and 1000 < long < 2000 and 1000 < with_image < 2000
    assert gpt.responses.input_tokens.count(model="any", input="word " * 1000).input_tokens == long
    assert (front.server.requests, front.gateway.calls_started) == ([], 0)


def test_both_clients_read_the_list_of_models(connect):
    gateway = connect("chat").gateway
    listed, one = (json.loads(gateway.handle(path, b"", None)[1]) for path in ("/v1/models", "/v1/models/opus"))
    for entry in (*listed["data"], one):
        assert (
            anthropic.types.ModelInfo.model_validate(entry).id
            == openai.types.Model.model_validate(entry).id
            == "standin"
        )


@pytest.mark.parametrize("server", PROTOCOLS)
def test_a_reply_that_is_cut_off_says_so(connect, server):
    front = connect(server, lambda request: chat_reply("Half", "length"))
    claude, gpt = anthropic.Anthropic(base_url=front.root, **STRICT), openai.OpenAI(base_url=front.url, **STRICT)
    messages = [{"role": "user", "content": "Go"}]
    assert claude.messages.create(model="any", max_tokens=5, messages=messages).stop_reason == "max_tokens"
    assert gpt.chat.completions.create(model="any", messages=messages).choices[0].finish_reason == "length"
    *_, last = gpt.responses.create(model="any", input="Go", stream=True)
    assert (last.type, last.response.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")


@pytest.mark.parametrize("server", ["chat", "responses"])
def test_a_response_can_be_named_by_its_id_within_its_trial(connect, server):
    front = connect(server, lambda request: f"{len(request.body['messages'])} so far")
    client = openai.OpenAI(base_url=front.url, **STRICT)
    first = client.responses.create(model="any", input="One", instructions="Not carried over.")
    second = client.responses.create(model="any", input="Two", previous_response_id=first.id)
    client.responses.create(model="any", input=[{"id": second.output[0].id}, {"role": "user", "content": "Three"}])
    texts = [[each["content"] for each in request.body["messages"]] for request in front.server.requests[1:]]
    assert texts == [["One", "2 so far", "Two"], ["3 so far", "Three"]]
    front.new_trial()
    with pytest.raises(openai.BadRequestError, match="has stored no response"):
        client.responses.create(model="any", input="Two", previous_response_id=first.id)


@pytest.mark.parametrize("protocol", ["messages", "responses"])
def test_the_limits_hold_for_a_request_that_passes_through(connect, protocol):
    front = connect(protocol, max_tokens=50)
    front.new_trial(max_calls=1)
    AGENTS[protocol](front, stream=False).step()
    assert front.server.requests[0].body["max_tokens"] == 50
    with pytest.raises(LimitPassed):
        front.gateway.handle(f"/v1/{protocol}", json.dumps(front.requests[0].body).encode(), None)
