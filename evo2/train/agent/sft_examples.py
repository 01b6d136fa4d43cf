"""SFT data from the turns of a teacher's successful episodes, or from a consolidator's replies that applied."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from evo2.config.campaign import Campaign, seeded_rng
from evo2.core.errors import BadInput, RequestRejected
from evo2.core.text import Json
from evo2.models.base import read_reply
from evo2.train.agent.episodes import PlayedEpisode
from evo2.train.agent.records import Consolidation
from evo2.train.common import SftDataset, describe_left_out
from evo2.train.jobs import Segment
from evo2.train.records import WarmStart
from evo2.train.segments import join_turns
from evo2.train.student import Student, Tokens, single_prompt


@dataclass(frozen=True)
class SftTurn:
    request: Json
    reply: str
    reasoning: str
    teacher: str
    tool_calls: object = None
    episode: int | None = None
    """Turns of the same episode share a row where they continue one conversation."""


def from_episodes(episodes: Iterable[PlayedEpisode], teacher: str) -> Iterator[SftTurn | str]:
    """Yield each turn, or the reason why it is left out."""
    for number, episode in enumerate(episodes):
        calls, moves = episode.trace.calls, episode.moves
        # A call that was refused and made again in a shorter form took no step.
        stepped = [at for at, call in enumerate(calls) if len(moves) == len(calls) or "choices" in call.response]
        taken = dict(zip(stepped, moves, strict=True)) if len(stepped) == len(moves) else {}
        for at, call in enumerate(calls):
            if not episode.solved:
                yield "its episode failed"
            elif "choices" not in call.response or (at in taken and not taken[at].valid):
                yield "it was not valid"
            elif (reply := read_reply(call.response)).truncated:
                yield "it was cut off"
            elif (tool_calls := call.response["choices"][0]["message"].get("tool_calls")) or reply.text:
                yield SftTurn(call.request, reply.text, reply.reasoning, teacher, tool_calls, number)
            else:
                yield "it was empty"


def from_consolidations(records: Iterable[Consolidation]) -> Iterator[SftTurn | str]:
    for each in records:
        turn = SftTurn(single_prompt(each.prompt), each.reply, each.reasoning, each.model)
        yield "it did not apply" if each.problem else turn


def agent_sft_dataset(student: Student, campaign: Campaign, turns: Iterable[SftTurn | str], kind: str) -> SftDataset:
    """Tokenize the turns, join those of one conversation, and shuffle the rows for each epoch."""
    config, left_out, teachers = campaign.train.sft, Counter[str](), set[str]()
    kept = list[tuple[int | None, Tokens]]()
    for turn in turns:
        if isinstance(turn, str):
            left_out[turn] += 1
        elif isinstance(tokens := _tokenize(student, turn), str):
            left_out[tokens] += 1
        else:
            kept.append((turn.episode, tokens))
            teachers.add(turn.teacher)
    if len(kept) < config.min_examples:
        raise BadInput(
            f"there are {len(kept)} {kind}s to learn from ({describe_left_out(left_out)}), and "
            f"train.sft.min_examples is {config.min_examples}; give the teacher more tasks, or fix what leaves them out"
        )
    joined = list[Tokens | Segment]()
    for _, episode in itertools.groupby(kept, key=lambda each: each[0]):
        for row in join_turns(tokens for _, tokens in episode):
            joined.append((row.prompt_ids, row.completion_ids) if all(row.loss_mask) else row)
    rng = seeded_rng(campaign, "sft")
    rows = [row for _ in range(math.ceil(config.epochs)) for row in rng.sample(joined, len(joined))]
    rows = rows[: math.ceil(config.epochs * len(joined))]
    summary = WarmStart(examples={kind: len(kept)}, left_out=left_out, teachers=sorted(teachers), rows=len(rows))
    return SftDataset(rows, summary)


def _tokenize(student: Student, turn: SftTurn) -> Tokens | str:
    """Return the turn's tokens, or the reason why it is left out."""
    options = {"tool_calls": turn.tool_calls, "thinks_aloud": student.section == "executor"}
    try:
        prompt, reply = student.tokens_to_fit(turn.request, turn.reply, turn.reasoning, **options)
    except RequestRejected as refusal:
        return str(refusal)
    if len(reply) > student.max_tokens:
        return f"its reply is over {student.section}.max_tokens"
    if len(prompt) + len(reply) > student.context_tokens:
        return f"it is over {student.section}.context_tokens"
    return prompt, reply
