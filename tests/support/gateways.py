"""A gateway on loopback with no sandbox, for real clients to call."""

import contextlib
import json
import queue
import threading
from pathlib import Path

from evo2.config.budget import BudgetConfig
from evo2.config.models import ModelConfig
from evo2.config.sandbox import SandboxConfig
from evo2.gateway.gateway import Gateway
from evo2.gateway.routes import FEATURE_HEADERS
from evo2.models import open_model
from evo2.models.budget import Budget
from evo2.models.replay import CachedModel
from evo2.store.replies import StoredReplies
from support.fake_openai import FakeOpenAI, Raw


@contextlib.contextmanager
def open_executor(run, **settings):
    config = ModelConfig(**{"model": "standin", **settings})
    with contextlib.closing(open_model(config, "executor", Path())) as model:
        yield CachedModel(config, model, StoredReplies(run), Budget(BudgetConfig(), run.usage, threading.Event()), 0)


class GatewayServer(FakeOpenAI):
    """Does the guest's part. `gateway` is that of the present trial."""

    def __init__(self, executor):
        super().__init__(self._forward)
        self.executor, self.root = executor, self.url.removesuffix("/v1")
        self.new_trial()

    def new_trial(self, **limits):
        self.gateway = Gateway(self.executor, SandboxConfig(**limits), "task", 0)

    def _forward(self, request):
        parts, path = queue.SimpleQueue(), request.path
        for name in filter(request.headers.get, FEATURE_HEADERS):
            path += f"{'&' if '?' in path else '?'}{name}={request.headers[name]}"

        def handle():
            try:
                parts.put(self.gateway.handle(path, json.dumps(request.body).encode(), parts.put))
            except BaseException:
                parts.put((599, b"the gateway raised"))
                raise

        def stream(part):
            while isinstance(part, bytes):
                yield part
                part = parts.get(timeout=30)
            yield part[1]

        threading.Thread(target=handle, daemon=True).start()
        first = parts.get(timeout=30)
        return Raw(200, stream(first)) if isinstance(first, bytes) else Raw(*first)
