"""The tools that a task supplies: how a harness is told of them, and how its calls are served."""

import json
import threading
import time
from collections.abc import Mapping, Sequence

from evo2.core.episode import Tool, ToolFunction
from evo2.core.errors import BadInput, RequestRejected
from evo2.core.records import TraceAction
from evo2.core.text import clip, valid_utf8
from evo2.evaluate.trial.command_log import MAX_ACTIONS
from evo2.gateway.gateway import Gateway
from evo2.gateway.protocols.base import error_body
from evo2.sandboxes.requests import LimitPassed

MAX_CALLS = 10_000
MAX_RECORDED = 8000
BAD_ARGUMENTS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What a tool raises on input that it did not expect. A harness must not end the campaign with that."""


def with_tools(instruction: str, tools: Sequence[Tool]) -> str:
    """Add the tools to an instruction, in a form that any agent with a shell can use."""
    if not tools:
        return instruction
    lines = [f"- {tool.name}: {tool.description} Arguments: {json.dumps(dict(tool.parameters))}" for tool in tools]
    how = 'This task has tools. To call one from a shell, run: "$EVO2_PYTHON" -m evo2_sdk NAME \'{"KEY": VALUE}\''
    return "\n".join([instruction, "", how, *lines])


class ToolServer:
    """Serves and records one trial's tool calls, one at a time."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._lock, self._calls = gateway, threading.Lock(), 0
        self._functions: Mapping[str, ToolFunction] = {}
        self.actions: list[TraceAction] = []

    def offer(self, functions: Mapping[str, ToolFunction]) -> None:
        with self._lock:
            self._functions = functions

    def serve(self, name: str, body: bytes) -> tuple[int, bytes]:
        with self._lock:
            self._calls += 1
            if self._calls > MAX_CALLS:
                raise LimitPassed(f"passed the limit of {MAX_CALLS} tool calls")
            began, after = time.monotonic(), self._gateway.calls_started
            status, reply = self._call(name, body)
            if len(self.actions) < MAX_ACTIONS:
                action = TraceAction(
                    kind="tool",
                    name=valid_utf8(name[:100]),
                    input=clip(body.decode(errors="replace"), MAX_RECORDED),
                    result=clip(reply, MAX_RECORDED),
                    status=0 if status == 200 else 1 if name in self._functions else TraceAction.UNKNOWN,
                    after=after,
                    began_s=began - self._gateway.began,
                    seconds=time.monotonic() - began,
                )
                self.actions.append(action)
            return status, reply.encode()

    def _call(self, name: str, body: bytes) -> tuple[int, str]:
        try:
            function, arguments = self._functions.get(name), json.loads(body)
            if not function or not isinstance(arguments, dict):
                raise ValueError(f"post a JSON object to one of these tools: {sorted(self._functions)}")
            result = function(arguments)
        except BAD_ARGUMENTS as error:
            why = str(error) if isinstance(error, ValueError) else f"bad arguments: {type(error).__name__}: {error}"
            return 400, json.dumps(error_body(RequestRejected(why)))
        try:
            return 200, json.dumps(result if isinstance(result, dict) else {"result": result})
        except (TypeError, ValueError) as error:
            raise BadInput(f"the suite's tool {name} must return what JSON can hold: {error}") from None
