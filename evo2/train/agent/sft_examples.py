"""SFT data: the turns of a teacher's successes, or a consolidator's replies that applied."""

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
from evo2.train.evolver.sft_mix import reasons
from evo2.train.records import WarmStart
from evo2.train.student import Student, Tokens, asking


@dataclass(frozen=True)
class SftTurn:
    request: Json
    reply: str
    reasoning: str
    teacher: str
    tool_calls: object = None


def from_episodes(episodes: Iterable[PlayedEpisode], teacher: str) -> Iterator[SftTurn | str]:
    """Text stands for a turn that is left out, and says why."""
    for episode in episodes:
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
            else:
                used = call.response["choices"][0]["message"].get("tool_calls")
                yield (
                    SftTurn(call.request, reply.text, reply.reasoning, teacher, used)
                    if reply.text or used
                    else "it was empty"
                )


def from_consolidations(records: Iterable[Consolidation]) -> Iterator[SftTurn | str]:
    for each in records:
        yield (
            "it did not apply" if each.problem else SftTurn(asking(each.prompt), each.reply, each.reasoning, each.model)
        )


def agent_sft_dataset(
    student: Student, campaign: Campaign, lessons: Iterable[SftTurn | str], kind: str
) -> tuple[list[Tokens], WarmStart]:
    """In training order, over all epochs."""
    config, section = campaign.train.sft, student.section
    kept, left_out, teachers = list[Tokens](), Counter[str](), set[str]()
    for lesson in lessons:
        tokens = lesson if isinstance(lesson, str) else _fitted(student, lesson, thinks_aloud=section == "executor")
        if isinstance(tokens, str):
            left_out[tokens] += 1
        elif isinstance(lesson, SftTurn):
            kept.append(tokens)
            teachers.add(lesson.teacher)
    if len(kept) < config.min_examples:
        raise BadInput(
            f"there are {len(kept)} {kind}s to learn from ({reasons(left_out)}), and train.sft.min_examples is "
            f"{config.min_examples}; give the teacher more tasks, or mend what leaves them out"
        )
    rng = seeded_rng(campaign, "sft")
    rows = [row for _ in range(math.ceil(config.epochs)) for row in rng.sample(kept, len(kept))]
    rows = rows[: math.ceil(config.epochs * len(kept))]
    return rows, WarmStart(examples={kind: len(kept)}, left_out=left_out, teachers=sorted(teachers), rows=len(rows))


def _fitted(student: Student, lesson: SftTurn, *, thinks_aloud: bool) -> Tokens | str:
    try:
        prompt, reply = student.fitted(
            lesson.request, lesson.reply, lesson.reasoning, tool_calls=lesson.tool_calls, thinks_aloud=thinks_aloud
        )
    except RequestRejected as refusal:
        return str(refusal)
    if len(reply) > student.max_tokens:
        return f"its reply is over {student.section}.max_tokens"
    if len(prompt) + len(reply) > student.context_tokens:
        return f"it is over {student.section}.context_tokens"
    return prompt, reply
