"""The turns between the evolver's first prompt, the briefing, and its answer. They are stored for a resume."""

import dataclasses
import functools
from collections.abc import Sequence

from evo2.core.files import changes_between, to_saved
from evo2.core.records import EvolverCall, Node
from evo2.core.text import Json
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.evolver.investigation.tool_calls import TOOLS, ToolCall, read_calls
from evo2.search.evolver.investigation.tools import Tools
from evo2.search.evolver.investigation.transcript import Transcript, TurnResult, result_chars
from evo2.search.prompting.evolver_model import EvolverPrompt, Policy, follow_up_messages
from evo2.store.run import RunStore

UNFINISHED = "the evolver went on calling tools when no turns were left"


def stored_turns(run: RunStore, name: str) -> list[tuple[EvolverCall, TurnResult]]:
    """Return the turns before a first answer. `name` is a training sample's key, or an iteration and step, as `3a`."""
    folder = f"investigation/{name}/0"
    return list(zip(run.records(EvolverCall, folder), run.records(TurnResult, f"result-of-{folder}"), strict=False))


def restore_draft(draft: Draft, result: TurnResult) -> None:
    """Bring a draft to where it stood after a stored turn."""
    before, draft.harness = draft.harness.digest, result.harness(draft.before)
    draft.adopted, draft.written = list(result.adopted), result.written
    draft.has_working_edit |= draft.harness.digest != before


class Investigation:
    """One role's conversation about one variant. With no turns allowed, it is a single prompt.

    Training samples it from a `policy` of its own, and the prompt's `key` then says where the answer is stored.
    """

    def __init__(self, context: SearchContext, base: Node, policy: Policy | None = None) -> None:
        self._context, self._limits = context, context.evolver_model.config
        self._base, self._policy = base, policy
        self._tools = Tools(context, base, self._limits.tries)

    def close(self) -> None:
        self._tools.sandbox.close()

    def ask(self, prompt: EvolverPrompt, attempt: int, so_far: str, follow_up: str, draft: Draft) -> EvolverCall:
        """Return the evolver's answer, and update `draft` with its turns. `follow_up` answers its reply `so_far`."""
        context, run = self._context, self._context.run
        if prompt.choices or not context.evolver_model.max_turns:
            return context.evolver_model.ask(prompt, attempt, so_far, follow_up, self._policy)
        name = prompt.key or f"{prompt.iteration}{prompt.step}"
        while True:
            key = f"investigation/{name}/{attempt}/{len(self._transcript.turns)}"
            reply = run.record(EvolverCall, key) or context.evolver_model.stored(prompt, attempt)
            reply = reply or self._complete(prompt, attempt, key, so_far, follow_up, draft)
            calls = read_calls(reply, draft.harness.files)
            if not calls:
                return reply
            if not run.record(EvolverCall, key):
                raise EditError("unfinished", UNFINISHED)
            result = self._result(f"result-of-{key}", reply.text, calls, draft)
            earlier = follow_up_messages(so_far, follow_up, context.evolver_model.room())
            self._transcript.add(reply, calls, result, earlier)
            so_far = follow_up = ""

    @functools.cached_property
    def _transcript(self) -> Transcript:
        context = self._context
        base = context.tree.harness(self._base)
        return Transcript(context.prompts, self._limits, context.evolver_model.max_turns, base)

    def _complete(
        self, prompt: EvolverPrompt, attempt: int, key: str, so_far: str, follow_up: str, draft: Draft
    ) -> EvolverCall:
        run, transcript = self._context.run, self._transcript

        def conversation(room: int) -> list[Json]:
            return transcript.messages(prompt, room, follow_up_messages(so_far, follow_up, room))

        def save(reply: EvolverCall) -> None:
            if transcript.turns_left > 0 and read_calls(reply, draft.harness.files):
                # The answer stores the whole conversation, so a turn need only keep the briefing once.
                run.save_exchange(reply.model_copy(update={"messages": reply.messages[: not transcript.turns]}), key)
            else:
                totals = {"turns": len(transcript.turns), "turns_cost": transcript.cost}
                run.save_exchange(reply.model_copy(update=totals), prompt.key)

        sample = dataclasses.replace(prompt, key=key) if transcript.turns else prompt
        return self._context.evolver_model.complete(sample, attempt, conversation, save, TOOLS, self._policy)

    def _result(self, key: str, text: str, calls: Sequence[ToolCall], draft: Draft) -> TurnResult:
        run, tools, before, tried = self._context.run, self._tools, draft.harness.digest, len(self._tools.tries)
        if result := run.record(TurnResult, key):
            restore_draft(draft, result)
            tools.tries += result.tries
            return result
        result = TurnResult(
            outputs=tools.run(text, calls, draft, result_chars(self._context.evolver_model.room())),
            changes=to_saved(changes_between(draft.before.files, draft.harness.files)),
            adopted=draft.adopted,
            written=draft.written,
            tries=tools.tries[tried:],
        )
        run.save_record(key, result)
        draft.has_working_edit |= draft.harness.digest != before
        return result
