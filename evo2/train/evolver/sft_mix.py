"""Balancing the kinds of example, and writing them for TRL."""

import json
import math
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.config.training import SftMix
from evo2.core.errors import BadInput
from evo2.search.inputs import SearchInputs
from evo2.store.run import RunStore
from evo2.train.evolver.sft_examples import SftExamples

MAX_REPEATS = 3
"""In one epoch. A rare kind stays under its share, or its few examples would be learnt by heart."""


def balance(kinds: Sequence[str], mix: SftMix, epochs: float, rng: random.Random) -> list[int]:
    """Indexes into `kinds`, in training order. A kind's examples take turns, so later epochs reach those left out."""
    weights = {kind: weight for kind, weight in mix.model_dump().items() if weight and kind in kinds}
    total, placed = sum(kind in weights for kind in kinds), []
    for kind, weight in weights.items():
        own = [index for index, each in enumerate(kinds) if each == kind]
        count = math.ceil(epochs * min(total * weight / sum(weights.values()), MAX_REPEATS * len(own)))
        turns = [index for _ in range(math.ceil(count / len(own))) for index in rng.sample(own, len(own))]
        placed += [((place + rng.random()) / count, index) for place, index in enumerate(turns[:count])]
    return [index for _, index in sorted(placed)]


def reasons(left_out: Mapping[str, int]) -> str:
    return "; ".join(f"{count} left out as {why}" for why, count in left_out.items() if count) or "none left out"


def export_sft(run: RunStore, folder: Path, student: Campaign | None) -> None:
    """One balanced epoch, as conversational prompts and completions."""
    lessons = SftExamples()
    lessons.read(run, student, SearchInputs.load(student).barred if student else ())
    mix = student.train.sft.mix if student else SftMix()
    order = balance([example.kind for example in lessons.examples], mix, 1, random.Random(0))
    if not order:
        raise BadInput(f"{run.folder} gives no example ({reasons(lessons.left_out)}); it needs an edit that paid")
    with (folder / "train.jsonl").open("w", encoding="utf-8") as file:
        for example in (lessons.examples[index] for index in order):
            row = {
                "prompt": [{"role": "user", "content": example.prompt}],
                "completion": [{"role": "assistant", "content": example.reply, "reasoning_content": example.reasoning}],
                "kind": example.kind,
                "node": example.node,
                "written_by": f"model: {example.teacher}",
                "recovery": ", ".join(example.recovery),
                "tasks": sorted(lessons.tasks),
            }
            file.write(json.dumps(row) + "\n")
