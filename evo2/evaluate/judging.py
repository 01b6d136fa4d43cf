"""One question to the campaign's judge. A reply with no verdict must not pass for a wrong answer."""

import re
from collections.abc import Callable

from evo2.core.errors import BadInput, Outage, Rejected
from evo2.core.records import Cost
from evo2.core.text import well_formed
from evo2.models.model import read_reply
from evo2.models.replay import Executor


def ask_judge(
    judge: Executor, prompt: str, max_tokens: int, verdict: str, costs: dict[str, Cost], warn: Callable[[str], None]
) -> str | None:
    """As `Episode.judge`. Each call's cost goes into `costs`."""
    empty = 0
    while True:
        # An empty reply is stored like any other, so each try after one needs a key of its own.
        scope = [empty] if empty else []
        try:
            call = judge.ask(well_formed(prompt), {"temperature": 0, "max_tokens": max_tokens}, *scope)
        except Rejected:
            return None
        costs[call.key], reply, choice = call.cost, read_reply(call.response), call.response["choices"][0]
        if re.search(verdict, reply.text):
            return reply.text
        if choice.get("finish_reason") == "content_filter" or choice["message"].get("refusal"):
            return None
        if reply.truncated:
            raise BadInput("the judge's reply was cut off before its verdict; raise judge.max_tokens")
        if reply.text.strip():
            warn("some of the judge's replies hold no verdict; check that it follows its prompt")
            return reply.text
        if not call.replayed:
            raise Outage("the judge's reply was empty; check its server")
        empty += 1
