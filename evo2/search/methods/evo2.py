"""The default method, Evo²: propose, score, reflect, and propose and score once more."""

import threading

from evo2.core.records import Decision, Node
from evo2.search.methods.base import Method
from evo2.search.methods.parent_pool import draw_parent
from evo2.search.racing.scorer import follows_leader

DONOR_GAIN = 0.01
"""A variant on another branch is crossed with the leader if it is expected to beat its own parent by this much."""
CROSSOVER = "Bring in the edit of {donor}, which passes {tasks} where this harness fails. Keep what this harness does."


class Evo2(Method):
    """A search that races builds on its leader. Otherwise it draws parents from a pool, and reflects on every edit."""

    _choosing_donor = threading.Lock()

    def parent(self, number: int) -> Node:
        if follows_leader(self.campaign.search, len(self.tasks)):
            return self.leader()
        return draw_parent(self.levels(), self.campaign.search.pool, self.value, self.rng("parent", number))

    def iterate(self, number: int, parent: Node) -> None:
        config = self.campaign.search
        from_leader = follows_leader(config, len(self.tasks))
        crossover = self._crossover(number, parent) if from_leader and config.crossover else None
        first = self.score(self.propose(number, parent, crossover or ""))
        # The choice is stored, since by a resume the scores may have moved.
        is_wanted = not from_leader or self.remember(f"revisit/{number}", lambda: self._is_promising(number, first))
        if config.reflector and is_wanted and (decision := self.reflect(number, first)).action != "keep":
            self.score(self.propose(number, first, decision))

    def _is_promising(self, number: int, node: Node) -> bool:
        """Tell whether to build on an edit: it beat its parent, or its code crashed or never ran, and can be fixed."""
        parent = self.variant(str(node.parent))

        def crashes(each: Node) -> set[str]:
            return {trial.task for trial, _ in self.trials(each) if trial.outcome == "crashed"}

        if node.ran != "yes" or self.leader([parent, node]).id == node.id:
            return True
        is_decided = any(each.number == number and each.decision for each in self.iterations())
        return is_decided or bool((crashed := crashes(node)) and crashed - crashes(parent))

    def _crossover(self, number: int, parent: Node) -> Decision | None:
        """Return a directive to bring in an edit that helped on another branch, if one has not been tried yet."""
        with self._choosing_donor:
            chosen = self.remember(f"crossover/{number}", lambda: self._claim_donor(number, parent))
        return Decision.model_validate(chosen) if chosen else None

    def _claim_donor(self, number: int, parent: Node) -> dict[str, str] | None:
        ancestors = [parent]
        while above := ancestors[-1].parent:
            ancestors.append(self.variant(above))
        known = {task: score for each in reversed(ancestors) for task, score in self.outcomes(each).items()}
        line = {name for each in ancestors for name in (each.id, each.donor)}

        def gain(node: Node) -> float:
            before = self.variant(str(node.parent)).expected
            return 0 if node.expected is None or before is None else node.expected - before

        others = [node for node in self.variants() if node.parent and node.id not in line and not node.donor]
        for node in sorted((node for node in others if gain(node) >= DONOR_GAIN), key=gain, reverse=True):
            ahead = [task for task, score in self.outcomes(node).items() if score > known.get(task, 1)]
            if ahead and self.remember(f"donor/{node.id}", lambda: number) == number:
                directive = CROSSOVER.format(donor=node.id, tasks=", ".join(ahead[:5]))
                return {"action": "crossover", "directive": directive, "donor": node.id}
        return None


class RandomLibrary(Evo2):
    """A baseline with no evolver: the same parents and racing, and a library strategy drawn at random."""

    def iterate(self, number: int, parent: Node) -> None:
        names = self.strategies(parent)
        self.score(self.adopt(number, parent, self.rng("strategy", number).sample(names, len(names))))
