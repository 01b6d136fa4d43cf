"""A transformers model in this process, behind the same requests as a server."""

import json
import re
import threading
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field, ValidationError

from evo2.core.adapters import Adapter
from evo2.core.errors import BadInput, RequestRejected
from evo2.core.text import Json
from evo2.models.base import AdapterLoader, ModelProvider, ModelRequest, ProviderSetup, completion

if TYPE_CHECKING:
    from evo2.models.providers.local.engine import InferenceEngine

DEFAULT_MAX_TOKENS = 2048

_loading = threading.Lock()
_engines: dict[str, tuple["InferenceEngine", set[object]]] = {}
"""The loaded models and their users. An executor and an evolver of the same name share weights and batches."""


class SamplingSettings(BaseModel):
    """The request fields that have an effect in process. With no temperature, decoding is greedy."""

    messages: list[Json]
    tools: list[Json] | None = None
    max_tokens: int = Field(DEFAULT_MAX_TOKENS, ge=1)
    temperature: float = Field(0, ge=0, le=100)
    top_p: float = Field(1, gt=0, le=1)
    top_k: int = 0
    n: int = Field(1, ge=1)
    stop: list[str] | str = []
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, bool | int | str] = {}
    reasoning_effort: str | None = None
    return_token_ids: bool = False

    @classmethod
    def ignored(cls, body: Json) -> list[str]:
        """The fields of a request that are ignored here, but would have changed a server's reply."""
        usual = {
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "repetition_penalty": 1,
            "add_generation_prompt": True,
        }
        known = {*cls.model_fields, "seed"}
        return [name for name, value in body.items() if value and name not in known and value != usual.get(name)]

    @classmethod
    def read(cls, body: Json) -> "SamplingSettings":
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            raise RequestRejected(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None


class LocalModel(ModelProvider):
    """The model loads on first use, so a run that only replays never imports torch."""

    def __init__(self, setup: ProviderSetup) -> None:
        self._model, self._name = str(setup.config.model), setup.section

    def complete(self, request: ModelRequest) -> Json:
        settings = SamplingSettings.read(request.body)
        prompt, samples = self._engine().generate(settings, request)
        answers = [_message(sample.text, sample.finish_reason, bool(settings.tools)) for sample in samples]
        reply = completion(self._model, answers, len(prompt), sum(len(sample.tokens) for sample in samples))
        reply["system_fingerprint"] = self._engine().fingerprint
        if settings.return_token_ids:
            reply["prompt_token_ids"] = prompt
            for choice, sample in zip(reply["choices"], samples, strict=True):
                choice["token_ids"] = sample.tokens
        return reply

    def adapters(self) -> AdapterLoader:
        return self

    def load(self, adapter: Adapter) -> str:
        return self._engine().loras.load(adapter)

    def unload(self, name: str) -> None:
        self._engine().loras.unload(name)

    def prompt_ids(self, body: Json) -> list[int]:
        from evo2.models.providers.local.chat import load_tokenizer, prompt_ids

        try:
            return prompt_ids(load_tokenizer(self._model, f"{self._name}.model"), SamplingSettings.read(body))
        except RequestRejected as refusal:
            raise BadInput(f"{refusal}; check {self._name}.params") from None

    def context_tokens(self) -> int:
        return self._engine().context_tokens

    def check(self) -> str:
        engine = self._engine()
        return f"{self._model} in process on {engine.device}" + ("" if engine.batches else ", one request at a time")

    def close(self) -> None:
        if self._model not in _engines:
            return
        with _loading:
            engine, users = _engines[self._model]
            users.discard(self)
            if not users:
                del _engines[self._model]
                engine.close()

    def _engine(self) -> "InferenceEngine":
        with _loading:
            if self._model not in _engines:
                from evo2.models.providers.local.engine import InferenceEngine
                from evo2.models.providers.local.loading import load

                _engines[self._model] = InferenceEngine(*load(self._model, self._name)), set()
            engine, users = _engines[self._model]
            users.add(self)
            return engine


def _message(text: str, finish_reason: str, has_tools: bool) -> tuple[Json, str]:
    """Build a message and its finish reason. Tool calls have the `<tool_call>` form of Qwen and most open templates."""
    pattern = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
    try:
        found = [json.loads(call) for call in pattern.findall(text)] if has_tools else []
        functions = [{"name": call["name"], "arguments": json.dumps(call.get("arguments", {}))} for call in found]
    except (ValueError, KeyError, TypeError):
        functions = []
    if not functions:
        return {"content": text}, finish_reason
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n, function in enumerate(functions)]
    return {"content": pattern.sub("", text).strip() or None, "tool_calls": calls}, "tool_calls"
