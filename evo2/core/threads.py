"""Doing several things at once that each wait on a model or a trial."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Run `work` on all items at once. A failure is raised after all have ended, so that paid work is stored.

    These are daemon threads, unlike a pool's: a call to a server cannot be interrupted, and must not hold up Ctrl-C.
    """

    def run(item: Item, future: Future[Result]) -> None:
        try:
            future.set_result(work(item))
        except BaseException as error:  # noqa: BLE001 - the caller raises it
            future.set_exception(error)

    futures: list[Future[Result]] = []
    for item in items:
        futures.append(Future())
        threading.Thread(target=run, args=(item, futures[-1]), daemon=True).start()
    wait(futures)
    return [future.result() for future in futures]
