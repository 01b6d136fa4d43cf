"""However a campaign ends, its sandboxes go, and those of its neighbour stay."""

import contextlib
import json
import signal
import subprocess
import threading
from pathlib import Path

import docker
import pytest

import evo2
from evo2.core.paths import cache_dir
from evo2.sandboxes import open_backend
from evo2.sandboxes.owners import ResourceOwner
from support.campaign import ToyCampaign, solution
from support.fake_openai import FakeOpenAI
from support.small_images import small_image
from support.waiting import until


def processes():
    """The parent of each live process. A start time goes with each id, since ids are used again."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            fields = path.read_text().rpartition(")")[2].split()
            if fields[0] != "Z":
                found[int(path.parent.name), fields[19]] = int(fields[1])
    return found


def descendants(pid, parents):
    children = {child for child, parent in parents.items() if parent == pid}
    return children.union(*(descendants(child, parents) for child, _ in children))


class EvalProcess:
    """An `evo2 eval` process whose trials all wait for the model until `release` is set."""

    def __init__(self, stack, folder, sets, workers):
        folder.mkdir()
        self.release = threading.Event()
        server = stack.enter_context(contextlib.closing(FakeOpenAI(lambda r: self.release.wait(120) and solution(r))))
        self.toy, self.workers = ToyCampaign(folder, server), workers
        self.toy.tasks(workers)
        self.process = stack.enter_context(self.toy.start("eval", *sets, f"sandbox.workers={workers}"))
        stack.callback(self.release.set)
        stack.callback(self.process.kill)

    def wait_for_trials(self):
        until(lambda: len(self.toy.server.requests) == self.workers or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.communicate()
        self.started = descendants(self.process.pid, processes())
        files = [path.resolve() for path in Path(f"/proc/{self.process.pid}/fd").iterdir()]
        (self.folder,) = {path.parent for path in files if path.match("owners/*/*/lock")}

    def holds(self, engine):
        if not engine:
            return self.started & processes().keys()
        owned = {"label": f"evo2.owner={self.folder.name}"}
        containers = engine.api.containers(all=True, filters=owned)
        return {each["Id"] for each in containers} | {volume.name for volume in engine.volumes.list(filters=owned)}


@pytest.mark.parametrize(
    "sign",
    [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow), signal.SIGKILL],
    ids=lambda sign: sign.name,
)
def test_an_ended_campaign_leaves_nothing_and_spares_its_neighbour(toy, on_backend, sign, monkeypatch):
    def start_and_close():
        open_backend(toy.campaign(*on_backend).sandbox).close()

    with contextlib.ExitStack() as stack:
        engine = None
        if "sandbox.backend=docker" in on_backend:
            engine = stack.enter_context(contextlib.closing(docker.from_env()))
            start_and_close()
            # In a cache of its own, no other test's start can do the clearing up.
            monkeypatch.setenv("EVO2_CACHE", str(toy.folder / "cache"))
        stack.callback(start_and_close)
        ended = EvalProcess(stack, toy.folder / "ended", on_backend, 4)
        neighbour = EvalProcess(stack, toy.folder / "neighbour", on_backend, 1)
        ended.wait_for_trials()
        neighbour.wait_for_trials()
        neighbours = neighbour.holds(engine)
        assert len(ended.holds(engine)) > 4
        assert len(neighbours) > 1

        ended.process.send_signal(sign)
        _, errors = ended.process.communicate(timeout=60)
        if sign == signal.SIGKILL:
            assert ended.holds(engine) or not engine
            start_and_close()
        else:
            assert ended.process.returncode == 130
            assert "Traceback" not in errors
        until(lambda: not ended.holds(engine))
        assert not ended.folder.exists()
        result = evo2.read_run(ended.toy.out)
        assert (result.stopped, result.trials) == ("killed" if sign == signal.SIGKILL else "interrupted", [])

        assert neighbour.holds(engine) == neighbours
        neighbour.release.set()
        assert json.loads(neighbour.process.communicate(timeout=60)[0])["score"] == 1
        assert len(neighbour.toy.server.requests) == 1
        until(lambda: not neighbour.holds(engine))


@pytest.mark.parametrize("backend", ["apptainer", pytest.param("podman", marks=pytest.mark.slow)])
def test_a_killed_campaign_leaves_no_process_and_the_next_start_removes_its_files(toy, backend, require):
    sets = [f"sandbox.backend={require(backend)}", f"sandbox.image={small_image(backend)}"]
    with contextlib.ExitStack() as stack:
        killed = EvalProcess(stack, toy.folder / "killed", sets, 2)
        killed.wait_for_trials()
        assert killed.holds(None)
        killed.process.kill()
        until(lambda: not killed.holds(None))
    open_backend(toy.campaign(*sets).sandbox).close()
    assert not killed.folder.exists()
    if backend == "podman":
        listing = ["podman", "ps", "--all", "--quiet", "--filter", f"label=evo2.owner={killed.folder.name}"]
        assert subprocess.run(listing, capture_output=True, check=True).stdout == b""


def test_what_cannot_be_removed_now_is_removed_by_a_later_start(tmp_path, monkeypatch):
    monkeypatch.setenv("EVO2_CACHE", str(tmp_path))
    stuck = ResourceOwner("engine", lambda owner: False)
    stuck.close()
    removed = []
    later = ResourceOwner("engine", lambda owner: removed.append(owner) or True)
    later.close()
    assert removed == [stuck.id, later.id]
    assert [path.name for path in (cache_dir() / "owners" / "engine").iterdir()] == ["lock"]
