"""Strike a seeded search with each fault. Usage, as root: run.py IMAGE [kills|docker|ray|disk|server]...

IMAGE has python3, and is on the engine that DOCKER_HOST names. That engine is only read.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support.campaign import ToyCampaign
from support.fake_openai import FakeOpenAI
from support.fault_drill import Drill
from support.fault_injection import Down, Engine, FullDisk, Kill, LostNode, Nonsense, RateLimit, Slow, small_disk
from support.ray_cluster import LocalRayCluster

KILLS, EACH, ITERATIONS = 100, 5, 8


def drills(toy, image, wanted):
    """Each fault's name, and its counts."""
    if wanted & {"kills", "docker"}:
        with contextlib.closing(Engine(image)) as engine, mock.patch.dict(os.environ, DOCKER_HOST=engine.host):
            sets = ["sandbox.backend=docker", f"sandbox.image={image}"]
            drill = Drill(toy("docker"), ITERATIONS, sets, containers=engine.containers)
            if "kills" in wanted:
                yield "SIGKILL", drill.run([Kill()] * KILLS)
            if "docker" in wanted:
                yield "Docker restarts", drill.run([engine] * EACH)
    drill = Drill(toy("bubblewrap"), ITERATIONS)
    if "ray" in wanted:
        with contextlib.closing(LocalRayCluster()) as cluster, mock.patch.dict(os.environ, cluster.env):
            yield "a Ray node is lost", drill.run([LostNode(cluster)] * EACH, cluster.sets)
    if "disk" in wanted:
        with small_disk(drill.toy.folder / "disk") as disk:
            yield "the disk is full", drill.run([FullDisk(disk)] * EACH, out=disk / "run")
    for fault in (Down, Slow, RateLimit, Nonsense) if "server" in wanted else ():
        yield f"the server: {fault.__name__}", drill.run([fault()] * EACH)


def main(image, *wanted):
    with tempfile.TemporaryDirectory() as scratch:

        def toy(name):
            Path(scratch, name).mkdir()
            return ToyCampaign(Path(scratch, name), FakeOpenAI())

        for name, tally in drills(toy, image, set(wanted or ["kills", "docker", "ray", "disk", "server"])):
            print(f"{name}: held.", ", ".join(f"{count} {what}" for what, count in sorted(tally.items())), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
