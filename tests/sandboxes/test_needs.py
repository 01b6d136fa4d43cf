"""What a task can ask of its sandbox: a user, services that outlive a command, and a number of processors."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evo2.core.errors import BadInput
from evo2.core.files import File
from evo2.core.harness import Harness
from evo2.core.sandbox_needs import SandboxNeeds
from evo2.sandboxes.accounts import Account, find_account
from evo2.sandboxes.base import SCRATCH
from evo2.sandboxes.sandbox import PORT
from support.sandboxes import Sandboxes, output, python
from support.small_images import ACCOUNTS, small_image

SERVICES = SandboxNeeds(services=True)
ENTRY_POINT = File(b'#!/bin/sh\nsleep 0.3; echo "$(id -u) $PWD $MODE" > /dev/shm/entered; exec "$@"\n', "executable")
SERVER = python(
    "import socket\n"
    "server = socket.create_server(('127.0.0.1', 8000)); open('/tmp/up', 'w').close()\n"
    "while True: client = server.accept()[0]; print('x' * 200_000, flush=True); client.send(b'alive'); client.close()"
)
START_SERVER = f"setsid {SERVER} & until [ -e /tmp/up ]; do sleep 0.05; done; echo started"
ASK_SERVER = python("import socket; print(socket.create_connection(('sandbox', 8000)).recv(9).decode())")


@pytest.fixture
def sandboxes(request, require):
    backend, settings = require(request.param), {"User": "bob", "WorkingDir": "/app", "Entrypoint": ["/bin/enter"]}
    settings["User"] = "bob" if backend in ("docker", "podman") else ""
    image = {} if backend == "bubblewrap" else {"image": small_image(backend, {"bin/enter": ENTRY_POINT}, **settings)}
    with Sandboxes(backend=backend, **image) as opened:
        yield opened


def on(*backends):
    return pytest.mark.parametrize("sandboxes", backends, indirect=True)


@on("docker", "podman")
def test_commands_run_as_the_images_user_unless_another_is_named(sandboxes):
    sandbox = sandboxes.open({f"{SCRATCH}/task.json": File(b"")}, needs=SandboxNeeds(user=""))
    look = f'echo "$(id -u) $(id -G) $HOME" > /dev/stdout; touch {SCRATCH}/$(id -u)'
    assert output(sandbox, look) == "1000 1000 50 /home/bob\n"
    assert output(sandbox, look, user="root") == "0 0 /root\n"
    assert output(sandbox, look, user="7:staff") == "7 50 /\n"
    assert sandbox.run("touch /etc/passwd", timeout_s=60).exit_code
    assert output(sandboxes.open(), "id -u; test ! -e /dev/shm/entered") == "0\n"
    with pytest.raises(BadInput, match="runs as carol, and its image has no such user"):
        sandboxes.open(needs=SandboxNeeds(user="carol"))


@on("bubblewrap", "apptainer")
def test_a_backend_with_only_root_refuses_another_user_by_name(sandboxes):
    with pytest.raises(BadInput, match=f"the user bob, and {sandboxes.backend.name} has only root"):
        sandboxes.open(needs=SandboxNeeds(user="bob"))


@on("docker", "apptainer")
def test_the_entry_point_has_run_before_the_first_command(sandboxes):
    sandbox = sandboxes.open(workdir="", needs=SandboxNeeds(services=True, entry_env={"MODE": "test"}))
    uid = 1000 if sandboxes.backend.switches_users else 0
    assert output(sandbox, "cat /dev/shm/entered") == f"{uid} /app test\n"


@on("bubblewrap", "docker", "apptainer")
def test_a_server_outlives_its_command_and_a_time_out_until_it_is_stopped(sandboxes):
    sandbox = sandboxes.open(needs=SERVICES)
    assert output(sandbox, START_SERVER) == "started\n"
    assert sandbox.run("sleep 999 & echo $! > /tmp/child; wait", timeout_s=0.5).end == "timed_out"
    assert output(sandbox, f"{ASK_SERVER}; {ASK_SERVER}; test ! -s /proc/$(cat /tmp/child)/exe") == "alive\nalive\n"
    sandbox.stop_processes()
    assert "ConnectionRefusedError" in sandbox.run(ASK_SERVER, timeout_s=60).output


def start_churning(sandbox, folder):
    """Leave a process running that keeps making and deleting files, as a database does."""
    churn = python(
        "import os\n"
        "while True:\n"
        f"    for name in [f'{folder}/{{n}}.tmp' for n in range(20)]:\n"
        "        try: os.unlink(name) if os.path.exists(name) else open(name, 'w').close()\n"
        "        except OSError: pass\n"
        "    open('/tmp/up', 'w').close()"
    )
    output(sandbox, f"setsid {churn} & until [ -e /tmp/up ]; do sleep 0.05; done")


@on("bubblewrap")
def test_changes_are_right_while_a_server_makes_and_deletes_files(sandboxes):
    sandbox = sandboxes.open({f"data/{n}.txt": File(b"kept") for n in range(50)}, needs=SERVICES)
    output(sandbox, "printf new > data/answer")
    start_churning(sandbox, "data")
    for _ in range(200):
        changes, _ = sandbox.changes()
        assert {path: file for path, file in changes.items() if ".tmp" not in path} == {"data/answer": File(b"new")}


@on("bubblewrap")
def test_a_folder_is_replaced_while_a_server_writes_in_it(sandboxes):
    sandbox = sandboxes.open({"logs/0.txt": File(b"")}, needs=SERVICES)
    start_churning(sandbox, "logs")
    for n in range(200):
        sandbox.put({"logs": None, f"logs/{n + 1}.txt": File(b"new")})
        assert (sandbox.read(f"logs/{n}.txt"), sandbox.read(f"logs/{n + 1}.txt")) == (None, b"new")


@on("bubblewrap")
def test_what_a_harness_leaves_running_gets_no_model(sandboxes):
    harness, asked = Harness.from_files({"harness.toml": File(b'command = "true"')}), []
    sandbox = sandboxes.open(harness=harness, needs=SERVICES)
    ask = python(
        f"import socket; s = socket.create_connection(('127.0.0.1', {PORT})); s.send(b'GET / HTTP/1.1\\n\\n')\n"
        "print(s.recv(12).decode())"
    )
    later = f"{ask}; (until [ -e go ]; do sleep 0.05; done; {ask} > late) &"
    assert output(sandbox, later, handler=lambda *request: asked.append(request) or (200, b"")) == "HTTP/1.1 200\n"
    assert output(sandbox, "touch go; until [ -s late ]; do sleep 0.05; done; cat late") == "HTTP/1.1 403\n"
    assert len(asked) == 1


@on("bubblewrap", "docker", "apptainer")
def test_a_task_gets_only_its_cpus(sandboxes):
    sandbox = sandboxes.open(needs=SandboxNeeds(cpus=1))
    if sandboxes.backend.name == "docker":
        quota = sandbox.read("/sys/fs/cgroup/cpu.max") or sandbox.read("/sys/fs/cgroup/cpu/cpu.cfs_quota_us")
        assert quota.split()[0] == b"100000"
    else:
        assert output(sandbox, "nproc") == "1\n"
    assert output(sandboxes.open(needs=SandboxNeeds(cpus=999)), "nproc") == f"{len(os.sched_getaffinity(0))}\n"


@pytest.mark.parametrize(
    ("user", "account"),
    [
        ("bob", Account(1000, 1000, (50,), "/home/bob")),
        ("1000", Account(1000, 1000, (50,), "/home/bob")),
        ("bob:staff", Account(1000, 50, (), "/home/bob")),
        ("root:7", Account(0, 7, (), "/root")),
        ("4242", Account(4242, 0, (), "/")),
    ],
)
def test_a_user_is_found_as_docker_finds_it(user, account):
    assert find_account(user, *(file.data for file in ACCOUNTS.values())) == account


TABLES = st.text("ab01:,\n²-", max_size=40).map(str.encode)


@given(st.text("ab01:²-", max_size=12), TABLES, TABLES)
def test_any_account_files_give_valid_ids_or_a_refusal(user, passwd, group):
    try:
        account = find_account(user, passwd, group)
    except BadInput:
        return
    assert all(0 <= number < 1 << 31 for number in (account.uid, account.gid, *account.groups))
