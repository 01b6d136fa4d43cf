"""The gateway's addresses."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote

from evo2.core.errors import RequestRejected
from evo2.core.text import Json, single_line
from evo2.gateway.protocols.base import AgentCall
from evo2.gateway.protocols.messages import MessagesCall
from evo2.models.protocols.base import OutsideSandbox, Unsupported

TEMPERATURE_PREFIX = re.compile(r"/temperature/(\d(?:\.\d{1,20})?)(?=/)")
"""A base address that sets the temperature, so that a wrapper can draw samples from an agent that it cannot change."""
FEATURE_HEADERS = ("anthropic-beta", "anthropic-version", "x-openai-internal-codex-responses-lite")
"""These change how a server reads a request, so they pass through with it."""
TELEMETRY = ("/traces", "/logs", "/metrics")
SERVED = "/v1/chat/completions, /v1/responses, /v1/messages, their token counts, /v1/embeddings and /v1/models"


@dataclass(frozen=True)
class Route:
    """What a request's path says."""

    path: str
    name: str
    """The path without its prefixes, such as `/messages`."""
    url_settings: Json
    """Chat fields that the address sets, in place of the request's own."""
    headers: dict[str, str]
    """Those of the request's `FEATURE_HEADERS` that it has. The guest puts them in the query."""

    @classmethod
    def parse(cls, target: str) -> "Route":
        """Read a path with its query."""
        prefix = TEMPERATURE_PREFIX.match(target)
        path, _, query = target[prefix.end() if prefix else 0 :].partition("?")
        given = {name: ",".join(values) for name, values in parse_qs(query).items() if name in FEATURE_HEADERS}
        headers = {name: ",".join(re.findall(r"[a-z0-9_.-]+", value)) for name, value in given.items()}
        settings = {"temperature": float(prefix[1])} if prefix else {}
        return cls(path, path.rstrip("/").removeprefix("/v1"), settings, headers)

    @property
    def protocol(self) -> type[AgentCall]:
        """The protocol whose form an error takes."""
        return MessagesCall if self.name.startswith("/messages") else AgentCall

    def list_models(self, names: list[str]) -> Json:
        """The models, with the fields that OpenAI's clients and Anthropic's need. Any name is the executor's."""
        if asked := unquote(self.name.removeprefix("/models").lstrip("/")):
            return _model(asked if asked in names else names[0])
        pages = {"has_more": False, "first_id": names[0], "last_id": names[-1]}
        return {"object": "list", "data": list(map(_model, names)), **pages}

    def not_found(self, has_body: bool, is_first: bool) -> RequestRejected:
        """The refusal of an unknown route. Agents also probe their server and post telemetry, and need neither."""
        message = f"the route {single_line(self.path, 100)} is not served; the gateway has {SERVED}"
        is_call = (has_body or self.name.startswith("/responses/")) and not self.name.startswith(TELEMETRY)
        if is_call and self.path.startswith("/v1"):
            return Unsupported(message, status=404)
        if is_call and is_first:  # another API, such as Ollama's, which the agent may only be trying
            return OutsideSandbox(message, status=404)
        return RequestRejected(message, status=404, code="not_found")


def _model(name: str) -> Json:
    anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
    return {"id": name, "object": "model", "created": 0, "owned_by": "evo2", **anthropic}
