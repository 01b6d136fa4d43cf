"""Giving variants their search scores: by racing them, or on the tasks that a method names.

In a race, a new variant runs a few tasks, and further trials go to whichever variants may still be the best. This file
runs and stores the trials, race.py chooses them, and rasch.py estimates scores over all tasks from them.
"""

import threading
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean

import numpy as np

from evo2.config.campaign import seeded_rng
from evo2.config.search import SearchConfig
from evo2.core.errors import BudgetReached
from evo2.core.records import SEED, Node, Record
from evo2.evaluate.context import RunContext
from evo2.evaluate.outcome_table import OutcomeTable
from evo2.search.objective import Objective
from evo2.search.prompting.evidence import Evidence
from evo2.search.racing.race import Race
from evo2.search.racing.rasch import DifficultyPrior
from evo2.search.tree import Tree

MAX_CONTENDERS = 24
"""The most variants that are weighed at once. The rest keep the scores that they had."""
NEWCOMER_SHARE = 0.75
"""The share of a variant's trials that may be spent when it is made. The rest wait for the closing race."""

NodeTask = tuple[str, str]
"""A variant's id and a task's."""


class RaceState(Record):
    """The progress of one race. A round is stored before it runs, so that a resume finishes it before planning."""

    rounds: int = 0
    trials: int = 0
    pending: list[NodeTask] = []
    done: bool = False


def racing_tasks(config: SearchConfig, tasks: int) -> int:
    """Return the most search tasks that a variant runs, on average."""
    racing = config.racing
    if not racing.enabled or tasks <= 2 * racing.first:
        return tasks
    return min(tasks, max(racing.first, racing.trials or max(2 * racing.first, tasks // 4)))


class Scorer:
    def __init__(
        self, context: RunContext, tree: Tree, evidence: Evidence, table: OutcomeTable | None, objective: Objective
    ) -> None:
        self._context, self._run, self._tree, self._evidence = context, context.run, tree, evidence
        self._objective, self._config, self._tasks = objective, context.campaign.search, list(evidence.tasks)
        self._table = table.on(self._tasks).scores if table else np.zeros((0, len(self._tasks)))
        self._tasks_each = racing_tasks(self._config, len(self._tasks))
        self._is_racing = self._config.racing.enabled and len(self._tasks) > 2 * self._config.racing.first
        races = self._run.records(RaceState, "race")
        self._raced = len(races)
        """How many variants have entered the race. Each one adds `_tasks_each` to the trials that may be spent."""
        self._spent = sum(state.trials for state in races + self._run.records(RaceState, "closing"))
        self._busy: set[NodeTask] = set()
        self._lock = threading.RLock()
        self._update_best()

    def score(self, node: Node) -> Node:
        """Race a variant, and return it with its score. The seed harness, as the baseline, runs every task."""
        if (node := self._tree[node.id]).score is not None:
            return node
        if not (self._is_racing and node.parent):
            return self.run((node.id, task) for task in self._tasks)[0]
        try:
            self._race(f"race/{node.id}", node, NEWCOMER_SHARE)
        except BudgetReached:
            if len(self._tree.outcomes(node)) >= self._config.racing.first:
                self._update_scores([node])
            raise
        return self._update_scores([node])[0]

    def run(self, pairs: Iterable[NodeTask]) -> list[Node]:
        """Run exactly these trials. Returns the variants that they name, with their new scores."""
        self._run_trials(pairs := list(pairs))
        return self._update_scores([self._tree[node_id] for node_id in dict.fromkeys(node_id for node_id, _ in pairs)])

    def add_trials(self, node: Node, tasks: Sequence[str]) -> None:
        """Run a scored variant on more tasks. It keeps its place on the curve of score against spending."""
        if pairs := [(node.id, task) for task in tasks if task not in self._tree.outcomes(node)]:
            self._run_trials(pairs)
            self._update_scores([])

    def close_race(self) -> None:
        """Spend the trials that are left on the closest contenders. If racing was switched off, finish everyone."""
        try:
            if self._is_racing and self._raced:
                self._race(f"closing/{self._raced}/{self._tasks_each}/{self._config.racing.risk}", None, 1)
            elif self._raced:
                self.run((node.id, task) for node in self._tree.scored() if not node.exact for task in self._tasks)
        finally:
            self._update_scores([])

    def closing_trials(self) -> int:
        """Return how many trials the closing race could take if it began now."""
        with self._lock:
            earned, risk = self._tasks_each * self._raced, self._config.racing.risk
            if not self._is_racing or not earned or self._build_race(self._contenders([])).risk <= risk:
                return 0
            return min(earned - self._spent, round((1 - NEWCOMER_SHARE) * earned))

    def _race(self, key: str, newcomer: Node | None, share: float) -> None:
        """Run rounds until the leader is clear, or `share` of all the trials that racing is allowed so far is spent."""
        state = self._run.record(RaceState, key)
        while not (state and state.done):
            if state:
                self._run_trials(state.pending)
            with self._lock:
                self._raced += bool(newcomer and not state)
                pairs = self._next_round(key, state := state or RaceState(), newcomer, share)
                rounds, trials = state.rounds + 1, state.trials + len(pairs)
                state = RaceState(rounds=rounds, trials=trials, pending=pairs, done=not pairs)
                self._run.save_record(key, state)
                self._spent += len(pairs)
                self._busy.update(pairs)

    def _next_round(self, key: str, state: RaceState, newcomer: Node | None, share: float) -> list[NodeTask]:
        config, nodes = self._config.racing, self._contenders([newcomer] if newcomer else [])
        race, rows = self._build_race(nodes, key, state.rounds), {node.id: row for row, node in enumerate(nodes)}
        if newcomer and not state.rounds:
            cells = race.first_trials(rows[newcomer.id], config.first)
        elif race.risk <= config.risk:
            # A new leader will be a parent, so the evolver needs to know more of it than that it leads.
            is_leader = newcomer is not None and race.leader == rows[newcomer.id]
            wanted = min(self._tasks_each, 2 * config.first) - len(self._tree.outcomes(nodes[race.leader]))
            cells = race.first_trials(race.leader, max(0, wanted)) if is_leader else []
        else:
            left = int(share * self._tasks_each * self._raced) - self._spent
            busy = [(rows[node], self._tasks.index(task)) for node, task in self._busy if node in rows]
            cells = race.next_trials(min(left, max(config.round, self._context.campaign.sandbox.workers // 2)), busy)
        return [(nodes[row].id, self._tasks[column]) for row, column in cells]

    def _run_trials(self, pairs: Sequence[NodeTask]) -> None:
        tree, tasks = self._tree, self._evidence.tasks
        jobs = [(tree[node_id], tasks[task]) for node_id, task in pairs]
        with self._lock:
            self._busy.update(pairs)
        try:
            self._context.evaluator.score_pairs([(tree.harness(node), task) for node, task in jobs])
        finally:
            with self._lock:
                self._busy.difference_update(pairs)
                tree.forget_outcomes(node for node, _ in jobs)

    def _contenders(self, subjects: Sequence[Node]) -> list[Node]:
        """Return the variants to compare, oldest first: the subjects, their parents, the seed harness, the leaders."""
        leaders = sorted(self._tree.scored(), key=self._objective.value, reverse=True)
        # One that has just run more trials may have dropped out of the leaders, and its score is due all the same.
        needed = {SEED, *(node.id for node in (*subjects, *self._tree.outdated())), *(node.parent for node in subjects)}
        ids = needed | {node.id for node in leaders[: max(0, MAX_CONTENDERS - len(needed))]}
        return [node for node in self._tree.nodes() if node.id in ids]

    def _new_code_ran(self, node: Node) -> str:
        """Tell whether a variant's new code ran. It is `no` only once the variant has run every task."""
        if node.ran == "yes":
            return node.ran
        found = self._evidence.coverage(self._tree[str(node.parent)], node).ran
        return "unknown" if found == "no" and len(self._tree.outcomes(node)) < len(self._tasks) else found

    def _build_race(self, nodes: Sequence[Node], *purpose: object) -> Race:
        tree, rows = self._tree, {node.id: row for row, node in enumerate(nodes)}
        scores = np.array([[each.get(task, np.nan) for task in self._tasks] for each in map(tree.outcomes, nodes)])
        ancestors = ([rows[each.id] for each in tree.ancestry(node.id)[:-1] if each.id in rows] for node in nodes)
        return Race(
            scores,
            [each[-1] if each else None for each in ancestors],
            DifficultyPrior.from_table(self._table, max(node.score or 0 for node in nodes)),
            np.random.default_rng(seeded_rng(self._context.campaign, "race", *purpose).getrandbits(64)),
            list(map(self._penalty, nodes)),
            [[self._tasks.index(task) for task in node.aims if task in self._evidence.tasks] for node in nodes],
        )

    def _penalty(self, node: Node) -> float:
        """Return what the objective takes off the score of a variant."""
        score = fmean(self._tree.outcomes(node).values() or [0]) if node.score is None else node.score
        now = node.model_copy(update={"score": score, "tokens_per_task": self._tokens_per_task(node)})
        return score - self._objective.value(now)

    def _tokens_per_task(self, node: Node) -> float:
        """Estimate the mean over all search tasks. One that was not run costs what it cost the seed harness, scaled."""
        own, seed = self._tree.tokens(node), self._tree.tokens(self._tree.ancestry(node.id)[0])
        on_the_same = sum(seed.get(task, 0) for task in own)
        return sum(own.values()) / on_the_same * fmean(seed.values()) if on_the_same else fmean(own.values() or [0])

    def _update_scores(self, subjects: Sequence[Node]) -> list[Node]:
        """Store new scores for all contenders. Each trial tells how hard a task is, and so moves every estimate."""
        tree, spent = self._tree, self._context.budget.spent()
        ran = {node.id: self._new_code_ran(node) for node in (*subjects, *tree.outdated()) if node.parent}
        with self._lock:
            nodes = [node for node in self._contenders(subjects) if tree.outcomes(node)]
            updated = self._score_fields(nodes, {node.id for node in subjects})
            for node in subjects:
                updated[node.id] |= {"spent": spent}
            for node_id in ran.keys() & updated.keys():
                updated[node_id] |= {"ran": ran[node_id]}
            with tree.lock, self._run.db.transaction():
                for node_id, fields in updated.items():
                    tree.save(tree[node_id].model_copy(update=fields))
            self._update_best()
        for node in subjects:
            if node.score is None or tree[node.id].exact:
                self._context.log(self._score_message(tree[node.id]))
        return [tree[node.id] for node in subjects]

    def _score_fields(self, nodes: Sequence[Node], subjects: Collection[str]) -> dict[str, dict[str, object]]:
        if not nodes:
            return {}
        race, updates = self._build_race(nodes), dict[str, dict[str, object]]()
        for row, node in enumerate(nodes):
            if node.score is not None or node.id in subjects:
                outcomes = self._tree.outcomes(node)
                is_exact = len(outcomes) == len(self._tasks)
                updates[node.id] = {
                    "score": fmean(outcomes.values()) if is_exact else float(race.model.scores[row]),
                    "low": None if is_exact else float(race.model.low[row]),
                    "high": None if is_exact else float(race.model.high[row]),
                    "exact": is_exact,
                    "tasks": len(outcomes),
                    "tokens_per_task": self._tokens_per_task(node),
                }
        return updates

    def _update_best(self) -> None:
        self._context.best = max((node.score or 0 for node in self._tree.scored()), default=None)

    @staticmethod
    def _score_message(node: Node) -> str:
        what = f"adopted {', '.join(node.adopted)}" if node.origin == "adopted" else " ".join(node.reason.split())[:70]
        score = f"{node.score:.1%}" if node.exact else f"about {node.score:.0%}{node.interval}, by {node.tasks} tasks"
        return f"{node.id} scored {score}" + (f" (from {node.parent}: {what})" if node.parent else "")
