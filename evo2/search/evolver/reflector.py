"""The Reflector: it reads what an edit did, and says revise, crossover or keep."""

import re
from collections.abc import Sequence

from evo2.core.json_extraction import last_object
from evo2.core.records import Decision, EvolverCall, Node, Refusal
from evo2.core.text import Json, clip, valid_utf8
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.evolver.investigation.conversation import Investigation
from evo2.search.prompting.evolver_model import EvolverPrompt
from evo2.traces.failures import failure_kind


def reflect(context: SearchContext, iteration: int, node: Node) -> Decision | Refusal:
    return _ask(context, node, context.prompt_builder.reflector(iteration, node))


def diagnose(
    context: SearchContext, iteration: int, node: Node, problem: str, cases: Sequence[tuple[Node, str]]
) -> str | Refusal:
    """A directive before any edit. If the evolver gives none, or can only choose, the problem itself is one."""
    if context.config.edits == "adopt":
        failures = [context.evidence.case(owner, task, "").trial for owner, task in cases]
        return " ".join([problem, *(f"One failure: {failure_kind(trial)}." for trial in failures)])
    result = _ask(context, node, context.prompt_builder.diagnosis(iteration, node, problem, cases))
    return result if isinstance(result, Refusal) else result.directive.strip() or problem


def _ask(context: SearchContext, node: Node, question: EvolverPrompt) -> Decision | Refusal:
    so_far = follow_up = ""
    result: Decision | Refusal
    scratch = Draft.on(context, context.tree.harness(node))
    with Investigation(context, node.id) as investigation:
        for attempt in range(context.config.recoveries + 1):
            try:
                exchange = investigation.ask(question, attempt, so_far, follow_up, scratch)
                so_far, result = exchange.text, read_decision(exchange)
            except EditError as error:
                so_far, result = "", Refusal(step="reflect", fault=error.fault, detail=str(error))
            if isinstance(result, Decision) and result.action == "crossover":
                result = check_donor(context, node, result)
            if isinstance(result, Decision):
                break
            follow_up = f"That cannot be used: {result.detail}. Reply with the JSON object only."
    return result


def read_object(exchange: EvolverCall, key: str) -> Json:
    """The reasoning counts where the reply is whole and does not try an answer of its own."""
    if exchange.truncated and not exchange.reasoning:
        return {}  # it may be reasoning with no tag, which holds drafts
    found = last_object(exchange.text, [key])
    if found or exchange.truncated or not exchange.reasoning:
        return found
    is_answered = re.search(rf"^[ *`-]{{0,8}}{key}[*`]{{0,2}}:", exchange.text, re.MULTILINE | re.IGNORECASE)
    return {} if is_answered else last_object(f"{exchange.reasoning}\n{exchange.text}", [key])


def read_decision(exchange: EvolverCall) -> Decision | Refusal:
    def refuse(detail: str) -> Refusal:
        return Refusal(step="reflect", fault="truncated" if exchange.truncated else "malformed", detail=detail)

    found = read_object(exchange, "action")
    if not found:
        lacking = "the reply ends with no valid JSON object that has `action`"
        return refuse(exchange.problem or ("the reply was cut off" if exchange.truncated else lacking))
    action, directive, donor = str(found["action"]).strip().lower(), found.get("directive") or "", found.get("donor")
    if action not in ("revise", "crossover", "keep"):
        return refuse("`action` must be revise, crossover or keep")
    if not isinstance(directive, str) or (action == "revise" and not directive.strip()):
        return refuse("`directive` must be text that says what to change")
    name = valid_utf8(str(donor)).strip()[:200] if action == "crossover" and donor is not None else None
    return Decision.model_validate({"action": action, "directive": clip(valid_utf8(directive), 8000), "donor": name})


def check_donor(context: SearchContext, node: Node, decision: Decision) -> Decision | Refusal:
    if not context.config.crossover:
        return Refusal(step="reflect", fault="invalid_crossover", detail="there are no donors; revise or keep")
    strategy = context.library.find(decision.donor or "")
    if strategy and not context.library.has(node, strategy):
        return decision
    detail = f"the candidate already has {decision.donor}" if strategy else "`donor` must be the name of a listed donor"
    return Refusal(step="reflect", fault="invalid_crossover", detail=detail)
