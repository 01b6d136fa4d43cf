"""The turns between the evolver's first prompt, the briefing, and its answer. They are stored for a resume."""

import dataclasses
from collections.abc import Sequence

from evo2.core.files import changes_between, from_saved, to_saved
from evo2.core.harness import Harness
from evo2.core.records import Cost, EvolverCall, Node, Record, SavedFiles, Trial
from evo2.core.text import Json, clip
from evo2.models.base import CHARS_PER_TOKEN, content_text, estimate_tokens
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.evolver.investigation.tool_calls import TOOLS, ToolCall, read_calls
from evo2.search.evolver.investigation.tools import MAX_CALLS, Tools
from evo2.search.evolver.investigation.workspace import COMMAND_TIMEOUT_S
from evo2.search.prompting.evolver_model import EvolverPrompt, follow_up_messages
from evo2.search.prompting.templates import WHOLE_SOURCE_SHARE

BRIEFING_SHARE = 0.6
MAX_BRIEFING_TOKENS = 30_000
"""Every turn pays for the briefing again, and the evolver can read the rest itself."""
RESULT_SHARE = 0.15
MAX_RESULT_CHARS = 30_000
LOOP_REPEATS = 3
DROPPED = "(This output was dropped to make room.)"
UNFINISHED = "the evolver went on calling tools when no turns were left"


class TurnResult(Record):
    """What one turn's calls gave, and the draft after them."""

    outputs: list[str]
    changes: SavedFiles
    adopted: list[str]
    written: bool
    tries: list[Trial]


class Investigation:
    """One role's conversation about one variant. With no turns allowed, it is a single prompt."""

    def __init__(self, context: SearchContext, base: Node) -> None:
        self._context, self._limits = context, context.campaign.evolver_model
        self._tools = Tools(context, base, self._limits.tries)
        self._briefing = ""
        self._turns: list[list[Json]] = []
        self._calls: list[list[ToolCall]] = []
        self._cost, self._last_cost = Cost(), Cost()

    def close(self) -> None:
        self._tools.sandbox.close()

    def ask(self, prompt: EvolverPrompt, attempt: int, so_far: str, follow_up: str, draft: Draft) -> EvolverCall:
        """Return the evolver's answer, and update `draft` with its turns. `follow_up` answers its reply `so_far`."""
        context, run = self._context, self._context.run
        if prompt.choices or not context.evolver_model.max_turns:
            return context.evolver_model.ask(prompt, attempt, so_far, follow_up)
        while True:
            key = f"investigation/{prompt.iteration}{prompt.step}/{attempt}/{len(self._turns)}"
            reply = run.record(EvolverCall, key) or run.exchange(prompt.iteration, prompt.step, attempt)
            reply = reply or self._complete(prompt, attempt, key, so_far, follow_up, draft)
            calls = read_calls(reply, draft.harness.files)
            if not calls:
                return reply
            if not run.record(EvolverCall, key):
                raise EditError("unfinished", UNFINISHED)
            self._briefing = self._briefing or reply.messages[0]["content"]
            self._cost, self._last_cost = self._cost + reply.cost, reply.cost
            self._calls.append(calls)
            outputs = self._outputs(f"result-of-{key}", reply.text, calls, draft)
            outputs[-1] += f"\n\n{self._status(draft)}"
            earlier = follow_up_messages(so_far, follow_up, context.evolver_model.room())
            self._turns.append([*earlier, *_messages(reply, calls, outputs)])
            so_far = follow_up = ""

    @property
    def _turns_left(self) -> int:
        recent = self._calls[-LOOP_REPEATS:]
        is_looping = len(recent) == LOOP_REPEATS and all(calls == recent[0] for calls in recent)
        # One more turn and the answer must both fit, and neither is shorter than the last turn.
        is_spent = self._cost.tokens + 2 * self._last_cost.tokens > self._limits.investigation_tokens
        return 0 if is_looping or is_spent else self._context.evolver_model.max_turns - len(self._calls)

    def _complete(
        self, prompt: EvolverPrompt, attempt: int, key: str, so_far: str, follow_up: str, draft: Draft
    ) -> EvolverCall:
        run = self._context.run

        def conversation(room: int) -> list[Json]:
            later = follow_up_messages(so_far, follow_up, room)
            room -= estimate_tokens(later)
            # Without its last turn, the evolver would ask the same again.
            spare = room - min(room // 2, sum(map(estimate_tokens, self._turns[-1:])))
            size = estimate_tokens(self._briefing)
            # A briefing that took more than its share is kept only until the turns need the room.
            fits = 0 < size < (spare if size <= BRIEFING_SHARE * room else room - estimate_tokens(self._turns))
            briefing = self._briefing if fits else self._brief(prompt, room, spare)
            turns = _fit(self._turns, room - estimate_tokens(briefing))
            return [{"role": "user", "content": briefing}, *turns, *later]

        def save(reply: EvolverCall) -> None:
            if self._turns_left > 0 and read_calls(reply, draft.harness.files):
                # The answer stores the whole conversation, so a turn need only keep the briefing once.
                run.save_exchange(reply.model_copy(update={"messages": reply.messages[: not self._turns]}), key)
            else:
                run.save_exchange(reply.model_copy(update={"turns": len(self._turns), "turns_cost": self._cost}))

        sample = dataclasses.replace(prompt, key=key) if self._turns else prompt
        return self._context.evolver_model.complete(sample, attempt, conversation, save, TOOLS)

    def _brief(self, prompt: EvolverPrompt, room: int, spare: int) -> str:
        values = {
            "base": prompt.base,
            "is_proposer": prompt.step != "reflect",
            "turns": self._context.evolver_model.max_turns,
            "tries": self._limits.tries,
            "calls": MAX_CALLS,
            "timeout_s": COMMAND_TIMEOUT_S,
        }
        guide = self._context.prompts.render("investigate", **values)
        files = self._context.tree.harness(self._context.tree[prompt.base]).files.values()
        for_source = sum(len(file.data) for file in files) / CHARS_PER_TOKEN / WHOLE_SOURCE_SHARE
        # An evolver that answers at once must not lose a source that a single prompt would have shown whole.
        needs_all = not self._turns and BRIEFING_SHARE * room - estimate_tokens(guide) < for_source <= room
        share = min(MAX_BRIEFING_TOKENS, room if needs_all else int(BRIEFING_SHARE * room), spare)
        return f"{prompt.render(share - estimate_tokens(guide))}\n\n{guide}"

    def _outputs(self, key: str, text: str, calls: Sequence[ToolCall], draft: Draft) -> list[str]:
        run, tools, before = self._context.run, self._tools, draft.harness.digest
        if result := run.record(TurnResult, key):
            files = {**draft.before.files, **from_saved(result.changes)}
            draft.harness = Harness.from_files({path: file for path, file in files.items() if file})
            draft.adopted, draft.written = list(result.adopted), result.written
            tools.tries += result.tries
        else:
            chars = min(MAX_RESULT_CHARS, int(RESULT_SHARE * CHARS_PER_TOKEN * self._context.evolver_model.room()))
            tried = len(tools.tries)
            result = TurnResult(
                outputs=tools.run(text, calls, draft, chars),
                changes=to_saved(changes_between(draft.before.files, draft.harness.files)),
                adopted=draft.adopted,
                written=draft.written,
                tries=tools.tries[tried:],
            )
            run.save_record(key, result)
        draft.has_working_edit |= draft.harness.digest != before
        return list(result.outputs)

    def _status(self, draft: Draft) -> str:
        changed = clip(", ".join(changes_between(draft.before.files, draft.harness.files)), 1000)
        state = f"Changed in harness/: {changed}." if changed else "harness/ is unchanged."
        if self._turns_left <= 0:
            return f"{state} No turns are left. Give your answer now, and call no tool."
        return f"{state} Turns left: {self._turns_left}. Tries left: {self._tools.tries_left}."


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
