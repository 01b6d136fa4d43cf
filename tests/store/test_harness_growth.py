"""Variants of a large harness cost disk and memory for what is new in them, not for a copy each."""

import contextlib
import random
import threading

import docker
import pytest

from evo2.config.sandbox import SandboxConfig
from evo2.core.files import File
from evo2.core.harness import Harness
from evo2.sandboxes import harness_mounts, open_backend
from evo2.sandboxes.base import HARNESS, SandboxSpec
from evo2.sandboxes.sandbox import Sandbox
from evo2.store.run import RunStore


def variant(number, size=1000):
    files = {"harness.toml": b'command = "true"', "data": b"x" * size, "note": str(number).encode()}
    return Harness.from_files({path: File(data) for path, data in files.items()})


def stored_copies(backend):
    if backend.name == "bubblewrap":
        return len(list(backend._owner.folder.glob("*/note")))
    with contextlib.closing(docker.from_env()) as client:
        return len(client.volumes.list(filters={"label": f"evo2.owner={backend._owner.id}"}))


def test_a_copy_stays_while_it_is_mounted_and_is_made_again_when_it_is_needed(on_backend, monkeypatch):
    monkeypatch.setattr(harness_mounts, "IDLE_BYTES", 1500)
    config = SandboxConfig(**dict(each.removeprefix("sandbox.").split("=") for each in on_backend))
    with contextlib.closing(open_backend(config)) as backend:

        def start(number):
            return Sandbox(backend, SandboxSpec(harness=variant(number)), config, threading.Event())

        def note(box):
            box.set_up({})
            return box.run(f"cat {HARNESS}/note", timeout_s=60).output

        with start(0) as lasting:
            for number in (1, 0, 2, 3, 1):
                with start(number) as box:
                    assert note(box) == str(number)
            assert (stored_copies(backend), note(lasting)) == (2, "0")
        assert stored_copies(backend) == 1


@pytest.mark.parametrize("size", [10, 3 << 20])
def test_in_any_order_no_copy_in_use_is_removed_and_few_others_are_kept(size):
    rng, stored, held = random.Random(size), set(), []
    pool, variants = (
        harness_mounts.HarnessMounts(stored.remove),
        [variant(number, size) for number in range(40 if size < 99 else 6)],
    )
    for _ in range(2000):
        if len(held) < rng.randrange(5):
            harness = rng.choice(variants)
            held.append((harness.digest, pool.hold(harness)))
            stored.add(harness.digest)
        elif held:
            _, release = held.pop(rng.randrange(len(held)))
            for _ in range(rng.randint(1, 2)):
                release()
        in_use = {digest for digest, _ in held}
        assert in_use <= stored
        assert len(stored - in_use) <= (harness_mounts.IDLE_COPIES if size < 99 else 1)


def test_loaded_variants_share_the_files_that_they_have_in_common(tmp_path):
    runnable = Harness.from_files({**variant(2).files, "data": File(variant(2).files["data"].data, "executable")})
    with RunStore(tmp_path, writable=True) as run:
        commits = [run.harnesses.commit(each, "seed", None, "") for each in (variant(0), variant(1), runnable)]
        first, second, third = map(run.harnesses.load, commits)
    assert (first, second, third) == (variant(0), variant(1), runnable)
    assert first.files["data"] is second.files["data"]
