"""A trial as a trajectory in Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from evo2.core.records import TraceAction
from evo2.core.text import Json
from evo2.traces.exported_trials import ExportedTrial
from evo2.traces.timeline import ToolUse, Turn

VERSION = "ATIF-v1.8"


def trajectory(each: ExportedTrial) -> Json:
    steps = list(_steps(each))
    costs = [call.cost for call in each.trace.calls]
    return {
        "schema_version": VERSION,
        "session_id": each.id,
        "agent": {
            "name": f"evo2-{each.node.id}",
            "version": each.node.harness,
            "model_name": each.model,
            **_filled(tool_definitions=each.line.tools),
        },
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": {
            "total_prompt_tokens": sum(cost.input_tokens for cost in costs),
            "total_completion_tokens": sum(cost.output_tokens for cost in costs),
            "total_cost_usd": sum(cost.usd for cost in costs),
            "total_steps": len(steps),
        },
        **_filled(notes=each.note),
        "extra": each.trial.model_dump(include={"task", "repeat", "outcome", "note", "score", "feedback", "seconds"}),
    }


def _steps(each: ExportedTrial) -> Iterator[Json]:
    line = each.line
    if line.opening or not line.turns:
        yield {"source": "user", "message": each.card.instruction, **_when(each, 0)}
    if line.opening or line.opening_asides:
        acts = _acts(0, line.opening) | _filled(extra=_filled(commands=_commands(line.opening_asides)))
        yield {"source": "agent", "message": "", "llm_call_count": 0, **_when(each, 0), **acts}
    for number, turn in enumerate(line.turns, 1):
        when = _when(each, turn.call.began_s)
        told = {use.result for before in line.turns[max(0, number - 2) : number - 1] for use in before.uses}
        for message in turn.heard:
            if message.role == "assistant":
                yield {"source": "agent", "message": message.text, "is_copied_context": True, **when}
            elif message.role != "tool" or message.text not in told:
                yield {"source": "user" if message.role == "user" else "system", "message": message.text, **when}
        yield _reply(number, turn, each.model) | _when(each, turn.call.began_s + turn.call.seconds)


def _reply(number: int, turn: Turn, model: str) -> Json:
    call, cost = turn.call, turn.call.cost
    extra = _filled(refused=turn.error, replayed=call.replayed, cut_off=turn.reply.truncated)
    return {
        "source": "agent",
        "message": turn.reply.text,
        "model_name": call.model or model,
        "llm_call_count": 1,
        **_filled(reasoning_content=turn.reply.reasoning),
        **_acts(number, turn.uses),
        "metrics": {"prompt_tokens": cost.input_tokens, "completion_tokens": cost.output_tokens, "cost_usd": cost.usd},
        "extra": {"seconds": call.seconds, **extra, **_filled(commands=_commands(turn.asides))},
    }


def _acts(turn: int, uses: Sequence[ToolUse]) -> Json:
    calls, results = [], []
    for number, use in enumerate(uses, 1):
        name = f"call-{turn}-{number}"
        extra = {"failed": use.failed(), **(use.action.model_dump(include={"status", "seconds"}) if use.action else {})}
        calls.append({"tool_call_id": name, "function_name": use.name, "arguments": use.arguments})
        results.append({"source_call_id": name, "content": use.result, "extra": extra})
    return {"tool_calls": calls, "observation": {"results": results}} if uses else {}


def _commands(actions: Sequence[TraceAction]) -> list[Json]:
    return [action.model_dump(include={"kind", "input", "status", "seconds"}) for action in actions]


def _when(each: ExportedTrial, offset_s: float) -> Json:
    began = each.trace.began
    return {"timestamp": datetime.fromtimestamp(began + offset_s, UTC).isoformat()} if began else {}


def _filled(**values: object) -> Json:
    return {key: value for key, value in values.items() if value}
