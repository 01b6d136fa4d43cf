"""`evo2 stop` ends all that works for a lineage, and loses nothing. benchmarks/stop_speed.py times it."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

import evo2
from evo2.service import jobs
from support.busy_service import busy, containers, sleepers
from support.service_repo import ServiceRepo


def container_of(process):
    with open(f"/proc/{process.pid}/mountinfo") as mounts:
        return {word for word in mounts.read().split("/") if len(word) == 64}


def test_a_stop_ends_every_job_even_one_that_does_not_answer(tmp_path, server, on_backend):
    repo, mark = ServiceRepo(tmp_path, server), str(90_000 + server.server_port)
    work, evolve = busy(repo, on_backend, mark)
    is_docker = "sandbox.backend=docker" in on_backend
    ours = {name for each in sleepers(mark) for name in container_of(each)} & containers() if is_docker else set()
    assert bool(ours) == is_docker
    assert repo.service().status().jobs == 2
    work.send_signal(signal.SIGSTOP)
    result = json.loads(repo.command("stop", repo.home, "--json").communicate()[0])
    assert (result["ended"], result["problems"]) == (2, [])
    assert work.wait() == -signal.SIGKILL
    assert evolve.wait() in (130, -signal.SIGKILL)
    assert not psutil.wait_procs(sleepers(mark), 1)[1]
    assert not (is_docker and ours & containers())

    service = repo.service(*on_backend, "sandbox.timeout_s=60")
    with pytest.raises(evo2.BadInput, match="is stopped"):
        service.evolve()
    status = service.status()
    assert (status.jobs, status.usage.executor_calls, status.faults[0].count) == (0, 2, 2)
    service.resume()
    repo.answer(reflector='{"action": "keep", "directive": "It is fixed."}')
    assert [(cycle.number, cycle.outcome) for cycle in service.evolve().cycles] == [(1, "declined")]
    assert len(server.asked()) == 2


@pytest.mark.parametrize(("handler", "status"), [("default_int_handler", -signal.SIGINT), ("SIG_IGN", -signal.SIGKILL)])
def test_a_job_on_another_machine_ends_itself(tmp_path, monkeypatch, handler, status):
    (tmp_path / "ledger.jsonl").touch()
    script = f"""
import pathlib, signal, time
from evo2.service.jobs import running_job
signal.signal(signal.SIGINT, signal.{handler})
with running_job(pathlib.Path({str(tmp_path)!r})):
    print(flush=True)
    time.sleep(100)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as remote:
        remote.stdout.readline()
        monkeypatch.setattr(jobs, "_pid_scope", lambda: ["elsewhere", "0"])
        assert jobs.stop(tmp_path).killed == 0
        assert remote.wait() == status
