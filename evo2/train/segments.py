"""Joining the turns of a conversation, so that training reads each token once, not once for every later turn."""

from collections.abc import Iterable

from evo2.train.jobs import Segment
from evo2.train.student import Tokens


def join_turns(turns: Iterable[Tokens]) -> list[Segment]:
    """Return one episode's turns as segments. A turn whose prompt begins with the whole segment before extends it.

    Only the turns' completions have a loss. A reply that is not among the `turns` is read as part of the next prompt.
    """
    segments: list[Segment] = []
    for prompt, completion in turns:
        if not segments or prompt[: len(past := segments[-1].prompt_ids + segments[-1].completion_ids)] != past:
            segments.append(Segment(prompt_ids=(past := prompt), completion_ids=[], loss_mask=[]))
        segments[-1].completion_ids.extend(prompt[len(past) :] + completion)
        segments[-1].loss_mask.extend([0] * (len(prompt) - len(past)) + [1] * len(completion))
    return segments
