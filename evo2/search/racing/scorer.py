"""Giving variants their search scores: by racing them, or on the tasks that a method names.

In a race, a new variant runs a few tasks, and further trials go where they may change the leader. This file runs and
stores the trials, race.py chooses them, rasch.py estimates scores from them, and standings.py joins those to the tree.
"""

import threading
from collections.abc import Iterable, Sequence

import numpy as np

from evo2.config.campaign import seeded_rng
from evo2.config.search import PoolConfig, SearchConfig
from evo2.core.errors import BudgetReached
from evo2.core.records import SEED, Node, Record
from evo2.evaluate.context import RunContext
from evo2.evaluate.outcome_table import OutcomeTable
from evo2.search.objective import Objective
from evo2.search.prompting.evidence import Evidence
from evo2.search.racing.race import Cell, Race
from evo2.search.racing.standings import Standings
from evo2.search.selection import leader
from evo2.search.tree import Tree

FIRST = 4
FEW_TASKS = 16
"""Unless `racing.first` is set, a new variant runs `FIRST` tasks, and it takes over `FEW_TASKS` tasks to race."""
NEWCOMER_SHARE = 0.75
"""The share of a variant's trials that may be spent when it is made. The rest wait for the closing race."""
NEW_TASKS = 1
"""With each variant the search takes in this many more tasks, or its edits would only fit the first few."""

NodeTask = tuple[str, str]
"""A variant's id and a task's."""


class RaceState(Record):
    """The progress of one race. A round is stored before it runs, so that a resume finishes it before planning."""

    rounds: int = 0
    trials: int = 0
    pending: list[NodeTask] = []
    done: bool = False


def first_tasks(config: SearchConfig) -> int:
    """Return how many tasks every raced variant runs."""
    return config.racing.first or FIRST


def is_racing(config: SearchConfig, tasks: int) -> bool:
    """Tell whether variants race, in a search of this many tasks."""
    return config.racing.enabled and tasks > _few_tasks(config)


def follows_leader(config: SearchConfig, tasks: int) -> bool:
    """Tell whether the search builds on its leader, and not on parents drawn from a pool as in the paper."""
    return config.method == "evo2" and config.pool == PoolConfig() and is_racing(config, tasks)


def racing_tasks(config: SearchConfig, tasks: int) -> int:
    """Return the most search tasks that a variant pays for, on average."""
    if not is_racing(config, tasks):
        return tasks
    return min(tasks, max(first_tasks(config), config.racing.trials or max(_few_tasks(config), tasks // 4)))


def _few_tasks(config: SearchConfig) -> int:
    return 2 * config.racing.first if config.racing.first else FEW_TASKS


class Scorer:
    """Runs a search's trials on the search tasks, and keeps the scores in the tree up to date. Threads may share it."""

    def __init__(
        self, context: RunContext, tree: Tree, evidence: Evidence, table: OutcomeTable | None, objective: Objective
    ) -> None:
        self._context, self._run, self._tree, self._evidence = context, context.run, tree, evidence
        self._objective, self._config, count = objective, context.campaign.search, len(evidence.tasks)
        # Among equals the first task is chosen, and a suite may be sorted by repository.
        self._tasks = seeded_rng(context.campaign, "race").sample(list(evidence.tasks), count)
        known = table.on(self._tasks).scores if table else np.zeros((0, count))
        self._standings = Standings(self._run, tree, self._tasks, known, objective)
        self._first, self._tasks_each = first_tasks(self._config), racing_tasks(self._config, count)
        self._is_racing = is_racing(self._config, count)
        races = self._run.records(RaceState, "race")
        self._raced = len(races)
        """How many variants have entered the race. Each one adds `_tasks_each` to the trials that may be spent."""
        self._spent = sum(state.trials for state in races + self._run.records(RaceState, "closing"))
        self._busy: set[NodeTask] = set()
        self._lock, self._finding_failure = threading.RLock(), threading.Lock()
        self._update_best()

    def score(self, node: Node) -> Node:
        """Race a variant, and return it with its score. One with no parent runs every task."""
        if (node := self._tree[node.id]).score is not None:
            return node
        if not (self._is_racing and node.parent):
            return self.run((node.id, task) for task in self._evidence.tasks)[0]
        try:
            self._race(f"race/{node.id}", node)
        except BudgetReached:
            if len(self._tree.outcomes(node)) >= self._first:
                self._update_scores([node])
            raise
        return self._update_scores([node])[0]

    def score_seed(self, *, whole: bool) -> None:
        """Run the seed harness on every task, or unless the search needs it `whole`, until it has a few failures."""
        seed = self._tree[SEED]
        if whole or not follows_leader(self._config, len(self._tasks)):
            if seed.score is None or not seed.exact:
                self.run((SEED, task) for task in self._evidence.tasks)
        elif seed.score is None:
            count = 2 * self._first
            self._run_trials([(SEED, task) for task in self._tasks[:count]])
            while count < len(self._tasks) and self._failures(seed, self._tasks[:count]) < self._first / 2:
                count *= 2
                self._run_trials([(SEED, task) for task in self._tasks[:count]])
            self._update_scores([seed])

    def run(self, pairs: Iterable[NodeTask]) -> list[Node]:
        """Run exactly these trials. Returns the variants that they name, with their new scores."""
        self._run_trials(pairs := list(pairs))
        return self._update_scores([self._tree[node_id] for node_id in dict.fromkeys(node_id for node_id, _ in pairs)])

    def add_trials(self, node: Node, tasks: Sequence[str]) -> None:
        """Run a scored variant on more tasks. It keeps its place on the curve of score against spending."""
        if pairs := [(node.id, task) for task in tasks if task not in self._tree.outcomes(node)]:
            self._run_trials(pairs)
            self._update_scores([])

    def find_failure(self, node: Node) -> None:
        """Run a parent that has passed every task so far, until it fails one. Its ancestors' failures go first.

        Otherwise the next edit would aim at failures that earlier edits have probably fixed.
        """
        if not follows_leader(self._config, len(self._tasks)):
            return
        with self._finding_failure:
            known = self._tree.known_outcomes(node)
            order = sorted(self._tasks, key=lambda task: known.get(task, 0.5))
            while min((own := self._tree.outcomes(node)).values(), default=1) == 1 and len(own) < len(order):
                self.add_trials(node, [task for task in order if task not in own][: self._first])

    def close_race(self) -> None:
        """Spend the trials that are left on the closest contenders. If racing was switched off, finish everyone."""
        try:
            if self._is_racing and self._raced:
                self._race(f"closing/{self._raced}/{self._tasks_each}/{self._config.racing.risk}", None)
            elif self._raced:
                self.run((node.id, task) for node in self._tree.scored() if not node.exact for task in self._tasks)
        finally:
            # With nothing new the scores must stay as they are, since a resumed selection starts from them.
            if self._tree.outdated() or self._is_in_race != (self._tree[SEED].expected is not None):
                self._update_scores([])

    @property
    def _is_in_race(self) -> bool:
        return self._is_racing and self._raced > 0

    def _failures(self, node: Node, tasks: Sequence[str]) -> int:
        return sum(self._tree.outcomes(node)[task] < 1 for task in tasks)

    def _race(self, key: str, newcomer: Node | None) -> None:
        """Run rounds until no trial is worth its tokens. With no `newcomer`, this is the closing race."""
        state = self._run.record(RaceState, key)
        while not (state and state.done):
            if state:
                self._run_trials(state.pending)
            with self._lock:
                self._raced += bool(newcomer and not state)
                state, nodes = state or RaceState(), self._standings.contenders([newcomer] if newcomer else [])
                cells, paid = self._next_round(nodes, newcomer, is_first=not state.rounds)
                pairs = [(nodes[row].id, self._tasks[column]) for row, column in cells]
                state = RaceState(rounds=state.rounds + 1, trials=state.trials + paid, pending=pairs, done=not pairs)
                self._run.save_record(key, state)
                self._spent += paid
                self._busy.update(pairs)

    def _next_round(self, nodes: Sequence[Node], newcomer: Node | None, *, is_first: bool) -> tuple[list[Cell], int]:
        """Return the next trials, and how many of them count against `racing.trials`."""
        config, race = self._config.racing, self._standings.race(nodes)
        rows = {node.id: row for row, node in enumerate(nodes)}
        busy = [(rows[node], self._tasks.index(task)) for node, task in self._busy if node in rows]
        if newcomer and is_first:
            cells = race.first_trials(rows[newcomer.id], self._first)
            return cells + self._new_tasks(race, rows[str(newcomer.parent)], busy), len(cells)
        if newcomer and (cells := [cell for cell in race.free_trials(rows[newcomer.id]) if cell not in busy]):
            # Each round is as large as all before it, in case the edit makes new calls on a few tasks after all.
            return cells[: len(self._tree.outcomes(newcomer))], 0
        left = int((NEWCOMER_SHARE if newcomer else 1) * self._tasks_each * self._raced) - self._spent
        count = min(left, max(config.round, self._context.campaign.sandbox.workers // 2))
        cells = race.next_trials(count, busy, self._bar(race) if newcomer else 0) if race.risk > config.risk else []
        return cells, len(cells)

    def _new_tasks(self, race: Race, parent: int, busy: Sequence[Cell]) -> list[Cell]:
        """Return a parent's trials on tasks that no contender has run, if the search is due to take in more."""
        new = np.setdiff1d(np.flatnonzero(np.isnan(race.scores).all(axis=0)), [task for _, task in busy]).astype(int)
        is_due = len(self._tasks) - len(new) + self._first <= 2 * self._first + NEW_TASKS * self._raced
        best_first = new[np.argsort(-race.model.noise[parent, new], kind="stable")]
        return [(parent, task) for task in best_first[: self._first * is_due].tolist()]

    def _bar(self, race: Race) -> float:
        """Return the gain per token that a trial must promise: what one more edit would gain with those tokens.

        That holds while tokens are what limits the search. If the iterations will end first, the bar is lower.
        """
        spent, caps = self._context.budget.spent(), self._context.campaign.budget
        rooms = [(caps.tokens - spent.tokens) / max(1, spent.tokens)] if caps.tokens else []
        rooms += [(caps.usd - spent.usd) / spent.usd] if caps.usd and spent.usd else []
        left = max(1, self._config.iterations - len(self._run.iterations()))
        each = min([self._tasks_each, *(room * spent.tokens / left / race.costs.mean() for room in rooms)])
        return self._first / max(self._first, each) * race.new_edit_rate(spent.evolver_tokens / self._raced)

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

    def _new_code_ran(self, node: Node) -> str:
        """Tell whether a variant's new code ran. It is `no` only once the variant has run every task."""
        if node.ran == "yes":
            return node.ran
        found = self._evidence.coverage(self._tree[str(node.parent)], node).ran
        return "unknown" if found == "no" and len(self._tree.outcomes(node)) < len(self._tasks) else found

    def _update_scores(self, subjects: Sequence[Node]) -> list[Node]:
        """Store new scores for all contenders. Each trial tells how hard a task is, and so moves every estimate."""
        tree, spent = self._tree, self._context.budget.spent()
        ran = {node.id: self._new_code_ran(node) for node in (*subjects, *tree.outdated()) if node.parent}
        with self._lock:
            named = {node.id for node in subjects}
            nodes = [node for node in self._standings.contenders(subjects) if tree.outcomes(node)]
            fields = self._standings.fields(nodes, self._is_in_race) if nodes else {}
            updated: dict[str, dict[str, object]] = {node.id: {"expected": None} for node in tree.scored()}
            updated |= {name: each for name, each in fields.items() if name in updated or name in named}
            for node in subjects:
                updated[node.id] |= {"spent": spent}
            for node_id in ran.keys() & updated.keys():
                updated[node_id] |= {"ran": ran[node_id]}
            with tree.lock, self._run.db.transaction():
                for node_id, values in updated.items():
                    if any(getattr(tree[node_id], name) != value for name, value in values.items()):
                        tree.save(tree[node_id].model_copy(update=values))
            self._update_best()
        for node in subjects:
            if node.score is None or tree[node.id].exact:
                self._context.log(self._score_message(tree[node.id]))
        return [tree[node.id] for node in subjects]

    def _update_best(self) -> None:
        self._context.best = leader(scored, self._objective).score if (scored := self._tree.scored()) else None

    @staticmethod
    def _score_message(node: Node) -> str:
        what = f"adopted {', '.join(node.adopted)}" if node.origin == "adopted" else " ".join(node.reason.split())[:70]
        score = f"{node.score:.1%}" if node.exact else f"about {node.score:.0%}{node.interval}, by {node.tasks} tasks"
        return f"{node.id} scored {score}" + (f" (from {node.parent}: {what})" if node.parent else "")
