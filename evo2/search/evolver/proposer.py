"""The Proposer: from a prompt to a variant that applies and starts, or to a refusal."""

import dataclasses
from contextlib import closing

from evo2.core.records import Decision, Node, Refusal
from evo2.search.component import Refused, edit_step
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import Adopt, EditError
from evo2.search.evolver.investigation.agent import open_investigation
from evo2.search.evolver.investigation.conversation import Investigation


class Proposal:
    """One edit of `parent`. The model carries out the `decision`, or with none, chooses the edit itself."""

    def __init__(self, context: SearchContext, number: int, parent: Node, decision: Decision | None) -> None:
        self._context, self._number, self._parent, self._decision = context, number, parent, decision
        self._step, self._adopt_only = edit_step(number, parent), context.config.edits == "adopt"
        self._draft = Draft.on(context, context.tree.harness(parent))

    def make(self) -> Node:
        """Return the new variant. An edit that fails is sent back `search.recoveries` times, and then Refused."""
        context, node_id = self._context, f"{self._number}{self._step}"
        if node_id in context.tree:
            return context.tree[node_id]
        context.check_variant_limit()
        cause, follow_up, errors = "" if self._decision else self._choose_cause(), "", []
        with closing(open_investigation(context, self._parent)) as investigation:
            for attempt in range(context.config.recoveries + 1):
                try:
                    self._ask(investigation, cause, attempt, follow_up)
                    self._draft.aims = self._draft.aims or self._default_aims(cause)
                    return self._draft.admit(node_id, self._parent, self._decision)
                except EditError as error:
                    errors.append(error)
                    follow_up = self._prepare_recovery(error)
        detail = "\nAfter recovery: ".join(dict.fromkeys([str(errors[0]), str(errors[-1])]))
        reason = self._draft.reason(self._decision)
        raise Refused(Refusal(step=self._step, fault=errors[0].fault, detail=detail, reason=reason))

    def _ask(self, investigation: Investigation, cause: str, attempt: int, follow_up: str) -> None:
        """Apply the model's reply to the draft. It is not asked if it could only adopt, and has no choice."""
        prompt = self._context.prompt_builder.proposer(self._number, self._parent, self._decision, cause)
        prompt, draft = dataclasses.replace(prompt, step=self._step), self._draft
        if not self._adopt_only or len(prompt.choices) > 1:
            draft.take(investigation.ask(prompt, attempt, draft.text, follow_up, draft))
        elif prompt.choices:
            draft.apply(Adopt(prompt.choices[0].removeprefix("adopt ")))
        else:
            raise EditError("no_op", "no strategy that fits this harness is left to try")

    def _prepare_recovery(self, error: EditError) -> str:
        """Return the message that asks again. What applied is kept, unless the edit as a whole is at fault."""
        draft = self._draft
        if self._adopt_only or error.fault in ("leak", "duplicate", "no_op"):
            draft = Draft(self._context, draft.before, draft.before, draft.text, recovery=draft.recovery)
        kept = draft.harness.digest != draft.before.digest
        self._draft = dataclasses.replace(draft, recovery=[*draft.recovery, "continuation" if kept else "retry"])
        file = draft.harness.files.get(error.path or "")
        values = {"error": str(error), "fault": error.fault, "kept": kept, "path": error.path}
        return self._context.prompts.render("recover", **values, text=file and file.text)

    def _choose_cause(self) -> str:
        """Choose and store the cause of failure to aim at: the one with the most failed tasks per earlier attempt."""
        context, evidence = self._context, self._context.evidence
        if context.config.cost_margin:
            return ""
        if not context.run.iteration(self._number).cause:
            context.scorer.find_failure(self._parent)
        evidence.causes(self._parent)  # reads the traces before the lock is taken
        with context.tree.lock:
            if not (name := context.run.iteration(self._number).cause) and (causes := evidence.causes(self._parent)):
                name = max(causes, key=lambda cause: cause.priority).name
                context.run.update_iteration(self._number, cause=name)
        return name

    def _default_aims(self, cause: str) -> list[str]:
        """Return the tasks that fail for this cause, or those that the previous edit broke or failed to fix."""
        tree, parent = self._context.tree, self._parent
        if not self._decision:
            causes = self._context.evidence.causes(parent)
            return [task for each in causes if each.name == cause for task in each.tasks + each.inherited]
        before = tree.outcomes(tree[parent.parent]) if parent.parent else {}
        failed = [task for task, score in tree.outcomes(parent).items() if score < 1]
        return [task for task in failed if task in parent.aims or before.get(task) == 1]
