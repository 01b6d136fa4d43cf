"""The short version of benchmarks/fault_suite. A drill raises if a fault has cost a trial or changed the tree."""

import contextlib
import os
import shutil

import pytest

from evo2.config.sandbox import SandboxConfig
from evo2.sandboxes.backends.docker.backend import Docker
from evo2.sandboxes.base import SandboxSpec
from support.fault_drill import Drill, Fault
from support.fault_injection import Down, Engine, FullDisk, Kill, Nonsense, RateLimit, Slow, small_disk
from support.fault_storm import HOST_FAULTS, SERVER_FAULTS, Storm

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, for a disk or an engine of its own")


@pytest.mark.slow
@as_root
def test_kills_and_a_restart_of_docker(toy, docker_image, monkeypatch):
    if not shutil.which("dockerd"):
        pytest.skip("it needs dockerd")
    with contextlib.closing(Engine(docker_image)) as engine:
        monkeypatch.setenv("DOCKER_HOST", engine.host)
        drill = Drill(toy, 1, ["sandbox.backend=docker", f"sandbox.image={docker_image}"], 0, engine.containers)
        assert drill.run([Kill(), engine])["faults"] == 2

        # Under systemd a question waits out the restart, and is answered by an engine that remembers nothing.
        config = SandboxConfig(image=docker_image)
        with contextlib.closing(Docker(config)) as backend:
            container = backend.start(SandboxSpec("/workspace"), config)
            assert container.outage() == ""
            with engine.strike(drill, None):
                assert "stopped answering" in container.outage()
            assert container.outage() == "the Docker engine restarted"
            container.close()


@as_root
def test_kills_and_a_full_disk(toy):
    drill = Drill(toy, 2)
    with small_disk(toy.folder / "disk") as disk:
        tally = drill.run([FullDisk(disk), Kill(), Kill()], out=disk / "run")
    assert (tally["faults"], tally["pauses"]) == (3, 1)


@pytest.mark.slow
def test_a_server_that_is_down_slow_limiting_or_talking_nonsense(toy):
    assert Drill(toy, 4).run([Down(), Slow(), RateLimit(), Nonsense()])["faults"] == 4


def test_a_drill_notices_an_outage_that_was_scored(toy):
    class Gibberish(Fault):
        """A well-formed wrong reply, which nothing can tell from a weak model's."""

        @contextlib.contextmanager
        def strike(self, drill, process):
            drill.script = lambda request: "}{"
            yield

    with pytest.raises(AssertionError, match="an outage was scored"):
        Drill(toy, 1).run([Gibberish()])


@pytest.mark.slow
def test_overlapping_faults_of_the_server_and_the_host(toy):
    storm = Storm(toy, 25, host_faults={"a pause": HOST_FAULTS["a pause"]}, between_s=8)
    assert storm.run() == (4, {})
    assert len((+storm.struck).keys() & SERVER_FAULTS.keys()) > 4


@pytest.mark.slow
def test_a_storm_notices_a_changed_score(toy):
    assert Storm(toy, 25, {"a wrong reply": lambda request, rng: "}{"}, {}).run()[1]
