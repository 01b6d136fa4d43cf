"""Sampling one reply for training or a comparison, with its turns of investigation if `evolver.turns` allows any."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from evo2.core.records import EvolverCall, Node
from evo2.core.threads import parallel_map
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.evolver.investigation.conversation import UNFINISHED, Investigation, restore_draft, stored_turns
from evo2.search.evolver.investigation.tool_calls import read_calls
from evo2.search.prompting.evolver_model import EvolverPrompt, Policy
from evo2.store.run import RunStore
from evo2.train.jobs import Segment
from evo2.train.segments import join_turns


def sample_reply(context: SearchContext, prompt: EvolverPrompt, key: str, policy: Policy) -> None:
    """Make sure that an answer to the prompt is stored under `key`."""
    prompt, base = replace(prompt, key=key), context.tree[prompt.base]
    if not context.evolver_model.config.turns:
        context.evolver_model.ask(prompt, policy=policy)
        return
    # An unfinished investigation has stored its last reply too, and `answer_draft` finds the fault again.
    with contextlib.closing(Investigation(context, base, policy)) as investigation, contextlib.suppress(EditError):
        investigation.ask(prompt, 0, "", "", Draft.on(context, context.tree.harness(base)))


def sample_replies(context: SearchContext, prompt: EvolverPrompt, keys: Sequence[str], policy: Policy) -> None:
    """Sample an answer for each key, all at once."""
    parallel_map(lambda key: sample_reply(context, prompt, key, policy), keys)


def stored_answer(run: RunStore, key: str) -> EvolverCall:
    """Return an answer that has been sampled."""
    call = run.record(EvolverCall, key)
    assert call
    return call


def answer_draft(context: SearchContext, base: Node, key: str) -> tuple[EvolverCall, Draft]:
    """Return an answer, and the draft that the turns before it left. Raises EditError if it still calls a tool."""
    call, draft = stored_answer(context.run, key), Draft.on(context, context.tree.harness(base))
    for _, result in stored_turns(context.run, key):
        restore_draft(draft, result)
    if call.turns and read_calls(call, draft.harness.files):
        raise EditError("unfinished", UNFINISHED)
    return call, draft


def sampled_segments(run: RunStore, key: str) -> list[Segment]:
    """Return the tokens of an answer and its turns, with a loss only on those that the evolver sampled."""
    calls = [*(call for call, _ in stored_turns(run, key)), stored_answer(run, key)]
    return join_turns((call.prompt_ids, call.reply_ids) for call in calls if call.reply_ids)
