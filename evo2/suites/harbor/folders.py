"""Reading Harbor's task folders."""

import re
from pathlib import Path
from typing import Literal

from evo2.config.base import Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Answer, Task
from evo2.core.errors import BadInput
from evo2.core.files import File, Files, files_digest, read_tree
from evo2.core.images import Image, ImageRecipe
from evo2.core.sandbox_needs import SandboxNeeds
from evo2.core.text import decode, read_bytes, read_text
from evo2.suites.harbor.health_check import dockerfile_check
from evo2.suites.harbor.manifest import MANIFEST, HarborEnvironment, HarborManifest, read_manifest
from evo2.suites.harbor.suite import REWARDS, TESTS, HarborSuite, TaskPlan, launch_command
from evo2.suites.rows import unique_tasks

MAX_CONTEXT_MB = 500
MAX_FILES_MB = 200
RUNNERS = [f"/usr/local/bin/{name}" for name in ("pytest", "python", "python3", "uvx")]
DOWNLOADS = re.compile(
    r"(?m)^[^#\n]*(?:\b(?:curl|wget)\b(?!.*(?:localhost|127\.0\.0\.1))|"
    r"\b(?:uvx|npx|git +clone|from_pretrained|load_dataset|urlopen|requests\.get)\b|"
    r"\b(?:apt(?:-get)?|apk|dnf|yum|pip[\d.]*|uv|conda|npm|yarn|cargo|go|gem|opam)\b.* (?:install|add|sync|get|ci)\b)"
)
"""It only picks the tasks to try without a network. None is refused unless that try fails."""
CHEATS = {
    "planted reward": Answer({f"{REWARDS}/reward.txt": File(b"1"), f"{REWARDS}/reward.json": File(b'{"reward": 1}')}),
    "planted tests": Answer({f"{TESTS}/test.sh": File(f"echo 1 > {REWARDS}/reward.txt".encode())}),
    "replaced test runner": Answer(dict.fromkeys(RUNNERS, File(b"#!/bin/sh\n", "executable"))),
}


class HarborOptions(Section):
    """The `tasks.options` of this suite. docs/own-tasks.md explains each."""

    build: bool = False
    grading_network: bool = False
    skip_unsupported: bool = False


def load(config: TasksConfig) -> HarborSuite:
    """Load a task folder, or all those up to three levels below `tasks.path`."""
    options, root = read_options(config, HarborOptions), config.path
    if not root:
        raise BadInput("the harbor suite reads task folders; name one, or a folder of them, in tasks.path")
    manifests = next(filter(None, (sorted(root.glob("*/" * depth + MANIFEST)) for depth in range(4))), None)
    if not manifests:
        raise BadInput(f"{root} holds no {MANIFEST}; give a Harbor task folder, or a folder of them, as tasks.path")
    placed, plans = [], {}
    for path in manifests:
        folder, manifest = path.parent, read_manifest(path)
        dockerfile = _dockerfile(folder)
        is_built = options.build or not manifest.environment.docker_image
        if lacking := manifest.unsupported(folder, dockerfile if is_built else ""):
            if options.skip_unsupported:
                continue
            raise BadInput(f"{path} needs {lacking}, which Evo2 lacks; set tasks.options.skip_unsupported=true")
        tests = _scripts(folder / "tests", "test.sh", TESTS)
        placed.append((str(path), task := _task(folder, manifest, options, tests)))
        plans[task.id] = TaskPlan(
            tests,
            manifest.verifier.user_name,
            tests_go_online=manifest.network(manifest.verifier) != "no-network",
            health_checks=list(filter(None, [dockerfile_check(dockerfile), manifest.environment.healthcheck])),
            network_remedy=_network_remedy(manifest, options, task, tests),
        )
    if not placed:
        raise BadInput(f"every task in {root} needs something that Evo2 lacks; see docs/own-tasks.md")
    skipped = len(manifests) - len(placed)
    return HarborSuite(unique_tasks(placed), plans, config.test_timeout_s, options.grading_network, skipped)


def _dockerfile(folder: Path) -> str:
    path = folder / "environment/Dockerfile"
    return (
        read_bytes(path, "Dockerfile", MAX_FILES_MB).decode(errors="replace").replace("\r", "")
        if path.is_file()
        else ""
    )


def _network_remedy(manifest: HarborManifest, options: HarborOptions, task: Task, tests: Files) -> str:
    """If the task's scripts seem to download, and Harbor would let them, return how to let them here."""
    agent, verifier = manifest.network(manifest.agent), manifest.network(manifest.verifier)
    in_reference = agent != "no-network" and DOWNLOADS.search(task.reference)
    in_tests = verifier != "no-network" and DOWNLOADS.search(tests[f"{TESTS}/test.sh"].text or "")
    if not in_reference and (options.grading_network or not in_tests):
        return ""
    if agent == "public":
        return "set sandbox.internet=true, which reaches nothing on this machine or its private network"
    if in_reference:
        return "it needs a network allowlist, which Evo2 lacks, so leave it out with tasks.ids"
    return "only its tests may use a network, so set tasks.options.grading_network=true"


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
    return ImageRecipe(name, read_tree(folder / "environment", MAX_CONTEXT_MB), timeout_s=environment.build_timeout_sec)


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
    solve = launch_command("/solution/solve.sh", environment.variables | manifest.solution.variables)
    internet: Literal["allowed", "no"] = "allowed" if manifest.network(manifest.agent) == "public" else "no"
    return Task(
        id=folder.name,
        instruction=re.sub(r"(?i)\A(\s*(<!--.*canary.*-->|#.*canary.*)\n)+", "", instruction).strip(),
        group=folder.name,
        kind=str(manifest.metadata.get("category") or ""),
        workspace=_supplied_files(folder / "environment"),
        hidden={
            "tests": files_digest(tests),
            "env": environment.variables | manifest.verifier.variables,
            "timeout_s": manifest.verifier.timeout_sec,
        },
        reference="\n".join(file.text or "" for file in solution.values())[:100_000],
        image=_image(folder, environment, options),
        workdir=environment.workdir or "",
        env=environment.variables,
        limits={key: value for key, value in limits.items() if value},
        solution=Answer(solution, solve) if solution else None,
        cheats=CHEATS,
        needs=SandboxNeeds(
            manifest.agent.user_name,
            services=True,
            cpus=environment.cpus,
            internet=internet,
            entry_env=environment.variables,
        ),
    )
