"""Traces that are made from lists of messages, such as public trajectories."""

import json
import tarfile

from evo2.core.records import ModelCall, Trace
from evo2.core.text import digest
from support.fake_openai import chat_reply


def trace_of(messages, **fields):
    """Each assistant message is the reply to all before it."""
    calls = [
        ModelCall(
            key=digest(at, messages[:at][-1:]),
            request={"messages": messages[:at]},
            response=chat_reply(message["content"]),
        )
        for at, message in enumerate(messages)
        if message["role"] == "assistant"
    ]
    return Trace(calls=calls, **fields)


def real_episodes(data):
    """Sixty episodes of mini-swe-agent on SWE-bench Verified."""
    with tarfile.open(data / "trajectories/sample_60.tar.xz") as archive:
        return [json.load(archive.extractfile(each)) for each in archive if each.name.endswith(".json")]
