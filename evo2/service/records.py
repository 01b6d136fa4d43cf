"""What a lineage's ledger holds. A record that changes is written again whole, and the last of its number counts."""

from typing import Literal

from evo2.core.records import Interval, Outcome, Record, Usage


class LedgerEntry(Record):
    number: int = 0
    """Among those of its kind. The ledger gives a new entry the next."""
    at: float = 0.0
    """Unix time."""


class Version(LedgerEntry):
    """A commit that became the runtime."""

    commit: str
    harness: str
    cause: Literal["first", "owner", "gate", "rollback"]
    why: str = ""
    back: int | None = None
    """The version that a rollback returns to."""
    attempt: int | None = None
    undoes: int | None = None


class Work(LedgerEntry):
    """One real task."""

    instruction: str
    files: list[str] = []
    """Those that the task names."""
    check: str = ""
    workspace: str
    """A branch of workspaces.git."""
    image: str = ""
    terms: str = ""
    """A digest of the settings that its trial rests on."""
    version: int
    outcome: Outcome | None = None
    """None until it has ended."""
    passed: bool | None = None
    """None with no check."""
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
    """The evolver's judgment of which faults in the register are one."""

    notes: int
    """How many there were."""
    same: dict[int, int] = {}


class Cycle(LedgerEntry):
    """One objective: to mend a fault of the register, or of the evolver's own choice."""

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
    """For one task."""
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
    """One candidate's way through the gate."""

    version: int
    """The one that it changes."""
    cycle: int | None = None
    state: Literal["open", "blocked", "void", "waiting", "passed", "landed"] = "open"
    """A `void` one met a branch that had moved. A `passed` one has its commit, and the branch is about to move."""
    stage: GateStage = "edit"
    objections: list[str] = []
    reason: str = ""
    origin: list[str] = []
    """Where it came from, as sentences for the commit."""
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
        """By a reviewer or a person."""
        is_rejected = (self.state, self.stage) == ("blocked", "approval")
        return is_rejected or any(review.verdict == "veto" for review in self.reviews)


class VersionScore(LedgerEntry):
    """A version on the test tasks, which choose nothing."""

    version: int
    bench: str
    """Scores are comparable within one."""
    by_task: dict[str, float]
    score: float
    tokens_per_task: float
    usd_per_task: float
    gain: Interval | None = None
    """Over the first version that was scored on this bench."""
    spent: Usage
    """The lineage's bill so far."""


class StopOrder(LedgerEntry):
    word: Literal["stop", "resume"]


class TrackedFault(Record):
    """A line of the register. It is worked out from the entries."""

    number: int
    name: str
    count: int = 0
    fresh: int = 0
    """Of those, how many came since a cycle last closed it."""
    cause: str = ""
    fix: str = ""
    """Or the reason for declining."""
    state: Literal["open", "absorbed", "abandoned", "declined"] = "open"
    works: list[int] = []
    notes: list[int] = []


class LineageResult(Record):
    home: str
    branch: str
    mode: str
    is_stopped: bool
    jobs: int
    """How many are running."""
    live: int
    versions: list[Version]
    work: list[Work]
    faults: list[TrackedFault]
    cycles: list[Cycle]
    attempts: list[GateAttempt]
    scores: list[VersionScore]
    usage: Usage
    warnings: list[str]
