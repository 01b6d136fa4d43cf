"""The model clients: whose fault a failure is, and what a reply holds."""

import email.utils
import json
import socket
import sys
import threading
import time
from pathlib import Path

import pytest

import evo2
from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput, ContextOverflow, Outage, RequestRejected, Stopped
from evo2.models import open_model
from evo2.models.base import ModelRequest, read_reply
from evo2.models.providers.command import MAX_REPLY
from evo2.models.providers.openai.errors import MAX_WAIT_S, retry_after
from evo2.models.providers.openai.model import CONFIRMATIONS, PROBE
from support.campaign import by_role, solution, task_number
from support.fake_openai import Raw, chat_reply, error

KEY = "made-up-key-0123456789"
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
OPENAI_OVERFLOW = {"error": {"message": "Please reduce the length of the messages.", "code": "context_length_exceeded"}}
VLLM_OVERFLOW = {"object": "error", "message": "This model's maximum context length is 4096 tokens.", "code": 400}


class Waits(threading.Event):
    """A stop signal that notes each wait and skips it."""

    def __init__(self):
        super().__init__()
        self.seconds = []

    def wait(self, timeout=None):
        self.seconds.append(timeout)
        return self.is_set()


@pytest.fixture
def connect(server, monkeypatch):
    models = []

    def connect(replies, key=KEY, **settings):
        monkeypatch.setenv("MADE_UP_KEY", key)
        server.script = by_role(executor=replies)
        settings = {"model": "standin", "base_url": server.url, "api_key_env": "MADE_UP_KEY", **settings}
        models.append(open_model(ModelConfig(**settings), "executor", Path()))
        return models[-1]

    yield connect
    for model in models:
        model.close()


def text_of(model, body=HELLO, **fields):
    return read_reply(model.complete(ModelRequest(body, **{"stop": Waits(), **fields}))).text


def unless_probe(replies):
    others = by_role(executor=replies)
    return lambda request: "OK" if request.body["messages"] == PROBE["messages"] else others(request)


def test_a_429_is_waited_out_for_the_seconds_or_until_the_date_it_names(connect):
    date = email.utils.formatdate(time.time() + 300, usegmt=True)
    model, waits = connect([error(429, "slow", Retry_After=7), error(429, "slow", Retry_After=date), "Hi"]), Waits()
    assert text_of(model, stop=waits) == "Hi"
    assert waits.seconds == [7, pytest.approx(300, abs=30)]


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("soon", None), ("-3", 0), ("nan", 0), ("1e9", MAX_WAIT_S), ("Sun, 06 Nov 1994 08:49:37 GMT", 0)],
)
def test_an_odd_retry_after_is_bounded_or_ignored(header, seconds):
    assert retry_after(header) == seconds


def test_a_stop_ends_the_wait(connect, server):
    stop = threading.Event()
    model = connect(lambda request: stop.set() or error(429, "slow", Retry_After=500))
    with pytest.raises(Stopped):
        text_of(model, stop=stop)
    assert len(server.requests) == 1


def test_a_trial_that_meets_two_429s_scores_normally(toy):
    toy.tasks(1)
    toy.server.script = by_role([error(429, "slow", Retry_After=0)] * 2 + [solution])
    result = toy.eval("executor.retries=2")
    assert (result.score, result.usage.executor_calls, len(toy.server.requests)) == (1, 1, 3)


@pytest.mark.parametrize(
    ("reply", "sent", "lasting"),
    [
        (error(429, "slow"), 4, False),
        (error(503, "busy"), 4, False),
        (Raw(200, {"error": {"message": "slow", "code": 429}}), 4, False),
        (error(401, f"Incorrect API key: {KEY}"), 1, True),
        (Raw(401, f"<p>{KEY}</p>".encode()), 1, True),
        (error(429, "insufficient_quota"), 1, True),
    ],
)
def test_outages_never_echo_the_key(connect, server, reply, sent, lasting):
    with pytest.raises(Outage) as raised:
        text_of(connect(reply, retries=3))
    assert (len(server.requests), raised.value.lasting) == (sent, lasting)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("reply", [error(429, "slow", Retry_After=0), error(401, "who?")])
def test_an_outage_leaves_the_trial_unscored_until_it_is_run_again(toy, reply):
    toy.tasks(1)
    toy.server.script = by_role(reply)
    with pytest.raises(Outage):
        toy.eval()
    assert [(trial.outcome, trial.score) for trial in evo2.read_run(toy.out).trials] == [("unscored", None)]
    toy.server.script = solution
    assert toy.eval().score == 1


def test_a_port_that_nothing_listens_on_is_an_outage_at_once(connect):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        model, waits = connect("", base_url=f"http://127.0.0.1:{ours.getsockname()[1]}/v1"), Waits()
        with pytest.raises(Outage, match=r"cannot reach.*executor\.base_url"):
            text_of(model, stop=waits)
        with pytest.raises(Outage, match="cannot reach"):
            model.check()
    assert waits.seconds == []


@pytest.mark.parametrize(
    "reply",
    [
        Raw(400, OPENAI_OVERFLOW),
        Raw(400, VLLM_OVERFLOW),
        error(400, "The decoder prompt (length 5000) is longer than the maximum model length of 4096."),
        error(400, "max_tokens must be at least 1, got -904."),
        Raw(200, {"error": VLLM_OVERFLOW}),
        lambda request: Raw(200, iter([b"data: " + json.dumps({"error": VLLM_OVERFLOW}).encode() + b"\n\n"])),
    ],
)
def test_an_overflow_is_sent_once_even_with_a_key_that_is_one_of_its_letters(connect, server, reply):
    with pytest.raises(ContextOverflow):
        text_of(connect(reply, key="x"))
    assert len(server.requests) == 1


CATCHES = """\
from evo2_sdk import ContextOverflow, chat, load_task

task = load_task()["instruction"]
try:
    code = chat([{"role": "user", "content": task + "LONG"}])
except ContextOverflow:
    if "add_0" in task:
        raise
    code = chat([{"role": "user", "content": task}])
open("solution.py", "w").write(code)
"""


@pytest.mark.parametrize("body", [OPENAI_OVERFLOW, VLLM_OVERFLOW])
def test_a_harness_can_catch_an_overflow_and_crashes_if_it_does_not(toy, body):
    toy.tasks(2)
    toy.harness(CATCHES)
    toy.server.script = lambda request: Raw(400, body) if "LONG" in request.prompt else solution(request)
    assert [(trial.outcome, trial.score) for trial in toy.eval().trials] == [("crashed", 0), ("finished", 1)]
    assert len(toy.server.requests) == 3


def test_a_request_that_alone_causes_500s_counts_against_the_harness(toy):
    toy.tasks(2)
    toy.server.script = unless_probe(lambda request: solution(request) if task_number(request) else error(500, "ow"))
    result = toy.eval("executor.retries=0")
    assert [(trial.outcome, trial.score) for trial in result.trials] == [("crashed", 0), ("finished", 1)]
    assert result.usage.executor_calls == 1 + CONFIRMATIONS, "the probes are billed too"


@pytest.mark.parametrize(
    "replies",
    [
        [error(500, "ow"), error(500, "ow"), error(429, "slow"), error(500, "ow")],
        [error(404, "no provider takes images")],
        [error(403, "flagged")],
    ],
)
def test_a_request_cannot_pass_its_own_failure_off_as_the_worlds(connect, replies):
    with pytest.raises(RequestRejected):
        text_of(connect(unless_probe(list(replies))))


def test_a_429_after_a_good_probe_is_not_the_requests_fault(connect):
    assert text_of(connect(unless_probe([*[error(500, "ow")] * 3, error(429, "slow"), "Hi"]))) == "Hi"


def test_500s_for_every_request_are_an_outage_and_404s_a_wrong_config(connect):
    with pytest.raises(Outage, match="500"):
        text_of(connect(error(500, "ow")))
    with pytest.raises(BadInput, match="ends in /v1"):
        text_of(connect(error(404, "no such model")))


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>",
        b"\xff\xfe\x00",
        pytest.param(b"[" * 100_000, id="deep"),
        b"null",
        [],
        {"choices": []},
        {"choices": [{"message": None}]},
        chat_reply(None, tool_calls=["f"]),
        chat_reply("Half an ans", "abort"),
    ],
)
def test_a_garbage_200_is_asked_again_and_is_an_outage_if_endless(connect, body):
    assert text_of(connect([Raw(200, body), "Hi"])) == "Hi"
    with pytest.raises(Outage):
        text_of(connect(Raw(200, body), retries=1))


def test_max_completion_tokens_is_learnt_once(connect, server):
    refusal = error(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
    model = connect(lambda request: refusal if "max_tokens" in request.body else "Hi", key="x")
    assert [text_of(model, {**HELLO, "max_tokens": limit}) for limit in (5, 6)] == ["Hi", "Hi"]
    assert [request.body.get("max_completion_tokens") for request in server.requests] == [None, 5, 6]


def test_choices_are_given_up_only_when_the_server_refuses_them(connect, server):
    model = connect([error(400, "bad prompt"), error(400, "bad prompt"), "OK", error(400, "unknown field"), "a"])
    with pytest.raises(RequestRejected):
        text_of(model, choices=["a"])
    assert [text_of(model, choices=["a"]) for _ in range(2)] == ["a", "a"]
    assert ["structured_outputs" in request.body for request in server.requests] == [
        True,
        False,
        False,
        True,
        False,
        False,
    ]


def test_a_refusal_of_the_senders_own_constraint_is_final(connect, server):
    with pytest.raises(RequestRejected, match="bad regex"):
        text_of(connect([error(400, "bad regex"), "OK"]), {**HELLO, "structured_outputs": {"regex": "("}})
    assert ["structured_outputs" in request.body for request in server.requests] == [True, False]


@pytest.mark.parametrize("fault", [lambda request: True, lambda request: request.body.get("temperature") == 7])
def test_a_server_that_refuses_every_request_scores_nothing(toy, fault):
    toy.server.script = lambda request: error(400, "Your credit is low") if fault(request) else solution(request)
    with pytest.raises(Outage, match=r"even a harmless request \(Your credit is low"):
        toy.eval("executor.params={temperature: 7}")
    assert {trial.outcome for trial in evo2.read_run(toy.out).trials} == {"unscored"}
    toy.server.script = solution
    assert toy.eval("executor.params={temperature: 7}").score == 1


def test_check_reads_the_list_of_models_and_pays_nothing(connect, server):
    server.models = [{"id": "standin", "max_model_len": 4096}]
    assert connect("").context_tokens() == 4096
    with pytest.raises(BadInput, match="did you mean 'standin'"):
        connect("", model="standing").check()
    assert server.requests == []


PROMPT_EDIT = "p.txt\n<<<<<<< SEARCH\nx\n=======\nReply as:\n<think>\nplan\n</think>\n>>>>>>> REPLACE"


@pytest.mark.parametrize(
    ("completion", "text", "reasoning", "truncated"),
    [
        (chat_reply("edit", reasoning_content="hm"), "edit", "hm", False),
        (chat_reply("edit", reasoning="hm"), "edit", "hm", False),
        (chat_reply("\n<think>hm</think>\n\n  edit"), "  edit", "hm", False),
        (chat_reply("hm\n</think>\n\nedit"), "edit", "hm", False),
        (chat_reply("<think>draft edit", "length"), "", "draft edit", True),
        (chat_reply("<think>draft edit"), "", "draft edit", True),
        (chat_reply(None, "length", reasoning_content="draft edit"), "", "draft edit", True),
        (chat_reply("half an ed", "length"), "half an ed", "", True),
        (chat_reply("half an ed", "content_filter"), "half an ed", "", True),
        (chat_reply(None), "", "", False),
        (chat_reply([{"type": "text", "text": "ed"}, {"type": "text", "text": "it \ud800"}]), "edit ?", "", False),
        (chat_reply('x.split("</think>")'), 'x.split("</think>")', "", False),
        (chat_reply(PROMPT_EDIT), PROMPT_EDIT, "", False),
    ],
)
def test_the_answer_is_separated_from_the_reasoning(completion, text, reasoning, truncated):
    reply = read_reply(completion)
    assert (reply.text, reply.reasoning, reply.truncated) == (text, reasoning, truncated)


@pytest.fixture
def command(tmp_path):
    return lambda line, **settings: open_model(ModelConfig(command=line, **settings), "evolver", tmp_path)


def test_a_command_reads_the_prompt_in_the_campaigns_folder(command, tmp_path):
    (tmp_path / "note").write_bytes(b"\xff ")
    assert text_of(command('cat note -; echo " $EVO2_ROLE"'), role="proposer") == "\ufffd Hello proposer\n"


def test_a_command_that_fails_is_an_outage_that_quotes_it(command):
    with pytest.raises(Outage, match=r"status 3 \(not logged in\)"):
        text_of(command("echo half an edit; echo not logged in >&2; exit 3"))


def test_a_command_that_hangs_is_killed_with_its_children(command, tmp_path):
    stop = threading.Event()
    stop.set()
    with pytest.raises(Stopped):
        text_of(command("sleep 60"), stop=stop)
    with pytest.raises(Outage, match=r"evolver\.timeout_s"):
        text_of(command("trap '' TERM; (while :; do echo >> beats; sleep 0.02; done) & wait", timeout_s=1))
    time.sleep(0.1)
    beats = (tmp_path / "beats").read_text()
    time.sleep(0.3)
    assert (tmp_path / "beats").read_text() == beats


def test_a_command_that_is_not_found_is_bad_input(command):
    model = command("./no-such-program --fast")
    with pytest.raises(BadInput, match="no-such-program"):
        model.check()
    with pytest.raises(BadInput, match="127"):
        text_of(model)


@pytest.mark.parametrize("line", ["cat", "cd . && cat", "(cat)", "A=1 cat", "$(command -v cat)", "cat|cat"])
def test_check_passes_a_command_that_works(command, line):
    assert line in command(line).check()
    assert text_of(command(line)) == "Hello"


def test_endless_output_is_a_cut_off_reply(command):
    reply = read_reply(command("yes").complete(ModelRequest(HELLO)))
    assert (len(reply.text), reply.truncated) == (MAX_REPLY, True)


def test_a_huge_log_is_not_kept(command, tmp_path):
    (tmp_path / "noisy.py").write_text(
        f"import os, time\nos.write(2, b'x' * {2 * MAX_REPLY})\n"
        f"while os.fstat(2).st_size > {MAX_REPLY}:\n    time.sleep(0.01)\nprint('edit')\n"
    )
    assert text_of(command(f'"{sys.executable}" noisy.py', timeout_s=20)) == "edit\n"
