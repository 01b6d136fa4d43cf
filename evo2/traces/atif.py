"""A trial as a trajectory in Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from evo2.core.records import TraceAction
from evo2.core.text import Json
from evo2.models.usage import count_tokens
from evo2.traces.exported_trials import ExportedTrial
from evo2.traces.timeline import ToolUse, Turn

VERSION = "ATIF-v1.8"


def trajectory(export: ExportedTrial) -> Json:
    steps = list(_steps(export))
    costs = [call.cost for call in export.trace.calls]
    return {
        "schema_version": VERSION,
        "session_id": export.id,
        "agent": {
            "name": f"evo2-{export.node.id}",
            "version": export.node.harness,
            "model_name": export.model,
            **_non_empty(tool_definitions=export.timeline.tools),
        },
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": {
            "total_prompt_tokens": sum(cost.input_tokens for cost in costs),
            "total_completion_tokens": sum(cost.output_tokens for cost in costs),
            "total_cost_usd": sum(cost.usd for cost in costs),
            "total_steps": len(steps),
        },
        **_non_empty(notes=export.note),
        "extra": export.trial.model_dump(include={"task", "repeat", "outcome", "note", "score", "feedback", "seconds"}),
    }


def _steps(export: ExportedTrial) -> Iterator[Json]:
    timeline = export.timeline
    if timeline.opening or not timeline.turns:
        yield {"source": "user", "message": export.card.instruction, **_timestamp(export, 0)}
    if timeline.opening or timeline.opening_asides:
        extra = _non_empty(commands=_commands(timeline.opening_asides))
        acts = _tool_fields(0, timeline.opening) | _non_empty(extra=extra)
        yield {"source": "agent", "message": "", "llm_call_count": 0, **_timestamp(export, 0), **acts}
    for number, turn in enumerate(timeline.turns, 1):
        when = _timestamp(export, turn.call.began_s)
        told = {use.result for before in timeline.turns[max(0, number - 2) : number - 1] for use in before.uses}
        for message in turn.heard:
            if message.role == "assistant":
                yield {"source": "agent", "message": message.text, "is_copied_context": True, **when}
            elif message.role != "tool" or message.text not in told:
                yield {"source": "user" if message.role == "user" else "system", "message": message.text, **when}
        yield _reply(number, turn, export.model) | _timestamp(export, turn.call.began_s + turn.call.seconds)


def _reply(number: int, turn: Turn, model: str) -> Json:
    call, cost = turn.call, turn.call.cost
    metrics = {"prompt_tokens": cost.input_tokens, "completion_tokens": cost.output_tokens, "cost_usd": cost.usd}
    extra = _non_empty(refused=turn.error, replayed=call.replayed, cut_off=turn.reply.truncated)
    return {
        "source": "agent",
        "message": turn.reply.text,
        "model_name": call.model or model,
        "llm_call_count": 1,
        **_non_empty(reasoning_content=turn.reply.reasoning),
        **_tool_fields(number, turn.uses),
        "metrics": metrics | _non_empty(cached_tokens=count_tokens(call.request, call.response).cached),
        "extra": {"seconds": call.seconds, **extra, **_non_empty(commands=_commands(turn.asides))},
    }


def _tool_fields(turn: int, uses: Sequence[ToolUse]) -> Json:
    calls, results = [], []
    for number, use in enumerate(uses, 1):
        name = f"call-{turn}-{number}"
        extra = {"failed": use.failed(), **(use.action.model_dump(include={"status", "seconds"}) if use.action else {})}
        calls.append({"tool_call_id": name, "function_name": use.name, "arguments": use.arguments})
        results.append({"source_call_id": name, "content": use.result, "extra": extra})
    return {"tool_calls": calls, "observation": {"results": results}} if uses else {}


def _commands(actions: Sequence[TraceAction]) -> list[Json]:
    return [action.model_dump(include={"kind", "input", "status", "seconds"}) for action in actions]


def _timestamp(export: ExportedTrial, offset_s: float) -> Json:
    began = export.trace.began
    return {"timestamp": datetime.fromtimestamp(began + offset_s, UTC).isoformat()} if began else {}


def _non_empty(**values: object) -> Json:
    return {key: value for key, value in values.items() if value}
