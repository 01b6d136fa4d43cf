"""Pulling from a stand-in registry on loopback: ahead of need, under the cap, and never at the cost of a zero."""

import gzip
import hashlib
import json
import os
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import docker
import pytest

import evo2
from evo2.core.config import SandboxConfig
from evo2.core.files import File
from evo2.core.images import Recipe
from evo2.isolation.archive import archive
from evo2.isolation.images import Images

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.served, self.refusing = {"": b"{}"}, False
        self.shared = archive({"shared": File(os.urandom(1_000_000))})
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, name):
        """An image of 2 MB, half of which all share."""

        def blob(data, kind):
            self.served[digest := f"sha256:{hashlib.sha256(data).hexdigest()}"] = data
            return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest}

        layers = [self.shared, archive({name: File(os.urandom(1_000_000))})]
        ids = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]
        history = [{"created": "2024-01-01T00:00:00Z", "created_by": step} for step in ("shared", name)]
        config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": ids}, "history": history}
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": blob(json.dumps(config).encode(), "container.image.v1+json"),
            "layers": [blob(gzip.compress(layer, 1, mtime=0), "image.rootfs.diff.tar.gzip") for layer in layers],
        }
        self.served[name] = json.dumps(manifest).encode()
        blob(self.served[name], "")
        return f"127.0.0.1:{self.server_port}/images:{name}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        status, body = (200, self.server.served[name]) if name in self.server.served else (404, b"{}")
        if self.server.refusing and name:
            status, body = 429, b'{"errors": [{"code": "TOOMANYREQUESTS", "message": "pull rate limit"}]}'
        self.send_response(status)
        self.send_header("Content-Type", MANIFEST if status == 200 else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def registry():
    with Registry() as server:
        yield server
        server.shutdown()


@pytest.fixture
def api(docker_image):
    client = docker.from_env()
    yield client.api
    client.close()


def held(api, names):
    return [name.rpartition(":")[2] for name in names if api.images(name)]


def open_images(api, **settings):
    return Images(api, f"test-{uuid.uuid4().hex}", SandboxConfig(workers=1, **settings))


def test_images_are_pulled_ahead_of_need(api, registry):
    names, images, news = [registry.add(name) for name in "abcdef"], open_images(api), []
    images.tell = news.append
    images.expect(names)
    images.get(names[0])
    deadline = time.monotonic() + 60
    while len(held(api, names)) < 4 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert held(api, names) == list("abcd")
    assert news == [f"Pulling {name}" for name in names[:4]]


def test_only_our_own_images_go_under_the_cap_the_longest_unused_first(api, registry):
    theirs, *names = [registry.add(name) for name in "uabcd"]
    api.pull(theirs)
    images = open_images(api, image_disk_gb=0.0045)
    for name in [theirs, *names[:3], names[0], names[3]]:
        images.get(name)
    assert held(api, [theirs, *names]) == list("uacd")


def test_a_recipe_is_built_once_and_a_failed_build_says_why(api, docker_image):
    images, news = open_images(api, network="none"), []
    images.tell = news.append
    context = {"Dockerfile": File(b"ARG BASE\nFROM $BASE\nCOPY step /\nRUN sh /step\n")}
    good = Recipe("test", {**context, "step": File(f"echo {uuid.uuid4()} > /mark".encode())}, {"BASE": docker_image})
    bad = Recipe("test", {**context, "step": File(b"echo no such package; exit 3")}, {"BASE": docker_image})
    assert images.get(good)["Id"] == images.get(good)["Id"]
    for _ in range(2):
        with pytest.raises(evo2.Outage, match=r"non-zero code: 3.*no such package"):
            images.get(bad)
    assert news == [f"Building {good.tag}", f"Building {bad.tag}"]


@pytest.mark.parametrize(("refusing", "cause"), [(True, "pull rate limit"), (False, "failed to pull")])
def test_a_missing_or_refused_image_leaves_its_trial_unscored(world, registry, docker_image, refusing, cause):
    registry.refusing, far = refusing, f"127.0.0.1:{registry.server_port}/images:{uuid.uuid4().hex}"
    rows = [{"id": image, "instruction": "Wait.", "command": "true", "image": image} for image in (far, docker_image)]
    (world.folder / "own.json").write_text(json.dumps(rows))
    world.harness(command="true")
    sets = ["tasks={suite: jsonl, path: own.json}", "sandbox.backend=docker"]
    with pytest.raises(evo2.Outage, match=cause):
        world.eval(*sets)
    paused = evo2.read_run(world.out)
    assert (paused.score, [trial.outcome for trial in paused.trials]) == (None, ["unscored", "finished"])
    assert evo2.check_tasks(world.campaign(*sets), repeats=1, cheats=False).unscored == [far]
    docker.from_env().api.tag(docker_image, far)
    assert world.eval(*sets).score == 1
