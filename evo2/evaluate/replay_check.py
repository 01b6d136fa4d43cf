"""`doctor`'s check of replay: run the seed harness twice on canned replies, and compare what it asks."""

import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass

from evo2.core.episode import Task
from evo2.core.records import ModelCall
from evo2.core.text import Json, single_line
from evo2.evaluate.context import RunContext
from evo2.models.base import ModelProvider, completion
from evo2.models.noise import Origin
from evo2.models.replay import CachedModel
from evo2.models.replay_keys import Masker, ReplayKey

REPLIES = 2
"""Enough to see how the harness words a command's result."""
COMMAND = "ls"
COMMAND_ARGUMENTS = ("command", "cmd")
SHOWN_CHARS = 160

Line = tuple[str, str]
"""A line of a request without its noise, and as it was sent."""


@dataclass(frozen=True)
class ReplayCheck:
    """How many calls were compared, and a warning with the first line that differs, if one does."""

    calls: int
    warning: str = ""


def check_replay(context: RunContext, task: Task) -> ReplayCheck:
    """Run the seed harness twice on a task, with no paid call. This leaves the context's executors canned."""
    first, second = _requests(context, task), _requests(context, task)
    known = [[masked for masked, _ in lines] for lines in first]
    for number, (one, other) in enumerate(zip(first, second, strict=False), 1):
        if [masked for masked, _ in other] in known:  # calls that run at once may come in any order
            continue
        pairs = itertools.zip_longest(one, other, fillvalue=("\0end", "(nothing)"))
        old, new = next((old[1], new[1]) for old, new in pairs if old[0] != new[0])
        start = max(0, len(os.path.commonprefix([old, new])) - SHOWN_CHARS // 2)
        old, new = (single_line(line[start:], SHOWN_CHARS) for line in (old, new))
        return ReplayCheck(
            number,
            f"two runs of the seed harness differ in model call {number}, so every variant pays again from there: "
            f"`{old}` became `{new}`. Make that text the same in each run",
        )
    if len(first) != len(second):
        warning = f"one run of the seed harness ended after {min(len(first), len(second))} model calls, and one went on"
        return ReplayCheck(min(len(first), len(second)) + 1, f"{warning}; make it behave the same in each run")
    return ReplayCheck(len(first))


class _CannedModel(CachedModel):
    """Finds a stored reply for the first few calls of a dry run: a harmless command, in the form that was offered."""

    def __init__(self, context: RunContext, real: CachedModel, model: ModelProvider, requests: list[Json]) -> None:
        super().__init__(real.config, model, context.replies, context.budget, context.campaign.seed)
        self._requests = requests

    def stored(self, key: ReplayKey, request: Json) -> ModelCall | None:
        self._requests.append(request)
        if (number := len(self._requests)) > REPLIES:
            return None
        response = completion(str(self.config.model), [_canned_answer(request, number)], 1, 1)
        return ModelCall(key=f"canned{number}", request=request, response=response, replayed=True)


def _canned_answer(request: Json, number: int) -> tuple[Json, str]:
    for tool in request.get("tools") or ():
        function = _table(tool, "function")
        parameters = _table(function, "parameters")
        if name := next((name for name in COMMAND_ARGUMENTS if name in _table(parameters, "properties")), None):
            required = parameters.get("required")
            arguments = dict.fromkeys(map(str, [name, *(required if isinstance(required, list) else ())]), COMMAND)
            call = {"name": function.get("name"), "arguments": json.dumps(arguments)}
            calls = [{"id": f"call_{number}", "type": "function", "function": call}]
            return {"content": None, "tool_calls": calls}, "tool_calls"
    return {"content": f"```bash\n{COMMAND}\n```"}, "stop"


def _table(parent: Json, key: str) -> Json:
    return found if isinstance(found := parent.get(key), dict) else {}


def _requests(context: RunContext, task: Task) -> list[list[Line]]:
    requests, harness = list[Json](), context.inputs.harness
    executors = zip([context.executor, *context.more_executors], context.models, strict=True)
    context.executor, *context.more_executors = [_CannedModel(context, *pair, requests) for pair in executors]
    masker = Masker(Origin(harness, task))
    context.evaluator.dry_runs(harness, [task])
    return [list(_lines(request, masker)) for request in requests]


def _lines(value: object, masker: Masker, name: str = "") -> Iterator[Line]:
    if isinstance(value, str):
        yield from zip(masker.mask(value)[0].text.split("\n"), value.split("\n"), strict=True)
    elif isinstance(value, dict):
        yield from (line for key in sorted(value) for line in _lines(value[key], masker, key))
    elif isinstance(value, list):
        yield from (line for each in value for line in _lines(each, masker, name))
    else:
        yield (line := f"{name}: {json.dumps(value)}"), line
