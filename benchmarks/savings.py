"""How much of a real episode each kind of edit leaves to replay. Usage: savings.py TRAJECTORIES.tar.xz

The archive holds mini-swe-agent's `*.traj.json` files. Each model-written edit is a rule that says before which call
the edited agent would first send something else. All earlier calls replay. What the agent then goes on to do is not
known, so the share is of the parent's tokens. benchmarks/rivals measures what racing saves.
"""

import json
import re
import sys
import tarfile
from dataclasses import dataclass


@dataclass(frozen=True)
class Call:
    tokens: int
    prompt_tokens: int
    command: str
    result: str


def is_loop(calls):
    return sum((call.command, call.result) == (calls[-1].command, calls[-1].result) for call in calls) >= 3


# Each rule is given the calls so far, and tells whether the edit changes the next one.
EDITS = {
    "prompt: any change to the system prompt, the task's wording or the tools": lambda calls: True,
    "code: shorten command output to 4,000 characters": lambda calls: calls and len(calls[-1].result) > 4000,
    "code: add a hint after a failed command": lambda calls: calls and re.match(r"<returncode>[^0]", calls[-1].result),
    "code: reword the reminder after a reply with no command": lambda calls: (
        calls and "Please always" in calls[-1].result[:20]
    ),
    "code: summarise the context once it passes 30,000 tokens": lambda calls: (
        calls and calls[-1].prompt_tokens > 30_000
    ),
    "code: warn when a command gives the same result three times": lambda calls: calls and is_loop(calls),
    "code: check or clean the answer after the last call": lambda calls: False,
}


def read_calls(file):
    messages, calls = json.load(file)["messages"], []
    for message, after in zip(messages, [*messages[1:], {}], strict=True):
        if message["role"] == "assistant":
            usage, command = message["extra"]["response"]["usage"], (message["content"] or "").partition("```")[2]
            calls.append(Call(usage["total_tokens"], usage["prompt_tokens"], command, after.get("content", "")))
    return calls


def main(path):
    with tarfile.open(path) as archive:
        episodes = [read_calls(archive.extractfile(each)) for each in archive if each.name.endswith(".traj.json")]
    total = sum(call.tokens for calls in episodes for call in calls)
    print(f"{len(episodes)} episodes, {sum(map(len, episodes)) / len(episodes):.0f} calls each")
    print("| Edit | Episodes that replay whole | Tokens that replay |\n|---|---|---|")
    for name, changes in EDITS.items():
        kept = [next((calls[:at] for at in range(len(calls)) if changes(calls[:at])), calls) for calls in episodes]
        whole = sum(len(part) == len(calls) for part, calls in zip(kept, episodes, strict=True))
        print(f"| {name} | {whole / len(episodes):.0%} | {sum(c.tokens for part in kept for c in part) / total:.0%} |")


if __name__ == "__main__":
    main(sys.argv[1])
