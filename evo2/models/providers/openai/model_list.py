"""What a server's list of models says of the one that the config names."""

import datetime
import re

from evo2.core.errors import BadInput
from evo2.core.text import Json, suggest


def find_entry(listed: dict[str, Json], model: str) -> Json | None:
    """Find a model in the list. Ollama adds `:latest` to a name, Gemini adds `models/`, and Anthropic adds a date."""
    spelling = re.compile(rf"(models/)?{re.escape(model.removesuffix('-latest'))}(:latest|-latest|-\d{{8}})?")
    return listed.get(model) or next((entry for name, entry in listed.items() if spelling.fullmatch(name)), None)


def context_size(entry: Json) -> int | None:
    """The size of the context, in the field that vLLM, OpenRouter, Groq, Mistral or Anthropic uses."""
    names = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")
    return next((size for name in names if type(size := entry.get(name)) is int and size > 0), None)


def describe(listed: dict[str, Json], model: str, url: str, section: str) -> str:
    """Describe the model in a line. Raises BadInput if the server does not offer the model."""
    if not listed:
        return f"{model} at {url} (it lists no models, so the name is unchecked)"
    if not (entry := find_entry(listed, model)):
        raise BadInput(f"{url} does not list {section}.model '{model}'; {suggest(model, listed)}")
    if not (end := re.match(r"\d{4}-\d\d-\d\d", str(entry.get("shutdown_date") or entry.get("retires_at")))):
        return f"{model} at {url}"
    if end[0] < datetime.datetime.now(datetime.UTC).date().isoformat():
        raise BadInput(f"{url} shut {model} down on {end[0]}; choose another {section}.model")
    return f"{model} at {url} (it shuts down on {end[0]})"
