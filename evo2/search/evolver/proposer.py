"""The Proposer: from a prompt to a variant that applies and starts, or to a refusal."""

import dataclasses

from evo2.core.records import Decision, Node, Refusal, Step
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import Adopt, EditError
from evo2.search.evolver.aims import choose_cause, default_aims
from evo2.search.evolver.investigation.conversation import Investigation
from evo2.search.prompting.evolver_model import EvolverPrompt


def propose(
    context: SearchContext, iteration: int, base: Node, step: Step, decision: Decision | None
) -> Node | Refusal:
    """An iteration's first or second edit: Type A with no decision, and Type B to carry one out."""
    return _Proposal(context, iteration, base, step, decision).make()


class _Proposal:
    def __init__(
        self, context: SearchContext, iteration: int, base: Node, step: Step, decision: Decision | None
    ) -> None:
        self._context, self._iteration, self._base, self._decision = context, iteration, base, decision
        self._step = step
        self._adopt_only = context.config.edits == "adopt"
        self._draft = Draft.on(context, context.tree.harness(base))

    def make(self) -> Node | Refusal:
        context, node_id = self._context, f"{self._iteration}{self._step}"
        if node_id in context.tree:
            return context.tree[node_id]
        context.check_room()
        with Investigation(context, self._base.id) as investigation:
            return self._converse(investigation, node_id)

    def _converse(self, investigation: Investigation, node_id: str) -> Node | Refusal:
        context, cause = (
            self._context,
            "" if self._decision else choose_cause(self._context, self._iteration, self._base),
        )
        first_error, follow_up = None, ""
        for attempt in range(context.config.recoveries + 1):
            try:
                question = context.prompt_builder.proposer(self._iteration, self._base, self._decision, cause)
                question = dataclasses.replace(question, step=self._step)
                if self._adopt_only and len(question.choices) < 2:
                    self._take_only_choice(question)
                else:
                    self._draft.take(investigation.ask(question, attempt, self._draft.text, follow_up, self._draft))
                self._draft.aims = self._draft.aims or default_aims(context, self._base, cause, self._decision)
                return self._draft.admit(node_id, self._base, self._decision)
            except EditError as error:
                first_error = first_error or error
                last_error = error
                follow_up = self._prepare_recovery(error)
        assert first_error
        detail = str(first_error) + ("" if str(last_error) == str(first_error) else f"\nAfter recovery: {last_error}")
        reason = self._draft.reason(self._decision)
        return Refusal(step=self._step, fault=first_error.fault, detail=detail, reason=reason)

    def _take_only_choice(self, question: EvolverPrompt) -> None:
        if not question.choices:
            raise EditError("no_op", "no strategy that fits this harness is left to try")
        self._draft.apply(Adopt(question.choices[0].removeprefix("adopt ")))

    def _prepare_recovery(self, error: EditError) -> str:
        """Prefix continuation keeps what applied and asks for the rest. A fault of the whole edit starts it over."""
        draft = self._draft
        if self._adopt_only or error.fault in ("leak", "duplicate", "no_op"):
            draft = Draft(self._context, draft.before, draft.before, draft.text, recovery=draft.recovery)
        kept = draft.harness.digest != draft.before.digest
        self._draft = dataclasses.replace(draft, recovery=[*draft.recovery, "continuation" if kept else "retry"])
        file = draft.harness.files.get(error.path or "")
        values = {"error": str(error), "fault": error.fault, "kept": kept, "path": error.path}
        return self._context.prompts.render("recover", **values, text=file and file.text)
