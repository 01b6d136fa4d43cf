"""Chat completions, which is the form that Evo2 itself uses."""

from collections.abc import Iterable, Iterator

from evo2.core.text import Json
from evo2.models.base import ModelRequest
from evo2.models.protocols.base import ServerProtocol


class ChatProtocol(ServerProtocol):
    """OpenAI's `/chat/completions`, and the many servers that copy it."""

    route = "chat/completions"

    def __init__(self) -> None:
        self._limit_name = "max_tokens"

    def write_request(self, chat: Json) -> Json:
        return {self._limit_name if name == "max_tokens" else name: value for name, value in chat.items()}

    def finish_request(self, body: Json, stream: bool) -> Json:
        return body | ({"stream": True, "stream_options": {"include_usage": True}} if stream else {})

    def read_reply(self, reply: Json, request: ModelRequest) -> Json:
        return reply

    def read_stream(self, events: Iterable[Json], request: ModelRequest) -> Iterator[Json]:
        return iter(events)

    def adapt(self, sent: Json, refusal: str) -> bool:
        if wants_new_name := "max_tokens" in sent and "max_completion_tokens" in refusal and "support" in refusal:
            self._limit_name = "max_completion_tokens"
        return wants_new_name
