"""What the report says about each variant."""

from dataclasses import dataclass

from evo2.core.errors import BadInput
from evo2.core.records import Decision, EvolverCall, Node, Trial
from evo2.report.result import SearchResult
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.traces.failures import fixed_and_broken, group_failures

MAX_DIFF_LINES = 400
MAX_DIFF_CHARS = 30_000
MAX_LINE_CHARS = 1_000


@dataclass(frozen=True)
class Diff:
    lines: list[tuple[str, str]]
    """Each line's kind (`file`, `hunk`, `added`, `removed`, `same` or `note`) and text."""
    added: int
    removed: int
    clipped: bool


@dataclass(frozen=True)
class VariantView:
    node: Node
    change: float | None
    """The search score minus the parent's."""
    decision: Decision | None
    """What the Reflector said about this variant."""
    asked_by: Decision | None
    """What the Reflector said about the parent, where that led to this variant."""
    diff: Diff | None
    children: list[str]
    shared: int
    """How many search tasks both it and its parent ran."""
    fixed: list[str]
    broken: list[str]
    failures: dict[str, list[Trial]]
    prompts: list[tuple[str, EvolverCall]]
    """The evidence that the evolver had, by role."""


def read_variant(run: RunStore, result: SearchResult, tree: Tree, node: Node) -> VariantView:
    parent = tree[node.parent] if node.parent else None
    iteration = next((each for each in result.iterations if node.id in (f"{each.number}a", f"{each.number}b")), None)
    decision = asked_by = None
    prompts = []
    if iteration:
        is_first = node.id.endswith("a")
        diagnosed = Decision(action="revise", directive=iteration.diagnosis) if iteration.diagnosis else None
        decision, asked_by = (iteration.decision, diagnosed) if is_first else (None, iteration.decision)
        steps = {"Proposer": node.id[-1], **({"Reflector": "reflect"} if is_first else {})}
        prompts = [(role, found) for role, step in steps.items() if (found := run.exchange(iteration.number, step, 0))]
    old, new = tree.outcomes(parent) if parent else {}, tree.outcomes(node)
    fixed, broken = fixed_and_broken(old, new)
    return VariantView(
        node,
        change=tree.gain(parent, node) if parent and None not in (parent.score, node.score) else None,
        decision=decision,
        asked_by=asked_by,
        diff=_diff(run, parent, node) if parent else None,
        children=[each.id for each in result.nodes if each.parent == node.id],
        shared=len(old.keys() & new.keys()),
        fixed=fixed,
        broken=broken,
        failures=group_failures(tree.trials(node)),
        prompts=prompts,
    )


def parse_diff(patch: str) -> Diff:
    lines, in_hunk = [], False
    # Only position tells a header from content: a removed line "-- x" reads "--- x".
    for line in patch.removesuffix("\n").split("\n"):
        if line.startswith("diff --git "):
            lines.append(("file", _file_name(line)))
            in_hunk = False
        elif line.startswith("@@"):
            lines.append(("hunk", line))
            in_hunk = True
        elif in_hunk:
            lines.append(({"+": "added", "-": "removed", "\\": "note"}.get(line[:1], "same"), line))
        elif line.startswith(("new file ", "deleted file ", "old mode ", "new mode ", "GIT binary patch")):
            lines.append(("note", line))
    kinds, shown = [kind for kind, _ in lines], _head(lines)
    return Diff(shown, kinds.count("added"), kinds.count("removed"), clipped=shown != lines)


def _diff(run: RunStore, parent: Node, node: Node) -> Diff:
    try:
        return parse_diff(run.harnesses.patch(parent.commit, node.commit).decode(errors="replace"))
    except BadInput as error:
        return Diff([("note", f"The diff cannot be read: {error}")], 0, 0, clipped=False)


def _file_name(header: str) -> str:
    """Return the path in a diff header. Nothing is renamed, so it is there twice; git quotes an unusual one."""
    both = header.removeprefix("diff --git ")
    return both[: len(both) // 2].replace("a/", "", 1)


def _head(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    shown, room = [], MAX_DIFF_CHARS
    for kind, text in lines[:MAX_DIFF_LINES]:
        short = text if len(text) <= MAX_LINE_CHARS else text[:MAX_LINE_CHARS] + "…"
        if (room := room - len(short)) < 0:
            break
        shown.append((kind, short))
    return shown
