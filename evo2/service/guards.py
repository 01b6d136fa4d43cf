"""The gate's deterministic checks. They compare the files before and after an edit, however it was made."""

import glob
import os
import posixpath
import re
import shlex
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.config.models import ModelConfig
from evo2.core.errors import BadInput
from evo2.core.files import File, Files, changes_between, is_inside
from evo2.core.harness import MAX_BYTES, MAX_FILES, Harness, covers, folded, is_left_out
from evo2.evaluate.inputs import MIN_KEY_LENGTH, private_paths
from evo2.service.lineage import Lineage
from evo2.suites.patches import fits_in_git, make_patch

RUN_ELSEWHERE = (".*", "*/.*")
"""Git, CI, editors and shells act on files with such names, outside any sandbox."""
KEY_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----|\b(sk-[\w-]{24,}|AKIA[0-9A-Z]{16}|gh[pousr]_\w{30,}|hf_[A-Za-z0-9]{30,})"
)
BLANK = re.compile(r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0e\uffa0\U000e0000-\U000e0fff]")
"""Marks and letters that Unicode draws as nothing, except the one that makes an emoji."""
MODULE = re.compile(r"(/__init__)?(\.[\w-]+\.so|\.so|\.pyc?)$")


class Guards:
    def __init__(self, lineage: Lineage, live: Harness) -> None:
        self._config, self._live = lineage.config, live
        self._owner_only = [*RUN_ELSEWHERE, *map(glob.escape, lineage.relative_paths(_host_paths(lineage.campaign)))]
        names = (config.api_key_env for config in _models(lineage.campaign) if config.api_key_env)
        self._keys = [key for name in names if len(key := os.environ.get(name, "")) >= MIN_KEY_LENGTH]

    def diff(self, after: Files) -> str:
        changes = changes_between(self._live.files, after)
        text = make_patch(self._live.files, {path: file for path, file in changes.items() if _is_plain(path)})
        for key in self._keys:
            text = text.replace(key, "[a key]")
        return text

    def objections(self, after: Files) -> list[str]:
        changes = changes_between(self._live.files, after)
        found = ["lineage.mode is light, which allows no edit"] * (self._config.mode == "light")
        found += ["the edit changes nothing"] * (not changes)
        for path, file in changes.items():
            problems = [*self._path_problems(path, after), *self._content_problems(self._live.files.get(path), file)]
            found += [f"{path if path.isprintable() else ascii(path)} {problem}" for problem in problems[:1]]
        found += self._harness_problems(after)
        if not found and (size := len(self.diff(after))) > self._config.max_diff_chars:
            found.append(f"the diff has {size:,} characters, which is over lineage.max_diff_chars")
        return found[:20]

    def protected(self, after: Files) -> list[str]:
        """Return the protected files that the edit touches, which only pro mode allows."""
        changes = changes_between(self._live.files, after)
        return [path for path in changes if self._covered(self._config.protected, path)]

    def _path_problems(self, path: str, after: Files) -> Iterator[str]:
        if not _is_plain(path) or any(map(is_left_out, path.split("/"))):
            yield "is not a plain path inside the harness"
            return
        if self._covered(self._owner_only, path):
            yield "is the owner's, in every mode"
        if self._live.is_frozen(path) or self._covered(self._live.frozen, path):
            yield "is frozen"
        if self._config.mode != "pro" and self._covered(self._config.protected, path):
            yield "is protected"
        if path in after and path not in self._live.files:
            folded_path = folded(path)
            for other in after.keys() - {path}:
                if f"{folded(other)}/".startswith(f"{folded_path}/") or folded_path.startswith(f"{folded(other)}/"):
                    yield f"clashes with {other}"

    def _covered(self, globs: list[str] | tuple[str, ...], path: str) -> bool:
        """Return whether the globs cover a path: by name, through a link, or as a module that shadows a covered one."""
        links = {name: file for name, file in self._live.files.items() if file.kind == "link"}
        for _ in links:
            targets = [_target(name, file) for name, file in links.items() if covers(globs, name)]
            globs = list({*globs, *map(glob.escape, targets)})
        module, is_new = MODULE.sub("", folded(path)), path not in self._live.files
        modules = {name: MODULE.sub("", folded(name)) for name in self._live.files if MODULE.search(name)}
        shadowed = (name for name, its in modules.items() if its == module or (is_new and its.startswith(f"{module}/")))
        through = (
            name + path.removeprefix(to) for name, file in links.items() if covers([to := _target(name, file)], path)
        )
        return any(covers(globs, name) for name in (path, *shadowed, *through))

    def _content_problems(self, old: File | None, new: File | None) -> Iterator[str]:
        if new and new.kind == "link":
            yield "would be a link, and only the owner may make or change one"
        elif new and new.text is None:
            yield "is not UTF-8 text, so no reviewer could read it"
        elif new and new.text:
            known = set(((old and old.text) or "").split("\n"))
            added = "\n".join(line for line in new.text.removeprefix("\ufeff").split("\n") if line not in known)
            if any(key in added for key in self._keys) or KEY_SHAPES.search(added):
                yield "holds a key"
            if hidden := next(filter(_is_invisible, added.replace("\r\n", "\n").removesuffix("\r")), None):
                yield f"holds U+{ord(hidden):04X}, which a reviewer would not see; write it as an escape"

    def _harness_problems(self, after: Files) -> Iterator[str]:
        if len(after) > MAX_FILES or sum(len(file.data) for file in after.values()) > MAX_BYTES:
            yield f"a harness may have at most {MAX_FILES} files and {MAX_BYTES >> 20} MB"
        try:
            harness = Harness.from_files(after, "the candidate")
        except BadInput as error:
            yield str(error)
            return
        for key in ("frozen", "include", "dependencies"):
            if getattr(harness, key) != getattr(self._live, key):
                yield f"only the owner may change `{key}` in harness.toml"


def _is_plain(path: str) -> bool:
    is_short = len(path.encode(errors="replace")) <= 250
    return is_inside(path) and fits_in_git(path) and path.isprintable() and not set(path) & {"\\", ":"} and is_short


def _is_invisible(char: str) -> bool:
    return char not in "\n\t" and (unicodedata.category(char) in ("Cc", "Cf", "Zl", "Zp") or bool(BLANK.match(char)))


def _target(name: str, link: File) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), os.fsdecode(link.data)))


def _models(campaign: Campaign) -> list[ModelConfig]:
    named = {**campaign.executors, **campaign.helpers, **campaign.reviewers}
    return [*named.values(), campaign.evolver_model]


def _host_paths(campaign: Campaign) -> set[Path]:
    """Return all that the host reads or runs: the rules, tasks, prompts, plug-ins and model commands."""
    search = campaign.search
    paths = [campaign.lineage.home, search.prompts, *campaign.plugin_files, *search.library]
    for command in filter(None, (config.command for config in _models(campaign))):
        try:
            words = shlex.split(command)
        except ValueError:
            words = command.split()
        paths += [campaign.folder / word for word in words if os.path.isfile(campaign.folder / word)]
    return private_paths(campaign) | {Path(path).resolve() for path in paths if path}
