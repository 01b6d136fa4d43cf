"""Trajectories against Harbor's own validator, and spans at a receiver."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from openinference.semconv.trace import SpanAttributes
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import evo2
from evo2.core.harness import load_harness
from support.campaign import in_turn, tool_call_reply
from support.fake_openai import error
from support.fake_providers import FakeMessages

HARBOR = "harbor==0.26.0"


@pytest.fixture(scope="session")
def validate(request):
    """The validator needs only pydantic, so Harbor is installed apart, without its many requirements."""
    folder = request.config.cache.mkdir(HARBOR.replace("==", "-") + os.environ.get("PYTEST_XDIST_WORKER", ""))
    if not (folder / "harbor").exists():
        options = ["--quiet", "--no-deps", "--no-compile", "--ignore-requires-python", "--target", folder]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, HARBOR], check=True)
    words = [sys.executable, "-m", "harbor.utils.trajectory_validator"]
    return lambda path: subprocess.run([*words, path], env={"PYTHONPATH": folder}, capture_output=True, text=True)


@pytest.fixture
def episode(toy):
    """Two tools, a command that fails, arguments that are not JSON, and a refused call that ends the harness."""
    toy.tasks(1)
    broken = tool_call_reply("view")
    broken["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = '{"path": '
    toy.server.script = in_turn(
        tool_call_reply("bash", command="echo hi; exit 2"),
        broken,
        "Hm \ud800.",
        error(400, "no room in the context window"),
        "ok",
    )
    files = {path: file.text for path, file in load_harness("library:tools").files.items()}
    toy.harness(files=files | {"context.py": "from evo2_sdk import complete as complete_within_context\n"})
    (trial,) = toy.eval().trials
    assert trial.outcome == "crashed"
    return toy


def test_trajectories_pass_harbor_s_validator(episode, validate):
    episode.harness(command="true")
    episode.eval(out=episode.folder / "silent")
    for run in (episode.folder / "silent", episode.out):
        evo2.export_run(run, "atif", to := episode.folder / f"{run.name}-atif")
        (path,) = to.iterdir()
        assert (checked := validate(path)).returncode == 0, checked.stdout + checked.stderr
    trajectory = json.loads(path.read_text())
    steps = [step for step in trajectory["steps"] if not step.get("is_copied_context")]
    assert [step["source"] for step in steps] == ["system", "user", "agent", "agent", "agent", "user", "agent"]
    assert steps[2]["observation"]["results"][0]["content"] == "exit status 2\nhi\n"
    assert steps[2]["observation"]["results"][0]["extra"]["status"] == 2
    assert steps[3]["tool_calls"][0]["arguments"] == {"unparsed": '{"path": '}
    assert "no" in steps[6]["extra"]["refused"]
    assert trajectory["final_metrics"]["total_prompt_tokens"] == 30

    steps[2]["step_id"] = 9
    path.write_text(json.dumps(trajectory))
    assert validate(path).returncode != 0


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.spans += [
            span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans
        ]
        self.send_response(200 if self.path == "/v1/traces" else 404)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_spans_arrive_at_an_otlp_receiver(episode):
    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        receiver.spans, address = [], f"http://127.0.0.1:{receiver.server_port}"
        threading.Thread(target=receiver.serve_forever, args=(0.02,), daemon=True).start()
        evo2.export_run(episode.out, "spans", None, endpoint=address)
        *children, root = list(receiver.spans)
        with pytest.raises(evo2.Outage, match="did not take the spans"):
            evo2.export_run(episode.out, "spans", None, endpoint=f"{address}/other")
        receiver.shutdown()
    chat = "chat standin"
    assert [span.name for span in children] == [chat, "execute_tool bash", chat, "execute_tool view", chat, chat]
    assert [span.status.code == span.status.STATUS_CODE_ERROR for span in (*children, root)] == [0, 1, 0, 1, 0, 1, 1]
    assert {(span.trace_id, span.parent_span_id) for span in children} == {(root.trace_id, root.span_id)}
    assert root.start_time_unix_nano < children[0].end_time_unix_nano < children[2].start_time_unix_nano
    model, tool, agent = map(attributes, (*children[:2], root))
    assert [each[SpanAttributes.OPENINFERENCE_SPAN_KIND] for each in (model, tool, agent)] == ["LLM", "TOOL", "AGENT"]
    assert model[SpanAttributes.LLM_TOKEN_COUNT_PROMPT] == model["gen_ai.usage.input_tokens"] == 10
    assert model[f"{SpanAttributes.LLM_INPUT_MESSAGES}.0.message.role"] == "system"
    assert (tool[SpanAttributes.TOOL_NAME], tool["gen_ai.tool.name"], tool["process.exit.code"]) == ("bash", "bash", 2)
    assert (agent["gen_ai.evaluation.score.value"], agent["error.type"]) == (0, "crashed")

    evo2.export_run(episode.out, "spans", episode.folder / "spans")
    saved = [json.loads(line) for line in (episode.folder / "spans/spans.jsonl").read_text().splitlines()]
    assert [span["context"]["span_id"] for span in saved] == [f"0x{span.span_id.hex()}" for span in (*children, root)]
    with pytest.raises(evo2.BadInput, match="must be an address"):
        evo2.export_run(episode.out, "spans", None, endpoint="localhost")


MESSAGES_AGENT = """
import json, os, urllib.request
go = {"type": "text", "text": "Go", "cache_control": {"type": "ephemeral"}}
messages, tools = [{"role": "user", "content": [go]}], [{"name": "ls", "input_schema": {"type": "object"}}]
for _ in range(2):
    body = json.dumps({"max_tokens": 99, "messages": messages, "tools": tools}).encode()
    reply = json.load(urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body))
    result = {"type": "tool_result", "tool_use_id": "call", "content": "a.txt"}
    messages += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]
"""


def test_a_trial_that_passed_through_in_another_protocol_is_exported_with_its_cached_tokens(toy, validate):
    toy.tasks(1)
    toy.harness(MESSAGES_AGENT)
    with contextlib.closing(FakeMessages(in_turn(tool_call_reply("ls", path="."), "Done"))) as server:
        server.caches = True
        toy.eval(f"executor.base_url={server.url}", "executor.protocol=messages")
    evo2.export_run(toy.out, "atif", toy.folder / "atif")
    (path,) = (toy.folder / "atif").iterdir()
    assert validate(path).returncode == 0
    first, second = (step for step in json.loads(path.read_text())["steps"] if "metrics" in step)
    assert (first["tool_calls"][0]["arguments"], first["observation"]["results"][0]["content"]) == (
        {"path": "."},
        "a.txt",
    )
    assert (second["message"], second["metrics"]["cached_tokens"]) == ("Done", first["metrics"]["prompt_tokens"])
