"""The paths of this machine that a model's `command` must not read, since they hold tests, answers or results."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from functools import cached_property
from importlib.util import cache_from_source
from pathlib import Path

from evo2.config.models import ModelConfig
from evo2.core.gitignore import ask_git
from evo2.core.harness import is_left_out
from evo2.core.paths import LEDGER, cache_dir, data_dir
from evo2.core.registry import plugin_file
from evo2.evaluate.inputs import RunInputs
from evo2.models import open_model
from evo2.models.base import ModelProvider
from evo2.store.run import DATABASE
from evo2.suites.base import Suite, hooks

RUN_DEPTH = 3
"""Other runs and bundles are looked for this deep in the campaign's folder, which reaches those of a study."""
BUNDLE = ("manifest.json", "answers.jsonl")
"""An exported bundle has these files, and holds answers to the test tasks."""
DOCKER = ("/var/run/docker.sock", "/var/lib/docker")
"""Whoever can start a container can mount any file in it."""


def open_confined(inputs: RunInputs, config: ModelConfig, name: str, out: Path | None) -> ModelProvider:
    """Open a model whose replies shape the agent. If it is a command, it cannot read the tests or the run at `out`."""
    return open_model(config, name, inputs.campaign.folder, HiddenPaths(inputs, config, out))


def source_paths(suite: Suite) -> set[Path]:
    """Return the paths that the tasks refer to, such as the repositories that they were mined from."""
    one_of_each_part = {task.held_out: task for task in suite.tasks}.values()
    return {_real(path) for task in one_of_each_part for path in hooks(suite, task).source_paths}


class HiddenPaths:
    def __init__(self, inputs: RunInputs, config: ModelConfig, out: Path | None) -> None:
        self._inputs, self._campaign, self._out = inputs, inputs.campaign, out
        self._folder = _real(self._campaign.folder)
        self._words = re.findall(r"""[^\s"'<>|;&()=]+""", config.command or "")
        self._allowed = {_real(self._folder / os.path.expanduser(path)) for path in config.allow_paths}

    def __call__(self) -> list[Path]:
        """Return the paths to hide that exist now. None of them lies inside another."""
        if Path("/") in self._allowed:
            return []
        roots: dict[Path, Collection[Path] | None] = {**self._repositories}
        roots |= dict.fromkeys(map(_real, (*self._task_files, *self._runs(), *self._docker(), cache_dir())))
        hidden = {path for root, only in roots.items() for path in self._cover(root, only)}
        return sorted(path for path in hidden if hidden.isdisjoint(path.parents))

    def _cover(self, root: Path, only: Collection[Path] | None) -> Iterator[Path]:
        """Yield the root. If the command needs a path in it, yield the rest instead, or the part of that in `only`."""
        kept = set(self._allowed)
        if self._folder.is_relative_to(root):
            # The command's own script lies among what is hidden.
            kept |= {path for word in self._words if os.path.isfile(path := _real(self._folder / word))}
        ways = {self._folder, *(parent for path in (*kept, self._folder, _real(sys.prefix)) for parent in path.parents)}
        pending = [root]
        while pending:
            if (path := pending.pop()) in kept or os.path.islink(path) or not os.path.exists(path):
                continue
            if path in ways:
                pending += [child for child in path.iterdir() if only is None or child in only]
            else:
                yield path

    @cached_property
    def _repositories(self) -> dict[Path, set[Path] | None]:
        """Each git folder, and each working tree with its tracked paths. They hold the fixes that tasks ask for."""
        found: dict[Path, set[Path] | None] = {}
        for source in source_paths(self._inputs.suite):
            if not (source / ".git").exists():
                found[source] = None
                continue
            found |= dict.fromkeys(_git_folders(source))
            listed = _git(source, "worktree", "list", "--porcelain").splitlines()
            for tree in {source, *(_real(line[9:]) for line in listed if line.startswith("worktree "))}:
                tracked = [tree / name for name in _git(tree, "ls-files", "-z").split("\0") if name]
                found.setdefault(tree, {place for path in tracked for place in (path, *path.parents)})
        return found

    @cached_property
    def _task_files(self) -> list[Path]:
        """The files that define the tasks, what they link to, and the git history that holds a copy of them."""
        paths = []
        for part in self._campaign.tasks.parts:
            if part.path or part.suite == "starter":
                paths.append(_real(part.path or data_dir("tasks")))
            if script := plugin_file(part.suite):
                paths += [script, Path(cache_from_source(str(script)))]
        linked = [link for path in paths for link in path.rglob("*") if link.is_symlink() and link.is_file()]
        histories = [
            folder / name
            for path in paths
            if _git(path.parent, "log", "--all", "-1", "--format=%H", "--", path.name)
            or _git(path.parent, "ls-files", "--", path.name)
            for folder in _git_folders(path.parent)
            for name in ("objects", "lfs")
        ]
        installed = {Path(path) for task in self._inputs.suite.tasks if not task.image for path in task.masked}
        return [*paths, *linked, *histories, *installed]

    def _runs(self) -> Iterator[Path]:
        """Yield the run folders that are known or near. Any run on these tasks holds what their tests printed."""
        campaign = self._campaign
        named = [*campaign.replay_from, *campaign.search.library, *map(Path, campaign.train.runs)]
        yield from filter(_holds_results, [*named, campaign.lineage.home])
        yield from _results_under(self._folder, RUN_DEPTH)
        if self._out:
            yield self._out
            yield from _results_under(_real(self._out).parent, 1)

    def _docker(self) -> list[Path]:
        if "docker" in (Path(word).name for word in self._words):
            return []
        host = os.environ.get("DOCKER_HOST", "")
        return [*map(Path, DOCKER), *([Path(host.removeprefix("unix://"))] if host.startswith("unix://") else [])]


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _holds_results(folder: Path) -> bool:
    return any(all(os.path.isfile(folder / name) for name in names) for names in ([DATABASE], [LEDGER], BUNDLE))


def _results_under(root: Path, depth: int) -> Iterator[Path]:
    for folder in next(os.walk(root), ("", [], []))[1]:
        if _holds_results(root / folder):
            yield root / folder
        elif depth > 1 and not is_left_out(folder):
            yield from _results_under(root / folder, depth - 1)


def _git(folder: Path, *words: str) -> str:
    """Return git's output, which is empty outside a repository."""
    return os.fsdecode(ask_git(folder, *words).stdout) if folder.is_dir() else ""


def _git_folders(folder: Path) -> list[Path]:
    return [_real(folder / line) for line in _git(folder, "rev-parse", "--git-common-dir").splitlines()]
