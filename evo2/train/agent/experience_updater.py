"""Updating Experience from finished batches, in a thread of its own so that no episode has to wait."""

import queue
import threading
from collections.abc import Callable, Sequence

from evo2.core.adapters import read_adapter
from evo2.core.errors import ContextOverflow, Outage, RequestRejected, one_line
from evo2.core.experience import FILE, Experience
from evo2.core.paths import write_atomically
from evo2.core.text import digest
from evo2.evaluate.context import RunContext
from evo2.models.base import estimate_tokens, read_reply
from evo2.models.replay import CachedModel
from evo2.train.agent.consolidation import MalformedReply, add_episode, apply_reply, consolidation_prompts
from evo2.train.agent.episodes import PlayedEpisode
from evo2.train.agent.records import Consolidation

EpisodeLoader = Callable[[], Sequence[PlayedEpisode]]


class ExperienceUpdater:
    """Version n of Experience has taken in batch n. All are stored, so a resumed batch gets the one it began with."""

    def __init__(self, context: RunContext, consolidator: CachedModel | None, room: int) -> None:
        """`room` is how many tokens a prompt to the consolidator may have. The thread ends with the `context`."""
        self._context, self._run, self._consolidator, self._room = context, context.run, consolidator, room
        campaign = context.campaign
        models = filter(None, [campaign.executor, campaign.agent.teacher, campaign.bpe.consolidator])
        self.inherited_tasks = {task for each in models if each.adapter for task in read_adapter(each.adapter).tasks}
        """What an adapter has learnt from a task can reach Experience through its notes or its edits."""
        self._tasks = {task.id: task for task in context.inputs.suite.tasks}
        self._queue = queue.Queue[tuple[int, EpisodeLoader] | None]()
        self._failure: BaseException | None = None
        self._submitted = version = self._run.state.experience
        # A kill may have come between writing the next version's file and recording that.
        self._written = {_serialised(self.store(each)) for each in (version, version + 1)}
        self._publish(version)
        threading.Thread(target=self._work, daemon=True).start()
        context.stack.callback(self._queue.put, None)

    def store(self, version: int) -> Experience:
        return self._run.record(Experience, f"experience/{version}") or self._context.inputs.experience

    def submit(self, number: int, episodes: EpisodeLoader) -> None:
        """Queue a finished batch, unless it has been taken in already. Batches must come in order."""
        if number > self._submitted:
            self._submitted = number
            self._queue.put((number, episodes))

    def version(self, *, wait: bool) -> int:
        """Return the latest version, after all queued batches if told to `wait`. Raises what the thread raised."""
        if wait:
            self._queue.join()
        if self._failure:
            raise self._failure
        return self._run.state.experience

    def consolidate_pending(self) -> None:
        """Consolidate all pending notes. This changes the latest version, so no episode may have used that yet."""
        store = self.store(version := self.version(wait=True))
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
            kinds = ", ".join(sorted(store.pending))
            self._context.warn(f"the notes on {kinds} tasks still wait; the same command tries them again")

    def _work(self) -> None:
        for number, episodes in iter(self._queue.get, None):
            try:
                if not self._failure:
                    self._run.save_record(f"experience/{number}", self._take_in(number, episodes()))
                    self._publish(number)
            except BaseException as error:  # noqa: BLE001 - the campaign's own thread raises it
                self._failure = error
            self._queue.task_done()

    def _publish(self, version: int) -> None:
        store, state = self.store(version), self._run.state
        self._write_file(_serialised(store))
        with self._run.db.transaction():
            state.experience, state.experience_sizes = version, [*state.experience_sizes[:version], store.sizes]

    def _write_file(self, data: bytes) -> None:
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
        store = store.model_copy(update={"tasks": sorted({*store.tasks, *self.inherited_tasks})})
        for episode in sorted(episodes, key=lambda each: (each.trial.task, each.trial.repeat)):
            task = self._tasks[episode.trial.task]
            store = add_episode(store, episode, task.kind.rpartition("/")[2] or "any", task.instruction)
        for kind in sorted(store.pending):
            if self._consolidator:
                store = self._consolidate(self._consolidator, store, number, kind)
        return store

    def _consolidate(self, model: CachedModel, store: Experience, number: int, kind: str, *again: int) -> Experience:
        """Return the new store, or the same object on failure. `again` numbers a retry, so that it is not replayed."""
        fields: dict[str, object] = {"batch": number, "kind": kind, "model": model.config.model or "command"}
        problem = "no prompt fits its context; raise bpe.consolidator.context_tokens"
        for prompt, notes in consolidation_prompts(store, kind):
            if estimate_tokens(prompt) > self._room:
                continue
            try:
                reply = read_reply(model.ask(prompt, {}, number, *again).response)
                fields |= {"prompt": prompt, "reply": reply.text, "reasoning": reply.reasoning}
                if reply.truncated:
                    raise MalformedReply("the reply was cut off; raise bpe.consolidator.max_tokens")
                (store, fields["edits"]), problem = apply_reply(store, kind, reply.text, notes), ""
            except ContextOverflow:
                continue
            except (MalformedReply, RequestRejected, Outage) as error:
                # With a wrong key, say, the whole run would be paid for and leave nothing.
                if isinstance(error, Outage) and error.lasting:
                    raise
                problem = one_line(error, 300)
            break
        key = "/".join(map(str, ["consolidation", number, kind, *again]))
        self._run.save_record(key, Consolidation.model_validate({**fields, "problem": problem}))
        if problem:
            self._context.log(f"Consolidating batch {number} failed, so the notes on {kind} tasks wait: {problem}")
        return store


def _serialised(store: Experience) -> bytes:
    return store.model_dump_json(indent=1).encode()
