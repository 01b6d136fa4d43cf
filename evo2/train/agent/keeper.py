"""Experience over a run. A thread of its own takes each finished batch in, so no episode ever waits for it."""

import queue
import threading
from collections.abc import Callable, Sequence

from evo2.core.agent import Consolidation
from evo2.core.config import BpeConfig
from evo2.core.errors import ContextOverflow, Outage, Rejected, one_line
from evo2.core.experience import FILE, Experience
from evo2.core.paths import write_whole
from evo2.evaluate.session import Session
from evo2.models.model import estimate_tokens, read_reply
from evo2.models.replay import Executor
from evo2.search.evolver import prompt_room
from evo2.train.agent.consolidation import Malformed, buffered, consolidated, prompts
from evo2.train.agent.episodes import Played

Loader = Callable[[], Sequence[Played]]


def has_experience(config: BpeConfig) -> bool:
    return config.mode != "none" and "experience" in config.stores


class Keeper:
    """Version n has taken in batch n. Each is kept, so that a resumed batch gets the one that it began with."""

    def __init__(self, session: Session, consolidator: Executor | None) -> None:
        self._session, self._run, self._consolidator = session, session.run, consolidator
        self._tasks = {task.id: task for task in session.inputs.suite.tasks}
        self._changed, self._failure = threading.Condition(), list[BaseException]()
        self._given = self._taken = 0
        self._queue = queue.SimpleQueue[tuple[int, Loader] | None]()
        self._publish(self._run.get("experience", 0))
        threading.Thread(target=self._work, daemon=True).start()

    def close(self) -> None:
        self._queue.put(None)

    def store(self, version: int) -> Experience:
        return self._run.record(Experience, f"experience/{version}") or self._session.inputs.experience

    def give(self, number: int, episodes: Loader) -> None:
        """Batches come in order."""
        if number > max(self._given, self._taken):
            self._given = number
            self._queue.put((number, episodes))

    def newest(self, *, wait: bool) -> int:
        with self._changed:
            self._changed.wait_for(lambda: not wait or self._failure or self._taken >= self._given)
            for failure in self._failure:
                raise failure
            return self._taken

    def _work(self) -> None:
        try:
            for number, episodes in iter(self._queue.get, None):
                store = self._take_in(number, episodes())
                self._run.save_record(f"experience/{number}", store)
                self._publish(number)
        except BaseException as error:  # noqa: BLE001 - the campaign's own thread raises it
            with self._changed:
                self._failure.append(error)
                self._changed.notify_all()

    def _publish(self, version: int) -> None:
        store = self.store(version)
        write_whole(self._run.folder / FILE, store.model_dump_json(indent=1).encode())
        sizes = self._run.get("experience_sizes", [])[:version]
        self._run.set(experience=version, experience_sizes=[*sizes, store.sizes])
        with self._changed:
            self._taken = version
            self._changed.notify_all()

    def _take_in(self, number: int, episodes: Sequence[Played]) -> Experience:
        store = self.store(number - 1)
        if not has_experience(self._session.campaign.bpe):
            return store
        for episode in sorted(episodes, key=lambda each: (each.trial.task, each.trial.repeat)):
            task = self._tasks[episode.trial.task]
            store = buffered(store, episode, task.kind.rpartition("/")[2] or "any", task.instruction)
        for kind in sorted(store.pending):
            if self._consolidator:
                store = self._consolidate(self._consolidator, store, number, kind)
        return store

    def _consolidate(self, consolidator: Executor, store: Experience, number: int, kind: str) -> Experience:
        facts: dict[str, object] = {"batch": number, "kind": kind, "model": consolidator.config.model or "command"}
        problem, room = (
            "no prompt fits its context; raise bpe.consolidator.context_tokens",
            prompt_room(consolidator.config),
        )
        for prompt, notes in prompts(store, kind):
            if estimate_tokens(prompt) > room:
                continue
            try:
                reply = read_reply(consolidator.ask(prompt, {}, number).response)
                facts |= {"prompt": prompt, "reply": reply.text, "reasoning": reply.reasoning}
                (store, facts["edits"]), problem = consolidated(store, kind, reply.text, notes), ""
            except ContextOverflow:
                continue
            except (Malformed, Rejected, Outage) as error:
                # With a wrong key, say, the whole run would be paid for and leave nothing.
                if isinstance(error, Outage) and error.lasting:
                    raise
                problem = one_line(error, 300)
            break
        self._run.save_record(
            f"consolidation/{number}/{kind}", Consolidation.model_validate({**facts, "problem": problem})
        )
        if problem:
            self._session.tell(
                f"The notes of batch {number} on {kind} tasks wait, as their consolidation failed: {problem}"
            )
        return store
