"""The gate: checks, a paired run, a fingerprint, the panel, a person, the fingerprint again, the commit."""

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


def check_gate(bench: RegressionRun) -> None:
    """Before anything is paid for."""
    constitution(bench.lineage)
    for name, config in bench.lineage.campaign.reviewers.items():
        bench.context.inputs.check_model(config, name)
    reviewers.check_reviewers(bench.lineage.campaign)


def staged(lineage: Lineage, attempt: GateAttempt) -> Path:
    """The candidate as a harness folder, for a person to read or try."""
    return lineage.home / "staged" / str(attempt.number)


def advance(lineage: Lineage, attempt: GateAttempt, **changes: object) -> GateAttempt:
    """Unless it has ended meanwhile, as after a rollback."""
    with lineage.ledger.held():
        lineage.live()
        if (now := lineage.ledger.get(GateAttempt, attempt.number)).state not in ENDED:
            now = lineage.ledger.write(attempt, **changes)
    if now.state in ENDED:
        shutil.rmtree(staged(lineage, now), ignore_errors=True)
    return now


def block(lineage: Lineage, attempt: GateAttempt, stage: GateStage, objections: Sequence[str]) -> GateAttempt:
    return advance(lineage, attempt, state="blocked", stage=stage, objections=[clip(each, 2000) for each in objections])


def submit(
    bench: RegressionRun, attempt: GateAttempt, files: Files, must_fix: Collection[str] = (), notes: Sequence[str] = ()
) -> GateAttempt:
    """If the live version fails any task of `must_fix`, the candidate has to pass one. `notes` are people's words."""
    lineage, guards, tree = bench.lineage, Guards(bench.lineage, bench.harness), bench.context.tree
    diff = guards.diff(files)
    facts = {"harness": files_digest(files), "diff": clip(diff, lineage.config.max_diff_chars), "stage": "checks"}
    attempt = attempt.model_copy(update=facts)
    if found := guards.objections(files) or _try_start(bench, files):
        return block(lineage, attempt, "checks", found)
    candidate = Harness.from_files(files)
    node = tree.holder_of(candidate) or tree.add(
        f"{attempt.number}a", bench.live, candidate, reason=attempt.reason, origin="written"
    )
    if (attempt := advance(lineage, attempt, stage="regression")).state in ENDED:
        return attempt
    attempt, found = paired_run(bench, attempt, node, must_fix)
    if found:
        return block(lineage, attempt, "regression", found)
    shutil.rmtree(staged(lineage, attempt), ignore_errors=True)
    write_files(files, staged(lineage, attempt))
    attempt = advance(lineage, attempt, stage="review", fingerprint=fingerprint(bench.version, files))
    if attempt.state in ENDED:
        return attempt
    bench.context.begin("review")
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
    attempt = attempt.model_copy(update={"reviews": reviewers.collect_reviews(bench, candidate, shown, attempt.number)})
    if found := reviewers.objections(attempt.reviews, lineage.config.reviews_needed):
        return block(lineage, attempt, "review", found)
    if lineage.config.needs_approval:
        return advance(lineage, attempt, state="waiting", stage="approval")
    return land(lineage, attempt)


def fingerprint(version: Version, files: Files) -> str:
    return digest(version.commit, files_digest(files))[:40]


def land(lineage: Lineage, attempt: GateAttempt) -> GateAttempt:
    """What is committed is what was fingerprinted just now. The branch moves at one stroke, or not at all."""
    with lineage.ledger.held():
        if (attempt := advance(lineage, attempt, state="passed", stage="commit")).state in ENDED:
            return attempt
        live = lineage.ledger.get(Version, attempt.version)
        harness, files = lineage.harness(live), read_folder(staged(lineage, attempt))
        if fingerprint(live, files) != attempt.fingerprint:
            return block(lineage, attempt, "commit", ["the staged files are not those that were tested and reviewed"])
        lineage.check_open()
        if found := Guards(lineage, harness).objections(files):  # the owner's rules may be stricter by now
            return block(lineage, attempt, "commit", found)
        changes = changes_between(harness.files, files)
        commit = lineage.repository.commit(live.commit, lineage.folder, changes, commit_message(attempt))
        attempt = lineage.ledger.write(attempt, commit=commit)
        lineage.repository.move(lineage.config.branch, commit, live.commit, f"attempt {attempt.number}")
        return advance(lineage, attempt)


def decide(lineage: Lineage, number: int, rejection: str | None) -> GateAttempt:
    """A person's word on an attempt that has passed all else."""
    with lineage.ledger.held():
        lineage.live()
        attempt, person = lineage.ledger.get(GateAttempt, number), _person(lineage)
        if attempt.state not in ("waiting", "passed"):
            why = f" ({attempt.objections[0]}); make it again" if attempt.state == "void" else ""
            raise BadInput(f"attempt {number} does not wait for approval: it is {attempt.state}{why}")
        if rejection is None:
            return land(lineage, attempt.model_copy(update={"approved_by": person}))
        why = f"{person} rejected it: {single_line(rejection, 2000)}"
        if attempt.cycle:
            lineage.ledger.write(lineage.ledger.get(Cycle, attempt.cycle), outcome="abandoned", why=why)
        return block(lineage, attempt, "approval", [why])


def _person(lineage: Lineage) -> str:
    return lineage.repository.run("config", "user.name").stdout.decode(errors="replace").strip() or getpass.getuser()


def _try_start(bench: RegressionRun, files: Files) -> list[str]:
    if leak := bench.context.guard.find(bench.harness.files, files):
        return [leak]
    tasks = [task for name in ("search", "work", "done") for task in bench.sets[name][:1]]
    old, new = (bench.context.evaluator.dry_runs(each, tasks) for each in (bench.harness, Harness.from_files(files)))
    for before, after in zip(old, new, strict=True):
        if before.started and not after.started and after.trial:
            return [f"it does not start: {after.trial.note}\n{clip(after.output.strip(), 1500)}"]
    return []
