"""Giving variants their search scores: by racing them, or on the tasks that a method names."""

import threading
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean

import numpy as np

from evo2.config.campaign import seeded_rng
from evo2.config.search import SearchConfig
from evo2.core.episode import Task
from evo2.core.errors import BudgetReached
from evo2.core.records import SEED, Node, Record
from evo2.evaluate.context import RunContext
from evo2.evaluate.outcome_table import OutcomeTable
from evo2.search.objective import Objective
from evo2.search.prompting.evidence import Evidence
from evo2.search.racing.race import Race
from evo2.search.racing.rasch import DifficultyPrior
from evo2.search.tree import Tree

FIELD = 24
"""The most variants that are weighed at once. The rest keep the scores that they had."""
ON_ARRIVAL = 0.75
"""The share of a variant's trials that may be spent when it is made. The rest wait for the closing race."""

NodeTask = tuple[str, str]
"""A variant's id and a task's."""


class RaceState(Record):
    """The trials bought on one occasion. A round is stored before it runs, so a resume finishes it before planning."""

    rounds: int = 0
    trials: int = 0
    pending: list[NodeTask] = []
    done: bool = False


def allowance(config: SearchConfig, tasks: int) -> int:
    """The search tasks that a variant runs, on average at most."""
    racing = config.racing
    if not racing.enabled or tasks <= 2 * racing.first:
        return tasks
    return min(tasks, max(racing.first, racing.trials or max(2 * racing.first, tasks // 4)))


class Scorer:
    def __init__(
        self, context: RunContext, tree: Tree, evidence: Evidence, table: OutcomeTable | None, objective: Objective
    ) -> None:
        self._objective = objective
        self._context, self._run, self._tree, self._evidence = context, context.run, tree, evidence
        self._config, self._tasks = context.campaign.search, list(evidence.tasks)
        self._table = table.on(self._tasks).scores if table else np.zeros((0, len(self._tasks)))
        self._allowance = allowance(self._config, len(self._tasks))
        self._is_racing = self._config.racing.enabled and len(self._tasks) > 2 * self._config.racing.first
        races = self._run.records(RaceState, "race")
        self._raced, self._spent = (
            len(races),
            sum(heat.trials for heat in races + self._run.records(RaceState, "closing")),
        )
        self._busy: set[NodeTask] = set()
        self._lock = threading.RLock()
        self._note_best()

    def score(self, node: Node) -> Node:
        """The node with its search score. A seed runs every task, as it is what the others are measured from."""
        if (node := self._tree[node.id]).score is not None:
            return node
        if not (self._is_racing and node.parent):
            return self.run((node.id, task) for task in self._tasks)[0]
        try:
            self._race(f"race/{node.id}", node, ON_ARRIVAL)
        except BudgetReached:
            if len(self._tree.outcomes(node)) >= self._config.racing.first:
                self._settle([node])
            raise
        return self._settle([node])[0]

    def run(self, pairs: Iterable[NodeTask]) -> list[Node]:
        """Just these trials. Gives the variants that they name, with their new scores."""
        self._play(pairs := list(pairs))
        return self._settle([self._tree[node_id] for node_id in dict.fromkeys(node_id for node_id, _ in pairs)])

    def add_trials(self, node: Node, tasks: Sequence[str]) -> None:
        """For a scored variant. It keeps its place on the curve of score against spending."""
        if pairs := [(node.id, task) for task in tasks if task not in self._tree.outcomes(node)]:
            self._play(pairs)
            self._settle([])

    def close_race(self) -> None:
        """Spend the trials that are left on the closest contenders. If racing was switched off, finish everyone."""
        try:
            if self._is_racing and self._raced:
                self._race(f"closing/{self._raced}/{self._allowance}/{self._config.racing.risk}", None, 1)
            elif self._raced:
                self.run((node.id, task) for node in self._tree.scored() if not node.exact for task in self._tasks)
        finally:
            self._settle([])

    def closing_trials(self) -> int:
        """What the closing race could take if it began now."""
        with self._lock:
            earned = self._allowance * self._raced
            if not self._is_racing or not earned or self._state(self._field([])).risk <= self._config.racing.risk:
                return 0
            return min(earned - self._spent, round((1 - ON_ARRIVAL) * earned))

    def _race(self, key: str, newcomer: Node | None, share: float) -> None:
        heat = self._run.record(RaceState, key)
        while not (heat and heat.done):
            if heat:
                self._play(heat.pending)
            with self._lock:
                self._raced += bool(newcomer and not heat)
                pairs = self._next_round(key, heat := heat or RaceState(), newcomer, share)
                heat = RaceState(rounds=heat.rounds + 1, trials=heat.trials + len(pairs), pending=pairs, done=not pairs)
                self._run.save_record(key, heat)
                self._spent += len(pairs)
                self._busy.update(pairs)

    def _next_round(self, key: str, heat: RaceState, newcomer: Node | None, share: float) -> list[NodeTask]:
        config, field = self._config.racing, self._field([newcomer] if newcomer else [])
        race, rows = self._state(field, key, heat.rounds), {node.id: row for row, node in enumerate(field)}
        if newcomer and not heat.rounds:
            cells = race.opening(rows[newcomer.id], config.first)
        elif race.risk <= config.risk:
            # A new leader will be a parent, so the evolver needs to know more of it than that it leads.
            is_leader = newcomer is not None and race.leader == rows[newcomer.id]
            wanted = min(self._allowance, 2 * config.first) - len(self._tree.outcomes(field[race.leader]))
            cells = race.opening(race.leader, max(0, wanted)) if is_leader else []
        else:
            left = int(share * self._allowance * self._raced) - self._spent
            busy = [(rows[node], self._tasks.index(task)) for node, task in self._busy if node in rows]
            cells = race.round(min(left, max(config.round, self._context.campaign.sandbox.workers // 2)), busy)
        return [(field[row].id, self._tasks[column]) for row, column in cells]

    def _play(self, pairs: Sequence[NodeTask]) -> None:
        tree, tasks = self._tree, self._evidence.tasks
        jobs: list[tuple[Node, Task]] = [(tree[node_id], tasks[task]) for node_id, task in pairs]
        with self._lock:
            self._busy.update(pairs)
        try:
            self._context.evaluator.score_pairs([(tree.harness(node), task) for node, task in jobs])
        finally:
            with self._lock:
                self._busy.difference_update(pairs)
                tree.forget_outcomes(node for node, _ in jobs)

    def _field(self, subjects: Sequence[Node]) -> list[Node]:
        """The subjects and their parents, the seed, and the leaders. Oldest first."""
        leaders = sorted(self._tree.scored(), key=self._objective.value, reverse=True)
        # One that has just run more trials may have dropped out of the leaders, and its score is due all the same.
        needed = {SEED, *(node.id for node in (*subjects, *self._tree.moved())), *(node.parent for node in subjects)}
        ids = needed | {node.id for node in leaders[: max(0, FIELD - len(needed))]}
        return [node for node in self._tree.nodes() if node.id in ids]

    def _ran(self, node: Node) -> str:
        """Code that has not run so far may do so on a task that is still to come."""
        if node.ran == "yes":
            return node.ran
        found = self._evidence.mechanism(self._tree[str(node.parent)], node).ran
        return "unknown" if found == "no" and len(self._tree.outcomes(node)) < len(self._tasks) else found

    def _state(self, field: Sequence[Node], *purpose: object) -> Race:
        tree, rows = self._tree, {node.id: row for row, node in enumerate(field)}
        scores = np.array([[each.get(task, np.nan) for task in self._tasks] for each in map(tree.outcomes, field)])
        elders = ([rows[each.id] for each in tree.lineage(node.id)[:-1] if each.id in rows] for node in field)
        return Race(
            scores,
            [line[-1] if line else None for line in elders],
            DifficultyPrior.from_table(self._table, max(node.score or 0 for node in field)),
            np.random.default_rng(seeded_rng(self._context.campaign, "race", *purpose).getrandbits(64)),
            list(map(self._penalty, field)),
            [[self._tasks.index(task) for task in node.aims if task in self._evidence.tasks] for node in field],
        )

    def _penalty(self, node: Node) -> float:
        """What the objective takes off a variant's score."""
        score = fmean(self._tree.outcomes(node).values() or [0]) if node.score is None else node.score
        now = node.model_copy(update={"score": score, "tokens_per_task": self._tokens_per_task(node)})
        return score - self._objective.value(now)

    def _tokens_per_task(self, node: Node) -> float:
        """Over all the search tasks. Those that it has not run cost what they cost the seed, scaled."""
        own, seed = self._tree.tokens(node), self._tree.tokens(self._tree.lineage(node.id)[0])
        on_the_same = sum(seed.get(task, 0) for task in own)
        return sum(own.values()) / on_the_same * fmean(seed.values()) if on_the_same else fmean(own.values() or [0])

    def _settle(self, subjects: Sequence[Node]) -> list[Node]:
        """Store the scores of the whole field, since each trial says something of a task, and so of everyone."""
        tree, spent = self._tree, self._context.budget.spent()
        ran = {node.id: self._ran(node) for node in (*subjects, *tree.moved()) if node.parent}
        with self._lock:
            field = [node for node in self._field(subjects) if tree.outcomes(node)]
            updated = self._rescored(field, {node.id for node in subjects})
            for node in subjects:
                updated[node.id] |= {"spent": spent}
            for node_id in ran.keys() & updated.keys():
                updated[node_id] |= {"ran": ran[node_id]}
            with tree.lock, self._run.db.transaction():
                for node_id, fields in updated.items():
                    tree.save(tree[node_id].model_copy(update=fields))
            self._note_best()
        for node in subjects:
            if node.score is None or tree[node.id].exact:
                self._context.log(self._news(tree[node.id]))
        return [tree[node.id] for node in subjects]

    def _rescored(self, field: Sequence[Node], subjects: Collection[str]) -> dict[str, dict[str, object]]:
        if not field:
            return {}
        race, updates = self._state(field), dict[str, dict[str, object]]()
        for row, node in enumerate(field):
            if node.score is not None or node.id in subjects:
                outcomes = self._tree.outcomes(node)
                is_exact = len(outcomes) == len(self._tasks)
                updates[node.id] = {
                    "score": fmean(outcomes.values()) if is_exact else float(race.standings.scores[row]),
                    "low": None if is_exact else float(race.standings.low[row]),
                    "high": None if is_exact else float(race.standings.high[row]),
                    "exact": is_exact,
                    "tasks": len(outcomes),
                    "tokens_per_task": self._tokens_per_task(node),
                }
        return updates

    def _note_best(self) -> None:
        self._context.best = max((node.score or 0 for node in self._tree.scored()), default=None)

    @staticmethod
    def _news(node: Node) -> str:
        what = f"adopted {', '.join(node.adopted)}" if node.origin == "adopted" else " ".join(node.reason.split())[:70]
        score = f"{node.score:.1%}" if node.exact else f"about {node.score:.0%}{node.interval}, by {node.tasks} tasks"
        return f"{node.id} scored {score}" + (f" (from {node.parent}: {what})" if node.parent else "")
