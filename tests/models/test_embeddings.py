"""Embeddings through the gateway: metered, replayed text by text, and from a server or in process."""

import contextlib
import json
import threading

import numpy as np
import pytest

from evo2.config.budget import BudgetConfig
from evo2.config.models import ModelConfig
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, BudgetReached, Outage
from evo2.gateway.gateway import CacheMiss, Gateway
from evo2.models import open_encoder
from evo2.models.budget import Budget
from evo2.models.embeddings import Embedder
from evo2.sandboxes.requests import LimitPassed
from evo2.store.replies import StoredReplies
from evo2.store.run import RunStore
from support.fake_openai import Raw, error
from support.memory_data import embedded, embedding, vector


@pytest.fixture
def run(tmp_path):
    with RunStore(tmp_path / "run", writable=True) as opened:
        yield opened


@pytest.fixture
def embedder(run, server):
    server.script = embedding(None)
    config = ModelConfig(model="e", base_url=server.url, retries=1, price={"input": 1e6, "output": 0})
    stop = threading.Event()
    with contextlib.closing(open_encoder(config)) as encoder:
        budget = Budget(BudgetConfig(tokens=1000), run.usage, stop)
        yield Embedder(config, encoder, StoredReplies(run), budget)


def post(embedder, body, **terms):
    gateway = Gateway(None, SandboxConfig(max_tokens=50), "task", 0, embedder=embedder, **terms)
    status, reply = gateway.handle("/v1/embeddings", json.dumps(body).encode(), None)
    return status, json.loads(reply)


def test_a_text_is_paid_for_once_in_whichever_batch(embedder, server, run):
    _, first = post(embedder, {"input": ["a b", "c d e f", "a b"]})
    _, second = post(embedder, {"input": ["g", "c d e f"]})
    assert [each["embedding"] for each in first["data"]] == list(map(vector, ["a b", "c d e f", "a b"]))
    assert second["data"][1]["embedding"] == vector("c d e f")
    assert embedded(server) == ["a b", "c d e f", "g"]
    usage = run.usage()
    assert (usage.embedder_tokens, usage.usd, usage.executor_tokens, second["usage"]["total_tokens"]) == (7, 7, 0, 5)
    assert post(embedder, {"input": "g"}, dry=True)[0] == 200
    with pytest.raises(CacheMiss):
        post(embedder, {"input": "new"}, dry=True)


def test_embeddings_count_toward_a_trials_limit_and_the_budget(embedder):
    gateway = Gateway(None, SandboxConfig(max_tokens=50), "task", 0, embedder=embedder)
    gateway.handle("/v1/embeddings", json.dumps({"input": "word " * 1000}).encode(), None)
    with pytest.raises(LimitPassed, match="50 tokens"):
        gateway.handle("/v1/embeddings", b'{"input": "more"}', None)
    with pytest.raises(BudgetReached):
        post(embedder, {"input": "more"})


@pytest.mark.parametrize("body", [{}, [], {"input": []}, {"input": [""]}, {"input": [[1, 2]]}, {"input": ["x"] * 2049}])
def test_a_bad_request_goes_back_to_the_harness(embedder, server, body):
    assert (post(embedder, body)[0], server.requests) == (400, [])


def test_with_no_embedder_the_harness_is_told():
    status, reply = post(None, {"input": "x"})
    assert (status, "no `embedder`" in reply["error"]["message"]) == (404, True)


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (error(503, "busy", retry_after=0), Outage),
        (error(400, "no credit"), Outage),
        (error(404, "no such model"), BadInput),
        (Raw(200, b'{"data": [{"embedding": [NaN]}]}'), Outage),
        (Raw(200, {"data": []}), Outage),
    ],
)
def test_a_failing_server_is_never_the_harness_s_fault_and_nothing_is_stored(embedder, server, run, reply, failure):
    server.script = lambda request: reply
    with pytest.raises(failure):
        post(embedder, {"input": "x"})
    assert not run.db.rows("SELECT 1 FROM replies")


def test_a_text_that_only_it_fails_on_is_the_harness_s_fault(embedder, server):
    server.script = lambda request: error(500, "oops") if "bad" in request.body["input"] else embedding(None)(request)
    assert post(embedder, {"input": "bad"})[0] == 400


def test_openai_s_client_reads_the_reply(embedder):
    openai, httpx = pytest.importorskip("openai"), pytest.importorskip("httpx")
    transport = httpx.MockTransport(
        lambda request: httpx.Response(200, json=post(embedder, json.loads(request.content))[1])
    )
    client = openai.OpenAI(
        api_key="none", base_url="http://127.0.0.1/v1", http_client=httpx.Client(transport=transport)
    )
    assert client.embeddings.create(model="any", input=["a b"]).data[0].embedding == vector("a b")


def test_a_real_model_in_process_puts_like_texts_near():
    pytest.importorskip("sentence_transformers", reason="pip install 'evo2-harness[local]'")
    with contextlib.closing(open_encoder(ModelConfig(model="sentence-transformers/all-MiniLM-L6-v2"))) as encoder:
        rows, tokens = encoder.embed(
            ["Which pet?", "I adopted a dog.", "Taxes are due.", "x " * 900], threading.Event()
        )
    assert np.dot(rows[0], rows[1]) > np.dot(rows[0], rows[2]) + 0.2
    assert tokens == 5 + 7 + 6 + 256
