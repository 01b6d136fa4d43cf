"""From a chat request to tokens. Serving and training both come here, so their prompts are the same."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import huggingface_hub
import jinja2
import transformers

from evo2.core.errors import BadInput, RequestRejected, one_line
from evo2.core.text import Json, valid_utf8
from evo2.models.chat_templates import template_message, template_tool, template_variables
from evo2.models.providers.local import SamplingSettings


@contextlib.contextmanager
def loading(model: str, key: str) -> Iterator[None]:
    """Silence the libraries while a model loads, and turn a failure into BadInput. `key` is the model's config key."""
    library: Any = transformers
    library.logging.set_verbosity_error()
    huggingface_hub.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        library.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # noqa: BLE001 - each file format's reader has errors of its own
        section = key.rpartition(".")[0]
        fix = "set train.model to its weights" if section == "train" else f"give {section}.base_url if a server has it"
        raise BadInput(
            f"cannot load {key} '{model}' in process ({one_line(error, 120)}); check the name, or {fix}"
        ) from None


def load_tokenizer(model: str, key: str) -> Any:
    with loading(model, key):
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    if not tokenizer.chat_template:
        raise BadInput(f"{key} '{model}' has no chat template; choose an instruction-tuned model")
    return tokenizer


def render(tokenizer: Any, settings: SamplingSettings, reply: Json | None = None) -> str:
    """Apply the chat template. The result is the prompt or, with a `reply`, the finished conversation."""
    # Any other name could be one of the library's own arguments.
    flags = {
        key: value for key, value in template_variables(vars(settings)).items() if "think" in key or "reason" in key
    }
    messages = [*settings.messages, *filter(None, [reply])]
    takes_parts = any(isinstance(message.get("content"), list) for message in messages) and _takes_parts(tokenizer)
    try:
        text = tokenizer.apply_chat_template(
            [template_message(message, takes_parts=takes_parts) for message in messages],
            tools=settings.tools and list(map(template_tool, settings.tools)),
            tokenize=False,
            add_generation_prompt=not (settings.continue_final_message or reply),
            continue_final_message=settings.continue_final_message,
            **flags,
        )
    except (jinja2.TemplateError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise RequestRejected(f"the chat template refuses these messages: {one_line(error)}") from None
    if not text:
        raise RequestRejected("the messages make an empty prompt")
    return valid_utf8(text)


def prompt_ids(tokenizer: Any, settings: SamplingSettings) -> list[int]:
    return list(tokenizer.encode(render(tokenizer, settings), add_special_tokens=False))


def _takes_parts(tokenizer: Any) -> bool:
    """Whether the template reads a list of texts itself."""
    chats = ([{"role": "user", "content": content}] for content in ("Hello.", [{"type": "text", "text": "Hello."}]))
    with contextlib.suppress(jinja2.TemplateError, TypeError):
        return len({tokenizer.apply_chat_template(chat, tokenize=False) for chat in chats}) == 1
    return False
