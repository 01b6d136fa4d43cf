"""What a campaign stores. Every record is frozen, and is kept as JSON."""

from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from evo2.core.files import FileKind
from evo2.core.text import Json

SEED = "seed"
"""The id of the seed harness, which is the root of the tree of variants."""

Outcome = Literal["finished", "crashed", "timed_out", "over_limit", "unscored"]
Step = Literal["a", "b"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Cost(Record):
    """The tokens and dollars of one or more model calls. Costs add up with `+`."""

    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{name: amount + getattr(other, name) for name, amount in self})


class Usage(Record):
    """A campaign's bill over all its starts, by each model's role. Replayed calls are free, and are not in `tokens`."""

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
    """The result of one harness on one task. Calls, tokens and dollars include replays: they are the harness's cost."""

    harness: str
    """The harness's digest, as in `Node.harness`."""
    task: str
    repeat: int = 0
    outcome: Outcome
    """How the harness ended. `unscored` means that the harness was not to blame, and the trial will run again."""
    score: float | None
    """From 0 to 1. None only when unscored."""
    feedback: str = ""
    """Why the grader gave this score."""
    note: str = ""
    """Why the harness did not finish, or why there is no score."""
    items: dict[str, float] = {}
    official: float | None = None
    flags: list[str] = []
    """`items`, `official` and `flags` are copied from the suite's `Grade`."""
    calls: int = 0
    replayed_calls: int = 0
    tokens: int = 0
    replayed_tokens: int = 0
    embedded_tokens: int = 0
    """The embedder's tokens. `tokens` counts only the executor's, and `usd` covers both."""
    usd: float = 0.0
    seconds: float = 0.0


class ModelCall(Record):
    """One model call of a trial: an OpenAI chat request, and the completion or error that answered it."""

    key: str
    """The key under which the reply is stored for replay."""
    request: Json
    response: Json
    replayed: bool = False
    cost: Cost = Cost()
    began_s: float = 0.0
    """Seconds from the start of the trial."""
    seconds: float = 0.0
    model: str = ""
    """The model's name if it is one of `more_executors`, and otherwise empty."""


class TraceAction(Record):
    """Something that a harness did between its model calls, with its result, its status and its timing."""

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
    """What a harness did with its belief, progress and experience (BPE) stores, by its own account."""

    calls: dict[str, int] = {}
    notes: list[str] = []
    recalled: list[str] = []
    """Ids of entries, and names of things."""
    found: list[tuple[str, str]] = []
    """A thing and its place."""


SavedFiles = dict[str, tuple[FileKind, str] | None]
"""Changes as JSON. A byte that is not UTF-8 is a surrogate."""


class Trace(Record):
    """The full record of a trial: its model calls, its other actions, its output and its answer."""

    calls: list[ModelCall] = []
    """The calls are stored first, so that a file which is cut short still has some."""
    actions: list[TraceAction] = []
    began: float = 0.0
    """When the trial began, in Unix time."""
    image: str = ""
    """The digest of the image that it ran in."""
    changes: SavedFiles | None = None
    """The whole answer, where it is small and the grade depends on nothing else."""
    output: str = ""
    """The head and the tail of what the harness printed."""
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
    """The lines of the harness's Python files that ran. Unless `lines_complete`, others may have run too."""
    lines_complete: bool = False
    state: Json = {}
    """The `state` of the suite's `Grade`."""
    journal: BpeJournal = BpeJournal()
    helper_costs: dict[str, Cost] = {}
    """The cost of its requests to the embedder and the judge, by key, paid or replayed."""
    other_models: list[str] = []
    """The models that the harness asked for but is not allowed. The executor answered in their place."""

    @property
    def is_lost(self) -> bool:
        """Whether the trace's file is gone, as after `evo2 clean`. That does not mean that the trial did nothing."""
        return self == Trace()


class Decision(Record):
    """What the Reflector chose after an edit: revise it as `directive` says, cross it with `donor`, or keep it."""

    action: Literal["revise", "crossover", "keep"]
    directive: str = ""
    donor: str | None = None


class Node(Record):
    """A variant of the harness, with the edit that made it and its score. A `donor` is a variant or a strategy."""

    id: str
    """`seed` for the seed harness, or else the iteration and the step, such as `3a`."""
    parent: str | None = None
    donor: str | None = None
    harness: str
    commit: str
    """`harness` is the digest of its files, and `commit` holds them in the run's harnesses.git."""
    origin: Literal["seed", "written", "adopted", "control", "user"] = "seed"
    """The evolver wrote the edit, or only took the strategies in `adopted`. A control is made with no evolver, and
    `evo2 add` brings in a user's own variant."""
    adopted: list[str] = []
    reason: str = ""
    """Why the evolver made the edit, in its own words."""
    recovery: list[str] = []
    """What it took to get a usable reply, such as a `retry`."""
    aims: list[str] = []
    """The failing search tasks that the edit is meant to fix. They run first."""
    score: float | None = None
    """Mean over all the search tasks: an estimate, unless `exact`. None until it is scored."""
    exact: bool = True
    low: float | None = None
    high: float | None = None
    """The interval of an estimated score."""
    expected: float | None = None
    """What it should score on new tasks, with its luck discounted. Only the variants still in a race have it."""
    tasks: int | None = None
    """How many search tasks it has run."""
    tokens_per_task: float | None = None
    usd_per_task: float | None = None
    ran: Literal["yes", "no", "unknown"] = "unknown"
    """Whether the new code ran."""
    spent: Usage = Usage()
    """The campaign's bill when this variant had been scored."""
    rejected: bool = False
    """It lost to the seed harness on the select tasks, and the search went on. It cannot lead again."""

    @property
    def interval(self) -> str:
        """Text to put after an estimated score."""
        return "" if self.low is None or self.high is None else f", likely {self.low:.0%} to {self.high:.0%}"


EditFault = Literal[
    "malformed", "truncated", "unapplied", "forbidden", "no_op", "duplicate", "leak", "unstartable", "unfinished"
]


class Refusal(Record):
    """Why a reply of the evolver made no variant: the step, the kind of fault, and the details."""

    step: Literal["a", "reflect", "b"]
    fault: EditFault | Literal["invalid_crossover"]
    detail: str
    reason: str = ""
    """What the evolver said it was trying."""


class Iteration(Record):
    """One iteration of a search: an edit to `parent` (step a), a decision on it, and maybe a second edit (step b)."""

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
    """One call to the evolver, with its prompt and reply. Training reads these."""

    iteration: int
    step: Literal["a", "reflect", "b"]
    attempt: int
    """0 for the first request, and one more each time that a failed reply was sent back."""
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


class Saving(Record):
    """How much less a task costs than before, as a share: 0.9 is a tenth of the cost, and -1 is twice the cost."""

    unit: Literal["usd", "tokens"]
    """Dollars if every trial has a price, and otherwise the executor's tokens."""
    before: float
    after: float
    """Both are means for one task."""
    saving: float
    low: float
    high: float
    p: float
    """The saving's 95% interval and two-sided p-value."""


class Verdict(Record):
    """The winner against the seed harness on the test tasks, with a 95% interval and a p-value.

    Gains are in score units, so 0.1 is ten points. `gain` is None if there are no test tasks.
    """

    gain: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    shown: bool = False
    """Whether the gain is significant: `low` is above 0, and `p` is under 0.05 / `looks`.

    With a `margin`, it says instead that the winner is cheaper, and no worse in score than that margin.
    """
    margin: float | None = None
    cost: Saving | None = None
    p_margin: float | None = None
    """These three are set when cost is the objective. `p_margin` tests that the score falls by less than `margin`."""
    level: float = 0.95
    """The confidence level of `low` and `high`. It is higher if the test stopped early."""
    stopped_early: bool = False
    weighted: bool = False
    """Whether the test tasks were sampled by an outcome table. Every mean is then reweighted to the whole suite."""
    winner: str | None = None
    seed_score: float | None = None
    winner_score: float | None = None
    seed_tokens: float | None = None
    winner_tokens: float | None = None
    """Both are means for one test task."""
    tasks: int = 0
    looks: int = 0
    """How many winners this run has sent to the test tasks."""
    select: dict[str, float] = {}
    """Each finalist's score on the select (validation) tasks, by its id."""
    note: str = ""


class Interval(Record):
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float
