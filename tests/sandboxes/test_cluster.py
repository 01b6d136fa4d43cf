"""A real Ray cluster on one machine."""

import contextlib
import json
import signal
import socket
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import evo2
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, Outage
from evo2.sandboxes.base import SandboxSpec
from evo2.store.run import RunStore
from support.campaign import solution, task_number
from support.ray_cluster import LocalRayCluster
from support.small_images import small_image
from support.waiting import until

pytest.importorskip("ray", reason="pip install 'evo2-harness[ray]'")

from evo2.sandboxes.backends.ray import cluster as ray_backend
from evo2.sandboxes.backends.ray import connection, worker
from evo2.sandboxes.backends.ray.cluster import ClusterNode, choose_node, plan_images


@pytest.fixture
def cluster(monkeypatch):
    with contextlib.closing(LocalRayCluster()) as started:
        for name, value in started.env.items():
            monkeypatch.setenv(name, value)
        yield started


def finish(process):
    out, errors = process.communicate(timeout=240)
    assert process.returncode == 0, errors
    return json.loads(out), errors


def outcomes(result):
    return [(each["task"], each["outcome"], each["score"], each["calls"], each["tokens"]) for each in result["trials"]]


def mixed(request):
    return solution(request, right=task_number(request) % 3 > 0)


def test_two_nodes_give_a_local_runs_outcomes_also_when_one_is_killed(toy, cluster):
    nodes = [cluster.add(), cluster.add()]
    toy.tasks(9)
    toy.server.script = mixed
    local = toy.eval(out=toy.folder / "local").model_dump()
    assert 0 < local["score"] < 1
    sets = [*cluster.sets, "sandbox.workers=6"]

    for victim in (None, nodes[0]):
        toy.server.requests.clear()
        release = threading.Event()
        toy.server.script = lambda request, release=release: release.wait(120) and mixed(request)
        out = toy.folder / f"cluster-{bool(victim)}"
        process = toy.start("eval", *sets, out=out)
        until(lambda process=process: len(toy.server.requests) == 4 or process.poll() is not None)
        assert all(map(cluster.sandboxes, nodes))
        assert len(toy.server.requests) == 4  # each node takes as many trials as it has CPUs
        if victim:
            cluster.kill(victim)
        release.set()
        result, errors = finish(process)
        assert outcomes(result) == outcomes(local)
        assert len(toy.server.requests) == result["usage"]["executor_calls"] == 9
        assert result["usage"]["replayed_calls"] == (2 if victim else 0)  # its two trials ran again, and paid once
        assert "Traceback" not in errors
        with RunStore(out) as run:
            assert run.state.identity["sandbox.backend"] == "bubblewrap"
    assert not cluster.sandboxes(nodes[1])


@pytest.mark.slow
def test_a_node_may_come_late_or_be_unfit_and_sigterm_still_ends_a_run_cleanly(toy, cluster, tmp_path):
    idle = toy.start("eval", *cluster.sets)
    assert ("offers a CPU" in idle.communicate()[1], idle.returncode) == (True, 3)

    cluster.add(1, PATH=str(tmp_path))
    unfit = toy.start("eval", *cluster.sets)
    assert ("on the node" in (stderr := unfit.communicate()[1]), unfit.returncode) == (True, 2), stderr
    assert "bubblewrap is not installed" in stderr

    first, release = cluster.add(1), threading.Event()
    toy.server.script = lambda request: release.wait(120) and solution(request)
    process = toy.start("eval", *cluster.sets)
    until(lambda: len(toy.server.requests) == 1)
    late = cluster.add(1)
    until(lambda: len(toy.server.requests) == 2)
    process.send_signal(signal.SIGTERM)
    errors = process.communicate(timeout=60)[1]
    release.set()
    assert (process.returncode, "bubblewrap is not installed" in errors) == (130, True), errors
    until(lambda: not cluster.sandboxes(first) + cluster.sandboxes(late))


@pytest.mark.parametrize("fault", [Outage("its disk is full"), BadInput("pip met a 503")], ids=["start", "install"])
def test_broken_nodes_do_not_stop_a_cluster_that_has_a_sound_one(monkeypatch, fault):
    class FakeConnection:
        """Scripted, since five real nodes are too heavy for a test. Only the first works."""

        lost = ""

        def __init__(self, machine, sandboxes):
            self.machine = machine

        def call(self, method, *arguments, timeout_s=None):
            if self.machine.id != "0" and method == ("start" if isinstance(fault, Outage) else "install"):
                raise fault
            info = worker.WorkerInfo("docker", {"runs_images": True}, caps={}, code=worker.code_version())
            return {"open": info, "images": set(), "install": "store", "start": (1, {})}.get(method, [])

        def drop(self, why):
            self.lost = why

    machines = [connection.RayNode(str(number), f"node {number}", 2) for number in range(5)]
    monkeypatch.setattr(ray_backend, "WorkerConnection", FakeConnection)
    monkeypatch.setattr(connection, "connect", lambda address: None)
    monkeypatch.setattr(connection, "machines", lambda: machines)
    config, spec = SandboxConfig(), SandboxSpec("/workspace", dependencies="store")
    with contextlib.closing(ray_backend.RayCluster(config, [], needs_images=True)) as backend:
        until(lambda: len(backend._nodes) == 5)
        backend._install_arguments = {"store": (None, None)}
        next(node for node in backend._nodes if node.worker.machine.id == "0").busy = 1  # the broken ones look idler
        with pytest.raises(Outage, match=str(fault)):
            backend.start(spec, config)
        assert backend.start(spec, config)._node.worker.machine.id == "0"


def test_a_remote_guest_passes_on_its_standard_error():
    actor = worker.RayWorker()
    actor._guests[1] = SimpleNamespace(stderr_tail=lambda: "no such file")
    node = ClusterNode(SimpleNamespace(call=lambda method, *arguments: actor.do(method, *arguments)[0]), 1)
    assert ray_backend._RemoteGuest(node, (1, {}), release=None).stderr_tail() == "no such file"


def test_a_nodes_version_covers_the_whole_package(monkeypatch):
    before, read_file, outside = worker.code_version(), worker.read_file, Path(evo2.__file__).parent / "core/files.py"
    monkeypatch.setattr(worker, "read_file", lambda path: read_file(Path(__file__) if path == outside else path))
    assert worker.code_version() != before


def test_a_cluster_that_is_not_there_pauses_the_run(toy):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        process = toy.start("eval", f"sandbox.ray=127.0.0.1:{held.getsockname()[1]}")
        assert ("cannot join the Ray cluster" in process.communicate()[1], process.returncode) == (True, 3)


def test_the_next_images_are_shared_out_by_capacity_and_their_trials_follow_them():
    small, large = ClusterNode(None, 2, images={"b"}), ClusterNode(None, 4, busy=1)
    upcoming = {name: name for name in "abcdefghij"}
    assert plan_images([small, large], upcoming) == [small, large]
    assert ("".join(small.planned), "".join(large.planned)) == ("ae", "cdfg")
    assert choose_node([small, large], "c", may_wait=True) is large
    del upcoming["c"]
    assert plan_images([small, large], upcoming) == [large]
    assert "".join(large.planned) == "dfgh"


@pytest.mark.slow
def test_nodes_with_no_docker_find_apptainer_and_fetch_ahead(toy, cluster, require):
    require("apptainer")
    for _ in range(2):
        cluster.add(1, DOCKER_HOST="")
    images = [small_image("apptainer", Env=[f"NUMBER={number}"]) for number in range(5)]
    rows = [
        {"id": str(number), "instruction": "Note it.", "command": f"test $(cat note) = {number}", "image": image}
        for number, image in enumerate(images)
    ]
    (toy.folder / "own.json").write_text(json.dumps(rows))
    toy.harness(
        "import os, evo2_sdk\nevo2_sdk.chat([{'role': 'user', 'content': os.environ['NUMBER']}])",
        'echo $NUMBER > note; "$EVO2_PYTHON" "$EVO2_HARNESS/agent.py"',
    )

    def when_both_have_joined(request):
        until(lambda: len(list(cluster.folder.glob("cache*/apptainer"))) == 2)
        return time.sleep(2) or "ok"

    toy.server.script = when_both_have_joined
    sets = ["tasks={suite: jsonl, path: own.json, skip_broken: false}", "sandbox.backend=auto", "sandbox.workers=1"]
    result, _ = finish(toy.start("eval", *cluster.sets, *sets))
    assert [trial["score"] for trial in result["trials"]] == [1] * 5
    with RunStore(toy.out) as run:
        assert run.state.identity["sandbox.backend"] == "apptainer"
    held = [len(list(cache.glob("apptainer/*/image.json"))) for cache in cluster.folder.glob("cache*")]
    assert (sum(held), min(held) > 0) == (5, True)


def test_a_node_with_the_image_comes_first_while_it_has_room():
    idle, holder = ClusterNode(None, 4), ClusterNode(None, 4, busy=3, images={"task"})
    assert choose_node([idle, holder], "task", may_wait=True) is holder
    assert choose_node([idle, holder], "other", may_wait=True) is idle
    holder.busy = 4
    assert choose_node([idle, holder], "task", may_wait=True) is idle
    assert choose_node([holder], "task", may_wait=True) is None
    assert choose_node([idle, holder], "task", may_wait=False) is holder
    holder.avoid_until = float("inf")
    assert choose_node([idle, holder], "task", may_wait=False) is idle
    assert choose_node([holder], "task", may_wait=False) is holder
