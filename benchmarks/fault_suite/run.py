"""Strike a seeded search with each fault. Usage, as root: run.py IMAGE [kills|docker|ray|disk|server]...

IMAGE has python3, and is on the engine that DOCKER_HOST names. That engine is only read.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

sys.path.extend(str(Path(__file__).resolve().parents[2] / name) for name in ("tests", "benchmarks"))

from fault_suite.drill import Drill
from fault_suite.hazards import Down, Engine, FullDisk, Kill, LostNode, Nonsense, RateLimit, Slow, small_disk
from raycluster import RayCluster
from standin import StandIn
from world import World

KILLS, EACH, ITERATIONS = 100, 5, 8


def drills(world, image, wanted):
    """Each fault's name, and its counts."""
    if wanted & {"kills", "docker"}:
        with contextlib.closing(Engine(image)) as engine, mock.patch.dict(os.environ, DOCKER_HOST=engine.host):
            sets = ["sandbox.backend=docker", f"sandbox.image={image}"]
            drill = Drill(world("docker"), ITERATIONS, sets, containers=engine.containers)
            if "kills" in wanted:
                yield "SIGKILL", drill.run([Kill()] * KILLS)
            if "docker" in wanted:
                yield "Docker restarts", drill.run([engine] * EACH)
    drill = Drill(world("bubblewrap"), ITERATIONS)
    if "ray" in wanted:
        with contextlib.closing(RayCluster()) as cluster, mock.patch.dict(os.environ, cluster.env):
            yield "a Ray node is lost", drill.run([LostNode(cluster)] * EACH, cluster.sets)
    if "disk" in wanted:
        with small_disk(drill.world.folder / "disk") as disk:
            yield "the disk is full", drill.run([FullDisk(disk)] * EACH, out=disk / "run")
    for fault in (Down, Slow, RateLimit, Nonsense) if "server" in wanted else ():
        yield f"the server: {fault.__name__}", drill.run([fault()] * EACH)


def main(image, *wanted):
    with tempfile.TemporaryDirectory() as scratch:

        def world(name):
            Path(scratch, name).mkdir()
            return World(Path(scratch, name), StandIn())

        for name, tally in drills(world, image, set(wanted or ["kills", "docker", "ray", "disk", "server"])):
            print(f"{name}: held.", ", ".join(f"{count} {what}" for what, count in sorted(tally.items())), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
