"""One iteration of Evo²: propose, score, reflect, and propose and score once more.

Every step finds its own result in the run folder if it has one, so an interrupted iteration is simply run again.
"""

from evo2.core.records import Iteration, Refusal
from evo2.search.context import Context
from evo2.search.pool import draw_parent
from evo2.search.proposer import propose
from evo2.search.reflector import reflect


def begin(context: Context, number: int) -> Iteration:
    parent = draw_parent(context.tree.levels(), context.config.pool, context.rng("parent", number))
    return Iteration(number=number, parent=parent.id)


def iterate(context: Context, iteration: Iteration) -> Iteration:
    first = propose(context, iteration.number, context.tree[iteration.parent])
    if isinstance(first, Refusal):
        return iteration.model_copy(update={"refusal": first})
    first = context.score(first)
    decision = iteration.decision or reflect(context, iteration.number, first)
    if isinstance(decision, Refusal):
        return iteration.model_copy(update={"refusal": decision})
    iteration = iteration.model_copy(update={"decision": decision})
    context.run.save_iteration(iteration)
    context.session.tell(f"{first.id}: the Reflector says {decision.action} {decision.donor or ''}".strip())
    if decision.action == "keep":
        return iteration
    second = propose(context, iteration.number, first, decision)
    if isinstance(second, Refusal):
        return iteration.model_copy(update={"refusal": second})
    context.score(second)
    return iteration
