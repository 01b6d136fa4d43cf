"""What the protocols of model servers share."""

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from evo2.core.errors import RequestRejected
from evo2.core.text import Json, single_line
from evo2.models import streams
from evo2.models.base import ModelRequest

NATIVE = "native"
"""The field of a completion that holds the server's own reply to a request that was passed through."""
UNPARSED = "unparsed_arguments"
IGNORED = {
    *("seed", "frequency_penalty", "presence_penalty", "repetition_penalty", "min_p", "logit_bias", "prediction"),
    *("logprobs", "top_logprobs", "n", "chat_template_kwargs", "continue_final_message", "add_generation_prompt"),
    *("modalities", "stream_options"),
}
"""Hints of chat requests that the other two protocols have no field for."""


class Unsupported(RequestRejected):
    """A request needs a route or a feature that Evo2 cannot serve, with this executor or with any."""

    def __init__(self, message: str, *, status: int = 400) -> None:
        super().__init__(message, status=status, code="not_found" if status == 404 else "invalid_request")


class OutsideSandbox(Unsupported):
    """A request reaches for what no sandbox has, such as the web. Doing without it is part of every task."""


@contextlib.contextmanager
def translating() -> Iterator[None]:
    """Refuse a request whose shape is wrong. A harness may send anything, so translation takes the shape on trust."""
    try:
        yield
    except KeyError as error:
        raise RequestRejected(f"the request lacks the field {single_line(str(error), 60)}") from None
    except (TypeError, AttributeError, ValueError, IndexError) as error:
        raise RequestRejected(f"the request has a value of the wrong type ({single_line(str(error), 100)})") from None


class ServerProtocol(ABC):
    """One protocol of a model server. An instance serves one model, and may learn what that model refuses."""

    route: ClassVar[str]

    @abstractmethod
    def write_request(self, chat: Json) -> Json:
        """Translate a chat request. Raises Unsupported if this protocol cannot express it."""

    @abstractmethod
    def read_reply(self, reply: Json, request: ModelRequest) -> Json:
        """Translate a whole reply into a chat completion."""

    @abstractmethod
    def read_stream(self, events: Iterable[Json], request: ModelRequest) -> Iterator[Json]:
        """Translate a stream into chat chunks. A chunk with `error` ends it, and one with no finish reason is cut."""

    def write_settings(self, chat: Json) -> Json:
        """Translate the fields of a chat request other than its messages and tools."""
        return chat

    def finish_request(self, body: Json, stream: bool) -> Json:
        """Add what every request needs, whether it was translated or is passed through."""
        return body | ({"stream": True} if stream else {})

    def can_stream(self, request: ModelRequest) -> bool:
        """Whether the reply may be handed on in parts."""
        return True

    def adapt(self, sent: Json, refusal: str) -> bool:
        """Learn from a refusal, and say whether the request will be written differently next time."""
        return False


class TranslatedProtocol(ServerProtocol):
    """A protocol other than chat. Text streams as it comes, and the rest follows in the last chunks."""

    @abstractmethod
    def _to_completion(self, reply: Json, chat: Json) -> Json:
        """Translate a whole reply to the request `chat`."""

    @abstractmethod
    def _read_event(self, event: Json, reply: Json) -> tuple[Json, bool]:
        """Add an event to the `reply` so far. Return the fields of a chat chunk, and whether the reply is whole."""

    def read_reply(self, reply: Json, request: ModelRequest) -> Json:
        return self._to_completion(reply, request.body) | ({NATIVE: reply} if request.native else {})

    def read_stream(self, events: Iterable[Json], request: ModelRequest) -> Iterator[Json]:
        reply, sent = Json(), {"content": "", "reasoning_content": ""}
        for event in events:
            fields, is_whole = self._read_event(event, reply)
            if is_whole:
                completion = self.read_reply(reply, request)
                message = completion["choices"][0]["message"]
                message |= {name: (message.get(name) or "").removeprefix(sent[name]) for name in sent if sent[name]}
                del message["role"]  # the first chunk had it, and OpenAI's client would join the two
                yield from streams.disassemble(completion)
                yield streams.usage_chunk(completion) | pick(completion, NATIVE)
                return
            delta = fields.pop("delta", {})
            sent = {name: text + delta.get(name, "") for name, text in sent.items()}
            head = {"id": reply.get("id"), "created": 0, "model": reply.get("model")}
            yield streams.chunk(head, [{"index": 0, "delta": delta}]) | fields | {streams.EVENT: event}


def present(**fields: Any) -> Json:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def pick(source: Json, *names: str) -> Json:
    """The named fields that `source` has, and that are not None."""
    return {name: source[name] for name in names if source.get(name) is not None}


def as_parts(content: Any) -> list[Json]:
    """A message's content as a list of parts."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or [])


def function_call(call_id: str, name: str, arguments: str | Json) -> Json:
    """A tool call of a chat message."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def parse_arguments(arguments: object) -> Json:
    """A call's arguments as an object. Broken ones are kept as text, so that the agent can tell the model."""
    with contextlib.suppress(ValueError, RecursionError):
        parsed = json.loads(arguments or "{}", parse_constant=int) if isinstance(arguments, str) else arguments or {}
        if isinstance(parsed, dict):
            return parsed
    return {UNPARSED: str(arguments)}


def check_translatable(chat: Json, protocol: str) -> None:
    """Raise Unsupported if a chat request needs something that only the chat protocol has."""
    needs = [*(["n"] if (chat.get("n") or 1) != 1 else []), *pick(chat, "functions", "function_call", "audio")]
    if needs:
        raise Unsupported(f"the {protocol} protocol has no `{needs[0]}`; set the model's `protocol` to chat")
