"""Trials as OpenTelemetry spans, with OpenInference's attributes and gen_ai's."""

import itertools
import json
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context

from evo2.core.errors import BadInput, Outage
from evo2.core.records import TraceAction
from evo2.core.text import Json, clip, digest, valid_utf8
from evo2.models.usage import count_tokens
from evo2.traces.exported_trials import ExportedTrial
from evo2.traces.metrics import computed_metrics
from evo2.traces.timeline import ToolUse, Turn, messages

MAX_TEXT = 16_000
BATCH = 16


def export_spans(trials: Iterable[ExportedTrial], file: Path | None, endpoint: str | None) -> None:
    """Write spans to a file, one a line as the SDK prints it, or send them to an OTLP/HTTP receiver, or both."""
    exporter = OTLPSpanExporter(endpoint=_address(endpoint)) if endpoint else None
    # A failure is told once, in the error below.
    logging.getLogger("opentelemetry").addHandler(logging.NullHandler())
    try:
        for export in trials:
            spans = _Spans(export).make()
            if file:
                with file.open("a", encoding="utf-8") as lines:
                    lines.writelines(span.to_json(indent=None) + "\n" for span in spans)
            for start in range(0, len(spans), BATCH):
                if exporter and not _sent(exporter, spans[start : start + BATCH]):
                    raise Outage(f"{endpoint} did not take the spans; check that it is an OTLP/HTTP receiver")
    finally:
        if exporter:
            exporter.shutdown()


def _address(endpoint: str) -> str:
    parts = urlsplit(endpoint)
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise BadInput("--endpoint must be an address such as http://localhost:4318")
    return endpoint if parts.path.strip("/") else f"{endpoint.rstrip('/')}/v1/traces"


def _sent(exporter: OTLPSpanExporter, spans: Sequence[ReadableSpan]) -> bool:
    try:
        return exporter.export(spans) == SpanExportResult.SUCCESS
    except OSError:
        return False


class _Ids(IdGenerator):
    """A second export sends the same ids, so that a receiver can tell it from new trials."""

    def __init__(self, trial: str) -> None:
        self._trial, self._count = trial, itertools.count()

    def generate_trace_id(self) -> int:
        return int(self._trial, 16)

    def generate_span_id(self) -> int:
        return int(digest(self._trial, next(self._count))[:16], 16)


class _Spans:
    def __init__(self, export: ExportedTrial) -> None:
        self._export, self._made = export, InMemorySpanExporter()
        self._began = export.trace.began or time.time()
        provider = TracerProvider(
            sampler=ALWAYS_ON,
            resource=Resource.create({"service.name": "evo2", "openinference.project.name": "evo2"}),
            shutdown_on_exit=False,
            id_generator=_Ids(export.id),
            span_limits=SpanLimits(max_span_attributes=100_000),
        )
        provider.add_span_processor(SimpleSpanProcessor(self._made))
        self._tracer, self._parent = provider.get_tracer("evo2"), Context()

    def make(self) -> Sequence[ReadableSpan]:
        export, trial = self._export, self._export.trial
        error = "" if trial.outcome == "finished" else trial.outcome
        root = self._start(f"invoke_agent {export.node.id}", 0, self._agent(), error)
        self._parent = set_span_in_context(root)
        self._add_tool_spans(export.timeline.opening, export.timeline.opening_asides, 0)
        for turn in export.timeline.turns:
            call, model = turn.call, turn.call.model or export.model
            span = self._start(f"chat {model}", call.began_s, dict(_chat(turn, model)), turn.error and "refused")
            span.end(self._at(call.began_s + call.seconds))
            self._add_tool_spans(turn.uses, turn.asides, call.began_s + call.seconds)
        root.end(self._at(trial.seconds))
        if not (spans := self._made.get_finished_spans()):
            raise BadInput("OpenTelemetry's SDK makes no spans; unset OTEL_SDK_DISABLED")
        return spans

    def _agent(self) -> Json:
        export, trial = self._export, self._export.trial
        measures = computed_metrics(trial, None if export.note else export.timeline, export.card.expected_tools)
        return {
            "openinference.span.kind": "AGENT",
            "gen_ai.operation.name": "invoke_agent",
            **dict.fromkeys(("agent.name", "gen_ai.agent.name"), export.node.id),
            "gen_ai.agent.version": export.node.harness,
            "gen_ai.request.model": export.model,
            "input.value": export.card.instruction,
            "output.value": json.dumps(export.trace.answer),
            "gen_ai.evaluation.name": "score",
            "gen_ai.evaluation.score.value": trial.score,
            "gen_ai.evaluation.explanation": trial.feedback,
            **{f"evo2.{key}": getattr(trial, key) for key in ("task", "repeat", "outcome", "note")},
            "evo2.task_type": export.card.kind,
            "evo2.trace_note": export.note,
            **{f"evo2.metric.{name}": measure.value for name, measure in measures.items()},
        }

    def _add_tool_spans(self, uses: Sequence[ToolUse], asides: Sequence[TraceAction], after_s: float) -> None:
        """A tool that ran inside the harness left no times, so its span is an instant."""
        for use in uses:
            arguments = json.dumps(use.arguments)
            attributes = {
                "openinference.span.kind": "TOOL",
                "gen_ai.operation.name": "execute_tool",
                **dict.fromkeys(("tool.name", "gen_ai.tool.name"), use.name),
                **dict.fromkeys(("input.value", "gen_ai.tool.call.arguments"), arguments),
                **dict.fromkeys(("output.value", "gen_ai.tool.call.result"), use.result),
            }
            self._add_span(f"execute_tool {use.name[:100]}", attributes, use.action, after_s, use.failed())
        for action in asides:
            attributes = {"openinference.span.kind": "CHAIN", "input.value": action.input}
            self._add_span(action.kind, attributes, action, after_s, bool(action.status))

    def _add_span(self, name: str, attributes: Json, action: TraceAction | None, after_s: float, failed: bool) -> None:
        began_s, seconds = (action.began_s, action.seconds or 0) if action else (after_s, 0)
        status = {"process.exit.code": action.status} if action and action.kind == "command" else {}
        self._start(name, began_s, attributes | status, "failed" * failed).end(self._at(began_s + seconds))

    def _start(self, name: str, offset_s: float, attributes: Json, error: str) -> Span:
        session = dict.fromkeys(("session.id", "gen_ai.conversation.id"), self._export.id)
        given = {
            key: valid_utf8(value) if isinstance(value, str) else value
            for key, value in {**attributes, **session, "error.type": error}.items()
            if value not in (None, "")
        }
        kind = SpanKind.CLIENT if given["openinference.span.kind"] == "LLM" else SpanKind.INTERNAL
        span = self._tracer.start_span(valid_utf8(name), self._parent, kind, given, start_time=self._at(offset_s))
        span.set_status(StatusCode.ERROR if error else StatusCode.OK)
        return span

    def _at(self, offset_s: float) -> int:
        return int((self._began + offset_s) * 1e9)


def _chat(turn: Turn, model: str) -> Iterator[tuple[str, object]]:
    call, cost = turn.call, turn.call.cost
    sent = [(message.role, clip(message.text, MAX_TEXT)) for message in messages(call)]
    said = [] if turn.error else [("assistant", clip(turn.words, MAX_TEXT))]
    reason = "" if turn.error else str(call.response["choices"][0].get("finish_reason") or "stop")
    cached = count_tokens(call.request, call.response).cached or None
    yield from {
        "openinference.span.kind": "LLM",
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        **dict.fromkeys(("llm.model_name", "gen_ai.request.model"), model),
        **dict.fromkeys(("llm.token_count.prompt", "gen_ai.usage.input_tokens"), cost.input_tokens),
        **dict.fromkeys(("llm.token_count.completion", "gen_ai.usage.output_tokens"), cost.output_tokens),
        **dict.fromkeys(("llm.token_count.prompt_details.cache_read", "gen_ai.usage.cache_read.input_tokens"), cached),
        "llm.token_count.total": cost.tokens,
        "llm.cost.total": cost.usd,
        "gen_ai.response.finish_reasons": [valid_utf8(reason)] if reason else None,
        "input.value": sent[-1][1] if sent else "",
        "output.value": turn.error or said[0][1],
        "evo2.replayed": call.replayed,
    }.items()
    for side, texts in (("input", sent), ("output", said)):
        ending = {"finish_reason": reason} if side == "output" else {}
        parts = [{"role": role, "parts": [{"type": "text", "content": text}], **ending} for role, text in texts]
        yield f"gen_ai.{side}.messages", json.dumps(parts)
        for at, (role, text) in enumerate(texts):
            yield f"llm.{side}_messages.{at}.message.role", role
            yield f"llm.{side}_messages.{at}.message.content", text
    if isinstance(tools := call.request.get("tools"), list):
        yield "gen_ai.tool.definitions", json.dumps(tools)
        yield from ((f"llm.tools.{at}.tool.json_schema", json.dumps(tool)) for at, tool in enumerate(tools))
