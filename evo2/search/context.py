"""The parts of one search, put together."""

import random
from collections.abc import Sequence

from evo2.core.errors import BudgetReached
from evo2.evaluate.context import RunContext
from evo2.evaluate.outcome_table import OutcomeTable
from evo2.models.base import ModelProvider
from evo2.search.edits.leaks import LeakGuard
from evo2.search.evolver.evidence import Evidence
from evo2.search.evolver.investigation.evidence_files import EvidenceFiles
from evo2.search.evolver.model import EvolverModel
from evo2.search.evolver.prompt_builder import PromptBuilder, seeded_rng
from evo2.search.evolver.templates import PromptTemplates
from evo2.search.racing.scorer import Scorer
from evo2.search.strategies.library import StrategyLibrary
from evo2.search.strategies.strategy import Strategy
from evo2.search.tree import Tree
from evo2.suites.split import Split


class SearchContext:
    def __init__(
        self,
        session: RunContext,
        split: Split,
        strategies: Sequence[Strategy],
        prompts: PromptTemplates,
        evolver: ModelProvider,
        table: OutcomeTable | None,
    ) -> None:
        self.session, self.split, self.prompts = session, split, prompts
        self.run, self.config = session.run, session.campaign.search
        self.tree = Tree(session.run)
        self.library = StrategyLibrary(strategies, self.tree, session.run, grows=self.config.shares_edits)
        self.evidence = Evidence(session.run, self.tree, split.search)
        self.evidence_files = EvidenceFiles(session.run, self.tree, self.evidence)
        protocol = session.inputs.suite.protocol
        self.prompt_builder = PromptBuilder(session.campaign, prompts, self.tree, self.evidence, self.library, protocol)
        self.evolver = EvolverModel(session, session.campaign.evolver_model, evolver)
        self.guard = LeakGuard(session.inputs.suite.tasks)
        self.scorer = Scorer(session, self.tree, self.evidence, table)
        self.allows_repeats = False
        """Whether an edit may give a variant that is in the tree already."""

    def rng(self, *purpose: object) -> random.Random:
        return seeded_rng(self.session.campaign, *purpose)

    def check_room(self) -> None:
        """For one more variant."""
        if self.config.variants and len(self.tree.nodes()) > self.config.variants:
            raise BudgetReached("search.variants")
