"""The parts of a run's page that open on demand: variants, comparisons, trials and iterations."""

import functools
from collections.abc import Iterator, Sequence
from urllib.parse import parse_qsl, unquote

from evo2.core.records import SEED, Iteration, Node
from evo2.core.text import Json
from evo2.report.viewer.addresses import compare_address, task_key, trial_address
from evo2.report.viewer.comparison import compare_variants
from evo2.report.viewer.diffs import variant_diff
from evo2.report.viewer.evolver_turns import read_conversation
from evo2.report.viewer.html import render
from evo2.report.viewer.strategy_effects import read_effects
from evo2.report.viewer.trial_index import draft_name, scan_traces
from evo2.report.viewer.trial_pair import read_pair
from evo2.report.viewer.variants import read_variant
from evo2.search.tree import Tree
from evo2.store.run import RunStore

CHANGES_FIRST = 60
"""How many of a pair's fixed and broken tasks on a split are embedded before the trials that did not change."""


class RunParts:
    """Renders the parts of one run by their addresses. `shared` holds the values that all its templates use."""

    def __init__(self, run: RunStore, iterations: Sequence[Iteration], shared: Json) -> None:
        self._run, self._iterations, self._shared = run, iterations, shared
        self._tree, self._best = Tree(run, shared["tree"].values()), shared["best"]

    def get(self, address: str) -> str | None:
        """Render a part, or return None if the run has no such part. `scan` is JSON."""
        path, _, query = address.partition("?")
        (kind, _, name), options = unquote(path).partition("-"), dict(parse_qsl(query))
        match kind:
            case "scan":
                rows = map(_number, options.get("rows", "").split(","))
                return scan_traces(self._run, [row or 0 for row in rows], options.get("text", ""))
            case "library":
                return self._library()
            case "variant" if name in self._tree:
                variant = read_variant(self._run, self._iterations, self._tree, self._tree[name])
                return self._render("_variant.j2", variant=variant)
            case "compare":
                return self._comparison(options.get("from", SEED), options.get("to", self._best or SEED))
            case "iteration":
                return self._iteration(_number(name))
            case "trial" if name.count("-") >= 2:
                node, key, repeat = name.rsplit("-", 2)
                return self._trial(node, key, _number(repeat), options.get("with"))
        return None

    def by_importance(self) -> Iterator[str]:
        """Yield the addresses for report.html: the winner against the seed harness, its ancestors, and the rest."""
        tree, best = self._tree, self._best
        trunk = tree.ancestry(best)[::-1] if best else []
        ranked = sorted(tree.nodes(), key=lambda node: -(node.score or 0))
        if len(trunk) > 1:
            yield compare_address(SEED, trunk[0].id)
        yield from (f"variant-{node.id}" for node in trunk)
        yield from self._changed_trials(trunk[-1], trunk[0]) if trunk else ()
        for nodes in (trunk, ranked) if self._shared["has_variants"] else ():
            yield from (f"variant-{node.id}" for node in nodes)
            yield from (compare_address(SEED, node.id) for node in nodes)
            for node in nodes:
                yield from self._changed_trials(tree[node.parent], node) if node.parent else ()
        yield from (f"iteration-{each.number}" for each in self._iterations if each.refusal or not each.done)
        for node in (*trunk, *ranked, *self._drafts.values()):
            trials = sorted(self._run.trials(node.harness), key=lambda trial: trial.score or 0)
            yield from (trial_address(node.id, trial.task, trial.repeat) for trial in trials)
        for node in ranked if self._shared["has_variants"] else ():
            for other in filter(None, dict.fromkeys([SEED, node.parent, best])):
                yield compare_address(other, node.id)
                yield from self._changed_trials(tree[other], node)

    def _changed_trials(self, before: Node, after: Node) -> Iterator[str]:
        beside = None if before.id == after.parent else before.id
        for split in compare_variants(self._run, before, after)[::-1]:
            for change in (*split.broken[:CHANGES_FIRST], *split.fixed[:CHANGES_FIRST]):
                yield trial_address(after.id, change.task, change.repeat, beside)

    @functools.cached_property
    def _drafts(self) -> dict[str, Node]:
        others = set(self._run.scored_harnesses()) - {node.harness for node in self._tree.nodes()}
        return {draft_name(each): Node(id=draft_name(each), harness=each, commit="") for each in sorted(others)}

    @functools.cached_property
    def _tasks(self) -> dict[str, str]:
        return {task_key(task): task for task in self._run.scored_tasks()}

    def _library(self) -> str:
        given = self._run.state.library
        effects = read_effects(self._run, self._tree, given)
        return self._render("_library.j2", effects=effects, untried=sorted(given.keys() - {e.name for e in effects}))

    def _comparison(self, *ids: str) -> str | None:
        if not all(each in self._tree for each in ids):
            return None
        before, after = (self._tree[each] for each in ids)
        splits, diff = compare_variants(self._run, before, after), variant_diff(self._run, before, after)
        return self._render("_comparison.j2", before=before, after=after, splits=splits, diff=diff)

    def _iteration(self, number: int | None) -> str | None:
        if not (iteration := next((each for each in self._iterations if each.number == number), None)):
            return None
        conversations = (read_conversation(self._run, iteration.number, step) for step in ("a", "reflect", "b"))
        return self._render("_iteration.j2", iteration=iteration, conversations=list(filter(None, conversations)))

    def _trial(self, node_id: str, key: str, repeat: int | None, beside: str | None) -> str | None:
        tree = self._tree
        node = tree[node_id] if node_id in tree else self._drafts.get(node_id)
        if not node or key not in self._tasks or repeat is None or (beside and beside not in tree):
            return None
        others: Sequence[Node] = [tree[beside]] if beside else tree.ancestry(node_id)[-2::-1] if node.parent else []
        is_test = self._tasks[key] in self._run.state.split.test
        pair = read_pair(self._run, node, others, self._tasks[key], repeat)
        return self._render("_trial.j2", pair=pair, beside=beside, is_test=is_test) if pair else None

    def _render(self, template: str, **values: object) -> str:
        return render(template, {**self._shared, "draft_name": draft_name, **values})


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None
