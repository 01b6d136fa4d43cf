"""The entries of a lineage's ledger. One that changes is written again whole, and its last copy counts."""

from typing import Literal

from evo2.core.records import Interval, Outcome, Record, Usage


class LedgerEntry(Record):
    number: int = 0
    """Its place among the entries of its kind, from 1. The ledger numbers a new entry."""
    at: float = 0.0
    """Unix time."""


class Version(LedgerEntry):
    """A commit that became the live harness. `cause` says who made it, and `harness` is the digest of its files."""

    commit: str
    harness: str
    cause: Literal["first", "owner", "gate", "rollback"]
    why: str = ""
    back: int | None = None
    """The version that a rollback returns to."""
    attempt: int | None = None
    undoes: int | None = None
    """The version that this one rolled back or reverted."""


class Work(LedgerEntry):
    """One real task."""

    instruction: str
    files: list[str] = []
    """The files that the user named."""
    check: str = ""
    workspace: str
    """The branch of workspaces.git that holds the task's files."""
    image: str = ""
    terms: str = ""
    """A digest of the settings that its trial depends on."""
    version: int
    outcome: Outcome | None = None
    """None until it has ended."""
    passed: bool | None = None
    """None if the task has no check."""
    fault: str = ""
    """The class of its failure."""
    feedback: str = ""
    usage: Usage = Usage()


class Note(LedgerEntry):
    text: str
    work: int | None = None
    fault: int | None = None
    check: str = ""


class Triage(LedgerEntry):
    """The evolver's judgment of which faults are the same."""

    notes: int
    """How many notes there were at the time."""
    same: dict[int, int] = {}


class Cycle(LedgerEntry):
    """The work on one objective: to fix a tracked fault, or one of the evolver's own choice."""

    fault: int | None = None
    objective: str = ""
    cause: str = ""
    directive: str = ""
    outcome: Literal["open", "absorbed", "abandoned", "declined"] = "open"
    why: str = ""


class PairedResult(Record):
    """The live version and a candidate on the same tasks."""

    tasks: int
    before: float
    after: float
    fixed: int
    broken: int
    tokens_before: float
    tokens_after: float
    """Both token counts are means for one task."""
    fall: Literal["none", "chance", "real"] = "none"
    """What further runs showed, if the score fell."""


class Review(Record):
    reviewer: str
    verdict: Literal["pass", "veto", "unclear", "unusable"]
    """An `unclear` review has words that may be an objection. An `unusable` one has none, so others can outvote it."""
    findings: dict[str, str] = {}
    """The items of the checklist that failed, with the reason."""
    problem: str = ""
    """Why it is unclear or unusable."""


GateStage = Literal["edit", "checks", "regression", "review", "approval", "commit"]


class GateAttempt(LedgerEntry):
    """One candidate harness's way through the gate."""

    version: int
    """The version that it changes."""
    cycle: int | None = None
    state: Literal["open", "blocked", "void", "waiting", "passed", "landed"] = "open"
    """It is `void` if the branch moved meanwhile, and `passed` if the branch is about to move to it."""
    stage: GateStage = "edit"
    objections: list[str] = []
    reason: str = ""
    origin: list[str] = []
    """Where it came from, as sentences for the commit."""
    margin: float = 0
    """The fall in score that it may have for being cheaper, if that is more than `lineage.tolerance`."""
    harness: str = ""
    diff: str = ""
    regression: dict[str, PairedResult] = {}
    ran: Literal["yes", "no", "unknown"] = "unknown"
    fingerprint: str = ""
    reviews: list[Review] = []
    approved_by: str = ""
    commit: str = ""

    @property
    def is_refused(self) -> bool:
        """Whether a reviewer vetoed it or a person rejected it."""
        is_rejected = (self.state, self.stage) == ("blocked", "approval")
        return is_rejected or any(review.verdict == "veto" for review in self.reviews)


class VersionScore(LedgerEntry):
    """A version's score and cost on the test tasks. These scores are only reported, and never choose a version."""

    version: int
    bench: str
    """Identifies the settings that it was scored under. Only scores with the same one are comparable."""
    by_task: dict[str, float]
    score: float
    tokens_per_task: float
    usd_per_task: float
    gain: Interval | None = None
    """The gain over the first version that was scored under these settings."""
    spent: Usage
    """The lineage's bill so far."""


class StopOrder(LedgerEntry):
    word: Literal["stop", "resume"]


class TrackedFault(Record):
    """A kind of failure, seen `count` times in the tasks and notes that `works` and `notes` number."""

    number: int
    name: str
    count: int = 0
    fresh: int = 0
    """How many of those came since a cycle last closed it."""
    cause: str = ""
    fix: str = ""
    """The evolver's fix, or its reason for declining."""
    state: Literal["open", "absorbed", "abandoned", "declined"] = "open"
    works: list[int] = []
    notes: list[int] = []


class LineageResult(Record):
    """All that a lineage has recorded, with `live` the number of the live version and `usage` its whole bill."""

    home: str
    branch: str
    mode: str
    is_stopped: bool
    jobs: int
    """How many processes are working for it."""
    live: int
    versions: list[Version]
    work: list[Work]
    faults: list[TrackedFault]
    cycles: list[Cycle]
    attempts: list[GateAttempt]
    scores: list[VersionScore]
    usage: Usage
    warnings: list[str]
