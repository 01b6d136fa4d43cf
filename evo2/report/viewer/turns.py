"""A conversation as one line for each turn, with the whole texts that the line opens to."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from evo2.core.errors import one_line
from evo2.core.records import TraceAction
from evo2.core.text import Json
from evo2.traces.timeline import Timeline, ToolUse, Turn
from evo2.traces.transcript import reply_label, rewritten_lines, without_repeats

LINE_CHARS = 200
FENCED = re.compile(r"^```\w*\n(.*?)^```", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    """One text of a turn, such as a message, the reply or a tool's result."""

    title: str
    text: str
    is_reply: bool = False


@dataclass(frozen=True)
class TurnView:
    """One turn. Two are equal if the same was said and run in them."""

    line: str
    blocks: list[Block]
    problem: str = ""
    """In a few words, such as `exit status 1`."""
    caption: str = field(default="", compare=False)


def episode_turns(timeline: Timeline) -> list[TurnView | None]:
    """Return what the harness did before its first model call, or None if nothing, and then a turn for each call."""
    blocks = _action_blocks(timeline.opening, timeline.opening_asides)
    line = one_line("; ".join(block.text for block in blocks), LINE_CHARS)
    opening = TurnView(line, blocks) if blocks else None
    return [opening, *map(_turn, timeline.turns, [None, *timeline.turns])]


def arguments_text(arguments: Json) -> str:
    """Return a tool call's arguments without JSON's escapes. A lone argument needs no name."""
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
    return "\n".join(text if len(texts) == 1 else f"{key}: {text}" for key, text in texts.items())


def _turn(turn: Turn, before: Turn | None) -> TurnView:
    reply, call = turn.reply, turn.call
    blocks = list(_heard_blocks(turn, before))
    blocks += [Block("reasoning", reply.reasoning)] * bool(reply.reasoning)
    if turn.error or reply.text or not turn.uses:
        blocks.append(Block(reply_label(turn, before), turn.error or reply.text, is_reply=True))
    actions = _action_blocks(turn.uses, turn.asides)
    # An agent that has no tools ends its reply with its command.
    said = [f"{use.name}: {arguments_text(use.arguments)}" for use in turn.uses] or FENCED.findall(reply.text)[-1:]
    problems = ["refused"] * bool(turn.error) + ["cut off"] * reply.truncated + list(map(_problem, turn.uses))
    facts = [f"{call.cost.tokens:,} tokens" * bool(call.cost.tokens), "replayed" * call.replayed, call.model]
    line = one_line("; ".join(said) or turn.error or reply.text, LINE_CHARS)
    return TurnView(line, blocks + actions, next(filter(None, problems), ""), ", ".join(filter(None, facts)))


def _heard_blocks(turn: Turn, before: Turn | None) -> Iterator[Block]:
    """Yield the request's new messages, but for the results that the turn before shows with its tool calls."""
    shown = {use.result for use in before.uses} if before else set()
    rewritten = rewritten_lines(before, turn) if before else set()
    for message in turn.heard:
        if message.role != "tool" or message.text not in shown:
            yield Block(message.role, without_repeats(message.text, rewritten, "as in the call before"))


def _action_blocks(uses: Sequence[ToolUse], asides: Sequence[TraceAction]) -> list[Block]:
    blocks = list[Block]()
    for use in uses:
        title = ", ".join(filter(None, [f"tool {use.name[:100]}", _problem(use)]))
        blocks.append(Block(title, arguments_text(use.arguments), is_reply=True))
        blocks += [Block("result", use.result)] * bool(use.result)
    for action in asides:
        status = f", exit status {action.status}" if action.status else ""
        kind = "a process that was seen (short ones can be missed)" if action.kind == "process" else action.kind
        blocks.append(Block(kind + status, action.input))
    return blocks


def _problem(use: ToolUse) -> str:
    if use.action and use.action.status:
        return f"exit status {use.action.status}"
    return "failed" * use.failed(strictly=True)
