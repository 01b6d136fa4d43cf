"""Agents that speak chat completions, which needs no translation."""

from evo2.core.errors import RequestRejected
from evo2.core.text import Json
from evo2.gateway.protocols.base import AgentCall, CallContext
from evo2.gateway.request_fields import check_chat
from evo2.models import streams


class ChatCall(AgentCall):
    """A call to `/v1/chat/completions`."""

    protocol = "chat"

    def __init__(self, body: Json, context: CallContext, passes_through: bool = False) -> None:
        super().__init__(body, context)
        check_chat(body)
        self.chat = body

    def reply(self, completion: Json) -> Json:
        return completion

    def relay(self, chunk: Json) -> list[bytes]:
        self.has_begun |= bool(chunk.get("choices"))
        chunk = chunk | {"usage": None} if streams.EVENT in chunk else chunk  # so far it counts only the input
        return [streams.event(streams.without_event(chunk))] if chunk.get("choices") else []

    def end_stream(self, completion: Json) -> list[bytes]:
        chunks, options = [] if self.has_begun else streams.disassemble(completion), self._body.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            chunks.append(streams.usage_chunk(completion))
        return [*map(streams.event, chunks), streams.DONE]

    def stream_error(self, refusal: RequestRejected) -> list[bytes]:
        return [streams.event(self.error(refusal))] if self.has_begun else []
