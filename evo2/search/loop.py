"""Running iterations side by side until they are all done or the budget is."""

import queue
import threading

from evo2.core.errors import BudgetReached
from evo2.core.records import Iteration
from evo2.search import method_evo2
from evo2.search.context import Context
from evo2.search.reserve import Reserve

MAX_DEFAULT_CONCURRENCY = 3
"""Iterations that run at once cannot learn from each other, so only enough run to keep the workers busy."""


def run_iterations(context: Context, reserve: Reserve, until: int) -> None:
    """Those up to number `until`. Raises BudgetReached once those in flight have ended; any other failure, at once."""
    session, config = context.session, context.config
    stored = {iteration.number: iteration for iteration in context.run.iterations()}
    waiting = [number for number in range(until, 0, -1) if not (number in stored and stored[number].done)]
    width = config.concurrency or min(MAX_DEFAULT_CONCURRENCY, session.campaign.sandbox.workers)
    ended: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
    running, done, reached = 0, until - len(waiting), None
    session.begin("search", lambda: (done, config.iterations))

    def work(iteration: Iteration) -> None:
        try:
            iteration = method_evo2.iterate(context, iteration)
            context.run.save_iteration(iteration.model_copy(update={"done": True}))
            if refusal := iteration.refusal:
                session.tell(f"iteration {iteration.number}: refused, {refusal.detail.splitlines()[0]}")
        except BaseException as error:  # noqa: BLE001 - the main thread raises it
            ended.put(error)
        else:
            ended.put(None)

    while running or (waiting and not reached):
        reserve.hold()
        if cap := session.budget.passed(session.budget.held_back):
            reached = reached or (BudgetReached(cap) if waiting else None)
        if waiting and running < width and not reached:
            number = waiting.pop()
            iteration = stored.get(number) or method_evo2.begin(context, number)
            context.run.save_iteration(iteration)
            # A daemon thread, since a call to a server cannot be interrupted and must not hold up Ctrl-C.
            threading.Thread(target=work, args=(iteration,), daemon=True).start()
            running += 1
        elif running:
            try:
                error = ended.get(timeout=1)
            except queue.Empty:
                continue
            running -= 1
            done += error is None
            if isinstance(error, BudgetReached):
                reached = error
            elif error:
                raise error
    if reached:
        raise reached
