"""What the report says about each variant."""

from collections.abc import Sequence
from dataclasses import dataclass

from evo2.core.records import Decision, Iteration, Node, Trial
from evo2.report.viewer.comparison import SplitComparison, compare_variants
from evo2.report.viewer.diffs import Diff, variant_diff
from evo2.report.viewer.evolver_turns import Conversation, read_conversation
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.traces.failures import group_failures


@dataclass(frozen=True)
class VariantView:
    """A variant with its edit, its results, and the evolver's work on it."""

    node: Node
    change: float | None
    """The search score minus the parent's."""
    decision: Decision | None
    """What the Reflector said about this variant."""
    asked_by: Decision | None
    """What the Reflector said about the parent, where that led to this variant."""
    diff: Diff | None
    children: list[str]
    splits: list[SplitComparison]
    """Against its parent."""
    failures: dict[str, list[Trial]]
    conversations: list[Conversation]


def read_variant(run: RunStore, iterations: Sequence[Iteration], tree: Tree, node: Node) -> VariantView:
    """Gather all that a variant's page shows."""
    parent = tree[node.parent] if node.parent else None
    iteration = next((each for each in iterations if node.id in (f"{each.number}a", f"{each.number}b")), None)
    decision = asked_by = None
    conversations = []
    if iteration:
        is_first = node.id.endswith("a")
        diagnosed = Decision(action="revise", directive=iteration.diagnosis) if iteration.diagnosis else None
        decision, asked_by = (iteration.decision, diagnosed) if is_first else (None, iteration.decision)
        conversations = [
            read_conversation(run, iteration.number, step) for step in (["a", "reflect"] if is_first else ["b"])
        ]
    return VariantView(
        node,
        change=tree.gain(parent, node) if parent and None not in (parent.score, node.score) else None,
        decision=decision,
        asked_by=asked_by,
        diff=variant_diff(run, parent, node) if parent else None,
        children=[each.id for each in tree.nodes() if each.parent == node.id],
        splits=compare_variants(run, parent, node) if parent else [],
        failures=group_failures(tree.trials(node)),
        conversations=list(filter(None, conversations)),
    )
