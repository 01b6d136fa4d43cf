"""The files that a row stands for. Those of a repository are read only when a sandbox needs them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evo2.core.errors import BadInput
from evo2.core.files import Changes, File, Files, LazyFiles, overlay, text_files
from evo2.core.git import Blob
from evo2.suites.repository.environment import SavedEnvironment
from evo2.suites.repository.git_repository import SourceRepository
from evo2.suites.repository.row import Mutation, TaskRow


@dataclass(frozen=True)
class Content:
    workspace: Files
    solution: Changes
    reference: str
    """The lines that the solution adds."""
    test_files: Files = field(default_factory=dict)
    installed: Files = field(default_factory=dict)
    """The part of the environment that lies outside the workspace."""
    is_repository: bool = False


class Sources:
    """Opens each repository and environment once. Relative paths start at `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._repositories: dict[str, SourceRepository] = {}
        self._environments: dict[str, SavedEnvironment] = {}

    @property
    def paths(self) -> list[Path]:
        """Of all that has been opened."""
        return [each.path.absolute() for kind in (self._repositories, self._environments) for each in kind.values()]

    def repository(self, name: str) -> SourceRepository:
        if name not in self._repositories:
            self._repositories[name] = SourceRepository((self._folder / Path(name).expanduser()).resolve())
        return self._repositories[name]

    def environment(self, name: str) -> SavedEnvironment:
        if name not in self._environments:
            self._environments[name] = SavedEnvironment(self._folder / Path(name).expanduser())
        return self._environments[name]

    def content(self, row: TaskRow) -> Content:
        inside, installed = self.environment(row.environment).split(row.workdir) if row.environment else ({}, {})
        files, solution = text_files(row.files), text_files(row.solution)
        given = {line for text in row.files.values() for line in text.split("\n")}
        added = [line for text in row.solution.values() for line in text.split("\n") if line not in given]
        if not (row.repo and row.commit):
            workspace = overlay(inside, files) if row.environment else files
            return Content(workspace, solution, "\n".join(added), installed=installed)
        repository = self.repository(row.repo)
        commit = repository.commit(row.commit)
        tree = repository.tree(commit)
        layers: list[Files] = [inside, tree]
        fix: dict[str, Blob | File | None] = {}
        tests: Files = {}
        if row.mutation:
            mutant, line = _mutant(tree, row.mutation)
            layers.append(mutant)
            fix[row.mutation.path] = repository.blobs(commit)[row.mutation.path]
            added.append(line)
        if row.solution_commit:
            later = repository.commit(row.solution_commit)
            changed = repository.changed(commit, later)
            tests = _test_files(repository, later, row.test_files, changed)
            for path, (old, new) in changed.items():
                if path not in tests:
                    fix[path] = new
                    added += added_lines(old and repository.read(old), new and repository.read(new))
        if row.solution:
            known = {line for path in row.solution if path in tree for line in (tree[path].text or "").split("\n")}
            added = [line for line in added if line not in known or row.mutation]
        changes = _LazyChanges(repository, fix | solution)
        return Content(overlay(*layers, files), changes, "\n".join(added), tests, installed, is_repository=True)


def added_lines(old: File | None, new: File | None) -> list[str]:
    before = set(((old and old.text) or "").splitlines())
    return [line for line in ((new and new.text) or "").splitlines() if line not in before]


def mutated(file: File, mutation: Mutation) -> File:
    """Every other byte stays as it is, the line's ending too."""
    lines = file.data.splitlines(keepends=True)
    old = lines[mutation.line - 1]
    lines[mutation.line - 1] = mutation.text.encode(errors="replace") + old[len(old.rstrip(b"\r\n")) :]
    return File(b"".join(lines), file.kind)


def _mutant(tree: Files, mutation: Mutation) -> tuple[Files, str]:
    """The changed file, and the line that it replaces."""
    lines = tree[mutation.path].data.splitlines() if mutation.path in tree else []
    if mutation.line > len(lines):
        raise BadInput(f"the commit has no line {mutation.line} in {mutation.path}; check `mutation` and `commit`")
    files = LazyFiles(mutation.model_dump_json(), lambda: [mutation.path], lambda path: mutated(tree[path], mutation))
    return files, lines[mutation.line - 1].decode(errors="replace")


def _test_files(
    repository: SourceRepository, commit: str, paths: list[str], changed: Mapping[str, tuple[Blob | None, Blob | None]]
) -> Files:
    tree = repository.tree(commit)
    for path in paths:
        if not (changed[path][1] if path in changed else path in tree):
            raise BadInput(f"`solution_commit` has no file {path}; check `test_files`")
    return LazyFiles(commit, lambda: paths, tree.__getitem__)


class _LazyChanges(Mapping[str, File | None]):
    def __init__(self, repository: SourceRepository, entries: Mapping[str, Blob | File | None]) -> None:
        self._repository, self._entries = repository, entries

    def __getitem__(self, path: str) -> File | None:
        entry = self._entries[path]
        return self._repository.read(entry) if isinstance(entry, Blob) else entry

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
