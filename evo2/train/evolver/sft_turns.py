"""A teacher's conversation, rebuilt as the student would have been asked it, turn by turn."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from evo2.config.models import EvolverConfig
from evo2.core.harness import Harness
from evo2.core.records import EvolverCall
from evo2.core.text import Json, clip
from evo2.search.evolver.investigation.tool_calls import ARGUMENTS, TOOLS, ToolCall, read_calls
from evo2.search.evolver.investigation.transcript import Transcript, TurnResult, result_chars
from evo2.search.prompting.evolver_model import EvolverPrompt, prompt_room, takes_tools
from evo2.search.prompting.templates import PromptTemplates


class TooManyTurns(Exception):
    """The teacher took more turns, tries or tokens than the student is allowed."""


@dataclass(frozen=True)
class SftTurn:
    """A request, and the reply to learn."""

    request: Json
    reply: str
    reasoning: str = ""
    tool_calls: list[Json] = field(default_factory=list)

    @property
    def message(self) -> Json:
        """The reply as a chat message."""
        calls = {"tool_calls": self.tool_calls} if self.tool_calls else {}
        return {"role": "assistant", "content": self.reply, "reasoning_content": self.reasoning, **calls}


def rebuild_turns(
    student: EvolverConfig,
    templates: PromptTemplates,
    prompt: EvolverPrompt,
    base: Harness,
    investigated: Sequence[tuple[EvolverCall, TurnResult]],
    answer: tuple[str, str],
) -> list[SftTurn]:
    """Return the turns to learn, ending with the `answer` and its reasoning. Raises PromptTooLong or TooManyTurns.

    A student with no `turns` gets a single prompt. A turn with a malformed call stays in later prompts, but is not
    learnt itself.
    """
    room = prompt_room(student)
    if not student.turns:
        return [SftTurn({"messages": [{"role": "user", "content": prompt.render(room)}]}, *answer)]
    transcript, is_native = Transcript(templates, student, student.turns, base), takes_tools(student)
    turns, files = [], base.files

    def request() -> Json:
        return {"messages": transcript.messages(prompt, room), **({"tools": TOOLS} if is_native else {})}

    for reply, result in investigated:
        if transcript.turns_left <= 0:
            raise TooManyTurns
        calls, files = read_calls(reply, files), result.harness(base).files
        turn = _as_student(request(), reply, calls, is_native=is_native)
        if not any(call.error for call in calls):
            turns.append(turn)
        as_served = {"text": turn.reply, "tool_message": turn.message if turn.tool_calls else {}}
        reply = reply.model_copy(update={"messages": turn.request["messages"], **as_served})
        outputs = [clip(output, result_chars(room) // len(calls)) for output in result.outputs]
        transcript.add(reply, calls, result.model_copy(update={"outputs": outputs}))
    if transcript.tries_left < 0:
        raise TooManyTurns
    return [*turns, SftTurn(request(), *answer)]


def _as_student(request: Json, reply: EvolverCall, calls: Sequence[ToolCall], *, is_native: bool) -> SftTurn:
    """Write a teacher's native calls in plain chat form, or as tags for a student whose server is given no tools."""
    if not reply.tool_message:
        return SftTurn(request, reply.text, reply.reasoning)
    if not is_native:
        tags = (f"<{call.tool}>{call.argument}</{call.tool}>" for call in calls)
        return SftTurn(request, "\n".join([reply.text, *tags]).strip(), reply.reasoning)
    native = []
    for call, given in zip(calls, reply.tool_message["tool_calls"], strict=True):
        arguments = json.dumps({} if call.error else {ARGUMENTS[call.tool]: call.argument}, ensure_ascii=False)
        function = {"name": call.tool, "arguments": arguments}
        native.append({"id": given.get("id"), "type": "function", "function": function})
    return SftTurn(request, reply.text, reply.reasoning, native)
