"""An open run with the parts that a search adds to it."""

import random
from typing import Any

from evo2.config.campaign import seeded_rng
from evo2.core.errors import BudgetReached
from evo2.core.records import SEED
from evo2.evaluate.context import RunContext
from evo2.evaluate.hidden_paths import open_confined
from evo2.search.edits.leaks import LeakGuard
from evo2.search.evolver_agent import EvolverAgent
from evo2.search.inputs import SearchInputs, as_shown, check_source_is_shareable, note_seen, without_unfit
from evo2.search.prompting.evidence import Evidence
from evo2.search.prompting.evidence_files import EvidenceFiles
from evo2.search.prompting.evolver_model import EvolverModel
from evo2.search.prompting.prompt_builder import PromptBuilder
from evo2.search.racing.scorer import Scorer
from evo2.search.selection import standing
from evo2.search.strategies.library import StrategyLibrary
from evo2.search.tree import Tree
from evo2.store.state import SplitIds


class SearchContext(RunContext):
    """Adds the tree, the evolver's model and prompts, and the scorer. Get one from `open`, with `SearchInputs`."""

    inputs: SearchInputs

    def __init__(self, inputs: SearchInputs, *resources: Any) -> None:
        super().__init__(inputs, *resources)
        campaign, run = self.campaign, self.run
        check_source_is_shareable(inputs)  # a run that is resumed may hold more files
        self.config, self.prompts = campaign.search, inputs.prompts
        self.split, skipping = without_unfit(inputs, run)
        carried = {task for strategy in inputs.strategies for task in strategy.about.tasks}
        note_seen(run, [*carried, *(inputs.adapter.tasks if inputs.adapter else []), *inputs.split.ids()["search"]])
        run.state.split, run.state.shown_tasks = SplitIds(**self.split.ids()), list(map(as_shown, self.split.search))
        run.state.library = {strategy.name: strategy.about.description for strategy in inputs.strategies}
        for warning in inputs.warnings + skipping:
            self.warn(warning)

        self.tree = tree = Tree(run)
        self.objective = inputs.objective.relative_to(lambda: standing(tree[SEED]))
        self.library = StrategyLibrary(inputs.strategies, tree, run, grows=self.config.shares_edits)
        self.evidence = evidence = Evidence(run, tree, self.split.search)
        self.evidence_files = EvidenceFiles(run, tree, evidence)
        self.prompt_builder = PromptBuilder(campaign, self.prompts, tree, evidence, self.library, inputs.suite.protocol)
        model = open_confined(inputs, campaign.evolver_model, campaign.evolver_section, run.folder)
        self.stack.callback(model.close)
        self.evolver_model = EvolverModel(self, campaign.evolver_model, model)
        self.stack.callback(self.evolver_model.unload)
        self.evolver_agent = EvolverAgent.open(self, model)
        self.guard = LeakGuard(inputs.suite.tasks)
        self.scorer = Scorer(self, tree, evidence, inputs.table, self.objective)
        self.allows_repeats = False
        """Whether an edit may give a variant that is in the tree already."""

    def rng(self, *purpose: object) -> random.Random:
        return seeded_rng(self.campaign, *purpose)

    def check_variant_limit(self) -> None:
        """Raise BudgetReached if `search.variants` allows no more."""
        if self.config.variants and len(self.tree.nodes()) > self.config.variants:
            raise BudgetReached("search.variants")
