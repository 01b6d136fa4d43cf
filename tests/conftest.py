import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from support import swebench_images
from support.campaign import ToyCampaign, by_role
from support.fake_openai import FakeOpenAI

# Tests share the cores, and torch's threads spin while they wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def keep_subnormal_floats():
    """The trainer flushes them to zero for its whole thread, and Hypothesis then refuses to draw floats."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture
def server():
    fake_server = FakeOpenAI(by_role())
    yield fake_server
    fake_server.close()


@pytest.fixture
def toy(tmp_path, server):
    return ToyCampaign(tmp_path, server)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("EVO2_TEST_DATA"):
        pytest.skip("set EVO2_TEST_DATA to a folder of public benchmark data (see CONTRIBUTING.md)")
    return Path(os.environ["EVO2_TEST_DATA"])


@pytest.fixture(scope="session")
def docker_image():
    if not os.environ.get("EVO2_TEST_IMAGE"):
        pytest.skip("set EVO2_TEST_IMAGE to a Docker image with python3 (see CONTRIBUTING.md)")
    return os.environ["EVO2_TEST_IMAGE"]


@pytest.fixture
def swebench(data, docker_image):
    """Gives the overrides that choose these instances, once their images are there."""
    pytest.importorskip("swebench", reason="pip install 'evo2-harness[swebench]'")

    def choose(*ids):
        swebench_images.provide(ids, docker_image)
        tasks = {"suite": "swebench", "path": str(data / "swebench_verified/test.parquet"), "ids": ids}
        return [f"tasks={json.dumps({**tasks, 'options': {'image': swebench_images.IMAGE}})}", "sandbox.backend=docker"]

    return choose


@pytest.fixture
def require(request):
    """Gives a function that skips the test unless a backend can run here. CI must have them all."""

    def check(backend):
        if backend == "docker":
            request.getfixturevalue("docker_image")
        elif backend != "bubblewrap" and not shutil.which(backend) and not os.environ.get("EVO2_TEST_ALL_BACKENDS"):
            pytest.skip(f"it needs {backend}")
        return backend

    return check


@pytest.fixture(params=["bubblewrap", "docker"])
def on_backend(request):
    """Overrides that choose each backend in turn."""
    image = [f"sandbox.image={request.getfixturevalue('docker_image')}"] if request.param == "docker" else []
    return [f"sandbox.backend={request.param}", *image]
