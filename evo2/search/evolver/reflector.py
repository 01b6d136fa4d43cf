"""The Reflector: it reads what an edit did, and says revise, crossover or keep."""

import re
from collections.abc import Sequence
from contextlib import closing

from evo2.core.json_extraction import last_object
from evo2.core.records import Decision, EvolverCall, Node, Refusal
from evo2.core.text import Json, clip, valid_utf8
from evo2.search.component import Refused
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.evolver.investigation.agent import open_investigation
from evo2.search.prompting.evolver_model import EvolverPrompt
from evo2.traces.failures import failure_kind


def reflect(context: SearchContext, number: int, node: Node) -> Decision:
    return _ask(context, node, context.prompt_builder.reflector(number, node))


def diagnose(context: SearchContext, number: int, node: Node, problem: str, cases: Sequence[tuple[Node, str]]) -> str:
    """Return a directive for an edit. If the model gives none, or can only adopt, the problem itself serves as one."""
    if context.config.edits == "adopt":
        failures = [context.evidence.case(owner, task, "").trial for owner, task in cases]
        return " ".join([problem, *(f"One failure: {failure_kind(trial)}." for trial in failures)])
    decision = _ask(context, node, context.prompt_builder.diagnosis(number, node, problem, cases))
    return decision.directive.strip() or problem


def _ask(context: SearchContext, node: Node, prompt: EvolverPrompt) -> Decision:
    """Return the model's decision. One that cannot be used is sent back `search.recoveries` times, then Refused."""
    so_far = follow_up = ""
    scratch = Draft.on(context, context.tree.harness(node))
    with closing(open_investigation(context, node)) as investigation:
        for attempt in range(context.config.recoveries + 1):
            try:
                reply = investigation.ask(prompt, attempt, so_far, follow_up, scratch)
                so_far, result = reply.text, read_decision(reply)
            except EditError as error:
                so_far, result = "", Refusal(step="reflect", fault=error.fault, detail=str(error))
            if isinstance(result, Decision) and result.action == "crossover":
                result = check_donor(context, node, result)
            if isinstance(result, Decision):
                return result
            refusal, follow_up = result, f"That cannot be used: {result.detail}. Reply with the JSON object only."
    raise Refused(refusal)


def read_object(reply: EvolverCall, key: str) -> Json:
    """Return the reply's last JSON object with `key`. A whole reply that attempts none may have it in its reasoning."""
    if reply.truncated and not reply.reasoning:
        return {}  # it may be reasoning with no tag, which holds drafts
    found = last_object(reply.text, [key])
    if found or reply.truncated or not reply.reasoning:
        return found
    is_answered = re.search(rf"^[ *`-]{{0,8}}{key}[*`]{{0,2}}:", reply.text, re.MULTILINE | re.IGNORECASE)
    return {} if is_answered else last_object(f"{reply.reasoning}\n{reply.text}", [key])


def read_decision(reply: EvolverCall) -> Decision | Refusal:
    def refuse(detail: str) -> Refusal:
        return Refusal(step="reflect", fault="truncated" if reply.truncated else "malformed", detail=detail)

    found = read_object(reply, "action")
    if not found:
        lacking = "the reply ends with no valid JSON object that has `action`"
        return refuse(reply.problem or ("the reply was cut off" if reply.truncated else lacking))
    action, directive, donor = str(found["action"]).strip().lower(), found.get("directive") or "", found.get("donor")
    if action not in ("revise", "crossover", "keep"):
        return refuse("`action` must be revise, crossover or keep")
    if not isinstance(directive, str) or (action == "revise" and not directive.strip()):
        return refuse("`directive` must be text that says what to change")
    name = valid_utf8(str(donor)).strip()[:200] if action == "crossover" and donor is not None else None
    return Decision.model_validate({"action": action, "directive": clip(valid_utf8(directive), 8000), "donor": name})


def check_donor(context: SearchContext, node: Node, decision: Decision) -> Decision | Refusal:
    """Accept any donor in the library that the variant lacks. Only training insists on one that the prompt listed."""
    if not context.config.crossover:
        return Refusal(step="reflect", fault="invalid_crossover", detail="there are no donors; revise or keep")
    strategy = context.library.find(decision.donor or "")
    if strategy and not context.library.has(node, strategy):
        return decision
    detail = f"the candidate already has {decision.donor}" if strategy else "`donor` must be the name of a listed donor"
    return Refusal(step="reflect", fault="invalid_crossover", detail=detail)
