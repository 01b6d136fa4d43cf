"""The files that a row stands for. Those of a repository are read only when a sandbox needs them."""

from collections.abc import ItemsView, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evo2.core.errors import BadInput
from evo2.core.files import Changes, File, Files, LazyFiles, overlay, text_files
from evo2.core.git import Blob
from evo2.suites.repository.environment import SavedEnvironment
from evo2.suites.repository.git_repository import BlobChanges, SourceRepository
from evo2.suites.repository.row import Mutation, TaskRow


@dataclass(frozen=True)
class TaskContent:
    workspace: Files
    solution: Changes
    reference: str
    """The lines that the solution adds."""
    test_files: Files = field(default_factory=dict)
    installed: Files = field(default_factory=dict)
    """The part of the environment that lies outside the workspace."""
    is_repository: bool = False


class TaskSources:
    """Opens each repository and environment once. Relative paths start at `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._repositories: dict[str, SourceRepository] = {}
        self._environments: dict[str, SavedEnvironment] = {}

    @property
    def paths(self) -> list[Path]:
        """The paths of the repositories and environments opened so far. They hold every answer."""
        return [each.path.absolute() for kind in (self._repositories, self._environments) for each in kind.values()]

    def repository(self, name: str) -> SourceRepository:
        if name not in self._repositories:
            self._repositories[name] = SourceRepository((self.folder / Path(name).expanduser()).resolve())
        return self._repositories[name]

    def environment(self, name: str) -> SavedEnvironment:
        if name not in self._environments:
            self._environments[name] = SavedEnvironment(self.folder / Path(name).expanduser())
        return self._environments[name]

    def content(self, row: TaskRow) -> TaskContent:
        inside, installed = self.environment(row.environment).split(row.workdir) if row.environment else ({}, {})
        files, solution = text_files(row.files), text_files(row.solution)
        given = {line for text in row.files.values() for line in text.split("\n")}
        added = [line for text in row.solution.values() for line in text.split("\n") if line not in given]
        if not (row.repo and row.commit):
            workspace = overlay(inside, files) if row.environment else files
            return TaskContent(workspace, solution, "\n".join(added), installed=installed)
        repository = self.repository(row.repo)
        commit = repository.commit(row.commit)
        layers: list[Files] = [inside, repository.tree(commit)]
        fix: dict[str, Blob | File | None] = {}
        tests: Files = {}
        if mutation := row.mutation:
            blob = repository.blobs(commit).get(mutation.path)
            fix[mutation.path] = original = repository.read_cached(blob) if blob else File(b"")
            if mutation.line > len(lines := original.data.splitlines()):
                raise BadInput(f"the commit has no line {mutation.line} in {mutation.path}; check `mutation`")
            fingerprint = mutation.model_dump_json()
            layers.append(LazyFiles(fingerprint, lambda: [mutation.path], lambda _: mutated(original, mutation)))
            added.append(lines[mutation.line - 1].decode(errors="replace"))
        if row.solution_commit:
            later = repository.commit(row.solution_commit)
            changed = repository.changed(commit, later)
            tests = _test_files(repository, later, row.test_files, changed)
            changed = {path: pair for path, pair in changed.items() if path not in tests}
            fix |= {path: new for path, (_, new) in changed.items()}
            added += [line for _, old, new in repository.read_versions(changed) for line in added_lines(old, new)]
        if row.solution:
            replaced = {path: blob for path, blob in repository.blobs(commit).items() if path in row.solution}
            known = {line for _, file in repository.read_files(replaced) for line in (file.text or "").split("\n")}
            added = [line for line in added if line not in known or row.mutation]
        changes = _LazyChanges(repository, fix | solution)
        return TaskContent(overlay(*layers, files), changes, "\n".join(added), tests, installed, is_repository=True)


def added_lines(old: File | None, new: File | None) -> list[str]:
    before = set(((old and old.text) or "").splitlines())
    return [line for line in ((new and new.text) or "").splitlines() if line not in before]


def mutated(file: File, mutation: Mutation) -> File:
    """Replace one line. Every other byte stays as it is, including the line's ending."""
    lines = file.data.splitlines(keepends=True)
    old = lines[mutation.line - 1]
    lines[mutation.line - 1] = mutation.text.encode(errors="replace") + old[len(old.rstrip(b"\r\n")) :]
    return File(b"".join(lines), file.kind)


def _test_files(repository: SourceRepository, commit: str, paths: list[str], changed: BlobChanges) -> Files:
    blobs = {}
    for path in paths:
        if not (blob := changed[path][1] if path in changed else repository.blobs(commit).get(path)):
            raise BadInput(f"`solution_commit` has no file {path}; check `test_files`")
        blobs[path] = blob
    return repository.tree(commit, blobs)


class _LazyChanges(Mapping[str, File | None]):
    def __init__(self, repository: SourceRepository, entries: Mapping[str, Blob | File | None]) -> None:
        self._repository, self._entries = repository, entries

    def __getitem__(self, path: str) -> File | None:
        entry = self._entries[path]
        return self._repository.read(entry) if isinstance(entry, Blob) else entry

    def items(self) -> ItemsView[str, File | None]:
        blobs = {path: each for path, each in self._entries.items() if isinstance(each, Blob)}
        files = dict(self._repository.read_files(blobs))
        return {path: files[path] if isinstance(each, Blob) else each for path, each in self._entries.items()}.items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
