"""Optional helpers for a harness written in Python. Any OpenAI client works as well.

What `run` returns holds no durations or addresses: a model that reads it is asked the same thing in every trial,
so its replies can be replayed.
"""

from __future__ import annotations

import json
import os
import re
import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_TIMEOUT_S = 600
MAX_OUTPUT = 32_000
EMBED_BATCH = 128


class ModelError(Exception):
    """The request was refused."""


class ContextOverflow(ModelError):
    """The messages do not fit the model's context. Shorten them and ask again."""


class Result:
    """How a command ended. `code` is None when it timed out."""

    def __init__(self, code: int | None, output: str) -> None:
        self.code, self.output, self.ok = code, output, code == 0


def load_task() -> dict[str, Any]:
    """Return the task, which has `instruction`, and also `files` if it names any."""
    with open(os.environ["EVO2_TASK"], encoding="utf-8") as file:
        return dict(json.load(file))


def complete(messages: list[dict[str, Any]], **settings: Any) -> dict[str, Any]:
    """Return a full chat completion. `settings` are OpenAI's request fields, such as temperature, stop or tools."""
    request = {"model": os.environ["EVO2_MODEL"], "messages": messages, **settings}
    return _post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", request)


def chat(messages: list[dict[str, Any]], **settings: Any) -> str:
    """Return the text of the reply, without any reasoning. It is empty if the model said nothing."""
    text = complete(messages, **settings)["choices"][0]["message"].get("content") or ""
    if isinstance(text, list):
        text = "".join(part.get("text") or "" for part in text)
    if "</think>" in text:
        return text.rpartition("</think>")[2].lstrip("\n")
    return "" if text.lstrip().startswith("<think>") else text


def embed(texts: list[str]) -> list[list[float]]:
    """Return a vector for each text, from the campaign's embedding model."""
    import binascii

    vectors = []
    for start in range(0, len(texts), EMBED_BATCH):
        request = {"input": texts[start : start + EMBED_BATCH], "encoding_format": "base64"}
        for each in _post(os.environ["OPENAI_BASE_URL"] + "/embeddings", request)["data"]:
            vectors.append(list(memoryview(binascii.a2b_base64(each["embedding"])).cast("f")))
    return vectors


def tool(name: str, /, **arguments: Any) -> dict[str, Any]:
    """Call a tool that the suite serves."""
    return _post(f"{os.environ['EVO2_TOOLS_URL']}/{name}", arguments)


def run(command: str, timeout_s: float = 60) -> Result:
    """Run a shell command with no input. It returns on time, and kills what it left running, except under setsid."""
    import select
    import subprocess
    import time

    deadline = time.monotonic() + (timeout_s if 0 < timeout_s < MAX_TIMEOUT_S else MAX_TIMEOUT_S)
    pipe, writer = os.pipe()
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    try:
        process = subprocess.Popen(
            [shell, "-c", command], stdin=subprocess.DEVNULL, stdout=writer, stderr=writer, start_new_session=True
        )
    except (OSError, ValueError) as error:  # a model may write a NUL, or more than a command line holds
        os.close(pipe)
        return Result(126, f"the command could not start: {error}")
    finally:
        os.close(writer)
    output, half, code, cut = b"", MAX_OUTPUT // 2, None, False
    while code is None and time.monotonic() < deadline:
        code = process.poll()
        ready = select.select([pipe], [], [], 0.02 if code is None else 0)[0]
        # One read empties the pipe, so a child that prints for ever does not hold us once the command has ended.
        data = os.read(pipe, 1 << 20) if ready else b""
        output += data
        if len(output) > MAX_OUTPUT:
            output, cut = output[:half] + output[-half:], True
        if ready and not data:
            time.sleep(0.0005)
    _kill_session(process.pid)
    process.wait()
    os.close(pipe)
    if cut:
        output = output[:half] + b"\n[... output left out ...]\n" + output[half:]
    text = _strip_addresses_and_durations(output.decode(errors="replace"))
    return Result(code, text if code is not None else text + "\n[the command timed out]")


def check_examples(code: str, timeout_s: float = 5) -> Result:
    """For single-function tasks: save `code` as solution.py and run the visible examples on it."""
    with open("solution.py", "w", encoding="utf-8") as file:
        file.write(code)
    return run('"$EVO2_PYTHON" -B examples.py', timeout_s)


def _kill_session(leader: int) -> None:
    """Kill the whole session, not just the process group: `timeout` and job control start groups of their own."""
    import contextlib

    with contextlib.suppress(OSError):
        os.killpg(leader, 9)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if os.getsid(pid) == leader:
                os.killpg(os.getpgid(pid), 9)


def _strip_addresses_and_durations(text: str) -> str:
    text = re.sub(r" at 0x[0-9a-f]{6,}", " at 0x...", text)
    return re.sub(r" in \d+\.\d+ ?(s|secs?|seconds)\b( \(\d+:\d\d:\d\d\))?", "", text)


def _post(url: str, payload: dict[str, Any]) -> dict[str, Any]:
    """Send JSON over a plain socket, because urllib would add 30 ms of imports to every trial."""
    address, _, path = url[len("http://") :].partition("/")
    host, _, port = address.partition(":")
    body = json.dumps(payload).encode()
    connection = socket.socket()
    try:
        connection.connect((host.encode(), int(port)))
        head = f"POST /{path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        reply = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    finally:
        connection.close()
    status, content = reply[9:12], reply.partition(b"\r\n\r\n")[2]
    if status == b"200":
        return dict(json.loads(content))
    error = json.loads(content)["error"] if content.startswith(b"{") else {"message": content.decode()}
    raise (ContextOverflow if error.get("code") == "context_length_exceeded" else ModelError)(error["message"])


if __name__ == "__main__":
    import sys

    try:
        print(json.dumps(tool(sys.argv[1], **json.loads("".join(sys.argv[2:]) or "{}"))))
    except ModelError as refusal:
        sys.exit(f"Error: {refusal}")
    except (IndexError, TypeError, ValueError):
        sys.exit("Error: give the tool's name, and then its arguments as one JSON object")
