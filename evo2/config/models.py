"""The settings of a model, in any role."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from evo2.config.base import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Section
from evo2.core.registry import PluginName

BUILT_IN_PROVIDERS = ("openai", "command", "vllm", "local")
"""These are chosen by `base_url`, by `command`, by `engine` or by none, and never by `provider`."""
OWN_ENGINE_FLAGS = ("--host", "--port", "--uds", "--api-key", "--model", "--served-model-name")
"""How Evo2 reaches a server that it starts depends on these."""
AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
        raise ValueError("must be an address such as http://localhost:8000/v1")
    if parts.username or parts.password:
        raise ValueError("must not hold a password; name a variable in api_key_env")
    return url.rstrip("/")


ServerUrl = Annotated[str, AfterValidator(_check_url)]


def flag_names(words: list[str]) -> set[str]:
    """Return the words of a command line as vLLM reads its flags: with dashes, and without any `=value`."""
    return {word.partition("=")[0].replace("_", "-") for word in words}


class PriceConfig(Section):
    """Dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    """The prices of input that is read from the provider's cache, and written to it. By default both are `input`."""


class ModelConfig(Section):
    """A model on a server, behind a command, from a plug-in or in process. docs/config.md explains each key."""

    model: str | None = None
    provider: PluginName | None = None
    base_url: ServerUrl | None = None
    protocol: Literal["chat", "messages", "responses"] | None = None
    """What the server speaks. By default its address decides."""
    replicas: Annotated[list[ServerUrl], Field(max_length=1024)] = []
    """More addresses at which the same model is served."""
    api_key_env: str | None = None
    engine: Literal["vllm"] | None = None
    """The server that Evo2 starts for the model, unless `base_url` names one."""
    gpus: Annotated[PositiveInt, Field(le=64)] = 1
    engine_args: str | None = None
    """More flags for the engine, as on a command line."""
    command: str | None = None
    allow_paths: list[Path] = []
    """Paths that the command may use although they would be hidden from it. `/` hides nothing."""
    adapter: Path | None = None
    price: PriceConfig | None = None
    max_tokens: PositiveInt | None = None
    params: dict[str, JsonValue] = {}
    context_tokens: Annotated[NonNegativeInt, Field(ge=512)] | None = None
    timeout_s: Annotated[PositiveFloat, Field(le=1e6)] = 900
    retries: NonNegativeInt = 6

    @field_validator("api_key_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError("must be the name of an environment variable, not the key itself")
        return name

    @field_validator("engine_args")
    @classmethod
    def _engine_flags(cls, text: str | None) -> str | None:
        words = shlex.split(text or "")
        if words and not words[0].startswith("-"):
            raise ValueError("must be flags of `vllm serve`, such as --max-num-seqs 64")
        if "--hf-token" in flag_names(words):
            raise ValueError("must not hold a token, since settings are stored and printed; set HF_TOKEN instead")
        for flag in flag_names(words).intersection(OWN_ENGINE_FLAGS):
            raise ValueError(f"Evo2 sets {flag} itself; leave it out, or start the server yourself and give base_url")
        return text

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if not self.names_a_model:
            return self
        if self.command and self.base_url:
            raise ValueError("give `command` or `base_url`, not both")
        if self.provider == "vllm" or (self.engine and (self.command or self.provider)):
            raise ValueError("for a vLLM server that Evo2 starts, give `engine: vllm`, and no `command` or `provider`")
        if not self.engine and (self.gpus > 1 or self.engine_args):
            raise ValueError("`gpus` and `engine_args` are for a server that Evo2 starts; give `engine: vllm` too")
        if self.provider in BUILT_IN_PROVIDERS or (self.provider and self.command):
            raise ValueError("`provider` names a plug-in; for a server, a command or a local model, leave it out")
        if self.replicas and not self.base_url:
            raise ValueError("`replicas` are more addresses beside `base_url`; give that too")
        if self.protocol and (self.provider or not self.base_url):
            raise ValueError("`protocol` is what the server at `base_url` speaks; give that, and no `provider`")
        if not self.command and not self.model:
            raise ValueError("needs `model`")
        if self.command and self.adapter:
            raise ValueError("a `command` cannot take an `adapter`; give `model`")
        if self.context_tokens and (self.max_tokens or 0) >= self.context_tokens:
            raise ValueError("`max_tokens` leaves no room for a prompt in `context_tokens`; lower it")
        return self

    @property
    def names_a_model(self) -> bool:
        return True

    @property
    def provider_name(self) -> str:
        return self.provider or ("command" if self.command else "openai" if self.base_url else self.engine or "local")

    @property
    def is_server(self) -> bool:
        """Whether a server answers: the user's own, or one that Evo2 starts."""
        return bool(self.base_url or self.engine)

    @property
    def is_local(self) -> bool:
        """Whether the weights run in this process."""
        return self.provider_name == "local"

    @property
    def is_azure(self) -> bool:
        """Whether the server is Azure's, where `model` names a deployment and the key has a header of its own."""
        address = urlsplit(self.base_url or "")
        return "api-version=" in address.query or (address.hostname or "").endswith(AZURE_HOSTS)

    @property
    def protocols(self) -> tuple[str, ...]:
        """The protocols that the model takes. A request in any other is translated into the first."""
        address = urlsplit("" if self.provider else self.base_url or "")
        host, path = address.hostname or "", address.path.rstrip("/")
        if self.protocol:
            return (self.protocol,)
        if host == "api.anthropic.com" or path.endswith(("/anthropic", "/anthropic/v1")):
            return ("messages",)
        if f".{host}".endswith(".api.openai.com") or (self.is_azure and path.endswith("/openai/v1")):
            return ("chat", "responses")
        return ("chat",)

    @property
    def urls(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.base_url, *self.replicas])))


class EvolverConfig(ModelConfig):
    """A model, and the limits of its investigation for one reply. With the limits alone, the model is the executor."""

    turns: Annotated[NonNegativeInt, Field(le=500)] | None = None
    tries: NonNegativeInt = 6
    investigation_tokens: PositiveInt = 1_000_000
    harness: Annotated[str, Field(min_length=1)] | None = None

    @property
    def names_a_model(self) -> bool:
        return bool(self.model_dump(include=set(ModelConfig.model_fields), exclude_defaults=True))
