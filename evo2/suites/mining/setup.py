"""Preparing to mine: checking the repository, running the setup command, and finding copies that would leak fixes."""

import json
import shlex
from pathlib import Path

from pydantic import BaseModel, ValidationError

from evo2.core.episode import TaskSandbox
from evo2.core.errors import BadInput, one_line
from evo2.core.files import FIXED_TIME, File, read_file
from evo2.core.paths import data_dir
from evo2.core.text import digest
from evo2.sandboxes.dependencies import CERTIFICATES, download_tools, download_variables
from evo2.suites.mining.context import SCRATCH, MiningContext, is_source
from evo2.suites.mining.history import usable_commits
from evo2.suites.mining.options import MineOptions
from evo2.suites.repository.environment import EXPORTS, HOME
from evo2.suites.repository.git_repository import SourceRepository

PYTEST = "python3 -m pytest -q"
GET_PYTEST = "python3 -c 'import pytest' 2> /dev/null || python3 -m pip install pytest"
LINK_PROJECT = "python3 -m pip install -e . || true"
"""Many projects pass their tests without it, and the first test run shows whether this one does."""
TIMEOUT_S = 3600
SCRIPT, RESULT, STARTED = (f"{SCRATCH}/{name}" for name in ("snapshot.py", "result", "started"))
VARIABLES = {
    # The sandbox is thrown away, so there is no system to protect from pip.
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    # Python then checks its compiled files by hash. Their times do not survive the snapshot.
    "SOURCE_DATE_EPOCH": str(FIXED_TIME),
}


class _Snapshot(BaseModel):
    copies: list[str]
    parts: int


def with_defaults(options: MineOptions, repository: SourceRepository, commit: str) -> MineOptions:
    """Fill in the test and setup commands. With no test command, the repository is taken to be a pytest project."""
    if options.test:
        return options
    tree = repository.tree(commit)
    if not any(path.endswith(".py") for path in tree):
        raise BadInput(f"{repository.path} has no Python files; give the command that runs its tests with --test")
    steps = [GET_PYTEST, LINK_PROJECT] if "pyproject.toml" in tree or "setup.py" in tree else [GET_PYTEST]
    setup = options.setup or (None if options.image else "\n".join(steps))
    return options.model_copy(update={"test": PYTEST, "setup": setup})


def check_repository(context: MiningContext) -> None:
    repository, options = context.repository, context.options
    tree = repository.tree(context.commit)
    can_mutate = any(path.endswith(".py") and is_source(path) for path in tree)
    if options.source != "mutation" and repository.is_shallow:
        other = ", or use --from mutation, which needs no history" * can_mutate
        raise BadInput(f"{repository.path} is a shallow clone; run `git fetch --unshallow` there{other}")
    if options.source == "mutation" and not can_mutate:
        raise BadInput(f"mutation needs Python source, and {repository.path} has none; use --from history")
    if (options.source == "history" or not can_mutate) and not any(usable_commits(context)):
        raise BadInput(
            f"{repository.path} has no usable commit: none of its last {options.max_commits} changes both source and "
            f"test files; {'use --from mutation' if can_mutate else 'write tasks by hand'}, or raise --max-commits"
        )
    size_mb, disk_mb = repository.size(context.commit) >> 20, context.limits.disk_mb
    if size_mb > disk_mb * 0.75:
        raise BadInput(
            f"{repository.path} has {size_mb} MB of files, too many for a sandbox's {disk_mb} MB; "
            "raise sandbox.disk_mb in your campaign file, and give that file as --config"
        )
    if ".gitmodules" in tree:
        context.log("Submodules are left out of the tasks. If the tests need them, fetch them with --setup")
    if ".gitattributes" in tree and b"filter=lfs" in tree[".gitattributes"].data:
        context.log("Tasks get the pointers of Git LFS files, and not their content")


def save_environment(context: MiningContext, task_file: Path) -> str:
    """Save all that the setup command installs in a zip file beside the task file, and return the zip file's name."""
    options = context.options
    key = digest(context.commit, options.setup, options.image, options.workdir)[:8]
    path = task_file.with_name(f"{task_file.stem}.{context.name}-{key}.zip")
    if path.exists():
        return path.name
    context.log("Running the setup command, once")
    with context.open(context.repository.tree(context.commit), online=True) as sandbox:
        variables = {**download_variables(), **VARIABLES}
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        sandbox.put({CERTIFICATES: download_tools()[CERTIFICATES]})
        sandbox.put({STARTED: File(b"")})
        script = f"{EXPORTS}{exports}mkdir -p $HOME; sleep 0.05; set -e\n{options.setup}"
        if (result := sandbox.run(script, timeout_s=TIMEOUT_S)).exit_code != 0:
            why = result.note or one_line(result.output[-600:], 600)
            raise BadInput(f"the setup command fails; fix --setup. {why}")
        snapshot = _snapshot(context, sandbox, since=STARTED, home=HOME)
        partial = path.with_name(f".{path.name}")
        with partial.open("wb") as file:
            file.writelines(sandbox.read(f"{RESULT}.zip.{number}") or b"" for number in range(snapshot.parts))
        partial.replace(path)
    if snapshot.copies:
        context.log(
            f"The setup command installed a copy of the repository, which is left out: {snapshot.copies[0]}. "
            "If the tests need it installed, link it instead, as `pip install -e .` does"
        )
    return path.name


def check_workdir_is_free(context: MiningContext) -> None:
    """Refuse an image that has the repository in its workspace, since a later commit's files would stay there."""
    options = context.options
    with context.open({}) as sandbox:
        found = sandbox.take(list(filter(is_source, context.repository.tree(context.commit)))[:100])
    if found:
        raise BadInput(
            f"the image {options.image} has the repository's {min(found)} in {options.workdir}, which would give fixes "
            "away; choose another --workdir, and the image's copy will be hidden"
        )


def find_copies(context: MiningContext) -> list[str]:
    """Return the paths in the image, or among the host's programs, that hold a version of the repository's source."""
    with context.open(context.repository.tree(context.commit)) as sandbox:
        copies = _snapshot(context, sandbox).copies
    if copies:
        context.log(f"Tasks will not see the installed copies of the repository: {', '.join(copies)}")
    return copies


def _snapshot(context: MiningContext, sandbox: TaskSandbox, **more: str) -> _Snapshot:
    tracked = list(context.repository.tree(context.commit))
    order = {"tracked": tracked, "sources": list(filter(is_source, tracked)), "to": RESULT, **more}
    sandbox.put({SCRIPT: read_file(data_dir("sandbox") / "mining" / "snapshot.py")})
    result = sandbox.run(f'"$EVO2_PYTHON" -I {SCRIPT}', timeout_s=TIMEOUT_S, stdin=json.dumps(order).encode())
    try:
        return _Snapshot.model_validate_json(sandbox.read(RESULT) or b"")
    except ValidationError:
        why = result.note or one_line(result.output[-200:])
        raise BadInput(f"cannot read the sandbox's files ({why}); raise sandbox.disk_mb, or use --image") from None
