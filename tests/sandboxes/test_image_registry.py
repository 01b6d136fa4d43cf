"""Pulling from a real registry on loopback, which has a login and a pull limit."""

import contextlib
import gzip
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BudgetReached, Outage, Stopped
from evo2.core.files import File
from evo2.sandboxes import image_fetcher
from evo2.sandboxes.image_fetcher import ImageFetcher, PullLimitReached, registry_fault, registry_of
from support.real_registry import RealRegistry
from support.sandboxes import Sandboxes
from support.small_images import base_layer, sha256
from support.waiting import until


@pytest.fixture
def real_registry(tmp_path, require, monkeypatch):
    require("docker-registry")
    monkeypatch.setattr(image_fetcher, "FIRST_PAUSE_S", 0.1)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    with contextlib.closing(RealRegistry(tmp_path)) as registry:
        # Podman speaks plain HTTP only to a registry that is listed so.
        (tmp_path / "registries.conf").write_text(f'[[registry]]\nlocation = "{registry.host}"\ninsecure = true\n')
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(tmp_path / "registries.conf"))
        yield registry


def push(registry):
    tag = uuid.uuid4().hex
    return registry.push(tag, {"tag": File(tag.encode())})


def tag_inside(sandboxes, name):
    with sandboxes.open(image=name) as sandbox:
        assert sandbox.image.startswith(name.rpartition(":")[0])
        return sandbox.read("/tag").decode()


@pytest.mark.parametrize("backend", ["docker", "apptainer", "podman"])
def test_a_pull_uses_the_login_waits_out_the_limit_and_fetches_ahead(backend, require, real_registry, tmp_path):
    first, second = push(real_registry), push(real_registry)
    with Sandboxes(backend=require(backend)) as sandboxes, ThreadPoolExecutor() as pool:
        messages, stop = [], threading.Event()
        sandboxes.backend.attach(messages.append, stop)
        with pytest.raises(Outage, match=r"failed to pull.* login` if it is private"):
            sandboxes.open(image=first)
        (tmp_path / "config.json").write_text(real_registry.logins())
        real_registry.limited = True
        sandboxes.backend.expect([first, second])
        trial = pool.submit(tag_inside, sandboxes, first)
        try:
            until(lambda: trial.done() or any("for the pull limit of 127.0.0.1" in each for each in messages))
            assert not trial.done(), trial.result()
        finally:
            real_registry.limited = False
        assert first.endswith(trial.result())
        until(lambda: second in sandboxes.backend.images())


def test_apptainer_downloads_a_shared_layer_once(require, real_registry, tmp_path):
    (tmp_path / "config.json").write_text(real_registry.logins())
    with Sandboxes(backend=require("apptainer")) as sandboxes:
        blobs, seen = sandboxes.backend._images.cache.blobs, []
        for _ in range(2):
            tag_inside(sandboxes, push(real_registry))
            seen.append((blobs / sha256(gzip.compress(base_layer(), 0, mtime=0)).replace(":", "/")).stat().st_mtime_ns)
    assert seen[0] == seen[1]


@pytest.mark.parametrize("backend", ["apptainer", "podman"])
def test_a_mirror_serves_in_place_of_a_registry(backend, require, real_registry, registry, tmp_path, monkeypatch):
    registry.refusing, origin = True, f"127.0.0.1:{registry.server_port}"
    name = push(real_registry).replace(real_registry.host, origin)
    (settings := tmp_path / ".config/containers/registries.conf").parent.mkdir(parents=True)
    settings.write_text(
        f'[[registry]]\nlocation = "{origin}"\ninsecure = true\n'
        f'[[registry.mirror]]\nlocation = "{real_registry.host}"\ninsecure = true\n'
    )
    (tmp_path / "config.json").write_text(real_registry.logins())
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(settings))
    monkeypatch.setattr(image_fetcher, "PULL_LIMIT_WAIT_S", 0)
    with Sandboxes(backend=require(backend)) as sandboxes:
        assert name.endswith(tag_inside(sandboxes, name))


class ScriptedFetcher(ImageFetcher):
    def __init__(self):
        super().__init__(SandboxConfig())
        self.is_limited, self.asked, self.here = True, [], set()

    def has(self, name):
        return name in self.here

    def make_room(self, needed, *, for_one_more=False):
        return True

    def download(self, image):
        self.asked.append(image)
        if self.is_limited and registry_of(image) == "docker.io":
            raise PullLimitReached("toomanyrequests")
        self.here.add(image)


def test_one_fetch_asks_a_limited_registry_again_and_other_registries_go_on(monkeypatch):
    monkeypatch.setattr(image_fetcher, "FIRST_PAUSE_S", 0.01)
    fetcher = ScriptedFetcher()
    with ThreadPoolExecutor() as pool, contextlib.closing(fetcher):
        trials = [pool.submit(fetcher.provide, "first")]
        until(lambda: len(fetcher.asked) > 1)
        trials += [pool.submit(fetcher.provide, name) for name in ("a/second", "third:1")]
        fetcher.provide("other.test/image")
        until(lambda: fetcher.asked.count("first") > 4)
        assert set(fetcher.asked) == {"first", "other.test/image"}
        fetcher.is_limited = False
        assert [trial.result() for trial in trials] == [None] * 3
    assert len(fetcher.here) == 4


def test_the_wait_for_a_limit_ends_with_the_run():
    fetcher = ScriptedFetcher()
    fetcher.log = lambda message: fetcher.stop.set()
    with pytest.raises(Stopped):
        fetcher.provide("image")


def test_the_wait_for_a_limit_ends_with_the_time_budget():
    def check_time():
        raise BudgetReached("budget.hours")

    with contextlib.closing(ScriptedFetcher()) as fetcher, pytest.raises(Outage, match="hours was reached"):
        fetcher.check_time = check_time
        fetcher.provide("image")


@pytest.mark.parametrize("backend", ["apptainer", "podman"])
def test_a_name_with_a_tag_and_a_digest_is_pulled_by_its_digest(backend, require, real_registry, tmp_path):
    (tmp_path / "config.json").write_text(real_registry.logins())
    wanted, other = push(real_registry), push(real_registry)
    with Sandboxes(backend=require(backend)) as sandboxes:
        pinned = f"{other}@{real_registry.digests[wanted]}"
        assert wanted.endswith(sandboxes.open(image=pinned).read("/tag").decode())


@pytest.mark.parametrize(
    ("cause", "is_limit"),
    [
        ("toomanyrequests: Rate exceeded", True),
        ("unexpected status code 429 Too Many Requests", True),
        ("invalid status code from registry 429", True),
        ("manifest for swebench/django-429:latest not found", False),
        ("manifest for tasks/fix-rate-limit:latest not found", False),
    ],
)
def test_only_a_limit_is_waited_for(cause, is_limit):
    assert isinstance(registry_fault("pull", cause, "login"), PullLimitReached) == is_limit
