"""The gate that a change must pass to go live: guards, a paired run, model reviews, approval, and then the commit."""

import getpass
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from evo2.core.errors import BadInput
from evo2.core.files import Files, changes_between, files_digest, write_files
from evo2.core.harness import Harness, read_folder
from evo2.core.text import clip, digest, read_text, single_line
from evo2.service import reviewers
from evo2.service.commit_message import commit_message, regression_lines
from evo2.service.guards import Guards
from evo2.service.lineage import Lineage
from evo2.service.paired_run import paired_run
from evo2.service.records import Cycle, GateAttempt, GateStage, Version
from evo2.service.regression_run import RegressionRun

ENDED = ("blocked", "void", "landed")


def constitution(lineage: Lineage) -> str:
    path = lineage.config.constitution
    return read_text(path, "constitution").strip() if path else ""


def check_settings(regression: RegressionRun) -> None:
    """Raise BadInput if the gate could not work. Call it before anything is paid for."""
    constitution(regression.lineage)
    for name, config in regression.lineage.campaign.reviewers.items():
        regression.context.inputs.check_model(config, name)
    reviewers.check_reviewers(regression.lineage.campaign)


def staged(lineage: Lineage, attempt: GateAttempt) -> Path:
    """Return the folder that holds an attempt's candidate harness, for a person to read or try."""
    return lineage.home / "staged" / str(attempt.number)


def advance(lineage: Lineage, attempt: GateAttempt, **changes: object) -> GateAttempt:
    """Record changes to an attempt and return it, unless it has ended meanwhile, as after a rollback."""
    with lineage.ledger.locked():
        lineage.live()
        if (now := lineage.ledger.get(GateAttempt, attempt.number)).state not in ENDED:
            now = lineage.ledger.write(attempt, **changes)
    if now.state in ENDED:
        shutil.rmtree(staged(lineage, now), ignore_errors=True)
    return now


def block(lineage: Lineage, attempt: GateAttempt, stage: GateStage, objections: Sequence[str]) -> GateAttempt:
    return advance(lineage, attempt, state="blocked", stage=stage, objections=[clip(each, 2000) for each in objections])


def submit(
    regression: RegressionRun,
    attempt: GateAttempt,
    files: Files,
    must_fix: Collection[str] = (),
    notes: Sequence[str] = (),
) -> GateAttempt:
    """Take a candidate's `files` through the gate, and return the attempt as it then stands.

    If the live version fails any task in `must_fix`, the candidate has to pass one. Reviewers see the users' `notes`.
    """
    lineage, guards, tree = regression.lineage, Guards(regression.lineage, regression.harness), regression.context.tree
    diff = guards.diff(files)
    facts = {"harness": files_digest(files), "diff": clip(diff, lineage.config.max_diff_chars), "stage": "checks"}
    attempt = attempt.model_copy(update=facts)
    if found := guards.objections(files) or _startup_objections(regression, files):
        return block(lineage, attempt, "checks", found)
    candidate = Harness.from_files(files)
    node = tree.holder_of(candidate) or tree.add(
        f"{attempt.number}a", regression.live, candidate, reason=attempt.reason, origin="written"
    )
    if (attempt := advance(lineage, attempt, stage="regression")).state in ENDED:
        return attempt
    attempt, found = paired_run(regression, attempt, node, must_fix)
    if found:
        return block(lineage, attempt, "regression", found)
    shutil.rmtree(staged(lineage, attempt), ignore_errors=True)
    write_files(files, staged(lineage, attempt))
    attempt = advance(lineage, attempt, stage="review", fingerprint=fingerprint(regression.version, files))
    if attempt.state in ENDED:
        return attempt
    regression.context.begin_phase("review")
    earlier = [each for each in lineage.ledger.all(GateAttempt) if attempt.cycle and each.cycle == attempt.cycle]
    shown = {
        "constitution": constitution(lineage),
        "protected": lineage.config.protected,
        "touched": guards.protected(files),
        "diff": diff,
        "reason": attempt.reason,
        "origin": attempt.origin,
        "notes": list(notes),
        "measured": regression_lines(attempt),
        "objections": [objection for each in earlier if each.stage == "review" for objection in each.objections],
    }
    reviews = reviewers.collect_reviews(regression, candidate, shown, attempt.number)
    attempt = attempt.model_copy(update={"reviews": reviews})
    if found := reviewers.objections(attempt.reviews, lineage.config.reviews_needed):
        return block(lineage, attempt, "review", found)
    if lineage.config.needs_approval:
        return advance(lineage, attempt, state="waiting", stage="approval")
    return land(lineage, attempt)


def fingerprint(version: Version, files: Files) -> str:
    return digest(version.commit, files_digest(files))[:40]


def land(lineage: Lineage, attempt: GateAttempt) -> GateAttempt:
    """Commit the staged files if they still match their fingerprint. The branch moves atomically, or not at all."""
    with lineage.ledger.locked():
        if (attempt := advance(lineage, attempt, state="passed", stage="commit")).state in ENDED:
            return attempt
        live = lineage.ledger.get(Version, attempt.version)
        harness, files = lineage.harness(live), read_folder(staged(lineage, attempt))
        if fingerprint(live, files) != attempt.fingerprint:
            return block(lineage, attempt, "commit", ["the staged files are not those that were tested and reviewed"])
        lineage.check_can_land()
        if found := Guards(lineage, harness).objections(files):  # the owner's rules may be stricter by now
            return block(lineage, attempt, "commit", found)
        changes = changes_between(harness.files, files)
        commit = lineage.repository.commit(live.commit, lineage.folder, changes, commit_message(attempt))
        attempt = lineage.ledger.write(attempt, commit=commit)
        lineage.repository.move(lineage.config.branch, commit, live.commit, f"attempt {attempt.number}")
        return advance(lineage, attempt)


def decide(lineage: Lineage, number: int, rejection: str | None) -> GateAttempt:
    """Apply a person's decision on a waiting attempt: reject it with the reason `rejection`, or approve it if None."""
    with lineage.ledger.locked():
        lineage.live()
        attempt, person = lineage.ledger.get(GateAttempt, number), _user_name(lineage)
        if attempt.state not in ("waiting", "passed"):
            why = f" ({attempt.objections[0]}); make it again" if attempt.state == "void" else ""
            raise BadInput(f"attempt {number} does not wait for approval: it is {attempt.state}{why}")
        if rejection is None:
            return land(lineage, attempt.model_copy(update={"approved_by": person}))
        why = f"{person} rejected it: {single_line(rejection, 2000)}"
        if attempt.cycle:
            lineage.ledger.write(lineage.ledger.get(Cycle, attempt.cycle), outcome="abandoned", why=why)
        return block(lineage, attempt, "approval", [why])


def _user_name(lineage: Lineage) -> str:
    return lineage.repository.run("config", "user.name").stdout.decode(errors="replace").strip() or getpass.getuser()


def _startup_objections(regression: RegressionRun, files: Files) -> list[str]:
    if leak := regression.context.guard.find(regression.harness.files, files):
        return [leak]
    tasks = [task for name in ("search", "work", "done") for task in regression.sets[name][:1]]
    dry_runs = regression.context.evaluator.dry_runs
    old, new = dry_runs(regression.harness, tasks), dry_runs(Harness.from_files(files), tasks)
    for before, after in zip(old, new, strict=True):
        if before.started and not after.started and after.trial:
            return [f"it does not start: {after.trial.note}\n{clip(after.output.strip(), 1500)}"]
    return []
