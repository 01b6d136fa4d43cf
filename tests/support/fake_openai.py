"""A scripted OpenAI-compatible server on loopback. It stands in for a model in tests and benchmarks."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    body: dict
    headers: dict
    path: str = ""
    native: dict | None = None
    """The request as it was sent, if `body` is its translation from another protocol."""

    @property
    def role(self):
        return self.headers.get("x-evo2-role", "executor")

    @property
    def prompt(self):
        return self.body["messages"][0]["content"]

    @property
    def last(self):
        return self.body["messages"][-1]["content"]


@dataclass
class Raw:
    """A response sent as it is. `body` is JSON, bytes, or an iterator of bytes to stream."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


def chat_reply(content, finish_reason="stop", usage=(10, 5), **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}}
    return {
        "id": "standin",
        "object": "chat.completion",
        "created": 1,
        "model": "standin",
        "choices": [{**choice, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)},
    }


def tool_reply(name, arguments, content=None, call_id="call_1", **message):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return chat_reply(content, "tool_calls", tool_calls=[call], **message)


def error(status, message, **headers):
    return Raw(status, {"error": {"message": message}}, {k.replace("_", "-"): str(v) for k, v in headers.items()})


class FakeOpenAI(ThreadingHTTPServer):
    """`script` takes a Request and gives text, a completion from `chat_reply`, or a Raw."""

    request_queue_size = 256

    def __init__(self, script=lambda request: "ok"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests = script, []
        self.models = [{"id": "standin"}]
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, request):
        self.requests.append(request)
        reply = self.script(request)
        return chat_reply(reply) if isinstance(reply, str) else reply

    def asked(self, role="executor"):
        return [request for request in self.requests if request.role == role]

    def handle_error(self, request, client_address):
        """A client that is killed in mid-request is part of several tests."""

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(Raw(200, {"data": self.server.models}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(body, {name.lower(): value for name, value in self.headers.items()}, self.path)
        reply = self.server.answer(request)
        self._send(reply if isinstance(reply, Raw) else Raw(200, reply))

    def _send(self, raw):
        body = json.dumps(raw.body).encode() if isinstance(raw.body, dict | list) else raw.body
        whole = isinstance(body, bytes)
        self.close_connection = not whole
        self.send_response(raw.status)
        framing = {"Content-Length": len(body)} if whole else {"Connection": "close"}
        kind = "application/json" if whole else "text/event-stream"
        for name, value in {"Content-Type": kind, **framing, **raw.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        for part in [body] if whole else body:
            self.wfile.write(part)

    def log_message(self, *arguments):
        pass
