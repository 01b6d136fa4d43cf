"""What the gateway needs of a protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from evo2.core.errors import RequestRejected
from evo2.core.text import Json, valid_utf8


@dataclass(frozen=True)
class CallContext:
    """What a protocol knows of its trial."""

    warn: Callable[[str], None] = lambda message: None
    history: dict[str, list[Json]] = field(default_factory=dict)
    """The items that a later request of the trial may name by an id, and not repeat."""


class AgentCall(ABC):
    """One model call, in the agent's protocol. The constructor raises RequestRejected if the request is at fault."""

    protocol: ClassVar[str]
    chat: Json
    """The request as a chat request. The gateway still has to choose among its fields."""
    optional: tuple[str, ...] = ()
    """The fields of `chat` that translation added, and that may be left out if the server refuses them."""
    native: Json | None = None
    """If the executor speaks this protocol, and it is not chat: the fields to pass through."""
    recalled_bytes = 0
    """The size of what the request names by id."""

    def __init__(self, body: Json, context: CallContext, passes_through: bool = False) -> None:
        self._body, self._context, self._passes_through = body, context, passes_through
        self.is_stream = bool(body.get("stream"))
        self.has_begun = False
        """Whether a part of the stream has been sent."""
        self.id = ""
        """Names the reply and its items. Replay ignores such names when an agent sends them back."""

    @abstractmethod
    def reply(self, completion: Json) -> Json:
        """The whole reply."""

    @abstractmethod
    def relay(self, chunk: Json) -> list[bytes]:
        """The events to send for a chunk that has just come from the server."""

    @abstractmethod
    def end_stream(self, completion: Json) -> list[bytes]:
        """The events that remain once the reply is whole. For a replayed call, that is all of them."""

    @abstractmethod
    def stream_error(self, refusal: RequestRejected) -> list[bytes]:
        """The events that report a refusal, or none if it is better reported by an HTTP status."""

    @staticmethod
    def error(refusal: RequestRejected) -> Json:
        """The body of a refusal."""
        return error_body(refusal)

    def fingerprint(self, native: Json) -> str:
        """A digest of what `native` holds and `chat` does not, so that replay tells two such requests apart."""
        return ""


def error_body(refusal: RequestRejected) -> Json:
    """A refusal in OpenAI's form, which is also how a trace stores it."""
    return {"error": {"message": valid_utf8(str(refusal)), "type": "invalid_request_error", "code": refusal.code}}
