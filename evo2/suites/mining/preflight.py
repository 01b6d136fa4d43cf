"""What can be known of a repository at once, before any of its code runs."""

from evo2.core.errors import BadInput
from evo2.suites.mining.context import MiningContext, is_source
from evo2.suites.mining.history import usable_commits
from evo2.suites.mining.options import MineOptions
from evo2.suites.repository.git_repository import SourceRepository

PYTEST = "python3 -m pytest -q"
GET_PYTEST = "python3 -c 'import pytest' 2> /dev/null || python3 -m pip install pytest"
LINK_PROJECT = "python3 -m pip install -e . || true"
"""Many projects pass their tests without it, and the first test run shows whether this one does."""


def with_defaults(options: MineOptions, repository: SourceRepository, commit: str) -> MineOptions:
    """With no test command, the repository is taken for a Python project that pytest can test."""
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
    size_mb, disk_mb = repository.size(context.commit) >> 20, context.sandboxes.limits.disk_mb
    if size_mb > disk_mb * 0.75:
        raise BadInput(
            f"{repository.path} has {size_mb} MB of files, too many for a sandbox's {disk_mb} MB; "
            "raise sandbox.disk_mb in your campaign file, and give that file as --config"
        )
    if ".gitmodules" in tree:
        context.log("Submodules are left out of the tasks. If the tests need them, fetch them with --setup")
    if ".gitattributes" in tree and b"filter=lfs" in tree[".gitattributes"].data:
        context.log("Tasks get the pointers of Git LFS files, and not their content")
