"""One task of a jsonl task file."""

from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from evo2.core.files import is_inside

TIMEOUT_S = 120


def _plain(path: str) -> str:
    if not is_inside(path) or not path.isprintable():
        raise ValueError(f"{path!r} must be a plain path inside the workspace, such as src/app.py")
    return path


def _absolute(path: str) -> str:
    if not path.startswith("/") or not is_inside(path[1:].rstrip("/")):
        raise ValueError("must be an absolute path, such as /app")
    return path.rstrip("/")


PlainPath = Annotated[str, AfterValidator(_plain)]
AbsolutePath = Annotated[str, AfterValidator(_absolute)]
Name = Annotated[str, Field(min_length=1, pattern=r"^[^\x00\n]*$")]


class Mutation(BaseModel):
    """One line of the commit's source is replaced. Putting it back is the solution."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    path: PlainPath
    line: int = Field(ge=1)
    text: str


class TaskRow(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    id: str = Field(min_length=1)
    instruction: str = Field(min_length=1)
    command: str = Field(min_length=1, pattern=r"^[^\x00]*$")
    files: dict[str, str] = {}
    tests: dict[str, str] = {}
    solution: dict[str, str] = {}
    edit: list[str] = []
    image: str | None = None
    workdir: AbsolutePath = "/workspace"
    group: str | None = None
    kind: str = ""
    repo: Name | None = None
    commit: Name | None = None
    mutation: Mutation | None = None
    solution_commit: Name | None = None
    test_files: list[PlainPath] = []
    environment: Name | None = None
    timeout_s: float = Field(default=TIMEOUT_S, gt=0, le=86_400)
    hide: list[AbsolutePath] = []

    @field_validator("files", "tests", "solution")
    @classmethod
    def _plain_paths(cls, files: dict[str, str]) -> dict[str, str]:
        return {_plain(path): text for path, text in files.items()}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needs = {"repo": "commit", "commit": "repo", "mutation": "repo", "solution_commit": "repo"}
        for key, other in (needs | {"test_files": "solution_commit"}).items():
            if getattr(self, key) and not getattr(self, other):
                raise ValueError(f"`{key}` needs `{other}`")
        return self
