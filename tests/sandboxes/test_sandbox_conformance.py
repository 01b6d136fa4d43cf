"""What every sandbox backend must do, and then what only Docker has to."""

import contextlib
import ctypes
import json
import os
import shlex
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import docker
import pytest

from evo2.core.errors import BadInput, Outage, SandboxLost, Stopped
from evo2.core.files import FIXED_TIME, File
from evo2.core.harness import Harness
from evo2.sandboxes.base import ENVIRONMENT, HARNESS, PYTHON, RUNTIME, SandboxSpec
from evo2.sandboxes.sandbox import MAX_FILE, MAX_OUTPUT, PORT, Sandbox
from evo2.store.run import RunStore
from support.sandboxes import Sandboxes, output, python
from support.small_images import small_image

SMALL = {"memory_mb": 128, "processes": 32, "disk_mb": 8}
OTHER_PROCESSES = "for p in /proc/[0-9]*; do case ${p#/proc/} in 1|$$) ;; *) echo $p;; esac; done"


def harness(text="hello"):
    return Harness.from_files({"harness.toml": File(b'command = "true"'), "lib/note": File(text.encode())})


@pytest.fixture(params=["bubblewrap", "docker", "apptainer", "podman"])
def on_backend(request, require):
    backend = require(request.param)
    if backend == "bubblewrap":
        return ["sandbox.backend=bubblewrap"]
    image = request.getfixturevalue("docker_image") if backend == "docker" else small_image(backend)
    return [f"sandbox.backend={backend}", f"sandbox.image={image}"]


@pytest.fixture
def settings(on_backend):
    return dict(each.removeprefix("sandbox.").split("=") for each in on_backend)


@pytest.fixture
def sandboxes(settings):
    with Sandboxes(**settings) as opened:
        yield opened


@pytest.fixture
def small(settings):
    with Sandboxes(**settings, **SMALL) as opened:
        yield opened


def test_there_is_no_network(sandboxes, server):
    sandbox = sandboxes.open(harness=harness())
    assert output(sandbox, python("import socket; print([name for _, name in socket.if_nameindex()])")) == "['lo']\n"
    connect = f"import socket; socket.create_connection(('127.0.0.1', {server.server_port}), 10)"
    assert "ConnectionRefusedError" in sandbox.run(python(connect), timeout_s=60).output


def test_nothing_of_the_host_is_seen(settings, server, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-secret")
    monkeypatch.setenv("https_proxy", f"http://user:made-up-secret@127.0.0.1:{server.server_port}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    proxies = {"default": {"httpProxy": f"http://user:made-up-secret@127.0.0.1:{server.server_port}"}}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
    with Sandboxes(**settings) as sandboxes:
        sandbox = sandboxes.open(harness=harness())
        seen = sandbox.run("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline", timeout_s=60).output
        assert "EVO2_PYTHON=" in seen
        assert "made-up-secret" not in seen
        for path in (tmp_path, __file__, pytest.__file__):
            output(sandbox, f"test ! -e {shlex.quote(str(path))}")
        assert output(sandbox, OTHER_PROCESSES) == ""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it names system calls by number")
def test_the_keyring_of_the_login_is_closed(sandboxes):
    add_key, keyctl, join, read, session = 248, 250, 1, 11, ctypes.c_long(-3)

    def log_in_and_look():
        libc = ctypes.CDLL(None)
        if libc.syscall(keyctl, join, None) < 0:  # a new, empty keyring, for this thread and its children
            pytest.skip("this machine has no keyrings")
        key = libc.syscall(add_key, b"user", b"ticket", b"made-up", 7, session)
        assert libc.syscall(keyctl, read, key, None, 0) == 7
        look = f"import ctypes; print(ctypes.CDLL(None).syscall({keyctl}, {read}, {key}, None, 0))"
        return output(sandboxes.open(), python(look))

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(log_in_and_look).result() == "-1\n"


def test_the_harness_and_our_python_are_read_only(sandboxes):
    sandbox = sandboxes.open(harness=harness())
    for command in (f"echo x > {HARNESS}/lib/note", f"touch {HARNESS}/new", f"touch {RUNTIME}/new"):
        assert sandbox.run(command, timeout_s=60).exit_code
    assert output(sandbox, f"cat {HARNESS}/lib/note") == "hello"


def test_the_contract_of_a_harness(toy, on_backend):
    toy.tasks(1)
    toy.harness(
        "import json, os\n"
        "print(json.dumps([dict(os.environ), json.load(open(os.environ['EVO2_TASK'])), os.getcwd(), __file__]))"
    )
    (trial,) = toy.eval(*on_backend).trials
    with RunStore(toy.out) as run:
        env, task, folder, file = json.loads(run.trace(trial).output)
    assert (folder, file) == ("/workspace", f"{env['EVO2_HARNESS']}/agent.py")
    assert "add_0" in task["instruction"]
    assert task["files"] == ["solution.py"]
    assert "add_0(100)" not in json.dumps(task)
    assert (env["EVO2_MODEL"], env["OPENAI_API_KEY"]) == ("standin", "evo2-placeholder")
    assert env["OPENAI_BASE_URL"].startswith("http://127.0.0.1:")
    assert env["OPENAI_BASE_URL"] != toy.server.url
    assert env["PATH"].split(":")[-1] + "/python3" == env["EVO2_PYTHON"]


def test_our_python_is_last_on_the_path(sandboxes):
    sandbox = sandboxes.open()
    assert output(sandbox, "echo ${PATH##*:}/python3") == f"{PYTHON}\n"
    assert (
        output(sandbox, "PATH=${PATH##*:} python3 -c 'import sqlite3, ssl, sys; print(sys.prefix)'") == f"{RUNTIME}\n"
    )


def test_an_image_keeps_its_python_path(sandboxes, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", "/theirs")
    assert output(sandboxes.open(), "echo $PYTHONPATH", env={"PYTHONPATH": "/ours"}) == "/ours:/theirs\n"


def test_two_sandboxes_look_alike(settings):
    look = (
        f"uname -n; pwd; umask; {python('print(hash(str(1.5)))')}; "
        f"stat -c '%n %a %Y' .. . pkg pkg/a.py {HARNESS} {HARNESS}/lib {HARNESS}/lib/note"
    )
    seen = []
    for umask in (0o022, 0o027):
        with Sandboxes(**settings) as sandboxes:
            sandboxes.callback(os.umask, os.umask(umask))
            seen.append(output(sandboxes.open({"pkg/a.py": File(b"")}, harness=harness()), look))
    assert seen[0] == seen[1]
    assert seen[0].startswith("sandbox\n/workspace\n")
    assert seen[0].count(f" {FIXED_TIME}\n") == 7


def test_a_time_out_kills_every_descendant(sandboxes):
    sandbox = sandboxes.open()
    stubborn = "trap '' TERM; (setsid sh -c 'sleep 999 & sleep 999' &); sleep 999 & echo started; sleep 999"
    result = sandbox.run(stubborn, timeout_s=1.5)
    assert (result.end, result.output) == ("timed_out", "started\n")
    assert output(sandbox, OTHER_PROCESSES) == ""


def test_neither_a_background_child_nor_a_read_holds_a_command(sandboxes):
    sandbox = sandboxes.open()
    assert output(sandbox, "sleep 999 & setsid sleep 999 & cat; echo done") == "done\n"
    assert output(sandbox, OTHER_PROCESSES) == ""
    assert output(sandbox, "wc -c", stdin=b"x" * 1_000_000) == "1000000\n"


def test_the_guest_survives_signals_from_inside(sandboxes):
    sandbox = sandboxes.open()
    result = sandbox.run(
        "echo kept > answer; for s in INT TERM STOP KILL; do kill -s $s 1; done; kill -9 -1", timeout_s=60
    )
    assert result.end == "exited"
    assert sandbox.run("echo junk > /proc/1/fd/1", timeout_s=60).exit_code
    assert sandbox.changes() == ({"answer": File(b"kept\n")}, [])


def test_only_a_sandbox_that_was_killed_from_outside_is_an_outage(sandboxes):
    ended, killed = sandboxes.open(), sandboxes.open()
    for sandbox in (ended, killed):
        output(sandbox, "true")
    ended._channel.send({"op": "no such operation", "workdir": 1})  # the guest fails, as if a command had broken it
    with pytest.raises(SandboxLost):
        ended.read("file")
    if hasattr(killed._guest, "_api"):
        killed._guest._api.kill(killed._guest._id)
    else:
        os.killpg(killed._guest._process.pid, signal.SIGKILL)
    with pytest.raises(Outage, match="from outside"):
        killed.run("sleep 20", timeout_s=30)  # the guest may outlive its launcher for long enough to answer a read


HOLD = "import time; held = b'x' * ({} << 20); time.sleep(30)"
LOADS = {
    "one big process": ("memory", python(HOLD.format(200))),
    "many small processes": ("memory", f"for n in 1 2 3 4; do ({python(HOLD.format(50))}; kill $$) & done; wait"),
    "shared memory": (
        "memory",
        python("import mmap, time\nm = mmap.mmap(-1, 200 << 20)\nm[::4096] = b'x' * 51200\ntime.sleep(30)"),
    ),
    "processes": ("processes", "for n in $(seq 48); do sleep 30 & done; wait"),
    "one big file": ("disk", "head -c 20000000 /dev/zero > big"),
    "many files": ("disk", "for n in 1 2 3; do head -c 3000000 /dev/zero | tee $n > /tmp/$n; done; sleep 30"),
}


@pytest.mark.parametrize("load", LOADS)
def test_a_cap_ends_the_command_and_spares_the_workspace(small, load):
    cap, command = LOADS[load]
    sandbox = small.open()
    result = sandbox.run(f"echo kept > answer; {command}", timeout_s=60)
    assert (result.end, result.note) == ("over_limit", f"passed the limit on {cap}")
    changes, _ = sandbox.changes()
    assert changes["answer"] == File(b"kept\n")
    fresh = small.open()
    fresh.put(changes)
    assert output(fresh, "sleep 0.2; cat answer") == "kept\n"


def test_a_cap_holds_while_a_reply_is_awaited(small):
    asked, answered = threading.Event(), threading.Event()
    small.callback(answered.set)

    def handler(path, body, send):
        asked.set()
        answered.wait()
        return 200, b""

    ask = f"import socket; (s := socket.create_connection(('127.0.0.1', {PORT}))).send(b'GET / HTTP/1.1\\n\\n'); "
    result = small.open(harness=harness()).run(python(ask + HOLD.format(200)), timeout_s=60, wall_s=8, handler=handler)
    assert (asked.is_set(), result.end, result.note) == (True, "over_limit", "passed the limit on memory")


def test_memory_is_blamed_only_where_it_is_used(small):
    sandbox = small.open()
    forks = "import os, time; held = b'x' * (50 << 20); os.fork(); os.fork(); time.sleep(0.5)"
    output(sandbox, python(forks))
    assert sandbox.run(LOADS["one big process"][1], timeout_s=60).end == "over_limit"
    assert sandbox.run("exit 1", timeout_s=60).end == "exited"


def test_endless_output_keeps_its_head_and_tail(small):
    sandbox = small.open()
    result = sandbox.run("echo head; yes", timeout_s=1.5)
    assert result.end == "timed_out"
    assert result.output.startswith("head\ny\n")
    assert result.output.rstrip().endswith("y\ny")
    line = output(sandbox, "printf head; head -c 200000000 /dev/zero; printf 'tail\\377'")
    assert (line[:4], line[-5:]) == ("head", "tail\ufffd")
    assert f"{200_000_009 - MAX_OUTPUT} bytes left out" in line
    assert max(len(line), len(result.output)) < MAX_OUTPUT + 100


def test_changes_travel_byte_for_byte(sandboxes):
    before = {name: File(b"a\r\nb\r\n") for name in ("crlf", "gone", "mode", "touched", "to_folder", "to_file/a")}
    large = bytes(range(256)) * 4096
    sandbox = sandboxes.open(before)
    script = f"""set -e
        printf 'a\\r\\nc\\r\\n' > crlf; printf '\\377\\376\\0' > binary; printf x > "$(printf 'name\\377')"
        mkdir pkg __pycache__; echo new > 'pkg/new é.py'; : > pkg/__init__.py; : > __pycache__/cached.pyc
        rm -r gone to_folder to_file; mkdir to_folder; echo 1 > to_folder/a; echo 2 > to_file
        chmod +x mode; touch touched; ln -s /etc/passwd link; ln -s pkg folder_link; mkfifo pipe
        cat > large; head -c {MAX_FILE + 1} /dev/zero > oversize
        mkdir locked; echo 3 > locked/a; chmod 0 locked/a locked"""
    output(sandbox, script, stdin=large)
    changes, left_out = sandbox.changes()
    assert left_out == ["oversize"]
    assert changes == {
        "crlf": File(b"a\r\nc\r\n"),
        "binary": File(b"\xff\xfe\0"),
        "name\udcff": File(b"x"),
        "pkg/new é.py": File(b"new\n"),
        "pkg/__init__.py": File(b""),
        "gone": None,
        "to_folder": None,
        "to_folder/a": File(b"1\n"),
        "to_file/a": None,
        "to_file": File(b"2\n"),
        "mode": File(b"a\r\nb\r\n", "executable"),
        "link": File(b"/etc/passwd", "link"),
        "folder_link": File(b"pkg", "link"),
        "large": File(large),
        "locked/a": File(b"3\n"),
    }
    fresh = sandboxes.open(before)
    assert fresh.changes() == ({}, [])
    fresh.put(changes)
    assert fresh.changes() == (changes, [])
    assert output(fresh, "test -x mode && cat 'folder_link/new é.py'") == "new\n"


def test_a_workspace_that_was_made_anew_is_found(sandboxes):
    sandbox = sandboxes.open({"old": File(b"")})
    output(sandbox, "cd /; rm -rf /workspace 2> /dev/null; mkdir -p /workspace; echo 1 > /workspace/new")
    assert sandbox.changes() == ({"old": None, "new": File(b"1\n")}, [])


def test_a_file_put_in_replaces_what_lies_in_its_way(sandboxes):
    sandbox = sandboxes.open()
    output(sandbox, "mkdir -p other b/test.py/deep; ln -s other a; chmod 500 b/test.py b; mkfifo c")
    sandbox.put({path: File(b"real") for path in ("a/test.py", "b/test.py", "c", "/tests/run.sh")})
    assert output(sandbox, "cat a/test.py b/test.py c /tests/run.sh; ls other") == "real" * 4


def test_a_sandbox_can_be_dropped_as_it_starts(sandboxes):
    stop = threading.Event()
    stop.set()

    for _ in range(50 if sandboxes.backend.name == "bubblewrap" else 3):
        with pytest.raises(Stopped):
            Sandbox(sandboxes.backend, SandboxSpec(), sandboxes.config, stop)
    assert output(sandboxes.open(), "echo next") == "next\n"


@pytest.fixture
def in_docker(docker_image):
    with Sandboxes(backend="docker", image=docker_image) as opened:
        yield opened


@pytest.fixture
def engine(docker_image):
    with contextlib.closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def bare_image(engine):
    name = os.environ.get("EVO2_TEST_BARE_IMAGE", "evo2-test:bare")
    if not engine.images.list(name):
        pytest.skip("set EVO2_TEST_BARE_IMAGE to a Docker image without python3")
    return name


@pytest.fixture
def missing_image(registry):
    return f"127.0.0.1:{registry.server_port}/none"


def test_an_image_needs_no_python(bare_image, docker_image):
    with Sandboxes(backend="docker", image=bare_image, python_image=docker_image) as sandboxes:
        sandbox = sandboxes.open(harness=harness())
        assert output(sandbox, "command -v python3; python3 -c 'import json; print(1)'") == f"{PYTHON}\n1\n"
    with pytest.raises(BadInput, match="has no python3"):
        Sandboxes(backend="docker", image=bare_image, python_image=bare_image)


def test_a_task_with_an_image_needs_no_other(docker_image, missing_image):
    with Sandboxes(backend="docker", image=missing_image, python_image=docker_image) as sandboxes:
        assert output(sandboxes.open(image=docker_image, harness=harness()), f"cat {HARNESS}/lib/note") == "hello"


def test_variants_make_no_images(in_docker, engine):
    before = {image.id for image in engine.images.list(all=True)}
    for number in range(6):
        with in_docker.open(harness=harness(str(number))) as sandbox:
            assert output(sandbox, f"cat {HARNESS}/lib/note") == str(number)
    assert {image.id for image in engine.images.list(all=True)} == before


def test_a_pruned_harness_is_filled_again(in_docker, engine):
    unique = harness(os.urandom(8).hex())
    in_docker.open(harness=unique).close()
    (volume,) = engine.volumes.list(filters={"name": unique.digest})
    volume.remove()
    assert in_docker.open(harness=unique).read(f"{HARNESS}/lib/note") == unique.files["lib/note"].data


def test_a_missing_image_is_an_outage(in_docker, missing_image):
    with pytest.raises(Outage, match=f"pull {missing_image}"):
        in_docker.open(image=missing_image)
    with pytest.raises(Outage, match=f"pull {missing_image}"):
        Sandboxes(backend="docker", image=missing_image, python_image=missing_image)


def test_a_full_disk_is_an_outage_unless_the_command_filled_it(docker_image, engine, monkeypatch):
    if not engine.api.base_url.startswith("http+docker://local"):
        pytest.skip("the disk of a remote engine cannot be seen")
    with Sandboxes(backend="docker", image=docker_image, **SMALL) as sandboxes:
        sandbox = sandboxes.open()
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        fail = "echo No space left on device; exit 1"
        with pytest.raises(Outage, match="disk"):
            sandbox.run(fail, timeout_s=60)
        assert sandbox.run(f"head -c 5000000 /dev/zero | tee a > b; {fail}", timeout_s=60).end == "over_limit"
        with pytest.raises(Outage, match="disk"):
            sandboxes.open()
