"""The messages of an investigation, fitted to the evolver's context. A search and SFT both build them here."""

from collections.abc import Sequence

from evo2.config.models import EvolverConfig
from evo2.core.files import from_saved
from evo2.core.harness import Harness
from evo2.core.records import Cost, EvolverCall, Record, SavedFiles, Trial
from evo2.core.text import Json, clip
from evo2.models.base import CHARS_PER_TOKEN, content_text, estimate_tokens
from evo2.search.evolver.investigation.tool_calls import ToolCall
from evo2.search.evolver.investigation.tools import MAX_CALLS
from evo2.search.evolver.investigation.workspace import COMMAND_TIMEOUT_S
from evo2.search.prompting.evolver_model import EvolverPrompt, follow_up_messages
from evo2.search.prompting.templates import WHOLE_SOURCE_SHARE, PromptTemplates

BRIEFING_SHARE = 0.6
MAX_BRIEFING_TOKENS = 30_000
"""Every turn pays for the briefing again, and the evolver can read the rest itself."""
RESULT_SHARE = 0.15
MAX_RESULT_CHARS = 30_000
LOOP_REPEATS = 3
DROPPED = "(This output was dropped to make room.)"


class TurnResult(Record):
    """What one turn's calls gave, and the draft after them."""

    outputs: list[str]
    changes: SavedFiles
    adopted: list[str]
    written: bool
    tries: list[Trial]

    def harness(self, before: Harness) -> Harness:
        """Return the working copy after this turn, in an investigation that began with `before`."""
        files = {**before.files, **from_saved(self.changes)}
        return Harness.from_files({path: file for path, file in files.items() if file})


def result_chars(room: int) -> int:
    """Return how long one turn's outputs may be in all, if a prompt may have `room` tokens."""
    return min(MAX_RESULT_CHARS, int(RESULT_SHARE * CHARS_PER_TOKEN * room))


class Transcript:
    """The turns so far of a conversation about the harness `base`."""

    def __init__(self, templates: PromptTemplates, limits: EvolverConfig, max_turns: int, base: Harness) -> None:
        self._templates, self._limits, self._max_turns, self._base = templates, limits, max_turns, base
        self._briefing = ""
        self.turns: list[list[Json]] = []
        self._calls: list[Sequence[ToolCall]] = []
        self.cost, self._last_cost = Cost(), Cost()
        self.tries_left = limits.tries

    @property
    def turns_left(self) -> int:
        recent = self._calls[-LOOP_REPEATS:]
        is_looping = len(recent) == LOOP_REPEATS and all(calls == recent[0] for calls in recent)
        # One more turn and the answer must both fit, and neither is shorter than the last turn.
        is_spent = self.cost.tokens + 2 * self._last_cost.tokens > self._limits.investigation_tokens
        return 0 if is_looping or is_spent else self._max_turns - len(self._calls)

    def messages(self, prompt: EvolverPrompt, room: int, later: Sequence[Json] = ()) -> list[Json]:
        """Return the next request's messages, in `room` tokens: the briefing, the turns, and then `later`."""
        room -= estimate_tokens(list(later))
        # Without its last turn, the evolver would ask the same again.
        spare = room - min(room // 2, sum(map(estimate_tokens, self.turns[-1:])))
        size = estimate_tokens(self._briefing)
        # A briefing that took more than its share is kept only until the turns need the room.
        fits = 0 < size < (spare if size <= BRIEFING_SHARE * room else room - estimate_tokens(self.turns))
        briefing = self._briefing if fits else self._brief(prompt, room, spare)
        return [{"role": "user", "content": briefing}, *_fit(self.turns, room - estimate_tokens(briefing)), *later]

    def add(
        self, reply: EvolverCall, calls: Sequence[ToolCall], result: TurnResult, earlier: Sequence[Json] = ()
    ) -> None:
        """Add a turn: the `earlier` messages that led to it, the reply, and what its calls gave."""
        self._briefing = self._briefing or reply.messages[0]["content"]
        self.cost, self._last_cost = self.cost + reply.cost, reply.cost
        self._calls.append(calls)
        self.tries_left -= sum(trial.repeat == 0 for trial in result.tries)
        *outputs, last = result.outputs
        self.turns.append([*earlier, *_messages(reply, calls, [*outputs, f"{last}\n\n{self._status(result)}"])])

    def _brief(self, prompt: EvolverPrompt, room: int, spare: int) -> str:
        values = {
            "base": prompt.base,
            "is_proposer": prompt.step != "reflect",
            "turns": self._max_turns,
            "tries": self._limits.tries,
            "calls": MAX_CALLS,
            "timeout_s": COMMAND_TIMEOUT_S,
        }
        guide = self._templates.render("investigate", **values)
        for_source = sum(len(file.data) for file in self._base.files.values()) / CHARS_PER_TOKEN / WHOLE_SOURCE_SHARE
        # An evolver that answers at once must not lose a source that a single prompt would have shown whole.
        needs_all = not self.turns and BRIEFING_SHARE * room - estimate_tokens(guide) < for_source <= room
        share = min(MAX_BRIEFING_TOKENS, room if needs_all else int(BRIEFING_SHARE * room), spare)
        return f"{prompt.render(share - estimate_tokens(guide))}\n\n{guide}"

    def _status(self, result: TurnResult) -> str:
        changed = clip(", ".join(result.changes), 1000)
        state = f"Changed in harness/: {changed}." if changed else "harness/ is unchanged."
        if self.turns_left <= 0:
            return f"{state} No turns are left. Give your answer now, and call no tool."
        return f"{state} Turns left: {self.turns_left}. Tries left: {self.tries_left}."


def _messages(reply: EvolverCall, calls: Sequence[ToolCall], outputs: Sequence[str]) -> list[Json]:
    if native := reply.tool_message.get("tool_calls"):
        answers = zip(native, outputs, strict=True)
        # A strict server refuses a history with arguments that are no JSON.
        readable = [
            each | {"function": {"name": call.tool, "arguments": "{}"}} if call.error else each
            for each, call in zip(native, calls, strict=True)
        ]
        return [
            reply.tool_message | {"tool_calls": readable},
            *({"role": "tool", "tool_call_id": c.get("id"), "content": o} for c, o in answers),
        ]
    pairs = enumerate(zip(calls, outputs, strict=True), 1)
    results = [f"# Result {number}, of {call.tool}\n\n{text}" for number, (call, text) in pairs]
    return [{"role": "assistant", "content": reply.text}, {"role": "user", "content": "\n\n".join(results)}]


def _fit(turns: Sequence[list[Json]], room: int) -> list[Json]:
    """Fit the turns in `room` tokens. The oldest outputs go first, then the oldest turns. The last is only cut."""
    kept, sizes = list(turns), [estimate_tokens(turn) for turn in turns]
    for at, turn in enumerate(turns[:-1]):
        if sum(sizes) > room:
            kept[at] = [each if each["role"] == "assistant" else {**each, "content": DROPPED} for each in turn]
            sizes[at] = estimate_tokens(kept[at])
    while len(kept) > 1 and sum(sizes) > room:
        del kept[0], sizes[0]
    if sum(sizes) > room:
        return _as_text(kept[0], room)
    return [message for turn in kept for message in turn]


def _as_text(turn: list[Json], room: int) -> list[Json]:
    """Return a turn as one shortened reply and one result, since the arguments of a native call cannot be cut."""
    said = [each for each in turn if each["role"] == "assistant"][-1]
    results = "\n\n".join(each["content"] for each in turn[turn.index(said) + 1 :])
    return follow_up_messages(content_text(said.get("content")), results, 2 * room)
