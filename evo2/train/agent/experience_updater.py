"""Experience over a run. A thread of its own takes each finished batch in, so no episode ever waits for it."""

import queue
import threading
from collections.abc import Callable, Sequence

from evo2.config.campaign import Campaign
from evo2.core.adapters import read_adapter
from evo2.core.errors import ContextOverflow, Outage, RequestRejected, one_line
from evo2.core.experience import FILE, Experience
from evo2.core.paths import write_atomically
from evo2.core.text import digest
from evo2.evaluate.context import RunContext
from evo2.models.base import estimate_tokens, read_reply
from evo2.models.replay import CachedModel
from evo2.train.agent.consolidation import Malformed, buffered, consolidated, prompts
from evo2.train.agent.episodes import PlayedEpisode
from evo2.train.agent.records import Consolidation

Loader = Callable[[], Sequence[PlayedEpisode]]


def _inherited_tasks(campaign: Campaign) -> set[str]:
    """What an adapter has learnt from a task can reach Experience through its notes or its edits."""
    models = filter(None, [campaign.executor, campaign.agent.teacher, campaign.bpe.consolidator])
    return {task for each in models if each.adapter for task in read_adapter(each.adapter).tasks}


class ExperienceUpdater:
    """Version n has taken in batch n. Each is kept, so that a resumed batch gets the one that it began with."""

    def __init__(self, context: RunContext, consolidator: CachedModel | None, room: int) -> None:
        """`room` is the tokens that a prompt to the consolidator may have."""
        self._context, self._run, self._consolidator, self._room = context, context.run, consolidator, room
        self.inherited = _inherited_tasks(context.campaign)
        self._tasks = {task.id: task for task in context.inputs.suite.tasks}
        self._changed, self._failure = threading.Condition(), list[BaseException]()
        self._given = self._taken = 0
        self._queue = queue.SimpleQueue[tuple[int, Loader] | None]()
        version = self._run.state.experience
        # A kill may have come between writing the next version's file and recording that.
        self._written = {_saved(self.store(each)) for each in (version, version + 1)}
        self._publish(version)
        threading.Thread(target=self._work, daemon=True).start()

    def close(self) -> None:
        self._queue.put(None)

    def store(self, version: int) -> Experience:
        return self._run.record(Experience, f"experience/{version}") or self._context.inputs.experience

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

    def catch_up(self) -> None:
        """Consolidate all that still waits. It changes the newest version, which nothing may have played with."""
        store = self.store(version := self.newest(wait=True))
        if not self._consolidator:
            return
        for kind in sorted(store.pending):
            while kind in store.pending:
                again = len(self._run.records(Consolidation, f"consolidation/{version}/{kind}")) + 1
                before, store = store, self._consolidate(self._consolidator, store, version, kind, again)
                if store is before:
                    break
                self._run.save_record(f"experience/{version}", store)
                self._publish(version)
        if store.pending:
            self._context.warn(
                f"the notes on {', '.join(sorted(store.pending))} tasks still wait; the same command tries them again"
            )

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
        self._write(_saved(store))
        sizes = self._run.state.experience_sizes[:version]
        with self._run.db.transaction():
            self._run.state.experience = version
            self._run.state.experience_sizes = [*sizes, store.sizes]
        with self._changed:
            self._taken = version
            self._changed.notify_all()

    def _write(self, data: bytes) -> None:
        file = self._run.folder / FILE
        if self._run.state.experience_sizes and file.is_file() and (found := file.read_bytes()) not in self._written:
            write_atomically(aside := file.with_stem(f"experience-edited-{digest(found.hex())[:8]}"), found)
            self._context.warn(
                f"{FILE} was edited, and a run goes on from its own store. Your version is now {aside.name}; "
                "name it in bpe.experience to use it"
            )
        write_atomically(file, data)
        self._written = {data}

    def _take_in(self, number: int, episodes: Sequence[PlayedEpisode]) -> Experience:
        store = self.store(number - 1)
        if not self._context.campaign.bpe.has_experience:
            return store
        store = store.model_copy(update={"tasks": sorted({*store.tasks, *self.inherited})})
        for episode in sorted(episodes, key=lambda each: (each.trial.task, each.trial.repeat)):
            task = self._tasks[episode.trial.task]
            store = buffered(store, episode, task.kind.rpartition("/")[2] or "any", task.instruction)
        for kind in sorted(store.pending):
            if self._consolidator:
                store = self._consolidate(self._consolidator, store, number, kind)
        return store

    def _consolidate(
        self, consolidator: CachedModel, store: Experience, number: int, kind: str, *again: int
    ) -> Experience:
        """The very same store if it fails. `again` numbers a further call after one batch, which is not replayed."""
        facts: dict[str, object] = {"batch": number, "kind": kind, "model": consolidator.config.model or "command"}
        problem = "no prompt fits its context; raise bpe.consolidator.context_tokens"
        for prompt, notes in prompts(store, kind):
            if estimate_tokens(prompt) > self._room:
                continue
            try:
                reply = read_reply(consolidator.ask(prompt, {}, number, *again).response)
                facts |= {"prompt": prompt, "reply": reply.text, "reasoning": reply.reasoning}
                if reply.truncated:
                    raise Malformed("the reply was cut off; raise bpe.consolidator.max_tokens")
                (store, facts["edits"]), problem = consolidated(store, kind, reply.text, notes), ""
            except ContextOverflow:
                continue
            except (Malformed, RequestRejected, Outage) as error:
                # With a wrong key, say, the whole run would be paid for and leave nothing.
                if isinstance(error, Outage) and error.lasting:
                    raise
                problem = one_line(error, 300)
            break
        key = "/".join(map(str, ["consolidation", number, kind, *again]))
        self._run.save_record(key, Consolidation.model_validate({**facts, "problem": problem}))
        if problem:
            self._context.log(
                f"The notes of batch {number} on {kind} tasks wait, as their consolidation failed: {problem}"
            )
        return store


def _saved(store: Experience) -> bytes:
    return store.model_dump_json(indent=1).encode()
