"""What only Apptainer has to do: unpack images, keep them under the cap, and stand in for Docker with one user."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest

import evo2
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput
from evo2.core.files import File
from evo2.core.harness import Harness
from evo2.core.images import ImageRecipe
from evo2.core.paths import cache_dir, own_python_env
from evo2.sandboxes import open_backend
from evo2.sandboxes.base import DEPENDENCIES
from support.sandboxes import Sandboxes, output, python
from support.small_images import small_image
from support.waiting import until

ODD = 'a $b `c` "d"'


@pytest.fixture(autouse=True)
def installed(require):
    require("apptainer")


@pytest.fixture
def own_cache(monkeypatch):
    """A cache that no other test adds images to. Its path is odd, and the sandboxes' user can reach it."""
    folder = cache_dir() / f"test {os.getpid()},a:b"
    monkeypatch.setattr("evo2.sandboxes.backends.apptainer.image_cache.cache_dir", lambda: folder)
    folder.mkdir(mode=0o755)
    yield folder
    subprocess.run(["rm", "-rf", folder], check=True)


@pytest.mark.parametrize("kind", ["tar", "sif"])
def test_an_image_file_keeps_its_folder_and_variables(kind, tmp_path):
    value = ODD if kind == "tar" else "plain"  # a SIF file's own script sets its variables
    image = small_image("apptainer", WorkingDir="/app", Env=[f"VALUE={value}", "PATH=/bin"])
    if kind == "sif":
        command = ["apptainer", "build", "--disable-cache", tmp_path / "a: b.sif", f"docker-archive:{image}"]
        subprocess.run(command, check=True, capture_output=True)
        image = str(tmp_path / "a: b.sif")
    with Sandboxes(image=image) as sandboxes:
        sandbox = sandboxes.open(workdir="")
        assert output(sandbox, 'echo "$PWD $HOME $VALUE"') == f"/app /root {value}\n"
        assert "APPTAINER" not in output(sandbox, "env")
        assert sandbox.image.startswith(f"{image}@sha256:")


def test_a_sandbox_changes_its_image_freely_and_alone():
    with Sandboxes(image=small_image("apptainer")) as sandboxes:
        first = sandboxes.open()
        drop_rights = python("import os; os.setgroups([50]); os.setgid(1000); os.setuid(1000)")
        output(first, f"chown bob /etc/passwd && {drop_rights} && rm -r /usr/share/doc && chmod 0 /usr/share")
        assert output(sandboxes.open(), "cat /usr/share/doc/note") == "of the image\n"
        scratch = sandboxes.backend._owner.folder
        first.close()
        assert len(list(scratch.glob("*/upper"))) == 1
    assert not scratch.exists()


def test_dependencies_are_written_once_and_then_read_only():
    store = f"evo2-dependencies-test{os.getpid()}"
    harness = Harness.from_files({"harness.toml": File(b'command = "true"')})
    with Sandboxes(image=small_image("apptainer")) as sandboxes:
        sandboxes.callback(shutil.rmtree, cache_dir() / f"{store}.apptainer")
        output(sandboxes.open(dependencies=store, network=True), f"echo kept > {DEPENDENCIES}/note")
        trial = sandboxes.open(dependencies=store, harness=harness)
        assert output(trial, f"cat {DEPENDENCIES}/note; ! touch {DEPENDENCIES}/new 2> /dev/null") == "kept\n"


def test_a_command_can_mount_nothing():
    calls = "import ctypes; c = ctypes.CDLL(None); print(c.mount(b'x', b'/tmp', b'tmpfs', 0, None), c.unshare(1 << 28))"
    with Sandboxes(image=small_image("apptainer")) as sandboxes:
        assert output(sandboxes.open(), python(calls)) == "-1 -1\n"


def test_the_longest_unused_image_goes_unless_a_sandbox_runs_in_it(own_cache):
    images = [small_image("apptainer", Env=[f"NUMBER={number}"]) for number in range(3)]
    with Sandboxes(backend="apptainer", workers=1, image_disk_gb=0.001) as sandboxes:
        running = sandboxes.open(image=images[0])
        for image in images[1:]:
            sandboxes.open(image=image).close()
        assert sandboxes.backend.images() == {images[0], images[2]}
        assert output(running, "cat /usr/share/doc/note") == "of the image\n"
        freed = sandboxes.backend._images.cache.remove_unused(float("inf"), dry=False)
        assert [what for what, _ in freed] == [f"the image {images[2]}"]
    assert len(list(own_cache.glob("apptainer/*/root"))) == 1
    assert not list(own_cache.glob("apptainer/blobs/*/*"))


def test_what_is_no_image_is_refused_by_name(tmp_path):
    (tmp_path / "text.sif").write_text("not an image")
    faults = {
        "must be built from a Dockerfile": ImageRecipe("task", {"Dockerfile": File(b"FROM scratch")}),
        "there is no image file .*gone.sif": str(tmp_path / "gone.sif"),
        "text.sif is not an image that Apptainer can unpack": str(tmp_path / "text.sif"),
    }
    with Sandboxes(backend="apptainer") as sandboxes:
        for message, image in faults.items():
            with pytest.raises(BadInput, match=message):
                sandboxes.open(image=image)


def test_auto_takes_apptainer_where_there_is_no_engine_unless_one_was_named(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(evo2.Outage, match="no Docker engine"):
        open_backend(SandboxConfig(), needs_images=True)
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.setattr("docker.from_env", lambda **options: open(tmp_path / "none"))  # noqa: SIM115
    backend = open_backend(SandboxConfig(), needs_images=True)
    backend.close()
    assert backend.name == "apptainer"


@pytest.mark.parametrize("damaged", ["root/usr/share/doc/note", "image.json"])
def test_an_image_that_was_damaged_in_the_cache_is_unpacked_again(own_cache, damaged):
    image = small_image("apptainer")
    with Sandboxes(image=image) as sandboxes:
        sandboxes.open()
    (path,) = own_cache.glob(f"apptainer/*/{damaged}")
    path.write_text("") if damaged == "image.json" else path.unlink()
    (half_removed := own_cache / "apptainer/killed.trash").mkdir()
    with Sandboxes(image=image) as sandboxes:
        assert output(sandboxes.open(), "cat /usr/share/doc/note") == "of the image\n"
    assert not half_removed.exists()
    with Sandboxes(image=image) as sandboxes:
        assert sandboxes.backend._images.has(image)


def test_an_unpacking_ends_with_its_killed_campaign(tmp_path):
    (program := tmp_path / "apptainer").write_text(f"#!/bin/sh\necho $$ > {tmp_path}/pid\nexec sleep 120\n")
    program.chmod(0o755)
    (tmp_path / "image.tar").touch()
    unpack = (
        "import pathlib, sys; from evo2.sandboxes.backends.apptainer.images import *; here = pathlib.Path(sys.argv[1]);"
        "ApptainerImages(f'{here}/apptainer', here, SandboxConfig()).provide(f'{here}/image.tar')"
    )
    env = {**own_python_env(), "EVO2_CACHE": str(tmp_path / "cache")}
    with subprocess.Popen([sys.executable, "-c", unpack, tmp_path], env=env) as campaign:
        until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        unpacking = psutil.Process(int((tmp_path / "pid").read_text()))
        campaign.kill()
    until(lambda: not unpacking.is_running() or unpacking.status() == psutil.STATUS_ZOMBIE)


def test_an_image_whose_user_is_needed_is_refused_by_name():
    image = small_image("apptainer", User="bob")
    with Sandboxes(image=image) as sandboxes, pytest.raises(BadInput, match=f"in the image {image}, .* user bob"):
        sandboxes.open(needs=evo2.SandboxNeeds(user=""))


def test_auto_keeps_a_run_on_the_engine_that_began_it(toy, docker_image, monkeypatch, tmp_path):
    toy.tasks(1)
    sets = "sandbox.backend=auto", f"sandbox.image={docker_image}"
    toy.eval(*sets)
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setattr("docker.from_env", lambda **options: open(tmp_path / "none"))  # noqa: SIM115
    with pytest.raises(evo2.Outage, match="no Docker engine answers"):
        toy.eval(*sets)
