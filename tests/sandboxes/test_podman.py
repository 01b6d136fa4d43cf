"""Podman's own settings and ways with names change nothing that a sandbox gets."""

import uuid

import pytest

from evo2.core.errors import BadInput
from support.sandboxes import Sandboxes, output
from support.small_images import small_image


@pytest.fixture
def image(require):
    return small_image(require("podman"), Env=["OF_THE_IMAGE=1", "TZ=theirs", "PATH=/bin"])


def test_a_short_name_is_docker_hubs_or_was_built_here(image):
    name = f"evo2-test-{uuid.uuid4().hex}"
    with Sandboxes(backend="podman") as sandboxes:
        api, images = sandboxes.backend._api, sandboxes.backend._images
        for place, is_meant in (("registry.test/other", False), ("docker.io/library", True), ("localhost", True)):
            api.tag(image, f"{place}/{name}", "1")
            try:
                assert images.has(f"{name}:1") == is_meant == (f"{name}:1" in sandboxes.backend.images())
            finally:
                api.remove_image(f"{place}/{name}:1")


def test_containers_conf_adds_no_variable_and_no_mount(image, tmp_path, monkeypatch):
    monkeypatch.setenv("CONTAINERS_CONF", str(settings := tmp_path / "containers.conf"))
    settings.write_text('[containers]\nenv = ["TOKEN=made-up"]\n')
    with Sandboxes(backend="podman", image=image) as sandboxes:
        assert output(sandboxes.open(), 'echo "$TOKEN,$OF_THE_IMAGE,$TZ,$HOME"') == ",1,UTC,/root\n"
    settings.write_text(f'[containers]\nvolumes = ["{tmp_path}:/site"]\n')
    with pytest.raises(BadInput, match=f"`volumes` in {settings}"):
        Sandboxes(backend="podman", image=image)
