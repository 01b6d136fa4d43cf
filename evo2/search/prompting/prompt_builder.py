"""What each role is asked. Searching, training and exporting all ask the same way."""

import json
from collections.abc import Callable, Sequence

from evo2.config.campaign import Campaign, seeded_rng
from evo2.core.records import Decision, Node, Step
from evo2.core.text import Json
from evo2.search.prompting.evidence import Evaluation, Evidence
from evo2.search.prompting.evolver_model import EvolverPrompt
from evo2.search.prompting.templates import PromptTemplates
from evo2.search.strategies.library import Offer, StrategyLibrary
from evo2.search.tree import Tree


class PromptBuilder:
    def __init__(
        self,
        campaign: Campaign,
        prompts: PromptTemplates,
        tree: Tree,
        evidence: Evidence,
        library: StrategyLibrary,
        protocol: str,
    ) -> None:
        self._campaign, self._prompts, self._tree = campaign, prompts, tree
        self._evidence, self._library, self._config = evidence, library, campaign.search
        self._adopt_only = campaign.search.edits == "adopt"
        task = next(iter(evidence.tasks.values()))
        self.facts: dict[str, object] = {
            "service": None,
            "executor": campaign.executor,
            "limits": campaign.sandbox.model_copy(update=task.limits),
            "embedder": campaign.embedder,
            "protocol": protocol,
            "task": task,
            "edits": campaign.search.edits,
            "crossover": campaign.search.crossover,
            "token_price": 0 if campaign.search.cost_margin else campaign.search.token_price,
            "margin": campaign.search.cost_margin,
            "goal": campaign.search.goal.strip(),
        }

    def proposer(self, number: int, base: Node, decision: Decision | None = None, cause: str = "") -> EvolverPrompt:
        """Build the Proposer's prompt, with a `decision` to carry out, a `cause` of failure to aim at, or neither."""
        step: Step = "b" if decision else "a"
        evaluation = self._evaluation(base, number, step, cause)
        strategy = self._library.find(decision.donor) if decision and decision.donor else None
        donor = self._library.offer(base, strategy) if strategy else None
        offers = [donor] if donor else self._offers(base, evaluation.failure_texts)
        values = {
            "evaluation": evaluation,
            "attempts": self._evidence.past_edits(base),
            "offers": offers,
            "aim": cause,
            "decision": decision,
            "donor": donor,
            "show_patch": self._config.show_donor_patch,
        }
        focus = decision.directive if decision else " ".join(evaluation.failure_texts)
        name = "adopt" if self._adopt_only else "proposer_b" if decision else "proposer_a"
        choices = [f"adopt {offer.name}" for offer in offers if offer.adoptable] if self._adopt_only else []
        return EvolverPrompt(number, step, base.id, self._renderer(name, base, focus, values), choices)

    def reflector(self, number: int, node: Node, *, donors: bool = True, including: str | None = None) -> EvolverPrompt:
        """Build the Reflector's prompt. `including` names a donor that must be on offer."""
        parent = self._tree[str(node.parent)]
        evaluation = self._evaluation(node, number, "reflect")
        on_offer = self._offers(node, evaluation.failure_texts) if donors else []
        offers = on_offer if self._config.crossover else []
        if including not in [offer.name for offer in offers] and (strategy := self._library.find(including or "")):
            offers = [*offers[: self._config.offered - 1], self._library.offer(node, strategy)]
        diff = self._tree.diff(parent, node)
        values = {
            "parent": parent,
            "diff": diff,
            "evaluation": evaluation,
            "comparison": self._evidence.comparison(parent, node),
            "attempts": [attempt for attempt in self._evidence.past_edits(node) if attempt.made != node.id],
            "offers": (offers := [offer for offer in offers if offer.name != node.id]),
        }
        choices = _choices(offers, can_revise=bool(offers if self._config.crossover else on_offer))
        render, names = self._renderer("reflector", node, diff, values), [offer.name for offer in offers]
        return EvolverPrompt(number, "reflect", node.id, render, choices if self._adopt_only else (), names)

    def diagnosis(self, number: int, node: Node, problem: str, cases: Sequence[tuple[Node, str]]) -> EvolverPrompt:
        examples = [
            self._evidence.case(each, task, "Failed" if each.id == node.id else f"Failed by another harness, {each.id}")
            for each, task in cases
        ]
        values = {"evaluation": self._evaluation(node, number, "reflect"), "problem": problem, "cases": examples}
        return EvolverPrompt(number, "reflect", node.id, self._renderer("diagnose", node, "", values))

    def _evaluation(self, node: Node, number: int, step: str, aim: str = "") -> Evaluation:
        return self._evidence.evaluation(node, seeded_rng(self._campaign, "examples", number, step), aim)

    def _renderer(self, template: str, node: Node, focus: str, own: Json) -> Callable[[int], str]:
        values = {**self.facts, "node": node, **own}
        return lambda tokens: self._prompts.fit(template, tokens, self._tree.harness(node), focus, values)

    def _offers(self, node: Node, failures: Sequence[str]) -> list[Offer]:
        return self._library.offers(node, failures, self._config.offered, adoptable_only=self._adopt_only)


def _choices(offers: list[Offer], *, can_revise: bool) -> list[str]:
    decisions = [{"action": "keep"}]
    decisions += [{"action": "revise", "directive": "Adopt a strategy for the failures that remain."}] * can_revise
    decisions += [{"action": "crossover", "donor": each.name, "directive": f"Adopt {each.name}."} for each in offers]
    return [json.dumps(decision) for decision in decisions]
