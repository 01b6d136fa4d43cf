"""Real work as tasks: a copy of a repository, an instruction, and perhaps a command that checks the result."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.episode import Episode, Grade, Task
from evo2.core.errors import BadInput
from evo2.core.files import FIXED_TIME, File, Files, files_digest, read_file
from evo2.core.git import tree_script
from evo2.core.text import clip
from evo2.evaluate.inputs import private_paths
from evo2.service.records import Work
from evo2.service.repository import UserRepository
from evo2.suites.command_suite import CANNOT_RUN, NO_PROGRAM, CommandSuite, with_error
from evo2.suites.patches import fits_in_git, make_patch

MAX_BYTES = 60 << 20
MAX_FILES = 50_000
KEY_FILES = (".env", ".env.*", ".envrc", ".netrc")
CHECK_TIMEOUT_S = 600
NO_CHANGE = "the agent changed nothing"
COMMIT_ALL = f"""export GIT_AUTHOR_DATE='{FIXED_TIME} +0000' GIT_COMMITTER_DATE='{FIXED_TIME} +0000'
git init -q && git add -Af && git -c user.name=Evo2 -c user.email= commit -qm 'As given'"""
"""Makes the workspace a repository, since agents look at `git diff`. It may fail, if the sandbox has no git."""


class WorkTasks(CommandSuite):
    protocol = "work: the repository's own check, 1 try"

    def __init__(
        self,
        tasks: Sequence[Task],
        campaign: Campaign,
        ignored: Callable[[Iterable[str]], set[str]] = lambda paths: set(),
    ) -> None:
        self.timeout_s = campaign.tasks.test_timeout_s or CHECK_TIMEOUT_S
        super().__init__(list(tasks), self.timeout_s)
        self._ignored = ignored

    def play(self, task: Task, episode: Episode) -> Grade:
        with episode.workspace() as sandbox:
            sandbox.run(COMMIT_ALL, timeout_s=CHECK_TIMEOUT_S)
            episode.attempt()
            found = episode.changes()
        dropped = self._ignored(found.keys() - task.workspace.keys())
        changes = {path: file for path, file in found.items() if fits_in_git(path) and path not in dropped}
        if not changes:
            return Grade(0, NO_CHANGE, patch="")
        grade = self.grade(task, changes, episode) if task.hidden["command"] else Grade(1, "it has no check")
        return dataclasses.replace(grade, patch=make_patch(task.workspace, changes))

    def describe(self, status: int | None, output: str) -> str:
        """Return the feedback with the output, which the evolver may see, since a real task has no hidden tests."""
        title = NO_PROGRAM if lacks_program(status, output) else f"the check fails{with_error(output)}"
        return f"{title}\n{clip(output.strip(), 3000)}"


def lacks_program(status: int | None, output: str) -> bool:
    """Return whether the sandbox lacks a program. A missing script in the repository may be the agent's failure."""
    return status == CANNOT_RUN and not re.search(r"(?m)(^|: )[^\s/:]+/\S+: (not found|No such file)", output)


def work_task(name: str, work: Work, files: Files, check: str) -> Task:
    return Task(
        id=name,
        instruction=work.instruction,
        group=f"work-{work.number}",
        workspace=files,
        public={"files": work.files} if work.files else {},
        hidden={"tests": {}, "command": check},
        image=work.image or None,
        kind="work",
    )


def working_tree_files(repository: UserRepository, campaign: Campaign) -> dict[str, File]:
    """Return the working tree, without what git ignores, files of keys, and the campaign's own files."""
    private, files, size = {*private_paths(campaign), campaign.lineage.home}, dict[str, File](), 0
    for name in sorted(set(repository.fields("ls-files", "-z", "--cached", "--others", "--exclude-standard"))):
        path = repository.root / name
        is_there = (path.is_symlink() or path.is_file()) and path.parent.resolve() == path.parent
        if not is_there or private & {path, *path.parents} or any(fnmatchcase(path.name, key) for key in KEY_FILES):
            continue
        size += path.lstat().st_size
        if size > MAX_BYTES or len(files) >= MAX_FILES:
            raise BadInput(
                f"{repository.root} is over the limit of {MAX_FILES:,} files or {MAX_BYTES >> 20} MB for a task; "
                "have git ignore its data and builds"
            )
        try:
            files[name] = read_file(path)
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}; fix its permissions") from None
    return files


class Workspaces:
    """Each task's files, kept so that it can be run again. Git stores what they share once."""

    def __init__(self, home: Path) -> None:
        self._store = UserRepository.bare(home / "workspaces.git")

    def save(self, files: Files) -> str:
        name = files_digest(files)
        if not (self._store.root / "HEAD").exists():
            self._store.root.mkdir(exist_ok=True)
            self._store.output("init", "--bare", "--quiet", "--template=")
        self._store.output("fast-import", "--quiet", "--force", stdin=tree_script(name, files))
        return name

    def load(self, name: str) -> dict[str, File]:
        return self._store.files(f"refs/heads/{name}", "", lambda path: True, MAX_BYTES)
