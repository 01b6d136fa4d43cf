"""The evolver's warm start, from examples to tokens."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from statistics import median

from evo2.config.campaign import Campaign, seeded_rng
from evo2.core.errors import BadInput
from evo2.train.evolver.sft_examples import TOO_LONG, SftExamples
from evo2.train.evolver.sft_mix import balance, reasons
from evo2.train.records import WarmStart
from evo2.train.student import Student, Tokens, asking

CUT_OFF = "its reply is over evolver.max_tokens"


@dataclass(frozen=True)
class SftDataset:
    """The warm start's data, as tokens in training order."""

    rows: list[Tokens]
    summary: WarmStart
    lessons: SftExamples


class NoSftData(BadInput):
    """The examples do not make a warm start for this student."""


def evolver_sft_dataset(student: Student, campaign: Campaign, lessons: SftExamples) -> SftDataset:
    config, left_out = campaign.train.sft, Counter(lessons.left_out)
    kept, lengths = [], []
    for example in lessons.examples:
        prompt, reply = student.fitted(asking(example.prompt), example.reply, example.reasoning)
        lengths.append(len(reply))
        if len(reply) > student.max_tokens:
            left_out[CUT_OFF] += 1
        elif len(prompt) + len(reply) > student.context_tokens:
            left_out[TOO_LONG] += 1
        else:
            kept.append((example, (prompt, reply)))
    edits = [length for length, each in zip(lengths, lessons.examples, strict=True) if each.kind != "reflect"]
    if edits and median(edits) > student.max_tokens:
        raise NoSftData(
            f"evolver.max_tokens is {student.max_tokens}, which would cut most replies: the median edit in the "
            f"runs has {median(edits):,.0f} tokens, and the longest {max(edits):,}; raise it"
        )
    if left_out[TOO_LONG] > len(kept):
        raise NoSftData(
            f"{left_out[TOO_LONG]} prompts do not fit evolver.context_tokens with the files that they edit, "
            f"and only {len(kept)} do; raise it, or shorten the templates in search.prompts"
        )
    kept = [each for each in kept if getattr(config.mix, each[0].kind)]
    if config.epochs and len(kept) < config.min_examples:
        raise NoSftData(
            f"the runs give {len(kept)} examples ({reasons(left_out)}), and train.sft.min_examples is "
            f"{config.min_examples}; add runs or search longer, or set train.sft.epochs=0 to skip the warm start"
        )
    examples = [example for example, _ in kept]
    order = balance([each.kind for each in examples], config.mix, config.epochs, seeded_rng(campaign, "sft"))
    summary = WarmStart(
        examples=Counter(example.kind for example in examples),
        left_out=+left_out,
        teachers=sorted({example.teacher for example in examples}),
        rows=len(order),
    )
    return SftDataset([kept[index][1] for index in order], summary, dataclasses.replace(lessons, examples=[]))
