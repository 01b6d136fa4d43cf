"""The commands of one attempt, from lines that its sandbox wrote. They are evidence, and no score depends on them."""

import bisect
import re
from collections.abc import Sequence

from evo2.core.records import TraceAction

MAX_ACTIONS = 2000
LINE = re.compile(r"^(began|request|run|seen|end) ([\w.]{1,40}) (\d{1,12}(?:\.\d{1,20})?) (-?[0-9a-f]*)$", re.MULTILINE)


def read_commands(log: str, began_s: float, calls_before: int) -> list[TraceAction]:
    """Parse the log of an attempt that began `began_s` into its trial, after `calls_before` model calls.

    If the harness's Python reported its own commands, the processes that the guest saw are left out.
    """
    rows = [(word, name, float(at), rest) for word, name, at, rest in LINE.findall(log)]
    zero = next((at for word, _, at, _ in rows if word == "began"), None)
    if zero is None:
        return []
    requests = sorted(at for word, _, at, _ in rows if word == "request")
    ends = {name: (at, rest) for word, name, at, rest in rows if word == "end"}
    starts = [row for row in rows if row[0] == "run"] or [row for row in rows if row[0] == "seen"]
    actions = []
    for word, name, at, text in sorted(starts, key=lambda row: row[2])[:MAX_ACTIONS]:
        ended, status = ends.get(name, (None, ""))
        actions.append(
            TraceAction(
                kind="command" if word == "run" else "process",
                input=_unhex(text),
                status=int(status) if re.fullmatch(r"-?\d{1,3}", status) else None,
                after=calls_before + bisect.bisect(requests, at),
                began_s=began_s + max(0, at - zero),
                seconds=None if ended is None else max(0, ended - at),
            )
        )
    return actions


def in_order(actions: Sequence[TraceAction]) -> list[TraceAction]:
    return sorted(actions, key=lambda action: (action.after, action.began_s))[:MAX_ACTIONS]


def _unhex(digits: str) -> str:
    digits = digits.lstrip("-")[:16_000]
    return bytes.fromhex(digits[: len(digits) // 2 * 2]).decode(errors="replace")
