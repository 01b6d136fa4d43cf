"""A machine that runs out of memory, or has no internet, gives no score. Both faults are simulated."""

import errno
import socket

import pytest

from evo2.core.errors import Outage
from evo2.core.sandbox_needs import SandboxNeeds
from evo2.sandboxes.internet import proxy
from evo2.sandboxes.oom_kills import find_counter, oom_kills
from support.sandboxes import Sandboxes, output, python


def test_a_kill_for_the_jobs_memory_is_an_outage_unless_the_sandbox_passed_its_limit(tmp_path, monkeypatch):
    (counter := tmp_path / "events").write_text("oom 0\noom_kill 4\n")
    monkeypatch.setattr("evo2.sandboxes.oom_kills._counter", lambda: counter)
    assert oom_kills() == 4
    with Sandboxes(backend="bubblewrap", processes=32) as sandboxes:
        victim, greedy = sandboxes.open(), sandboxes.open()
        output(victim, "true")
        counter.write_text("oom 1\noom_kill 5\n")
        with pytest.raises(Outage, match="ran out of memory"):
            victim.run("sh -c 'kill -9 $$'; echo the tests failed", timeout_s=60)
        assert greedy.run("for n in $(seq 48); do sleep 30 & done; wait", timeout_s=60).end == "over_limit"
        output(greedy, "true")


@pytest.mark.parametrize(
    ("membership", "path"),
    [
        ("0::/slurm/job_7/step_0\n", "slurm/job_7/memory.events.local"),
        ("4:memory:/slurm/job_7\n1:cpu:/\n0::/\n", "memory/slurm/job_7/memory.oom_control"),
        ("4:memory:/docker/seen:from:outside\n", "memory/memory.oom_control"),
    ],
)
def test_the_count_is_that_of_our_own_cgroup(tmp_path, membership, path):
    assert find_counter(membership, tmp_path) is None
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).touch()
    assert find_counter(membership, tmp_path) == tmp_path / path


@pytest.mark.parametrize(
    "failure",
    [TimeoutError("timed out"), OSError(errno.ENETUNREACH, "no route"), socket.gaierror(socket.EAI_AGAIN, "no DNS")],
)
def test_a_host_with_no_internet_is_an_outage_and_one_dead_server_is_not(failure, monkeypatch):
    alive = set()

    def connect(host, port):
        if host not in alive:
            raise PermissionError("private") if host == "private.test" else failure
        ours, theirs = socket.socketpair()
        theirs.close()
        return ours

    def visit(host):
        ask = f"s = socket.create_connection(('127.0.0.1', {proxy.PROXY_PORT})); s.send(b'CONNECT {host}:443 HTTP/1.1"
        return output(sandbox, python(f"import socket; {ask}\\r\\n\\r\\n'); print(s.recv(12)[9:].decode())")).strip()

    monkeypatch.setattr(proxy, "connect_public", connect)
    monkeypatch.setattr(proxy.InternetProxy, "_last_reached", None)
    with Sandboxes(backend="bubblewrap", internet=True) as sandboxes:
        sandbox = sandboxes.open(needs=SandboxNeeds(internet="allowed"))
        assert visit("private.test") == "403"
        with pytest.raises(Outage, match=r"cannot reach the internet \('public\.test'"):
            visit("public.test")
        alive.add("public.test")
        assert (visit("public.test"), visit("dead.test")) == ("200", "502")
        alive.clear()
        with pytest.raises(Outage, match="cannot reach the internet"):
            visit("dead.test")
