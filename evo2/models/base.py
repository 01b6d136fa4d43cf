"""The one way to call a model: an OpenAI chat request in, a chat completion out."""

import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from evo2.config.models import ModelConfig
from evo2.core.adapters import Adapter
from evo2.core.errors import BadInput
from evo2.core.stopwatch import Stopwatch
from evo2.core.text import Json, single_line, valid_utf8
from evo2.models.reasoning import split_reasoning

CHARS_PER_TOKEN = 3
"""Low on purpose: an estimate should overstate a prompt's size."""


@dataclass(frozen=True)
class NativeRequest:
    """A request as an agent wrote it in the Messages or Responses protocol, for a server that speaks the same one."""

    protocol: str
    body: Json
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelRequest:
    """One call to a model. A simple provider needs only `body`."""

    body: Json
    """An OpenAI chat request, without `model`."""
    role: str = ""
    """`proposer`, `reflector`, `judge` or `consolidator`; empty for the executor."""
    choices: Sequence[str] = ()
    """If given, the reply should be exactly one of these."""
    seed: int = 0
    adapter: str = ""
    """A name from `AdapterLoader.load`. Only host code can set it, never a harness."""
    on_chunk: Callable[[Json], None] | None = None
    """Gets each chunk as it comes, if the provider can stream."""
    on_discarded: Callable[[Json], None] = lambda response: None
    """Call this with each response that was paid for but is not returned, to bill it. It may raise to end the call."""
    stop: threading.Event = field(default_factory=threading.Event)
    """This is set when the campaign is ending, and the provider should stop waiting."""
    server_wait: Stopwatch = field(default_factory=Stopwatch)
    """Run this while the call waits for an overloaded or failing server, so that the harness is not charged for it."""
    before_retry: Callable[[], None] = lambda: None
    """Call this before each retry. It may raise to end the call, as when the campaign's time is up."""
    optional: Sequence[str] = ()
    """The fields of the body that Evo2 added. One that the server refuses by name may be left out."""
    stream: bool = False
    """Fetch the reply as a stream, though no one reads the chunks."""
    tools_accepted: bool = False
    """The server has accepted tools in this run, so it is at fault if it now refuses even a harmless one."""
    native: NativeRequest | None = None
    """If given, this is sent in place of `body`, which is its translation."""


class AdapterLoader(Protocol):
    """LoRA adapters beside a base model, whose own weights never change."""

    def load(self, adapter: Adapter) -> str:
        """Load an adapter and return a new, unique name for it. Raises BadInput if it does not take effect."""

    def unload(self, name: str) -> None:
        """Free the adapter that `load` gave this name."""

    def prompt_ids(self, body: Json) -> list[int]:
        """Return the prompt tokens of a chat request, without loading any weights."""


@dataclass(frozen=True)
class ProviderSetup:
    """What a model provider is made from."""

    config: ModelConfig
    section: str = "executor"
    """The config key that holds `config`, for messages."""
    folder: Path = Path()
    """The folder of the campaign's file."""
    hidden_paths: Callable[[], Sequence[Path]] = tuple
    """The paths that hold tests and results. A provider that lets its model read files must hide them."""


class ModelProvider(ABC):
    """A way to reach a model. The budget, prices, replay and traces are added around it.

    A model's `provider` names a subclass or an instance. Make it cheap to construct, as a run may never call it.
    """

    def __init__(self, setup: ProviderSetup | None = None) -> None:
        self.setup = setup

    @abstractmethod
    def complete(self, request: ModelRequest) -> Json:
        """Answer the OpenAI chat request in `request.body` with a chat completion. It is called from many threads.

        Raises RequestRejected if the request is at fault, which counts against the harness that sent it. Raises Outage
        for any other failure, which never becomes a score. Retrying is the provider's own job.
        """

    def check(self) -> str:
        """Make sure, at no cost, that the model can be reached, and describe it. Raises BadInput or Outage."""
        return type(self).__name__

    def context_tokens(self) -> int | None:
        """The size of the model's context, if that can be found out at no cost."""
        return None

    def adapters(self) -> AdapterLoader:
        """Return the loader of LoRA adapters, which training needs. Raises BadInput if the provider has none."""
        raise BadInput("this model's provider takes no adapter and cannot be trained; use a local model or vLLM")

    def close(self) -> None:
        """Free what it holds. An instance that serves several roles is closed once for each."""


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str
    truncated: bool
    problem: str = ""
    """If there is no answer, its likely cause, in words for the user."""


def read_reply(completion: Json) -> Reply:
    """Separate the answer from the reasoning, wherever the server put that."""
    choice = completion["choices"][0]
    message, finish = choice["message"], choice.get("finish_reason")
    answer, inline, is_open = split_reasoning(content_text(message.get("content")))
    apart = content_text(message.get("reasoning_content") or message.get("reasoning"))
    text, reasoning = valid_utf8(answer).lstrip("\n"), valid_utf8(apart + inline).strip()
    truncated = is_open or finish in ("length", "content_filter")
    problem = "" if text.strip() else _why_empty(message, finish, bool(reasoning), is_open)
    return Reply(text, reasoning, truncated, problem)


def _why_empty(message: Json, finish: object, has_reasoning: bool, is_open: bool) -> str:
    if refusal := content_text(message.get("refusal")):
        return f"the model declined to answer: {single_line(refusal, 200)}"
    if finish == "content_filter":
        return "the server's content filter withheld the reply"
    if finish == "length":
        return "the model used all its tokens on reasoning; raise its max_tokens, or lower its reasoning effort"
    if message.get("tool_calls"):
        return "the model made a tool call and wrote no text; check that its params name no tools"
    if is_open:
        return "the model stopped inside its reasoning; check that its params hold no `stop` text"
    if has_reasoning:
        return "the whole reply came as reasoning; check that the server's reasoning parser fits the model"
    return "the server sent an empty reply; check the model's chat template, and that its params hold no `stop` text"


def content_text(content: object) -> str:
    """A message's content is text, null, or a list of parts."""
    if isinstance(content, list):
        return "".join(content_text(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def completion(model: str, answers: Sequence[tuple[Json, str]], input_tokens: int, output_tokens: int) -> Json:
    """Build a chat completion. Each answer is a message and its finish reason, as in `({"content": text}, "stop")`."""
    return {
        "id": "chatcmpl-evo2",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [
            {"index": index, "message": {"role": "assistant", **message}, "finish_reason": reason}
            for index, (message, reason) in enumerate(answers)
        ],
        "usage": {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        },
    }


def estimate_tokens(value: object) -> int:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return -(-len(text) // CHARS_PER_TOKEN)
