"""The request that goes to the executor: the config's `params`, the harness's allowed fields, and a bounded reply."""

from collections.abc import Callable

from evo2.config.models import ModelConfig
from evo2.core.errors import RequestRejected
from evo2.core.text import Json, single_line
from evo2.gateway.protocols.base import AgentCall
from evo2.gateway.request_fields import dropped_field_warning, select_fields
from evo2.gateway.routes import Route
from evo2.models.base import NativeRequest
from evo2.models.protocols import SERVER_PROTOCOLS
from evo2.models.protocols.base import pick, translating
from evo2.models.providers.local import SamplingSettings
from evo2.models.replay import CachedModel

MAX_SAMPLES = 16
SETTING_GROUPS = ("reasoning", "text", "output_config")
"""Each holds several settings, so `params` may give one and the agent another."""


def build_request(
    agent: AgentCall, route: Route, executor: CachedModel, max_tokens: int, warn: Callable[[str], None]
) -> tuple[Json, NativeRequest | None]:
    """Return the chat request, and the agent's own if it passes through. Raises RequestRejected."""
    config, received = executor.config, agent.chat | route.url_settings
    fields, reserved = select_fields(received, is_chat=config.protocols[0] == "chat")
    for name in reserved:
        if name not in config.params:
            warn(dropped_field_warning(name))
    request = {**config.params, **fields}
    for name in SamplingSettings.ignored(request) if config.is_local else []:
        warn(f"a model in process ignores the request field `{single_line(name, 60)}`; use a server, such as vLLM")
    wanted = received.get("max_completion_tokens") or received.get("max_tokens") or request.get("max_tokens")
    if wanted is not None and (type(wanted) is not int or wanted < 1):
        raise RequestRejected("max_tokens must be a whole number above 0")
    if limits := [limit for limit in (wanted, config.max_tokens) if limit]:
        request["max_tokens"] = min(*limits, max_tokens)
    if request.get("n", 1) not in range(1, MAX_SAMPLES + 1):
        raise RequestRejected(f"n must be from 1 to {MAX_SAMPLES}")
    request |= executor.forced
    if agent.native is None:
        return request, None
    with translating():
        server = SERVER_PROTOCOLS[agent.protocol]()
        forced = server.write_settings(route.url_settings | executor.forced | pick(request, "max_tokens"))
        defaults = server.write_settings({name: config.params[name] for name in config.params.keys() - agent.chat})
        groups = {name: defaults[name] | agent.native.get(name, {}) for name in defaults.keys() & SETTING_GROUPS}
        native, headers = defaults | agent.native | groups | forced, dict(route.headers)
        if pick(native, "temperature", "top_p", "top_k"):
            headers.pop("anthropic-version", None)  # the later versions refuse these, and ours takes them
        request["passthrough"] = agent.fingerprint(native | {"headers": headers})
    return request, NativeRequest(agent.protocol, native, headers)


def check_sendable(request: Json, config: ModelConfig) -> None:
    """Raise RequestRejected if the server's protocol cannot express a chat request. This makes no call."""
    with translating():
        SERVER_PROTOCOLS[config.protocols[0]]().write_request(request)


def optional_fields(agent: AgentCall, route: Route, executor: CachedModel) -> list[str]:
    """The fields that Evo2 added or translated, which may be left out if the server refuses them."""
    config = executor.config
    users_own = {*executor.forced, *(["max_tokens"] if config.max_tokens or "max_tokens" in config.params else [])}
    return sorted({*route.url_settings, *agent.optional} - users_own)
