"""`sandbox.internet`. Connections are made only inside a made-up internet, and real ranges are checked as values."""

import hashlib
import ipaddress
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evo2
from evo2.sandboxes.channel import ProtocolError
from evo2.sandboxes.internet.addresses import is_public
from evo2.sandboxes.internet.proxy import PIECE, InternetProxy, ProxyRequest, parse_request
from support import private_internet
from support.private_internet import HOST, LARGE, PORT, SERVERS, TLS_PORT
from support.sandboxes import python
from support.small_images import small_image

CLIENT = f"""
import hashlib, http.client, json, os, socket, ssl, urllib.request
from concurrent.futures import ThreadPoolExecutor

def attempt(work, *arguments):
    try:
        return work(*arguments)
    except OSError as error:
        return str(error)

def get(host, path="/", data=None):
    body = urllib.request.urlopen(f"http://{{host}}:{PORT}{{path}}", data).read()
    return body.decode() if len(body) < 99 else hashlib.sha256(body).hexdigest()

def tunnel(host, port={PORT}):
    connection = http.client.HTTPConnection(os.environ["https_proxy"].removeprefix("http://"))
    connection.set_tunnel(host, port)
    return [connection.request("GET", "/") or connection.getresponse().read().decode() for _ in range(2)]

def secure():
    trust = ssl.create_default_context(cadata=CERTIFICATE)
    reply = urllib.request.urlopen("https://public.test:{TLS_PORT}/large", context=trust)
    return hashlib.sha256(reply.read()).hexdigest()

seen = {{"direct": attempt(socket.create_connection, ("{SERVERS["public.test"]}", {PORT}))}}
if "http_proxy" in os.environ:
    closed = ["private.test", "neighbour.test", "host.test", "{HOST}", "10.9.8.7", "[::ffff:10.9.8.7]", "168364039"]
    seen |= {{
        "get": get("public.test"),
        "tunnel": tunnel("public.test"),
        "download": get("public.test", "/large"),
        "secure": secure(),
        "upload": get("public.test", "/", bytes(range(256)) * 40_000),
        "many": sorted(set(ThreadPoolExecutor(80).map(get, ["public.test"] * 200))),
        "closed": [attempt(get, host) for host in closed] + [attempt(get, "public.test", "/redirect")],
        "closed tunnels": [attempt(tunnel, host) for host in ("private.test", "localhost", "0.0.0.0")],
        "down": [attempt(tunnel, "public.test", 9), attempt(get, "unknown.test")],
    }}
print(json.dumps(seen))
"""
HOST_PROGRAM = """
import json, sys
from evo2.core.sandbox_needs import SandboxNeeds
from support.sandboxes import Sandboxes, output
settings, command = json.loads(sys.argv[1])
for internet, asks in ((True, "allowed"), (True, "no"), (False, "allowed")):
    with Sandboxes(internet=internet, **settings) as sandboxes:
        print(output(sandbox := sandboxes.open(needs=SandboxNeeds(internet=asks)), command), end="")
        if not internet and settings["backend"] != "docker":
            sandbox.connect()
            assert json.loads(output(sandbox, command))["get"] == "hello"
"""


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="it needs root and iproute2, for namespaces")
@pytest.mark.parametrize(
    "backend", ["bubblewrap", *(pytest.param(name, marks=pytest.mark.slow) for name in ("docker", "apptainer"))]
)
def test_a_task_that_asks_reaches_public_servers_and_no_other(backend, require, tmp_path):
    settings = {"backend": require(backend), **({} if backend == "bubblewrap" else {"image": small_image(backend)})}
    paths = os.pathsep.join(str(Path(__file__).parents[depth]) for depth in (1, 2))
    env = {**os.environ, "SERVER_LOG": str(tmp_path / "log"), "PYTHONPATH": paths}
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout - -subj /CN=test -addext subjectAltName=DNS:public.test"
    pem = subprocess.run(make.split(), capture_output=True, text=True, check=True).stdout
    Path(env.setdefault("SERVER_CERTIFICATE", str(tmp_path / "server.pem"))).write_text(pem)
    client = f"CERTIFICATE = {pem[pem.index('-----BEGIN CERTIFICATE') :]!r}{CLIENT}"
    command = [sys.executable, "-c", HOST_PROGRAM, json.dumps([settings, python(client)])]
    done = subprocess.run(
        [sys.executable, private_internet.__file__, *command], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    seen, not_asked, not_allowed = map(json.loads, done.stdout.splitlines())

    assert not_asked == not_allowed == {"direct": seen["direct"]}
    assert "Network is unreachable" in seen["direct"]
    assert (seen["get"], seen["tunnel"], seen["many"]) == ("hello", ["hello", "hello"], ["hello"])
    assert seen["download"] == seen["upload"] == seen["secure"] == hashlib.sha256(LARGE).hexdigest()
    assert seen["closed"] == ["HTTP Error 403: a sandbox reaches only the public internet"] * 8
    assert seen["closed tunnels"] == ["Tunnel connection failed: 403 a sandbox reaches only the public internet"] * 3
    assert all("502" in each for each in seen["down"])
    assert {line.split()[0] for line in (tmp_path / "log").read_text().splitlines()} == {SERVERS["public.test"]}


def test_the_setting_is_needed_before_any_spending_and_is_in_the_protocol(toy, monkeypatch):
    (toy.folder / "online.py").write_text(
        "import dataclasses, evo2\n"
        "from evo2.suites import load_suite\n"
        "from evo2.suites.base import SuiteSubset\n"
        "def load(config):\n"
        "    suite = load_suite(config.model_copy(update={'suite': 'starter', 'options': {}}))\n"
        "    needs = evo2.SandboxNeeds(**config.options)\n"
        "    return SuiteSubset(suite, [dataclasses.replace(task, needs=needs) for task in suite.tasks[:2]])\n"
    )
    needed, allowed = (
        ["tasks.suite=online.py:load", f"tasks.options.internet={each}"] for each in ("needed", "allowed")
    )
    with pytest.raises(evo2.BadInput, match=r"add_0 and 1 more tasks need the internet; set sandbox\.internet=true"):
        toy.eval(*needed)
    with pytest.raises(evo2.BadInput, match="add_0: a task runs as the user bob, and bubblewrap has only root"):
        toy.eval(*allowed, "tasks.options.user=bob")
    monkeypatch.setenv("HTTPS_PROXY", toy.server.url)
    with pytest.raises(evo2.BadInput, match="cannot go through the proxy"):
        toy.eval(*needed, "sandbox.internet=true")
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert (toy.server.requests, toy.out.exists()) == ([], False)
    assert "internet" not in toy.eval(*allowed).protocol
    with pytest.raises(evo2.BadInput, match="choose a new --out"):
        toy.eval(*allowed, "sandbox.internet=true")
    online = toy.eval(*needed, "sandbox.internet=true", out=toy.folder / "online")
    assert "the public internet" in online.protocol
    assert [trial.calls for trial in online.trials] == [1, 1]


NOT_PUBLIC = """
0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/4 240.0.0.0/4"""
NOT_PUBLIC_IPV6 = "::/96 64:ff9b:1::/48 2001::/32 2001:db8::/32 2002::/16 fc00::/7 fe80::/10 fec0::/10 ff00::/8"


@given(st.one_of(*(st.ip_addresses(network=block) for block in NOT_PUBLIC.split())))
def test_no_spelling_of_a_private_address_is_public(address):
    assert not any(is_public(f"{prefix}{address}") for prefix in ("", "::ffff:", "64:ff9b::", "::"))


@given(st.one_of(*(st.ip_addresses(network=block) for block in NOT_PUBLIC_IPV6.split())))
def test_only_global_ipv6_is_public(address):
    assert not is_public(str(address))


@pytest.mark.parametrize(
    ("address", "subnet"), [("44.1.0.9", "44.1.0.0/24"), ("64:ff9b::44.1.0.9", "44.1.0.0/24"), ("2a00::9", "2a00::/64")]
)
def test_a_public_address_is_closed_if_it_is_in_a_subnet_of_the_host(address, subnet):
    assert is_public(address)
    assert not is_public(address, [ipaddress.ip_network(subnet)])


def test_a_request_is_passed_on_as_its_server_expects_it():
    head = b"GET http://Example.test?q=1 HTTP/1.1\r\nHost: example.test\r\nProxy-Connection: keep-alive"
    passed_on = b"GET /?q=1 HTTP/1.1\r\nHost: example.test\r\nConnection: close\r\n\r\n"
    assert parse_request(head) == ProxyRequest("example.test", 80, passed_on)
    assert parse_request(b"CONNECT [2a00::1]:443 HTTP/1.1") == ProxyRequest("2a00::1", 443, b"")


PARTS = st.sampled_from(
    [b"GET ", b"CONNECT ", b"http://", b"a", b":", b"80", b"99999", b"[", b"]", b"@", b"/", b"\xff"]
)


@given(st.lists(PARTS, max_size=8).map(b"".join))
def test_any_head_gives_a_host_and_a_port_or_is_refused(start):
    try:
        request = parse_request(start + b" HTTP/1.1\r\nHost: a")
    except ValueError:
        return
    assert request.host
    assert 0 <= request.port < 1 << 16


@pytest.mark.parametrize(("header", "body"), [({"id": "x"}, b""), ({"id": 1}, b"x" * (PIECE + 1))], ids=["id", "size"])
def test_a_bad_frame_is_refused(header, body):
    with pytest.raises(ProtocolError):
        InternetProxy(lambda *frame: None).receive(header, body)
