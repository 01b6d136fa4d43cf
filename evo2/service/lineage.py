"""A lineage: the live branch of the user's repository, and the ledger that records each version of it."""

import os
from pathlib import Path
from typing import IO

from evo2.config.campaign import Campaign
from evo2.core.errors import BadInput, one_line
from evo2.core.files import File, files_digest, write_files
from evo2.core.harness import LIBRARY, MAX_BYTES, Harness, covers, is_left_out
from evo2.core.locks import lock_file
from evo2.core.paths import LEDGER, make_private
from evo2.core.progress import ProgressCallback
from evo2.core.text import single_line
from evo2.evaluate.inputs import private_paths
from evo2.service.ledger import Ledger
from evo2.service.records import Cycle, GateAttempt, Version
from evo2.service.repository import UserRepository

DETACHED = "had the live branch checked out. Its files are untouched, and its HEAD is now detached"


class Lineage:
    def __init__(self, campaign: Campaign, *, begin: bool = False, on_progress: ProgressCallback | None = None) -> None:
        self.campaign, self.config, self.home = campaign, campaign.lineage, campaign.lineage.home
        self.on_progress = on_progress
        if campaign.harness.startswith(LIBRARY):
            raise BadInput("a lineage keeps its harness in a git repository of yours; `evo2 init` writes one to commit")
        self.source = Path(campaign.harness)
        self.repository = UserRepository.containing(self.source)
        self.folder = "".join(f"{part}/" for part in self.source.relative_to(self.repository.root).parts)
        self._private = self.relative_paths({*private_paths(campaign), self.home})
        if self.repository.run("check-ref-format", f"refs/heads/{self.config.branch}").returncode:
            raise BadInput(f"lineage.branch: '{one_line(self.config.branch, 80)}' is no name for a git branch")
        if begin:
            self._begin()
        if not (self.home / LEDGER).is_file():
            raise BadInput(f"there is no lineage in {self.home}; begin one with: evo2 lineage init CONFIG")
        self.ledger = Ledger(self.home / LEDGER)

    def relative_paths(self, paths: set[Path]) -> set[str]:
        """Return those of the paths that lie in the harness's folder, relative to it."""
        return {path.relative_to(self.source).as_posix() for path in paths if self.source in path.parents}

    def live(self) -> Version:
        """Return the version at the branch's tip, and record it if it is new. The owner's commits need no review."""
        with self.ledger.locked():
            tip, versions = self.repository.resolve(f"refs/heads/{self.config.branch}"), self.ledger.all(Version)
            last = versions[-1] if versions else None
            if not tip:
                fix = f"git branch {self.config.branch} {last.commit[:12] if last else 'HEAD'}"
                raise BadInput(f"the live branch is not in {self.repository.root}; make it again with: {fix}")
            if not last or last.commit != tip:
                last = self._record_version(tip, last)
            self._close_outdated_attempts(last)
            return last

    def baseline(self, version: Version) -> Version:
        """Return the version that the gate's changes began from: the first, the owner's last, or a rollback."""
        while version.cause == "gate" and version.back:
            version = self.ledger.get(Version, version.back)
        return version

    def files(self, commit: str) -> dict[str, File]:
        return self.repository.files(commit, self.folder, self._is_harness_file, MAX_BYTES)

    def harness(self, version: Version) -> Harness:
        return Harness.from_files(self.files(version.commit), f"version {version.number} of {self.config.branch}")

    def check_committed(self) -> None:
        if dirty := [path for path in self.repository.uncommitted(self.folder) if self._is_harness_file(path)]:
            raise BadInput(
                f"{self.source} has changes that are not committed, such as {dirty[0]}; "
                "commit or stash them, and run this again"
            )

    def check_can_land(self) -> None:
        """Raise BadInput if no new version could be committed to the live branch."""
        if self.config.mode == "light":
            raise BadInput("lineage.mode is light, which allows no edit; set it to advanced")
        for checkout in self.repository.checkouts(self.config.branch):
            raise BadInput(
                f"{self.config.branch} is checked out in {checkout.root}, and evolved code is never put in a working "
                "tree; commit or stash any changes there, switch to another branch, and run this again"
            )

    def roll_back(self, to: int | None, why: str) -> tuple[Version, list[str]]:
        """Restore an earlier version as a new commit, and return the new version and any warnings."""
        with self.ledger.locked():
            live = self.live()
            if to is None and not live.back:
                raise BadInput(f"version {live.number} has no earlier one to return to")
            target = self.ledger.get(Version, (live.back or 0) if to is None else to)
            if target.harness == live.harness:
                raise BadInput(f"the live harness is the same as version {target.number}'s; name another with --to")
            changes = dict.fromkeys(self._paths(live.commit)) | self.files(target.commit)
            why = single_line(why, 500)
            message = f"Roll the harness back to version {target.number}\n\nWhy: {why}\n\n{_trailer(target)}\n"
            commit = self.repository.commit(live.commit, self.folder, changes, message)
            checkouts = self.repository.checkouts(self.config.branch)
            for checkout in checkouts:
                checkout.output("update-ref", "--no-deref", "HEAD", live.commit)
            self.repository.move(self.config.branch, commit, live.commit, f"roll back to version {target.number}")
            return self.live(), [f"{checkout.root} {DETACHED}" for checkout in checkouts]

    def snapshot(self, number: int | None, to: Path) -> Version:
        version = self.live() if number is None else self.ledger.get(Version, number)
        if to.exists() and not (to.is_dir() and not any(to.iterdir())):
            raise BadInput(f"{to} exists and is not an empty folder; choose another --to")
        write_files(self.harness(version).files, to)
        return version

    def evaluation_lock(self) -> IO[bytes]:
        """Take the lock that lets one process at a time evolve or score. Work, notes and rollbacks do not need it."""
        try:
            return lock_file(self.home / "bench.lock", wait=False)
        except BlockingIOError:
            raise BadInput("this lineage is being evolved or scored; wait for that, or run `evo2 stop`") from None

    def warnings(self) -> list[str]:
        """Return warnings about settings and commits that have less effect than their owner may think."""
        live, branch = self.live().commit, self.config.branch
        paths, folder = self._paths(live), f":(literal){self.folder or '.'}"
        unused = [glob for glob in self.config.protected if not any(covers([glob], path) for path in paths)]
        found = [f"lineage.protected: '{glob}' matches no file; paths start at the harness's folder" for glob in unused]
        newer = self.repository.run("diff", "--name-only", "-z", f"{live}...HEAD", "--", folder).stdout.split(b"\0")
        if any(self._is_harness_file(os.fsdecode(path).removeprefix(self.folder)) for path in newer if path):
            found.append(f"your branch has changes to the harness that are not live; merge it into {branch}")
        return found

    def _paths(self, commit: str) -> list[str]:
        return list(filter(self._is_harness_file, self.repository.blobs(commit, self.folder)))

    def _is_harness_file(self, path: str) -> bool:
        is_private = any(f"{path}/".startswith(f"{each}/") for each in self._private)
        return not is_private and not any(map(is_left_out, path.split("/")))

    def _begin(self) -> None:
        if (self.home / LEDGER).exists():
            return
        if self.home.exists() and (not self.home.is_dir() or {p.name for p in self.home.iterdir()} - {".gitignore"}):
            raise BadInput(f"{self.home} holds other files; name a new folder in lineage.home")
        if not (tip := self.repository.resolve(f"refs/heads/{self.config.branch}")):
            self.check_committed()
        if not (start := tip or self.repository.resolve("HEAD")):
            raise BadInput(f"{self.repository.root} has no commit yet; commit the harness first")
        Harness.from_files(self.files(start), f"the commit {start[:12]} of {self.source}")
        make_private(self.home)
        (self.home / ".gitignore").write_text("*\n")
        if not tip:
            self.repository.move(self.config.branch, start, "", "begin the lineage")
        (self.home / LEDGER).touch()

    def _record_version(self, tip: str, last: Version | None) -> Version:
        """Record a new tip from git and earlier entries alone, so a crash after the branch moved loses nothing."""
        try:
            harness = files_digest(self.files(tip))
        except BadInput:
            harness = tip  # too large to load, which must not stand in the way of a rollback
        message = self.repository.output("log", "-1", "--format=%s%n%b", tip).decode(errors="replace")
        subject, _, body = message.partition("\n")
        version = Version(commit=tip, harness=harness, cause="owner", why=single_line(subject, 200))
        if not last:
            return self.ledger.write(version, cause="first")
        if attempt := next((a for a in self.ledger.all(GateAttempt) if a.commit == tip and a.state == "passed"), None):
            return self.ledger.write(version, cause="gate", attempt=attempt.number, back=last.number)
        for target in self.ledger.all(Version):
            if body.rstrip().endswith(_trailer(target)) and target.harness == version.harness:
                why = f"to version {target.number}: {body.partition(chr(10))[0].removeprefix('Why: ')}"
                return self.ledger.write(version, cause="rollback", why=why, back=target.back, undoes=last.number)
        # A revert, or a merge that leaves the harness alone, rolls back to wherever the identical version would.
        if identical := next((each for each in self.ledger.all(Version)[::-1] if each.harness == harness), None):
            return self.ledger.write(version, back=identical.back, undoes=None if identical == last else last.number)
        return self.ledger.write(version, back=last.number)

    def _close_outdated_attempts(self, live: Version) -> None:
        for attempt in self.ledger.all(GateAttempt):
            if attempt.state in ("open", "waiting", "passed") and attempt.version != live.number:
                if attempt.number != live.attempt:
                    moved = f"the live branch moved from version {attempt.version} to {live.number} meanwhile"
                    self.ledger.write(attempt, state="void", objections=[moved])
                    continue
                if attempt.cycle:
                    cycle = self.ledger.get(Cycle, attempt.cycle)
                    self.ledger.write(cycle, outcome="absorbed", why=f"as version {live.number}")
                self.ledger.write(attempt, state="landed")


def _trailer(version: Version) -> str:
    return f"Evo2-Restores: {version.number} {version.commit}"
