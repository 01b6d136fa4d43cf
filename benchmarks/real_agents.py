"""Real agents, unchanged, against a scripted server of each protocol. This measures the machinery, and no model.

Each cell is a ten-turn episode that runs tests and fixes a bug in a repository, and the share of its calls that an
edited copy of the harness replays on another day. The last columns say whether a search improves the agent by its
instruction file, and whether the agent makes that edit when it is the evolver.
Usage: python benchmarks/real_agents.py [--image DOCKER_IMAGE] [AGENT...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.fake_providers import PROTOCOLS
from support.real_agents import INSTRUCTION_FILES, agent_campaign, run_on_two_days, search_instructions

TARGET = 0.95


def episode(agent: str, protocol: str, sandbox: dict[str, str]) -> tuple[str, bool]:
    with tempfile.TemporaryDirectory() as folder, agent_campaign(Path(folder), agent, protocol, None, **sandbox) as toy:
        first, second = run_on_two_days(toy, agent)
        is_solved = first.score == second.score == 1 and list(toy.trace(first).changes) == ["app.py"]
    text = f"{'solved' if is_solved else 'failed'}, {second.replayed_calls} of {second.calls} replayed"
    return text, is_solved and second.replayed_calls >= TARGET * second.calls


def search(agent: str, evolver: str | None, sandbox: dict[str, str]) -> tuple[str, bool]:
    with tempfile.TemporaryDirectory() as folder, agent_campaign(Path(folder), agent, "chat", None, **sandbox) as toy:
        is_improved = [node.score for node in search_instructions(toy, agent, evolver)] == [0, 1]
    return "yes" if is_improved else "no", is_improved


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(INSTRUCTION_FILES), metavar="AGENT")
    parser.add_argument("--image", help="run in Docker, in this image with python3 and git, and not in bubblewrap")
    options = parser.parse_args()
    sandbox = {"backend": "docker", "image": options.image} if options.image else {}
    print(f"| Agent | {' | '.join(PROTOCOLS)} | Improved | As the evolver |\n{'|---' * 6}|")
    passed = True
    for agent in options.agents:
        cells = [episode(agent, protocol, sandbox) for protocol in PROTOCOLS] + [search(agent, None, sandbox)]
        cells.append(("no seed harness", True) if agent == "agents-sdk" else search("codex", agent, sandbox))
        print(f"| {agent} | {' | '.join(text for text, _ in cells)} |", flush=True)
        passed &= all(ok for _, ok in cells)
    return not passed


if __name__ == "__main__":
    sys.exit(main())
