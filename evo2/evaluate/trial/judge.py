"""One question to the campaign's judge. A reply with no verdict must not pass for a wrong answer."""

import re
from collections.abc import Callable

from evo2.core.errors import BadInput, Outage, RequestRejected, one_line
from evo2.core.records import Cost
from evo2.core.text import valid_utf8
from evo2.models.base import read_reply
from evo2.models.replay import CachedModel

NO_JUDGE = "these tasks are graded by a model; add `judge`, with a `model` and its `base_url`"
ROOM_TO_REASON = 4096
"""The raised token limit. A benchmark's own limit may be ten, which a reasoning model uses up before it answers."""
EMPTY_REPLIES = 3


def ask_judge(
    judge: CachedModel, prompt: str, max_tokens: int, verdict: str, costs: dict[str, Cost], warn: Callable[[str], None]
) -> str | None:
    """Ask the judge, as `Episode.judge` describes, and add each call's cost to `costs`.

    The prompt holds a harness's answer, so a failure on this prompt alone gives None, and never stops the run.
    """
    empty = 0
    while True:
        limit = judge.config.max_tokens or judge.config.params.get("max_tokens")
        can_grow = not limit and max_tokens < ROOM_TO_REASON
        # An empty reply is stored like any other, so each try after one needs a key of its own.
        scope = [empty] if empty else []
        try:
            call = judge.ask(valid_utf8(prompt), {"temperature": 0, "max_tokens": max_tokens}, *scope)
        except RequestRejected as refusal:
            if can_grow and re.search(r"max_\w*tokens", str(refusal)):
                max_tokens = ROOM_TO_REASON
                continue
            reason = re.sub(r"\d+", "N", one_line(refusal, 200))  # one warning for all lengths
            warn(f"the judge refused some answers, which score 0: {reason}")
            return None
        costs[call.key], reply, choice = call.cost, read_reply(call.response), call.response["choices"][0]
        if re.search(verdict, reply.text):
            return reply.text
        if choice.get("finish_reason") == "content_filter" or choice["message"].get("refusal"):
            return None
        if reply.truncated and can_grow:
            max_tokens = ROOM_TO_REASON
        elif reply.truncated and isinstance(limit, int) and limit < ROOM_TO_REASON:
            raise BadInput(
                f"the judge's reply was cut off before its verdict; raise judge.max_tokens to {ROOM_TO_REASON}"
            )
        elif reply.truncated or reply.text.strip() or empty + 1 == EMPTY_REPLIES:
            warn("some of the judge's replies hold no verdict; check that it follows its prompt")
            return reply.text
        elif judge.config.is_server or call.replayed:  # a server's empty reply comes only if it answers other requests
            empty += 1
        else:
            raise Outage("the judge's reply was empty; check its model or command")
