"""Calls to the evolver: fitted to its context, paid from the budget, and stored as training records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from evo2.core.errors import BadInput, ContextOverflow, Rejected, one_line
from evo2.core.records import Cost, Exchange
from evo2.core.text import Json, clip, digest
from evo2.evaluate.session import Session
from evo2.models.model import CHARS_PER_TOKEN, Ask, Model, Reply, estimate_tokens, read_reply
from evo2.models.prices import Prices

DEFAULT_CONTEXT = 32_000
LOCAL_TEMPERATURE = 0.8
"""In process the default is greedy, which would repeat one proposal for ever."""


@dataclass(frozen=True)
class Question:
    iteration: int
    step: Literal["a", "reflect", "b"]
    base: str
    prompt: Callable[[int], str]
    """Renders the prompt in so many tokens."""
    choices: Sequence[str] = ()


class Evolver:
    def __init__(self, session: Session, model: Model) -> None:
        self._session, self._model = session, model
        self._config = config = session.campaign.evolver_model
        self._prices = Prices(config)
        self._settings: Json = {
            **({} if config.base_url or config.command else {"temperature": LOCAL_TEMPERATURE}),
            **config.params,
            **({"max_tokens": config.max_tokens} if config.max_tokens else {}),
        }

    def ask(self, question: Question, attempt: int, so_far: str = "", follow_up: str = "") -> Exchange:
        """A follow-up comes after the evolver's reply `so_far`. A call that is stored is never made again."""
        if stored := self._session.run.exchange(question.iteration, question.step, attempt):
            return stored
        room = self._context - (self._config.max_tokens or (64 if question.choices else min(8192, self._context // 4)))
        while True:
            later = [("assistant", so_far), ("user", follow_up)] if follow_up else []
            later = [(role, clip(text, room * CHARS_PER_TOKEN // 6) or "(nothing)") for role, text in later]
            prompt = question.prompt(room - sum(estimate_tokens(text) for _, text in later))
            messages = [{"role": role, "content": text} for role, text in [("user", prompt), *later]]
            try:
                return self._call(question, attempt, messages)
            except ContextOverflow:
                room = min(room, estimate_tokens(messages)) * 2 // 3
            except Rejected as refusal:
                message = f"the evolver refused a prompt: {one_line(refusal, 200)}"
                if not self._config.base_url:
                    raise BadInput(f"{message}; check evolver.params") from None
                # The server answers other requests, so this prompt would stop every resume. It counts as no reply.
                self._session.warn(message)
                return self._record(question, attempt, messages, Reply("", "", False), Cost())

    @property
    def _guessed_context(self) -> int:
        return max(DEFAULT_CONTEXT, 2 * (self._config.max_tokens or 0))

    @cached_property
    def _context(self) -> int:
        return self._config.context_tokens or self._model.context_tokens() or self._guessed_context

    def _call(self, question: Question, attempt: int, messages: list[Json]) -> Exchange:
        run, request = self._session.run, {**self._settings, "messages": messages}

        def waste(response: Json) -> None:
            cost = self._prices.cost(request, response)
            run.add_usage(evolver_calls=1, evolver_tokens=cost.tokens, usd=cost.usd)

        role = "reflector" if question.step == "reflect" else "proposer"
        with self._session.budget.call("evolver") as learn:
            ask = Ask(
                request, role, question.choices, self._seed(question, attempt), on_waste=waste, stop=self._session.stop
            )
            response = self._model.complete(ask)
            cost = self._prices.cost(request, response)
            exchange = self._record(question, attempt, messages, read_reply(response), cost)
            learn(cost)
        return exchange

    def _seed(self, question: Question, attempt: int) -> int:
        return int(digest(self._session.campaign.seed, question.iteration, question.step, attempt)[:8], 16)

    def _record(self, question: Question, attempt: int, messages: list[Json], reply: Reply, cost: Cost) -> Exchange:
        exchange = Exchange(
            iteration=question.iteration,
            step=question.step,
            attempt=attempt,
            base=question.base,
            model=self._config.model or "command",
            seed=self._seed(question, attempt),
            messages=messages,
            choices=list(question.choices),
            tasks=self._session.run.get("tasks_seen"),
            text=reply.text,
            reasoning=reply.reasoning,
            truncated=reply.truncated,
            cost=cost,
        )
        self._session.run.save_exchange(exchange)
        return exchange
