"""Which segments of a GRPO batch go through the model together."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from evo2.train.jobs import Segment

PACKED_TOKENS = 512
"""Completions are packed up to this many tokens, or their prompt's if that is more. Attention grows as the square."""


@dataclass(frozen=True)
class Sample:
    """A segment that was sampled `count` times, with the mean of those rollouts' advantages."""

    segment: Segment
    advantage: float
    count: int = 1


def merge_equal(segments: Iterable[tuple[Segment, float]]) -> list[Sample]:
    """Merge equal segments, given with their advantages. The loss is linear in the advantage, so it stays the same."""
    equal = defaultdict(list)
    for segment, advantage in segments:
        equal[segment.model_dump_json()].append((segment, advantage))
    return [Sample(same[0][0], fmean(advantage for _, advantage in same), len(same)) for same in equal.values()]


def microbatches(samples: Iterable[Sample], *, share_prompts: bool) -> list[list[Sample]]:
    """Return the samples for each pass, shortest prompt first, so that processes have about as much to do."""
    passes: list[list[Sample]] = []
    for sample in sorted(samples, key=lambda each: (len(each.segment.prompt_ids), each.segment.prompt_ids)):
        prompt, last = sample.segment.prompt_ids, passes[-1] if passes else []
        tokens = sum(len(each.segment.completion_ids) for each in (*last, sample))
        if (
            share_prompts
            and last
            and last[0].segment.prompt_ids == prompt
            and tokens <= max(PACKED_TOKENS, len(prompt))
        ):
            last.append(sample)
        else:
            passes.append([sample])
    return passes
