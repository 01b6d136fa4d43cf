"""The strategy library: what ships with us, what earlier campaigns found, and what this one has found so far."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from evo2.config.search import SearchConfig
from evo2.core.files import Files, files_digest
from evo2.core.paths import data_dir
from evo2.core.records import Node
from evo2.core.text import clip, digest, suggest
from evo2.search.edits.actions import EditError
from evo2.search.edits.merge import merge
from evo2.search.strategies.strategy import Strategy, StrategyInfo, read_strategies
from evo2.search.tree import Tree
from evo2.store.run import DATABASE, RunStore
from evo2.traces.failures import failure_kind

MAX_OWN = 32


@dataclass(frozen=True)
class Offer:
    """A strategy as it is offered for one variant."""

    name: str
    description: str
    gains: list[float]
    patch: str
    present: bool
    adoptable: bool
    """Its patch merges, and makes a harness that has not been tried."""


def load_strategies(config: SearchConfig) -> list[Strategy]:
    strategies = read_strategies(data_dir("harness_library") / "strategies") if config.builtin_strategies else []
    for path in config.library:
        if (path / DATABASE).exists():
            with RunStore(path) as run:
                strategies += StrategyLibrary([], Tree(run), run).to_carry_over()
        else:
            strategies += read_strategies(path)
    return list({strategy.name: strategy for strategy in strategies}.values())


def sole_strategy(node: Node) -> str | None:
    """Return the strategy or donor that alone made this variant, and so caused its gain, if there is one."""
    names = {*node.adopted, *filter(None, [node.donor])}
    return names.pop() if len(names) == 1 and node.parent else None


class StrategyLibrary:
    def __init__(self, given: Sequence[Strategy], tree: Tree, run: RunStore, *, grows: bool = True) -> None:
        """Unless it `grows`, this campaign's own edits stay out."""
        self._grows = grows
        self._given = {strategy.name: strategy for strategy in given}
        self._tree, self._run = tree, run
        self._described = functools.lru_cache(4 * MAX_OWN)(self._describe)

    def find(self, name: str) -> Strategy | None:
        """Return a strategy by its name, or the edit of a scored variant by its id."""
        if self._grows and name in self._tree and self._tree[name].parent and self._tree[name].score is not None:
            return self._of_node(self._tree[name])
        return self._given.get(name)

    def strategies(self, most_own: int = MAX_OWN) -> list[Strategy]:
        """Return the given strategies, and the `most_own` of this campaign's edits that gained most."""
        # Ranked by scores alone, so that only the leaders' trials are read.
        newest_first = self._written()[::-1]
        edits = sorted(newest_first, key=lambda edit: round((edit[0].score or 0) - (edit[1].score or 0), 6))
        best = {node.id for _, node in itertools.islice((edit for edit in edits if self._gain(*edit) > 0), most_own)}
        own, users = [self._of_node(node) for node in self._tree.scored() if node.id in best], defaultdict(list)
        for node in self._tree.scored():
            users[sole_strategy(node)].append(node)
        return [self._with_gains(strategy, users[strategy.name]) for strategy in (*own, *self._given.values())]

    def admitted(self) -> list[tuple[Node, Node]]:
        """Return the start and the end of each written edit that raised the score, and whose code may have run."""
        return [edit for edit in self._written() if self._gain(*edit) > 0]

    def to_carry_over(self) -> list[Strategy]:
        """Return this campaign's own entries, under names that mean the same in any run."""
        return [
            dataclasses.replace(strategy, name=f"edit-{digest(files_digest(strategy.after))[:6]}")
            for strategy in self.strategies(len(self._tree.nodes()))
            if strategy.name not in self._given
        ]

    def has(self, node: Node, strategy: Strategy) -> bool:
        in_lineage = any(strategy.name in (each.id, each.donor, *each.adopted) for each in self._tree.ancestry(node.id))
        files, is_given = self._tree.harness(node).files, strategy.name in self._given
        if in_lineage:  # a variant's own edit may have been undone since, so for those the source alone decides
            return is_given or strategy.is_in(files)
        return self._holds(files, strategy)

    def _holds(self, files: Files, strategy: Strategy) -> bool:
        """Variants often write near copies of each other's edits, and the few lines that differ may be the gain."""
        return strategy.is_in(files) if strategy.name in self._given else strategy.is_in(files, share=1)

    def adopt(self, name: str, files: Files) -> Files:
        strategy = self.find(name)
        if not strategy:
            known = [each.name for each in self.strategies()]
            raise EditError("unapplied", f"the library has no strategy '{name}'; {suggest(name, known)}")
        if self._holds(files, strategy):
            raise EditError("no_op", f"the harness already has {name}")
        merged = merge(files, strategy.before, strategy.after)
        if merged is None:
            raise EditError("unapplied", f"the patch of {name} does not fit this harness; write the edit instead")
        return merged

    def offers(self, node: Node, failures: Sequence[str], count: int, *, adoptable_only: bool) -> list[Offer]:
        """Return the `count` most promising strategies, by how many `failures` show their signs and by past gains."""

        def promise(strategy: Strategy) -> tuple[bool, float, str]:
            about = strategy.about
            signalled = sum(any(sign in text for sign in about.signs) for text in failures) / max(1, len(failures))
            record = fmean(about.gains) if about.gains else 0
            is_foreign = not strategy.before.keys() & self._tree.harness(node).files.keys() - {"harness.toml"}
            return self.has(node, strategy), is_foreign - signalled - record, digest(strategy.name, node.id)

        seed = self._tree.harness(self._tree.ancestry(node.id)[0]).files
        # Where only adoption is allowed, a patch that merges has shown that it suits.
        suitable = [strategy for strategy in self.strategies() if adoptable_only or strategy.suits(seed)]
        offers: list[Offer] = []
        for strategy in sorted(suitable, key=promise):
            if len(offers) < count and ((offer := self.offer(node, strategy)).adoptable or not adoptable_only):
                offers.append(offer)
        return offers

    def offer(self, node: Node, strategy: Strategy) -> Offer:
        present = self.has(node, strategy)
        merged = None if present else merge(self._tree.harness(node).files, strategy.before, strategy.after)
        is_new = merged is not None and files_digest(merged) not in {each.harness for each in self._tree.nodes()}
        patch = strategy.patch.decode(errors="replace")
        return Offer(strategy.name, strategy.about.description, strategy.about.gains, patch, present, is_new)

    def _written(self) -> list[tuple[Node, Node]]:
        nodes = self._tree.scored() if self._grows else []
        return [(self._start(node), node) for node in nodes if node.origin == "written" and node.ran != "no"]

    def _start(self, node: Node) -> Node:
        """Return where an edit starts. A revision completes the edit before it, so the two count as one."""
        parent = self._tree[str(node.parent)]
        return self._tree[parent.parent] if node.id.endswith("b") and not node.donor and parent.parent else parent

    def _gain(self, before: Node, after: Node) -> float:
        return round(self._tree.gain(before, after), 6)

    def _with_gains(self, strategy: Strategy, users: Sequence[Node]) -> Strategy:
        gains = [*strategy.about.gains, *(self._gain(self._tree[str(node.parent)], node) for node in users)]
        return dataclasses.replace(strategy, about=strategy.about.model_copy(update={"gains": gains}))

    def _of_node(self, node: Node) -> Strategy:
        """Return a variant's edit as a strategy. Racing changes scores, so the gain is worked out anew each time."""
        start = self._start(node)
        strategy = self._described(node.id, *(len(self._tree.outcomes(each)) for each in (start, node)))
        about = strategy.about.model_copy(update={"gains": [self._gain(start, node)]})
        return dataclasses.replace(strategy, about=about)

    def _describe(self, node_id: str, *_trial_counts: int) -> Strategy:
        start = self._start(node := self._tree[node_id])
        scores = self._tree.outcomes(node)
        fixed = [trial for trial in self._tree.trials(start) if scores.get(trial.task, 0) > (trial.score or 0)]
        steps = self._tree.ancestry(node.id)[len(self._tree.ancestry(start.id)) :]
        about = StrategyInfo(
            description=" Then: ".join(clip(" ".join(step.reason.split()), 500) for step in steps),
            signs=sorted({failure_kind(trial) for trial in fixed}),
            tasks=self._run.state.tasks_seen,
        )
        files = self._tree.harness(start).files, self._tree.harness(node).files
        return Strategy(node.id, about, *files, self._run.harnesses.patch(start.commit, node.commit))
