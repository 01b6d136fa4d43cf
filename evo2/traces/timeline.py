"""A trace as turns: what the model was sent, what it replied, and which tools were then used."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evo2.core.records import ModelCall, Trace, TraceAction
from evo2.core.text import Json
from evo2.models.base import Reply, content_text, read_reply

SHELL = "shell"
"""The tool's name for a command, in a harness that offers its model no tools."""
FAILURE = re.compile("error|exception|traceback|failed|failure|not found|invalid|timeout", re.IGNORECASE)
SDK_COMMAND = "-m evo2_sdk"


@dataclass(frozen=True)
class Message:
    role: str
    text: str
    answers: str = ""
    """The id of the tool call whose result this is."""


@dataclass(frozen=True)
class ToolUse:
    """One call of a tool."""

    name: str
    arguments: Json
    result: str
    offered: bool | None
    """Whether the tool was offered to the model, or None where there is no list of tools."""
    action: TraceAction | None
    """What the sandbox was seen to do for it."""
    counts: bool = True
    """False for a command that only carries a call to a task's tool, which is counted itself."""

    def failed(self, *, strictly: bool = False) -> bool:
        """Tell whether the call failed, by its exit status if it has one: a listing may well hold the word "error".

        Otherwise such a word in the result decides. With `strictly`, the result must begin with it.
        """
        if self.action and self.action.status is not None:
            return self.action.status != 0
        return self.offered is False or bool(FAILURE.match(self.result) if strictly else FAILURE.search(self.result))


@dataclass(frozen=True)
class Turn:
    call: ModelCall
    heard: list[Message]
    """Those of its messages that the call before did not hold."""
    reply: Reply
    words: str
    """The reply's text and its tool calls."""
    error: str
    """Why the call was refused."""
    uses: list[ToolUse]
    asides: list[TraceAction]
    """Commands and processes that stand for no tool call."""


@dataclass(frozen=True)
class Timeline:
    opening: list[ToolUse]
    """Calls to the task's tools before any call to the model."""
    opening_asides: list[TraceAction]
    turns: list[Turn]
    tools: list[Json]
    """Those offered to the model, in OpenAI's form."""

    @property
    def uses(self) -> list[ToolUse]:
        return [*self.opening, *(use for turn in self.turns for use in turn.uses)]


def timeline(trace: Trace) -> Timeline:
    calls, actions = trace.calls, defaultdict(list)
    for action in trace.actions:
        actions[min(action.after, len(calls))].append(action)
    tools = {name: tool for call in calls for name, tool in _offered(call).items()}
    is_native = bool(tools) or any(map(tool_calls, calls))
    replies = [read_reply(call.response) if "choices" in call.response else Reply("", "", False) for call in calls]
    words = [_as_text({**_message(call), "content": reply.text}) for call, reply in zip(calls, replies, strict=True)]
    turns = []
    for at, (call, heard) in enumerate(zip(calls, _new_messages(calls, words), strict=True)):
        left = actions[at + 1]
        uses = list(_native_uses(call, calls[at + 1 : at + 2], left))
        more, asides = _other_uses(left, commands_count=not is_native)
        error = "" if "choices" in call.response else str(call.response.get("error", {}).get("message") or "refused")
        turns.append(Turn(call, heard, replies[at], words[at], error, [*uses, *more], asides))
    return Timeline(*_other_uses(actions[0], commands_count=False), turns, list(tools.values()))


def messages(call: ModelCall) -> list[Message]:
    return [
        Message(str(message.get("role")), _as_text(message), str(message.get("tool_call_id") or ""))
        for message in _objects(call.request.get("messages"))
    ]


def tool_calls(call: ModelCall) -> list[Json]:
    """Return the native tool calls in the reply to this call."""
    return _tool_calls(_message(call))


def _new_messages(calls: Sequence[ModelCall], replies: Sequence[str]) -> Iterator[list[Message]]:
    known: Counter[str] = Counter()
    for call, reply in zip(calls, replies, strict=True):
        sent, new = messages(call), []
        for message in sent:
            if known[message.text.strip()] > 0:
                known[message.text.strip()] -= 1
            else:
                new.append(message)
        yield new
        known = Counter(text.strip() for text in [reply, *(message.text for message in sent)])


def _native_uses(call: ModelCall, following: Sequence[ModelCall], actions: list[TraceAction]) -> Iterator[ToolUse]:
    """Yield a use for each native tool call. The actions that are matched to one are removed from the list."""
    offered, results = _offered(call), _latest_results(following)
    has_task_call = any(action.kind == "tool" for action in actions)
    all_asked = tool_calls(call)
    ids = {str(asked.get("id") or "") for asked in all_asked}
    for asked in all_asked:
        name, arguments = str(asked["function"].get("name") or ""), _arguments(asked["function"].get("arguments"))
        action = next((each for each in actions if _is_for(each, name, arguments)), None)
        if not action and len(all_asked) == len(actions) == 1 and actions[0].kind == "command" and following:
            action = actions[0]  # a tool that makes up its own command, such as one that runs the tests
        if action:
            actions.remove(action)
        # A harness may give the calls new ids. Their results then come in the calls' order.
        told = results[str(asked.get("id") or "")] or next(
            (texts for id_, texts in results.items() if texts and id_ not in ids), []
        )
        result = told.pop(0) if told else action.result if action else ""
        is_wrapper = has_task_call and SDK_COMMAND in json.dumps(arguments)
        yield ToolUse(name, arguments, result, name in offered if offered else None, action, not is_wrapper)


def _latest_results(following: Sequence[ModelCall]) -> defaultdict[str, list[str]]:
    """Return the tool results after the last reply, by call id. Some servers give every call the same id."""
    results = defaultdict[str, list[str]](list)
    for message in (message for call in following for message in messages(call)):
        if message.role == "assistant":
            results.clear()
        elif message.role == "tool":
            results[message.answers].append(message.text)
    return results


def _is_for(action: TraceAction, name: str, arguments: Json) -> bool:
    if action.kind == "tool":
        return action.name == name
    line = action.input.strip()
    given = [value.strip() for value in arguments.values() if isinstance(value, str) and value.strip()]
    return action.kind == "command" and any(line == text or (len(line) > 1000 and line in text) for text in given)


def _other_uses(actions: Sequence[TraceAction], *, commands_count: bool) -> tuple[list[ToolUse], list[TraceAction]]:
    uses, asides, has_task_call = [], [], any(action.kind == "tool" for action in actions)
    for action in actions:
        if action.kind == "tool":
            offered = action.status != TraceAction.UNKNOWN
            uses.append(ToolUse(action.name, _arguments(action.input), action.result, offered, action))
        elif action.kind == "command" and commands_count:
            is_wrapper = has_task_call and SDK_COMMAND in action.input
            uses.append(ToolUse(SHELL, {"command": action.input}, "", None, action, not is_wrapper))
        else:
            asides.append(action)
    return uses, asides


def _objects(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _message(call: ModelCall) -> Json:
    return dict(call.response["choices"][0]["message"]) if "choices" in call.response else {}


def _tool_calls(message: Json) -> list[Json]:
    return [call for call in _objects(message.get("tool_calls")) if isinstance(call.get("function"), dict)]


def _offered(call: ModelCall) -> dict[str, Json]:
    tools = [tool for tool in _objects(call.request.get("tools")) if isinstance(tool.get("function"), dict)]
    return {str(tool["function"].get("name")): tool for tool in tools}


def _arguments(given: object) -> Json:
    """Parse a tool call's arguments. What is not a JSON object is kept as text."""
    try:
        value = json.loads(given or "{}", parse_constant=str) if isinstance(given, str) else given or {}
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"unparsed": str(given)}


def _as_text(message: Json) -> str:
    functions = (call["function"] for call in _tool_calls(message))
    used = [json.dumps({key: function.get(key) for key in ("name", "arguments")}) for function in functions]
    return "\n".join(filter(None, [content_text(message.get("content")), *used]))
