"""The Proposer: from a prompt to a variant that applies and starts, or to a refusal."""

import dataclasses
from dataclasses import dataclass, field

from evo2.core.harness import Harness
from evo2.core.records import Decision, Exchange, Node, Refusal, Step
from evo2.core.text import clip
from evo2.search.context import Context
from evo2.search.edits.actions import Action, Adopt, EditError
from evo2.search.edits.apply import apply_action
from evo2.search.edits.extract import extract_edits
from evo2.search.edits.parse import parse_edits
from evo2.search.evolver import Question

START_TASKS = 2


@dataclass
class Draft:
    """The edits that have applied so far. They become a variant together or not at all."""

    harness: Harness
    text: str = ""
    reasons: list[str] = field(default_factory=list)
    adopted: list[str] = field(default_factory=list)
    written: bool = False
    recovery: list[str] = field(default_factory=list)


def propose(context: Context, iteration: int, base: Node, decision: Decision | None = None) -> Node | Refusal:
    """Type A with no decision; Type B to carry one out."""
    return _Proposal(context, iteration, base, decision).make()


class _Proposal:
    def __init__(self, context: Context, iteration: int, base: Node, decision: Decision | None) -> None:
        self._context, self._iteration, self._base, self._decision = context, iteration, base, decision
        self._step: Step = "b" if decision else "a"
        self._adopt_only = context.config.edits == "adopt"
        self._harness = context.tree.harness(base)
        self._draft = Draft(self._harness)
        self._evaluation = context.evidence.evaluation(base, context.rng("examples", iteration, self._step))

    def make(self) -> Node | Refusal:
        context, node_id = self._context, f"{self._iteration}{self._step}"
        if node_id in context.tree:
            return context.tree[node_id]
        first_error, follow_up = None, ""
        for attempt in range(context.config.recoveries + 1):
            try:
                question = self._question()
                if self._adopt_only and len(question.choices) < 2:
                    self._take_only_choice(question)
                else:
                    self._take(context.evolver.ask(question, attempt, self._draft.text, follow_up))
                return self._admit(node_id)
            except EditError as error:
                first_error = first_error or error
                last_error = error
                follow_up = self._prepare_recovery(error)
        assert first_error
        detail = str(first_error) + ("" if str(last_error) == str(first_error) else f"\nAfter recovery: {last_error}")
        return Refusal(step=self._step, fault=first_error.fault, detail=detail, reason=self._reason())

    def _question(self) -> Question:
        context, base, decision = self._context, self._base, self._decision
        library, donor = context.library, None
        if decision and decision.donor and (strategy := library.find(decision.donor)):
            donor = library.offer(base, strategy)
        failures, offered = self._evaluation.failure_texts, context.config.offered
        offers = [donor] if donor else library.offers(base, failures, offered, adoptable_only=self._adopt_only)
        values = {
            **context.facts(),
            "node": base,
            "evaluation": self._evaluation,
            "attempts": context.evidence.attempts(base),
            "offers": offers,
            "decision": decision,
            "donor": donor,
            "show_patch": context.config.show_donor_patch,
        }
        focus = decision.directive if decision else " ".join(self._evaluation.failure_texts)
        name = "adopt" if self._adopt_only else f"proposer_{self._step}"
        return Question(
            self._iteration,
            self._step,
            base.id,
            lambda tokens: context.prompts.fit(name, tokens, self._harness, focus, values),
            [f"adopt {offer.name}" for offer in offers if offer.adoptable] if self._adopt_only else (),
        )

    def _take_only_choice(self, question: Question) -> None:
        if not question.choices:
            raise EditError("no_op", "no strategy that fits this harness is left to try")
        self._apply(Adopt(question.choices[0].removeprefix("adopt ")))

    def _take(self, exchange: Exchange) -> None:
        """Apply a reply's actions in order. If one fails, those before it stay in the draft."""
        draft, before = self._draft, self._draft.text
        parsed = parse_edits(exchange.text, draft.harness.files)
        actions = parsed.actions
        # Cut-off reasoning holds drafts that the model never stood by.
        if not actions and not exchange.truncated:
            actions = extract_edits(parsed, exchange.reasoning, draft.harness.files)
            draft.recovery += ["extraction"] if actions else []
        draft.reasons = draft.reasons or ([parsed.reason] if parsed.reason else [])
        if not actions:
            draft.text = f"{before}\n{exchange.text}".strip()
        try:
            for action in actions:
                self._apply(action)
                draft.text = f"{before}\n{exchange.text[: action.end] if parsed.actions else exchange.text}".strip()
        except EditError as error:
            if not (exchange.truncated and error.fault == "malformed"):
                raise
        if exchange.truncated:
            raise EditError("truncated", "the reply was cut off at the length limit")
        if not actions:
            raise EditError("malformed", "the reply holds no edit")

    def _apply(self, action: Action) -> None:
        edits, draft = self._context.config.edits, self._draft
        if edits == ("write" if isinstance(action, Adopt) else "adopt"):
            raise EditError("forbidden", "`adopt` is switched off" if edits == "write" else "only `adopt` is allowed")
        draft.harness = apply_action(draft.harness, action, self._context.library.adopt)
        if isinstance(action, Adopt):
            draft.adopted.append(action.name)
        else:
            draft.written = True

    def _admit(self, node_id: str) -> Node:
        context, draft = self._context, self._draft
        self._check_new()
        if leak := context.guard.find(self._harness.files, draft.harness.files):
            raise EditError("leak", leak)
        starts = context.session.evaluator.dry_runs(draft.harness, context.split.search[:START_TASKS])
        if not any(start.started for start in starts) and starts[0].trial:
            said = clip(starts[0].output.strip(), 1500)
            raise EditError("unstartable", f"the edited harness does not start: {starts[0].trial.note}\n{said}")
        with context.tree.lock:
            self._check_new()
            return context.tree.add(
                node_id,
                self._base,
                draft.harness,
                reason=self._reason(),
                donor=self._decision and self._decision.donor,
                origin="written" if draft.written else "adopted",
                adopted=draft.adopted,
                recovery=list(dict.fromkeys(draft.recovery)),
            )

    def _check_new(self) -> None:
        if self._draft.harness.digest == self._harness.digest:
            raise EditError("no_op", "the edit changes nothing")
        if twin := self._context.tree.holder_of(self._draft.harness):
            raise EditError("duplicate", f"the edit gives the same harness as {twin.id}, which has been tried")

    def _prepare_recovery(self, error: EditError) -> str:
        """Prefix continuation keeps what applied and asks for the rest. A fault of the whole edit starts it over."""
        draft = self._draft
        if self._adopt_only or error.fault in ("leak", "duplicate", "no_op"):
            self._draft = draft = Draft(self._harness, draft.text, recovery=draft.recovery)
        kept = draft.harness.digest != self._harness.digest
        self._draft = dataclasses.replace(draft, recovery=[*draft.recovery, "continuation" if kept else "retry"])
        file = draft.harness.files.get(error.path or "")
        values = {"error": str(error), "fault": error.fault, "kept": kept, "path": error.path}
        return self._context.prompts.render("recover", **values, text=file and file.text)

    def _reason(self) -> str:
        strategies = filter(None, map(self._context.library.find, self._draft.adopted))
        fallback = [strategy.about.description for strategy in strategies]
        fallback = fallback or ([self._decision.directive] if self._decision else [])
        return clip("\n".join(self._draft.reasons or fallback), 4000)
