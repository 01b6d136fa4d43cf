"""Which failures an edit aims at."""

from evo2.core.records import Decision, Node
from evo2.search.context import SearchContext


def choose_cause(context: SearchContext, iteration: int, base: Node) -> str:
    """The cause that costs the most tasks for each iteration that has aimed at it. The choice is stored."""
    context.evidence.causes(base)  # reads the traces before the lock is taken
    with context.tree.lock:
        if not (name := context.run.iteration(iteration).cause) and (causes := context.evidence.causes(base)):
            name = max(causes, key=lambda cause: cause.priority).name
            context.run.update_iteration(iteration, cause=name)
    return name


def default_aims(context: SearchContext, base: Node, cause: str, decision: Decision | None) -> list[str]:
    """For an edit that names none: the tasks of its cause, or those that the edit before it broke or left unfixed."""
    if not decision:
        return [
            task for each in context.evidence.causes(base) if each.name == cause for task in each.tasks + each.inherited
        ]
    before = context.tree.outcomes(context.tree[base.parent]) if base.parent else {}
    failed = [task for task, score in context.tree.outcomes(base).items() if score < 1]
    return [task for task in failed if task in base.aims or before.get(task) == 1]
