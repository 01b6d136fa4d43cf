"""The evolver's SFT dataset: balancing the kinds of example, and tokenizing them or exporting them for TRL."""

import json
import math
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from evo2.config.campaign import Campaign, seeded_rng
from evo2.config.training import SftMix
from evo2.core.errors import BadInput, RequestRejected
from evo2.search.inputs import SearchInputs
from evo2.store.run import RunStore
from evo2.train.common import SftDataset, describe_left_out
from evo2.train.evolver.sft_examples import TOO_LONG, SftExample, SftExamples
from evo2.train.jobs import Segment
from evo2.train.records import WarmStart
from evo2.train.segments import join_turns
from evo2.train.student import Student, Tokens

MAX_REPEATS = 3
"""How often one epoch may repeat an example. A rare kind stays under its share, or its examples would be memorised."""


class NoSftData(BadInput):
    """The examples do not make a warm start for this student."""


def balance(kinds: Sequence[str], mix: SftMix, epochs: float, rng: random.Random) -> list[int]:
    """Return indexes into `kinds`, in training order. A kind's examples take turns, so later epochs reach the rest."""
    weights = {kind: weight for kind, weight in mix.model_dump().items() if weight and kind in kinds}
    total, placed = sum(kind in weights for kind in kinds), []
    for kind, weight in weights.items():
        own = [index for index, each in enumerate(kinds) if each == kind]
        count = math.ceil(epochs * min(total * weight / sum(weights.values()), MAX_REPEATS * len(own)))
        turns = [index for _ in range(math.ceil(count / len(own))) for index in rng.sample(own, len(own))]
        placed += [((place + rng.random()) / count, index) for place, index in enumerate(turns[:count])]
    return [index for _, index in sorted(placed)]


def evolver_sft_dataset(student: Student, campaign: Campaign, source: SftExamples) -> SftDataset:
    config, left_out = campaign.train.sft, Counter(source.left_out)
    kept, edits = list[tuple[SftExample, Sequence[Tokens | Segment]]](), list[int]()
    for example in source.examples:
        try:
            turns = [
                student.tokens_to_fit(turn.request, turn.reply, turn.reasoning, tool_calls=turn.tool_calls)
                for turn in example.turns
            ]
        except RequestRejected as refusal:
            left_out[str(refusal)] += 1
            continue
        longest = max(len(reply) for _, reply in turns)
        edits += [longest] * (example.kind != "reflect")
        if longest > student.max_tokens:
            left_out["its reply is over evolver.max_tokens"] += 1
        elif any(len(prompt) + len(reply) > student.context_tokens for prompt, reply in turns):
            left_out[TOO_LONG] += 1
        else:
            kept.append((example, join_turns(turns) if len(turns) > 1 else turns))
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
            f"the runs give {len(kept)} examples ({describe_left_out(left_out)}), and train.sft.min_examples is "
            f"{config.min_examples}; add runs or search longer, or set train.sft.epochs=0 to skip the warm start"
        )
    examples = [example for example, _ in kept]
    order = balance([each.kind for each in examples], config.mix, config.epochs, seeded_rng(campaign, "sft"))
    rows = [row for index in order for row in kept[index][1]]
    summary = WarmStart(
        examples=Counter(example.kind for example in examples),
        left_out=+left_out,
        teachers=sorted({example.teacher for example in examples}),
        rows=len(rows),
    )
    return SftDataset(rows, summary, source.tasks, source.harnesses)


def export_sft(run: RunStore, folder: Path, student: Campaign | None) -> None:
    """Write one balanced epoch, as conversational prompts and completions, with a row for each turn."""
    source = SftExamples()
    source.read(run, student, SearchInputs.load(student).barred if student else ())
    mix = student.train.sft.mix if student else SftMix()
    order = balance([example.kind for example in source.examples], mix, 1, random.Random(0))
    if not order:
        raise BadInput(f"{run.folder} gives no example ({describe_left_out(source.left_out)}); no edit helped")
    with (folder / "train.jsonl").open("w", encoding="utf-8") as file:
        for example, turn in ((source.examples[at], turn) for at in order for turn in source.examples[at].turns):
            row = {
                "prompt": turn.request["messages"],
                "completion": [turn.message],
                **({"tools": turn.request["tools"]} if "tools" in turn.request else {}),
                "kind": example.kind,
                "node": example.node,
                "written_by": f"model: {example.teacher}",
                "recovery": ", ".join(example.recovery),
                "tasks": sorted(source.tasks),
            }
            file.write(json.dumps(row) + "\n")
