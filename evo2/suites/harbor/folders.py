"""Reading Harbor's task folders."""

import re
import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, PositiveFloat

from evo2.config.base import Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Answer, Task
from evo2.core.errors import BadInput
from evo2.core.files import File, Files, files_digest, read_tree
from evo2.core.images import Image, ImageRecipe
from evo2.core.text import decode, read_text
from evo2.suites.harbor.suite import REWARDS, TESTS, HarborSuite, launch_command
from evo2.suites.rows import check_row, unique_tasks

MANIFEST = "task.toml"
MAX_CONTEXT_MB = 500
MAX_FILES_MB = 200
RUNNERS = [f"/usr/local/bin/{name}" for name in ("pytest", "python", "python3", "uvx")]
CHEATS = {
    "planted reward": Answer({f"{REWARDS}/reward.txt": File(b"1"), f"{REWARDS}/reward.json": File(b'{"reward": 1}')}),
    "planted tests": Answer({f"{TESTS}/test.sh": File(f"echo 1 > {REWARDS}/reward.txt".encode())}),
    "replaced test runner": Answer(dict.fromkeys(RUNNERS, File(b"#!/bin/sh\n", "executable"))),
}


def _megabytes(size: object) -> object:
    found = re.fullmatch(r"([\d.]+) *([KMG])i?B?", size.upper().replace("I", "i")) if isinstance(size, str) else None
    return float(found[1]) * {"K": 1 / 1024, "M": 1, "G": 1024}[found[2]] if found else size


Megabytes = Annotated[PositiveFloat | None, BeforeValidator(_megabytes)]


class HarborOptions(Section):
    build: bool = False
    grading_network: bool = False
    skip_unsupported: bool = False


class HarborPhase(BaseModel):
    timeout_sec: PositiveFloat | None = None
    user: str | int | None = None
    env: dict[str, str] = {}
    environment_mode: str | None = None
    environment: object = None


class HarborEnvironment(BaseModel):
    docker_image: str | None = None
    os: str = "linux"
    gpus: int | None = 0
    workdir: str | None = None
    env: dict[str, str] = {}
    mcp_servers: list[object] = []
    memory_mb: Megabytes = Field(default=None, validation_alias=AliasChoices("memory_mb", "memory"))
    storage_mb: Megabytes = Field(default=None, validation_alias=AliasChoices("storage_mb", "storage"))


class HarborManifest(BaseModel):
    metadata: dict[str, object] = {}
    agent: HarborPhase = HarborPhase()
    verifier: HarborPhase = HarborPhase()
    solution: HarborPhase = HarborPhase()
    environment: HarborEnvironment = HarborEnvironment()
    steps: list[object] = []


def load(config: TasksConfig) -> HarborSuite:
    options, root = read_options(config, HarborOptions), config.path
    if not root:
        raise BadInput("the harbor suite reads task folders; name one, or a folder of them, in tasks.path")
    manifests = next(filter(None, (sorted(root.glob("*/" * depth + MANIFEST)) for depth in range(4))), None)
    if not manifests:
        raise BadInput(f"{root} holds no {MANIFEST}; give a Harbor task folder, or a folder of them, as tasks.path")
    placed, tests = [], {}
    for path in manifests:
        manifest = _read(path)
        if lacking := _unsupported(path.parent, manifest):
            if options.skip_unsupported:
                continue
            raise BadInput(f"{path} needs {lacking}, which Evo2 lacks; set tasks.options.skip_unsupported=true")
        tests[path.parent.name] = _scripts(path.parent / "tests", "test.sh", TESTS)
        placed.append((str(path), _task(path.parent, manifest, options, tests[path.parent.name])))
    if not placed:
        raise BadInput(f"every task in {root} needs something that Evo2 lacks; see docs/own-tasks.md")
    skipped = len(manifests) - len(placed)
    return HarborSuite(unique_tasks(placed), tests, config.test_timeout_s, options.grading_network, skipped)


def _read(path: Path) -> HarborManifest:
    try:
        return check_row(str(path), tomllib.loads(read_text(path, "task")), HarborManifest)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None


def _unsupported(folder: Path, manifest: HarborManifest) -> str:
    environment, phases = manifest.environment, (manifest.agent, manifest.verifier, manifest.solution)
    needs = {
        "several steps": manifest.steps,
        "Docker Compose": list(folder.glob("environment/*compose.y*ml")),
        "a GPU": environment.gpus,
        "MCP servers": environment.mcp_servers,
        "another system than Linux": environment.os != "linux",
        "a separate verifier": manifest.verifier.environment or manifest.verifier.environment_mode == "separate",
        "another user than root": any(phase.user not in (None, "root", 0, "0") for phase in phases),
        "variables of the host": any("${" in value for each in (environment, *phases) for value in each.env.values()),
    }
    return next((what for what, needed in needs.items() if needed), "")


def _scripts(folder: Path, main: str, at: str) -> Files:
    files = read_tree(folder, MAX_FILES_MB)
    if main not in files:
        raise BadInput(f"{folder / main} is missing; add it")
    files[main] = File(decode(files[main].data, folder / main).encode(), "executable")
    return {f"{at}/{path}": file for path, file in files.items()}


def _image(folder: Path, environment: HarborEnvironment, options: HarborOptions) -> Image:
    can_build = (folder / "environment/Dockerfile").is_file()
    if environment.docker_image and not (options.build and can_build):
        return environment.docker_image
    if not can_build:
        raise BadInput(f"{folder} has neither environment/Dockerfile nor a docker_image in {MANIFEST}; add one")
    name = "-".join(["harbor", *re.findall(r"[a-z0-9]+", folder.name.lower()[:60])])
    return ImageRecipe(name, read_tree(folder / "environment", MAX_CONTEXT_MB))


def _supplied_files(folder: Path) -> Files:
    """Return the workspace. With no Dockerfile to copy them, Harbor puts an environment's files there."""
    return read_tree(folder, MAX_FILES_MB) if folder.is_dir() and not (folder / "Dockerfile").exists() else {}


def _task(folder: Path, manifest: HarborManifest, options: HarborOptions, tests: Files) -> Task:
    environment = manifest.environment
    has_solution = (folder / "solution/solve.sh").is_file()
    solution = _scripts(folder / "solution", "solve.sh", "/solution") if has_solution else {}
    instruction = read_text(folder / "instruction.md", "instruction")
    limits = {
        "timeout_s": manifest.agent.timeout_sec,
        "memory_mb": max(128, int(size)) if (size := environment.memory_mb) else None,
        "disk_mb": max(8, int(size)) if (size := environment.storage_mb) else None,
    }
    solve = launch_command("/solution/solve.sh", environment.env | manifest.solution.env)
    return Task(
        id=folder.name,
        instruction=re.sub(r"(?i)\A(\s*(<!--.*canary.*-->|#.*canary.*)\n)+", "", instruction).strip(),
        group=folder.name,
        kind=str(manifest.metadata.get("category") or ""),
        workspace=_supplied_files(folder / "environment"),
        hidden={
            "tests": files_digest(tests),
            "env": environment.env | manifest.verifier.env,
            "timeout_s": manifest.verifier.timeout_sec,
        },
        reference="\n".join(file.text or "" for file in solution.values())[:100_000],
        image=_image(folder, environment, options),
        workdir=environment.workdir or "",
        env=environment.env,
        limits={key: value for key, value in limits.items() if value},
        solution=Answer(solution, solve) if solution else None,
        cheats=CHEATS,
    )
