"""What a chat template is given for a request. This follows vLLM, so that training sees the prompt that is served."""

import json

from evo2.core.text import Json
from evo2.models.base import content_text

PROMPT_SETTINGS = ("chat_template_kwargs", "reasoning_effort")
"""The settings of a request that change its prompt."""


def template_variables(body: Json) -> Json:
    """Return the request's `chat_template_kwargs`, with the variables that its `reasoning_effort` sets."""
    variables = dict(body.get("chat_template_kwargs") or {})
    if effort := body.get("reasoning_effort"):
        return {"enable_thinking": effort != "none", **variables, "reasoning_effort": effort}
    return variables


def template_tool(tool: Json) -> Json:
    """Return a tool with a server's fields in a server's order, since a template prints it as JSON."""
    function = tool["function"]
    fields = {name: function.get(name) for name in ("name", "description", "parameters")}
    strict = {} if function.get("strict") is None else {"strict": function["strict"]}
    return {"type": "function", "function": fields | strict}


def template_message(message: Json, *, takes_parts: bool) -> Json:
    """Return a message with its reasoning under both names in use, and each tool call's arguments as an object.

    A list of texts is joined, unless the template `takes_parts`.
    """
    content, result = message.get("content"), {key: value for key, value in message.items() if key != "tool_calls"}
    if not isinstance(content, list):
        result["content"] = content_text(content)
    elif not takes_parts or message.get("role") == "tool":
        result["content"] = "\n".join(filter(None, (content_text([part]) for part in content)))
    if reasoning := message.get("reasoning") or message.get("reasoning_content"):
        result |= {"reasoning": reasoning, "reasoning_content": reasoning}
    if calls := message.get("tool_calls"):
        result["tool_calls"] = [{**call, "function": _with_arguments(call["function"])} for call in calls]
    return result


def _with_arguments(function: Json) -> Json:
    try:
        arguments = json.loads(function["arguments"] or "{}")
    except ValueError:
        arguments = {}
    return {**function, "arguments": arguments if isinstance(arguments, dict) else {}}
