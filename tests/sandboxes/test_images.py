"""Pulling from a stand-in registry on loopback: ahead of need, under the cap, and never at the cost of a zero."""

import json
import time
import uuid

import docker
import pytest

import evo2
from evo2.config.sandbox import SandboxConfig
from evo2.core.files import File
from evo2.core.images import ImageRecipe
from evo2.sandboxes import image_fetcher
from evo2.sandboxes.backends.docker.images import ImageProvider
from support.waiting import until


@pytest.fixture
def api(docker_image):
    client = docker.from_env()
    yield client.api
    client.close()


def held(api, names):
    return [name.rpartition(":")[2] for name in names if api.images(name)]


def open_images(api, **settings):
    return ImageProvider(api, f"test-{uuid.uuid4().hex}", SandboxConfig(workers=1, **settings))


def test_images_are_pulled_ahead_of_need(api, registry):
    names, images, messages = [registry.add(name) for name in "abcdef"], open_images(api), []
    images.log = messages.append
    images.expect(names)
    images.get(names[0])
    deadline = time.monotonic() + 60
    while len(held(api, names)) < 4 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert held(api, names) == list("abcd")
    assert messages == [f"Pulling {name}" for name in names[:4]]


def test_only_our_own_images_go_under_the_cap_the_longest_unused_first(api, registry):
    theirs, *names = [registry.add(name) for name in "uabcd"]
    api.pull(theirs)
    images = open_images(api, image_disk_gb=0.0045)
    for name in [theirs, *names[:3], names[0], names[3]]:
        images.get(name)
    assert held(api, [theirs, *names]) == list("uacd")


def test_a_recipe_is_built_once_and_a_failed_build_says_why(api, docker_image):
    images, messages = open_images(api, network="none"), []
    images.log = messages.append
    context = {"Dockerfile": File(b"ARG BASE\nFROM $BASE\nCOPY step /\nRUN sh /step\n")}
    good = ImageRecipe(
        "test", {**context, "step": File(f"echo {uuid.uuid4()} > /mark".encode())}, {"BASE": docker_image}
    )
    bad = ImageRecipe("test", {**context, "step": File(b"echo no such package; exit 3")}, {"BASE": docker_image})
    assert images.get(good)["Id"] == images.get(good)["Id"]
    for _ in range(2):
        with pytest.raises(evo2.Outage, match=r"non-zero code: 3.*no such package"):
            images.get(bad)
    assert messages == [f"Building {good.tag}", f"Building {bad.tag}"]


@pytest.mark.parametrize("step", ["sleep 99", "while :; do echo busy; sleep 0.2; done"], ids=["silent", "talking"])
def test_a_build_ends_at_its_time_limit(api, docker_image, step):
    marked = f"{step} # {uuid.uuid4().hex}"
    recipe = ImageRecipe("test", {"Dockerfile": File(f"FROM {docker_image}\nRUN {marked}".encode())}, timeout_s=1.5)
    with pytest.raises(evo2.Outage, match=r"ran past its limit of 1\.5 s"):
        open_images(api, network="none").get(recipe)
    until(lambda: not any(marked in each["Command"] for each in api.containers()))


@pytest.mark.parametrize(("refusing", "cause"), [(True, "pull rate limit"), (False, "failed to pull")])
def test_a_missing_or_refused_image_leaves_its_trial_unscored(
    toy, registry, docker_image, refusing, cause, monkeypatch
):
    monkeypatch.setattr(image_fetcher, "PULL_LIMIT_WAIT_S", 0)
    registry.refusing, far = refusing, f"127.0.0.1:{registry.server_port}/images:{uuid.uuid4().hex}"
    # A pull limit that has not lifted stops the trials that have not begun, so the other one runs first.
    rows = [{"id": image, "instruction": "Wait.", "command": "true", "image": image} for image in (docker_image, far)]
    (toy.folder / "own.json").write_text(json.dumps(rows))
    toy.harness(command="true")
    sets = ["tasks={suite: jsonl, path: own.json}", "sandbox.backend=docker", "sandbox.workers=1"]
    with pytest.raises(evo2.Outage, match=cause):
        toy.eval(*sets)
    paused = evo2.read_run(toy.out)
    assert (paused.score, [trial.outcome for trial in paused.trials]) == (None, ["finished", "unscored"])
    assert evo2.check_tasks(toy.campaign(*sets), repeats=1, cheats=False).unscored == [far]
    docker.from_env().api.tag(docker_image, far)
    assert toy.eval(*sets).score == 1


def test_the_time_budget_ends_the_wait_for_a_pull_limit(toy, registry, docker_image):
    registry.refusing, far = True, f"127.0.0.1:{registry.server_port}/images:{uuid.uuid4().hex}"
    (toy.folder / "own.json").write_text(
        json.dumps([{"id": "a", "instruction": "Go.", "command": "true", "image": far}])
    )
    toy.harness(command="true")
    result = toy.eval("tasks={suite: jsonl, path: own.json}", "sandbox.backend=docker", "budget.hours=0.001")
    assert (result.stopped, result.trials) == ("budget", [])
