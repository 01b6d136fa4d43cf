"""What each role is asked. Searching, training and exporting all ask the same way."""

import json
from collections.abc import Sequence

from evo2.config.campaign import Campaign, seeded_rng
from evo2.core.episode import Task
from evo2.core.records import Decision, Node
from evo2.search.prompting.evidence import Evidence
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
        task: Task = next(iter(evidence.tasks.values()))
        self.facts: dict[str, object] = {
            "service": None,
            "executor": campaign.executor,
            "limits": campaign.sandbox.model_copy(update=task.limits),
            "embedder": campaign.embedder,
            "protocol": protocol,
            "task": task,
            "edits": campaign.search.edits,
            "crossover": campaign.search.crossover,
            "token_price": campaign.search.token_price,
        }

    def proposer(self, number: int, base: Node, decision: Decision | None = None, aim: str = "") -> EvolverPrompt:
        """Type A with no decision, or Type B to carry one out. `number` varies the examples, and `aim` is a cause."""
        library, donor = self._library, None
        evaluation = self._evidence.evaluation(
            base, seeded_rng(self._campaign, "examples", number, "b" if decision else "a"), aim
        )
        if decision and decision.donor and (strategy := library.find(decision.donor)):
            donor = library.offer(base, strategy)
        offers = [donor] if donor else self._offers(base, evaluation.failure_texts)
        values = {
            **self.facts,
            "node": base,
            "evaluation": evaluation,
            "attempts": self._evidence.attempts(base),
            "offers": offers,
            "aim": aim,
            "decision": decision,
            "donor": donor,
            "show_patch": self._config.show_donor_patch,
        }
        focus = decision.directive if decision else " ".join(evaluation.failure_texts)
        name = "adopt" if self._adopt_only else "proposer_b" if decision else "proposer_a"
        return EvolverPrompt(
            number,
            "b" if decision else "a",
            base.id,
            lambda tokens: self._prompts.fit(name, tokens, self._tree.harness(base), focus, values),
            [f"adopt {offer.name}" for offer in offers if offer.adoptable] if self._adopt_only else (),
        )

    def reflector(self, number: int, node: Node, *, donors: bool = True, including: str | None = None) -> EvolverPrompt:
        """`including` names a donor that must be on offer."""
        parent = self._tree[str(node.parent)]
        evaluation = self._evidence.evaluation(node, seeded_rng(self._campaign, "examples", number, "reflect"))
        on_offer = self._offers(node, evaluation.failure_texts) if donors else []
        offers = on_offer if self._config.crossover else []
        if including not in [offer.name for offer in offers] and (strategy := self._library.find(including or "")):
            offers = [*offers[: self._config.offered - 1], self._library.offer(node, strategy)]
        diff = self._tree.diff(parent, node)
        values = {
            **self.facts,
            "node": node,
            "parent": parent,
            "diff": diff,
            "evaluation": evaluation,
            "comparison": self._evidence.comparison(parent, node),
            "attempts": [attempt for attempt in self._evidence.attempts(node) if attempt.made != node.id],
            "offers": (offers := [offer for offer in offers if offer.name != node.id]),
        }
        can_revise = bool(offers if self._config.crossover else on_offer)
        return EvolverPrompt(
            number,
            "reflect",
            node.id,
            lambda tokens: self._prompts.fit("reflector", tokens, self._tree.harness(node), diff, values),
            _choices(offers, can_revise=can_revise) if self._adopt_only else (),
            donors=[offer.name for offer in offers],
        )

    def diagnosis(self, number: int, node: Node, problem: str, cases: Sequence[tuple[Node, str]]) -> EvolverPrompt:
        evidence, harness = self._evidence, self._tree.harness(node)
        values = {
            **self.facts,
            "node": node,
            "evaluation": evidence.evaluation(node, seeded_rng(self._campaign, "examples", number, "reflect")),
            "problem": problem,
            "cases": [
                evidence.case(
                    owner, task, "Failed" if owner.id == node.id else f"Failed by another harness, {owner.id}"
                )
                for owner, task in cases
            ],
        }
        return EvolverPrompt(
            number, "reflect", node.id, lambda room: self._prompts.fit("diagnose", room, harness, "", values)
        )

    def _offers(self, node: Node, failures: Sequence[str]) -> list[Offer]:
        return self._library.offers(node, failures, self._config.offered, adoptable_only=self._adopt_only)


def _choices(offers: list[Offer], *, can_revise: bool) -> list[str]:
    decisions = [{"action": "keep"}]
    decisions += [{"action": "revise", "directive": "Adopt a strategy for the failures that remain."}] * can_revise
    decisions += [{"action": "crossover", "donor": each.name, "directive": f"Adopt {each.name}."} for each in offers]
    return [json.dumps(decision) for decision in decisions]
