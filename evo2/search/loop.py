"""The second step of a search: running iterations, several at once, until they are done or the budget is spent."""

import queue
import threading

from evo2.core.errors import BudgetReached, Saturated
from evo2.core.records import Iteration
from evo2.search.added_scoring import score_added
from evo2.search.component import Refused
from evo2.search.context import SearchContext
from evo2.search.methods.base import Method
from evo2.search.progress_metrics import saturation
from evo2.search.racing.scorer import first_tasks
from evo2.search.reserve import BudgetReserve

AT_ONCE = 3
GENERATIONS = 4
"""Iterations that run at once cannot learn from each other, so beyond `AT_ONCE`, at most
`search.iterations // GENERATIONS` run together."""


def run_iterations(context: SearchContext, method: Method, reserve: BudgetReserve, until: int) -> None:
    """Run the iterations up to `until`. BudgetReached is raised once running ones end; any other error, at once."""
    while True:
        try:
            return _run_until_stopped(context, method, reserve, until)
        except BudgetReached:
            # The last trials may have unseated a finalist, and so freed some of what was held back for it.
            before = context.budget.held_back
            reserve.hold()
            now = context.budget.held_back
            if (now.tokens, now.usd) >= (before.tokens, before.usd) or context.budget.cap_reached(now):
                raise


def _run_until_stopped(context: SearchContext, method: Method, reserve: BudgetReserve, until: int) -> None:
    config = context.config
    stored = {iteration.number: iteration for iteration in context.run.iterations()}
    waiting = [number for number in range(until, 0, -1) if not (number in stored and stored[number].done)]
    ended: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
    running, done, was_saturated = 0, until - len(waiting), False
    reached: BudgetReached | None = None
    context.begin_phase("search", lambda: (done, method.max_iterations or config.iterations))

    def work(iteration: Iteration) -> None:
        try:
            _run_iteration(context, method, iteration)
        except BaseException as error:  # noqa: BLE001 - the main thread raises it
            ended.put(error)
        else:
            ended.put(None)

    while running or (waiting and not reached):
        if not reached:
            reserve.hold()
            if waiting and (cap := context.budget.cap_reached(context.budget.held_back)):
                reached = BudgetReached(cap)
        has_room = not running or (method.concurrent and _has_room(context, running))
        if waiting and has_room and not reached and waiting[-1] not in stored:
            sentence = saturation(context.tree.nodes(), config.saturation, context.objective)
            if sentence and config.saturation.stop:
                reached = Saturated(sentence)
            elif sentence and not was_saturated:
                context.log(f"Saturated: {sentence}. To stop there, interrupt and --set search.saturation.stop=true")
            was_saturated = bool(sentence)
        if waiting and has_room and not reached:
            number = waiting.pop()
            iteration = stored.get(number) or Iteration(number=number, parent=method.parent(number).id)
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


def _has_room(context: SearchContext, running: int) -> bool:
    """Tell whether another iteration may start. By default a few run, and more while workers would stand idle."""
    config, evaluator, workers = context.config, context.evaluator, context.campaign.sandbox.workers
    if config.concurrency or workers == 1:
        return running < (config.concurrency or 1)
    # The first edit is made alone. Side by side, every Proposer would fix the seed harness's plainest fault.
    if len(context.tree.scored()) == 1 and not any(each.done for each in context.run.iterations()):
        return False
    if running < min(AT_ONCE, workers):
        return True
    coming = (running - evaluator.batches) * first_tasks(config)
    return evaluator.queued - evaluator.finished + coming < workers and running < config.iterations // GENERATIONS


def _run_iteration(context: SearchContext, method: Method, iteration: Iteration) -> None:
    score_added(context)
    try:
        method.iterate(iteration.number, context.tree[iteration.parent])
    except Refused as refused:
        context.run.update_iteration(iteration.number, refusal=refused.refusal, done=True)
        first_line = refused.refusal.detail.partition("\n")[0]
        context.log(f"iteration {iteration.number}: refused, {first_line}")
    else:
        context.run.update_iteration(iteration.number, done=True)
