"""A gateway in front of a scripted server of any protocol."""

import contextlib

import pytest

from evo2.store.run import RunStore
from support.fake_providers import fake_server
from support.gateways import GatewayServer, open_executor


@pytest.fixture
def run(tmp_path):
    with RunStore(tmp_path / "run", writable=True) as run:
        yield run


@pytest.fixture
def connect(run):
    """Starts a server and a gateway for it, and returns the gateway. Its `server` is the scripted one."""
    with contextlib.ExitStack() as stack:

        def start(protocol, script=lambda request: "Hi", **settings):
            server = stack.enter_context(contextlib.closing(fake_server(protocol, script)))
            executor = stack.enter_context(open_executor(run, base_url=server.url, protocol=protocol, **settings))
            front = stack.enter_context(contextlib.closing(GatewayServer(executor)))
            front.server = server
            return front

        yield start
