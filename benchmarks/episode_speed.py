"""A 30-command episode in Docker, through Evo2 and through mini-swe-agent's own Docker environment.

Both sides ask the same scripted server, which answers at once. Usage: python benchmarks/episode_speed.py IMAGE [ROUNDS]
"""

import http.client
import json
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
os.environ |= {"MSWEA_SILENT_STARTUP": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.docker import DockerEnvironment
from minisweagent.models.litellm_model import LitellmModel

from evo2.core.episode import Episode, Grade, Task
from evo2.core.files import File, write_files
from evo2.core.harness import MANIFEST, load_harness
from support.campaign import ToyCampaign, tool_call_reply
from support.fake_openai import FakeOpenAI, Request

ROUNDS = 5
COMMANDS = ["ls /usr/bin", "echo line >> notes.txt", "cat notes.txt", "grep -c root /etc/passwd", "wc -l notes.txt"] * 6
BASELINE = "mini-swe-agent, its Docker environment"
TARGETS = {"library:bash": 3, "library:mini-swe-agent": 1}
"""How many times as fast as the baseline each should be."""
WITH_LITELLM = "./mini-with-litellm"


def script(request: Request) -> object:
    turn = sum(message["role"] == "assistant" for message in request.body["messages"])
    tools = [tool["function"]["name"] for tool in request.body.get("tools", [])]
    if not tools:
        return f"```bash\n{COMMANDS[turn]}\n```" if turn < len(COMMANDS) else "DONE"
    if turn == len(COMMANDS) and "submit" in tools:
        return tool_call_reply("submit")
    return tool_call_reply("bash", command=[*COMMANDS, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"][turn])


def serve(pipe: Connection) -> None:
    pipe.send(FakeOpenAI(script).url)
    pipe.recv()


class Ungraded:
    """mini-swe-agent grades nothing, so neither do we. The time runs from the container's start to its removal."""

    protocol = "one episode"
    tasks = tuple(Task(name, "Take notes.", name) for name in ("first", "later"))

    def play(self, task: Task, episode: Episode) -> Grade:
        with episode.workspace():
            episode.attempt()
            notes = episode.changes()["notes.txt"]
        return Grade(float(notes is not None and notes.data == b"line\n" * 6))


UNGRADED = Ungraded()


def through_evo2(toy: ToyCampaign, image: str, harness: str) -> list[float]:
    """A campaign's first trial, which also fills its volumes, and a later one."""
    sets = [f"tasks={{suite: {Path(__file__).resolve()}:UNGRADED}}"]
    sets += [f"harness={harness}", "sandbox.backend=docker", f"sandbox.image={image}"]
    sets += ["sandbox.network=host", "sandbox.workers=1"]
    trials = toy.eval(*sets, out=tempfile.mkdtemp(dir=toy.folder)).trials
    assert [(trial.score, trial.calls, trial.replayed_calls) for trial in trials] == [(1, len(COMMANDS) + 1, 0)] * 2
    return [trial.seconds for trial in trials]


class BareClient(LitellmModel):  # type: ignore[misc]
    """The same requests over a plain connection, so that litellm's own cost is not laid on the environment."""

    def _query(self, messages: list[dict[str, Any]], **_: object) -> object:
        from litellm import ModelResponse

        connection = http.client.HTTPConnection(self.config.model_kwargs["api_base"].split("/")[2])
        tools = [{"function": {"name": "bash"}}]
        connection.request("POST", "/v1/chat/completions", json.dumps({"messages": messages, "tools": tools}))
        return ModelResponse(**json.load(connection.getresponse()))

    def _calculate_cost(self, response: object) -> dict[str, float]:
        return {"cost": 0.0}


def through_mini(url: str, image: str, client: type[LitellmModel]) -> float:
    """Its imports and its container's removal are not timed."""
    model = client(
        model_name="openai/standin", model_kwargs={"api_base": url, "api_key": "none"}, cost_tracking="ignore_errors"
    )
    began = time.monotonic()
    environment = DockerEnvironment(image=image, cwd="/tmp", run_args=["--rm", "--network=none"])
    agent = DefaultAgent(model, environment, system_template="Work.", instance_template="{{task}}", cost_limit=0)
    result = agent.run("Take notes.")
    seconds = time.monotonic() - began
    notes = environment.execute({"command": "cat notes.txt"})["output"]
    subprocess.run(["docker", "rm", "--force", environment.container_id], check=True, capture_output=True)
    environment.container_id = None
    assert (result["exit_status"], notes) == ("Submitted", "line\n" * 6)
    return seconds


def write_with_litellm(folder: Path) -> None:
    """Write the seed harness with mini-swe-agent's default model class, which imports litellm in each trial."""
    files = dict(load_harness("library:mini-swe-agent").files)
    manifest = files[MANIFEST].data.replace(b"export ", b"export LITELLM_LOCAL_MODEL_COST_MAP=True ", 1)
    manifest = manifest.replace(b'"$EVO2_MODEL" --model-class evo2_mini.GatewayModel', b'"openai/$EVO2_MODEL"')
    write_files(files | {MANIFEST: File(manifest)}, folder)


def one_round(toy: ToyCampaign, url: str, image: str) -> dict[str, float]:
    times = {
        BASELINE: through_mini(url, image, LitellmModel),
        "the same, with a bare HTTP client": through_mini(url, image, BareClient),
    }
    for harness in ("library:bash", "library:tools", "library:mini-swe-agent", WITH_LITELLM):
        name = f"Evo2, {harness}"
        times[f"{name}, a campaign's first trial"], times[name] = through_evo2(toy, image, harness)
    return times


def main(image: str, count: int = ROUNDS) -> int:
    logging.getLogger("minisweagent").setLevel(logging.WARNING)
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    url = ours.recv()
    with tempfile.TemporaryDirectory() as folder:
        toy = ToyCampaign(Path(folder), SimpleNamespace(url=url))
        write_with_litellm(toy.folder / WITH_LITELLM)
        rounds = [one_round(toy, url, image) for _ in range(count + 1)][1:]
    medians = {name: median(times[name] for times in rounds) for name in rounds[0]}
    for name, seconds in medians.items():
        print(f"| {name} | {seconds:.2f} s | {medians[BASELINE] / seconds:.1f} |")
    return any(medians[BASELINE] / medians[f"Evo2, {name}"] < target for name, target in TARGETS.items())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:])))
