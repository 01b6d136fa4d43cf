"""What a search method works with."""

import random
from collections.abc import Sequence
from statistics import fmean

from evo2.core.records import Node
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.session import Session
from evo2.models.model import Model
from evo2.search.briefing import Briefing, seeded
from evo2.search.evidence import Evidence
from evo2.search.evolver import Evolver
from evo2.search.leaks import LeakGuard
from evo2.search.library import Library
from evo2.search.prompting import Prompts
from evo2.search.strategy import Strategy
from evo2.search.tree import Tree
from evo2.suites.split import Split


class Context:
    def __init__(
        self, session: Session, split: Split, strategies: Sequence[Strategy], prompts: Prompts, evolver: Model
    ) -> None:
        self.session, self.split, self.prompts = session, split, prompts
        self.run, self.config = session.run, session.campaign.search
        self.tree = Tree(session.run)
        self.library = Library(strategies, self.tree, session.run)
        self.evidence = Evidence(session.run, self.tree, split.search)
        protocol = session.inputs.suite.protocol
        self.briefing = Briefing(session.campaign, prompts, self.tree, self.evidence, self.library, protocol)
        self.evolver = Evolver(session, session.campaign.evolver_model, evolver)
        self.guard = LeakGuard(session.inputs.suite.tasks)
        session.best = max((node.score or 0 for node in self.tree.scored()), default=None)

    def rng(self, *purpose: object) -> random.Random:
        return seeded(self.session.campaign, *purpose)

    def score(self, node: Node) -> Node:
        """The node with its score on the search tasks."""
        if node.score is not None:
            return node
        trials = self.session.evaluator.score(self.tree.harness(node), self.split.search)
        score = fmean(task_scores(trials).values())
        fields = {"score": score, "tokens_per_task": fmean(trial.tokens for trial in trials)}
        ran = self.evidence.comparison(self.tree[node.parent], node).mechanism.ran if node.parent else node.ran
        node = self.tree.save(node.model_copy(update={**fields, "ran": ran, "spent": self.session.budget.spent()}))
        self.session.best = max(each.score or 0 for each in self.tree.scored())
        what = f"adopted {', '.join(node.adopted)}" if node.origin == "adopted" else " ".join(node.reason.split())[:70]
        self.session.tell(f"{node.id} scored {score:.1%}" + (f" (from {node.parent}: {what})" if node.parent else ""))
        return node
