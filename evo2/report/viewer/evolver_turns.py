"""What the evolver was shown, what it looked into, and what it answered, in one step of an iteration."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from evo2.core.errors import one_line
from evo2.core.records import EvolverCall, ModelCall, Trace, Trial
from evo2.models.base import content_text
from evo2.report.viewer.turns import LINE_CHARS, Block, TurnView, episode_turns
from evo2.search.evolver.investigation.agent import AgentResult
from evo2.search.evolver.investigation.tool_calls import read_calls
from evo2.search.evolver.investigation.transcript import TurnResult
from evo2.store.run import RunStore
from evo2.traces.timeline import timeline


@dataclass(frozen=True)
class Conversation:
    """The evolver's `prompt`, and a line for each of its turns and answers. `tries` are the trials of its drafts."""

    step: str
    prompt: str
    turns: list[TurnView]
    tries: list[Trial]


def read_conversation(run: RunStore, iteration: int, step: str) -> Conversation | None:
    """Read a step as far as it has come, with its retries. Return None if the evolver has not replied yet."""
    folder, prompt = f"investigation/{iteration}{step}", ""
    turns, tries = list[TurnView](), list[Trial]()
    for attempt in itertools.count():
        for key in run.record_keys(f"{folder}/{attempt}"):
            if call := run.record(EvolverCall, key):
                result = run.record(TurnResult, f"result-of-{key}")
                prompt = prompt or _text(call, 0)
                turns.append(_turn(call, result))
                tries += result.tries if result else []
        if not (answer := run.exchange(iteration, step, attempt)):
            break
        prompt = prompt or _text(answer, 0)
        if agent := run.record(AgentResult, f"agent/{iteration}{step}/{attempt}"):
            turns += _agent_turns(answer)
            tries += agent.tries
        turns.append(_answer(answer, agent))
    return Conversation(step, prompt, turns, tries) if turns else None


def _turn(call: EvolverCall, result: TurnResult | None) -> TurnView:
    asked, blocks = read_calls(call, {}), list(_reply_blocks(call))
    for each, output in itertools.zip_longest(asked, result.outputs if result else []):
        blocks += [Block(f"tool {each.tool}", each.argument, is_reply=True)] if each else []
        blocks += [Block("result", output)] if output else []
    line = one_line("; ".join(f"{each.tool}: {each.argument}" for each in asked) or call.text, LINE_CHARS)
    return TurnView(line, blocks, "" if result else "no result yet", f"{call.cost.tokens:,} tokens")


def _agent_turns(answer: EvolverCall) -> list[TurnView]:
    """Return the turns of a harness in the evolver's seat. Its answer keeps their messages, after the prompt."""
    said = [*answer.messages[1:], {"role": "assistant", "content": ""}]
    calls = [
        ModelCall(key="", request={"messages": said[:at]}, response={"choices": [{"message": message}]})
        for at, message in enumerate(said)
        if message.get("role") == "assistant"
    ]
    # The last call was added only to carry the results of the turn before it.
    *turns, last = filter(None, episode_turns(timeline(Trace(calls=calls))))
    if turns:
        turns[-1] = dataclasses.replace(turns[-1], blocks=turns[-1].blocks + last.blocks[:-1])
    return turns


def _answer(call: EvolverCall, agent: AgentResult | None) -> TurnView:
    follow_up = [Block("it was told", _text(call, 0 if agent else -1))] if call.attempt else []
    problem = agent.fault if agent and agent.fault else "refused" if call.refused else "cut off" * call.truncated
    tokens = f"{call.turns_cost.tokens:,} tokens in all its turns" if agent else f"{call.cost.tokens:,} tokens"
    blocks = [*follow_up, *_reply_blocks(call), *[Block("problem", problem)] * bool(agent and agent.fault)]
    return TurnView(f"answer: {one_line(call.text or call.problem, LINE_CHARS)}", blocks, one_line(problem, 60), tokens)


def _reply_blocks(call: EvolverCall) -> Iterator[Block]:
    yield from [Block("reasoning", call.reasoning)] * bool(call.reasoning)
    yield from [Block("reply", call.text, is_reply=True)] * bool(call.text)


def _text(call: EvolverCall, place: int) -> str:
    return content_text(call.messages[place].get("content")) if call.messages else ""
