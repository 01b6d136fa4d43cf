"""What a task's sandbox is made from."""

from dataclasses import dataclass, field
from functools import cached_property

from evo2.core.files import Files, files_digest
from evo2.core.text import digest


@dataclass(frozen=True)
class ImageRecipe:
    """An image that Evo2 builds for a task. `arguments` are Docker build arguments."""

    name: str
    context: Files
    """The Dockerfile and what it copies."""
    arguments: dict[str, str] = field(default_factory=dict)
    only_tools: bool = False
    """Whether the image holds nothing of the task, so that under bubblewrap the host's own programs may stand in."""
    timeout_s: float | None = None
    """How long the build may take. It is not part of the `tag`."""

    @cached_property
    def tag(self) -> str:
        return f"evo2-built/{self.name}:{digest(files_digest(self.context), self.arguments)[:16]}"


Image = str | ImageRecipe


def image_name(image: Image) -> str:
    return image if isinstance(image, str) else image.tag


def is_image_file(image: Image) -> bool:
    """Return whether this is the path of a SIF file, or of an archive from `docker save`, and not a name to pull."""
    return isinstance(image, str) and image.endswith((".sif", ".tar"))
