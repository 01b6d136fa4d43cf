"""What a campaign stores. Every record is frozen, and is kept as JSON."""

from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from evo2.core.files import FileKind
from evo2.core.text import Json

SEED = "seed"
"""The id of the tree's root."""

Outcome = Literal["finished", "crashed", "timed_out", "over_limit", "unscored"]
Step = Literal["a", "b"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Cost(Record):
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{name: amount + getattr(other, name) for name, amount in self})


class Usage(Record):
    """A campaign's bill, over all its starts."""

    executor_calls: int = 0
    executor_tokens: int = 0
    replayed_calls: int = 0
    replayed_tokens: int = 0
    evolver_calls: int = 0
    evolver_tokens: int = 0
    embedder_tokens: int = 0
    judge_tokens: int = 0
    consolidator_tokens: int = 0
    reviewer_tokens: int = 0
    usd: float = 0.0
    seconds: float = 0.0
    borrowed_tokens: int = 0
    borrowed_usd: float = 0.0
    """With `bill_replayed`: the part of this bill that other runs had paid."""

    @property
    def tokens(self) -> int:
        return self.executor_tokens + self.evolver_tokens + sum(self.helper_tokens.values())

    @property
    def helper_tokens(self) -> dict[str, int]:
        return {name: getattr(self, f"{name}_tokens") for name in ("embedder", "judge", "consolidator", "reviewer")}

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: amount + getattr(other, name) for name, amount in self})


class Trial(Record):
    """One harness on one task. Calls, tokens and dollars include what was replayed: they are the harness's cost."""

    harness: str
    task: str
    repeat: int = 0
    outcome: Outcome
    score: float | None
    """From 0 to 1. None only when unscored."""
    feedback: str = ""
    """Why the grader gave this score, or why there is none."""
    note: str = ""
    """Why the harness did not finish."""
    items: dict[str, float] = {}
    official: float | None = None
    """The benchmark's own verdict, where ours adds checks to it."""
    flags: list[str] = []
    """Signs that the answer went after the grader."""
    calls: int = 0
    replayed_calls: int = 0
    tokens: int = 0
    replayed_tokens: int = 0
    embedded_tokens: int = 0
    """Apart from `tokens`, which are the executor's. `usd` covers both."""
    usd: float = 0.0
    seconds: float = 0.0


class ModelCall(Record):
    """One model call of a trial."""

    key: str
    request: Json
    response: Json
    replayed: bool = False
    cost: Cost = Cost()
    began_s: float = 0.0
    """From the start of the trial."""
    seconds: float = 0.0
    model: str = ""
    """Only if it is not the campaign's executor."""


class TraceAction(Record):
    """Something that a harness did between its model calls."""

    UNKNOWN: ClassVar[int] = 127
    """The status of a call to a tool that the task does not have."""

    kind: Literal["tool", "command", "process", "embedding"]
    """A tool of the task's; a command that the harness's Python started; a process that the guest chanced to see; or a
    request to the embedder."""
    name: str = ""
    input: str
    result: str = ""
    status: int | None = None
    after: int = 0
    """How many model calls came before it."""
    began_s: float = 0.0
    seconds: float | None = None


class TaskCard(Record):
    """What a run keeps of a task. Nothing that is hidden from a harness is here, but for the tools it should call."""

    id: str
    instruction: str = ""
    group: str
    kind: str
    facts: dict[str, str] = {}
    """The other texts of its task file."""
    expected_tools: list[str] = []
    fingerprint: str = ""


class BpeJournal(Record):
    """What a harness did with the BPE workspace, by its own account."""

    calls: dict[str, int] = {}
    notes: list[str] = []
    recalled: list[str] = []
    """Ids of entries, and names of things."""
    found: list[tuple[str, str]] = []
    """A thing and its place."""


SavedFiles = dict[str, tuple[FileKind, str] | None]
"""Changes as JSON. A byte that is not UTF-8 is a surrogate."""


class Trace(Record):
    """All that a trial left behind."""

    calls: list[ModelCall] = []
    """First, so that a trace which is cut short still has some."""
    actions: list[TraceAction] = []
    began: float = 0.0
    """Unix time."""
    image: str = ""
    """The digest of the image that it ran in."""
    changes: SavedFiles | None = None
    """The whole answer, where it is small and the grade depends on nothing else."""
    output: str = ""
    answer: dict[str, str] = {}
    """The changed text files of the workspace, shortened."""
    patch: str | None = None
    """The whole answer, where the benchmark takes it as a patch."""
    diff: str = ""
    """What the agent changed in the workspace, as a unified diff. Empty where `patch` holds it."""
    grader_output: str = ""
    """The head and the tail of what the tests printed. It may quote hidden tests, so the evolver never sees it."""
    left_out: list[str] = []
    """Changed files that were not graded: too large, ignored by git, or the grader's own."""
    lines: dict[str, list[int]] = {}
    """The lines of the harness's Python files that ran."""
    lines_complete: bool = False
    state: Json = {}
    """What the suite carries out of the episode."""
    journal: BpeJournal = BpeJournal()
    helper_costs: dict[str, Cost] = {}
    """Of its requests to the embedder and the judge, by key, paid or replayed."""
    other_models: list[str] = []
    """Those that it asked for and may not have. The executor answered in their place."""

    @property
    def is_lost(self) -> bool:
        """As after `evo2 clean`. It is no evidence that the trial did nothing."""
        return self == Trace()


class Decision(Record):
    """The Reflector's reply."""

    action: Literal["revise", "crossover", "keep"]
    directive: str = ""
    donor: str | None = None


class Node(Record):
    """A variant in the tree, and the edit that made it."""

    id: str
    parent: str | None = None
    donor: str | None = None
    harness: str
    commit: str
    origin: Literal["seed", "written", "adopted", "control"] = "seed"
    adopted: list[str] = []
    reason: str = ""
    recovery: list[str] = []
    aims: list[str] = []
    """The failing search tasks that the edit is meant to fix. They run first."""
    score: float | None = None
    """Mean over all the search tasks: an estimate, unless `exact`. None until it is scored."""
    exact: bool = True
    low: float | None = None
    high: float | None = None
    """The interval of an estimated score."""
    tasks: int | None = None
    """How many search tasks it has run."""
    tokens_per_task: float | None = None
    ran: Literal["yes", "no", "unknown"] = "unknown"
    """Whether the new code ran."""
    spent: Usage = Usage()
    """The campaign's bill when this variant had been scored."""

    @property
    def interval(self) -> str:
        """Text to put after an estimated score."""
        return "" if self.low is None or self.high is None else f", likely {self.low:.0%} to {self.high:.0%}"


EditFault = Literal[
    "malformed", "truncated", "unapplied", "forbidden", "no_op", "duplicate", "leak", "unstartable", "unfinished"
]


class Refusal(Record):
    """A reply that made no variant."""

    step: Literal["a", "reflect", "b"]
    fault: EditFault | Literal["invalid_crossover"]
    detail: str
    reason: str = ""
    """What the evolver said it was trying."""


class Iteration(Record):
    number: int
    parent: str
    diagnosis: str = ""
    """The directive for its first edit, in a method that has one written."""
    cause: str = ""
    """The cause of failure that its first edit was asked to aim at."""
    decision: Decision | None = None
    refusal: Refusal | None = None
    done: bool = False


class EvolverCall(Record):
    """One call to the evolver: a training record."""

    iteration: int
    step: Literal["a", "reflect", "b"]
    attempt: int
    base: str
    """The node that the call was about."""
    model: str
    adapter: str = ""
    """The id of the adapter that wrote the reply."""
    seed: int = 0
    messages: list[Json]
    choices: list[str] = []
    tasks: list[str]
    """The tasks that shaped the prompt, so that a later use can keep them off its test split."""
    text: str
    reasoning: str = ""
    truncated: bool = False
    problem: str = ""
    """If the reply has no answer, the likely cause."""
    refused: bool = False
    """The server would not take the prompt, so there is no reply."""
    cost: Cost = Cost()
    tool_message: Json = {}
    """The reply as the server gave it, if it holds native tool calls. Servers want it back unchanged."""
    turns: int = 0
    turns_cost: Cost = Cost()
    """The turns of investigation that led to this reply, and what they cost beside `cost`."""
    prompt_ids: list[int] = []
    reply_ids: list[int] = []
    """The tokens as they were sampled. Only training asks for them."""


class Verdict(Record):
    """The winner against the seed, on the test tasks. Gains are in score units: 0.1 is ten points."""

    gain: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    shown: bool = False
    winner: str | None = None
    seed_score: float | None = None
    winner_score: float | None = None
    seed_tokens: float | None = None
    winner_tokens: float | None = None
    """For one test task."""
    tasks: int = 0
    looks: int = 0
    """How many winners this run has sent to the test tasks."""
    select: dict[str, float] = {}
    note: str = ""


class Interval(Record):
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float
