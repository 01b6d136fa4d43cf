"""Calls to the evolver: fitted to its context, paid from the budget, and stored as training records."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from evo2.config.models import EvolverConfig, ModelConfig
from evo2.core.adapters import PROBE, Adapter
from evo2.core.errors import BadInput, ContextOverflow, Outage, RequestRejected, one_line
from evo2.core.records import Cost, EvolverCall
from evo2.core.text import Json, clip, digest
from evo2.evaluate.context import RunContext
from evo2.models.base import CHARS_PER_TOKEN, ModelProvider, ModelRequest, Reply, estimate_tokens, read_reply
from evo2.models.metered import Meter

DEFAULT_CONTEXT = 32_000
DEFAULT_TURNS = 20
MIN_ROOM_TO_INVESTIGATE = 16_000
LOCAL_TEMPERATURE = 0.8
"""A local model decodes greedily by default, which would repeat one proposal for ever."""


@dataclass(frozen=True)
class EvolverPrompt:
    """What one step of an iteration asks about the variant `base`. If there are `choices`, the reply is one."""

    iteration: int
    step: Literal["a", "reflect", "b"]
    base: str
    render: Callable[[int], str]
    """Renders the text to fit a number of tokens."""
    choices: Sequence[str] = ()
    donors: Sequence[str] = ()
    key: str = ""
    """Where the reply is stored, for an investigation's turn or a training sample. Each key gets its own sample."""


@dataclass(frozen=True)
class Policy:
    """Which weights answer, and how they are sampled."""

    adapter: Adapter | None = None
    name: str = ""
    """What the model calls the adapter."""
    settings: Json = field(default_factory=dict)


def prompt_room(config: ModelConfig, context: int | None = None, *, choosing: bool = False) -> int:
    """Return how many tokens a prompt may have. `context` is the context length that the model reports."""
    context = config.context_tokens or context or max(DEFAULT_CONTEXT, 2 * (config.max_tokens or 0))
    return context - (config.max_tokens or (64 if choosing else min(8192, context // 4)))


def takes_tools(config: ModelConfig) -> bool:
    """Say whether this evolver is offered native tools. Any other writes its calls as tags."""
    return bool(config.is_server or config.provider)


def default_turns(room: int, *, has_adapter: bool) -> int:
    """Return the turns of investigation: none for a small context, or an adapter, which learnt single prompts."""
    return DEFAULT_TURNS if room >= MIN_ROOM_TO_INVESTIGATE and not has_adapter else 0


def follow_up_messages(so_far: str, follow_up: str, room: int) -> list[Json]:
    """Return the evolver's reply so far and our follow-up, in a third of the room; nothing without a follow-up."""
    pairs = [("assistant", so_far), ("user", follow_up)] if follow_up else []
    return [{"role": role, "content": clip(text, room * CHARS_PER_TOKEN // 6) or "(nothing)"} for role, text in pairs]


class EvolverModel:
    def __init__(self, context: RunContext, config: EvolverConfig, model: ModelProvider) -> None:
        self._context, self.config, self._model = context, config, model
        self.policy = Policy()
        self._loaded: list[Policy] = []
        self._meter = Meter(config, "evolver", context.run, context.budget)
        self._takes_tools = takes_tools(config)
        self._settings: Json = {
            **({"temperature": LOCAL_TEMPERATURE} if config.is_local else {}),
            **config.params,
            **({"max_tokens": config.max_tokens} if config.max_tokens else {}),
        }

    def start(self, adapter: Adapter | None) -> None:
        """Check the settings and load the adapter, so that a mistake shows before any trial is paid for."""
        try:
            self._model.check()
        except BadInput:
            if not self.config.base_url:  # some servers answer for models that they do not list
                raise
        except Outage as outage:
            if not self.config.replicas:
                raise
            self._context.warn(f"{outage}. Its other replicas will be tried")
        self.policy = self.load(adapter)
        probe = {**self.config.params, "messages": PROBE}
        if adapter and adapter.card and not self.config.base_url and adapter.card.model != self.config.model:
            self._context.warn(f"the adapter was trained on {adapter.card.model}, and runs on {self.config.model}")
        if adapter and adapter.card and self._model.adapters().prompt_ids(probe) != adapter.card.probe_prompt:
            self._context.warn(
                f"the adapter {adapter.folder.name} was trained under another chat template than it is served with; "
                "check chat_template_kwargs in the evolver's params"
            )

    def load(self, adapter: Adapter | None) -> Policy:
        """Make an adapter ready to answer, and check that it takes effect."""
        if not adapter:
            return Policy()
        if held := [policy for policy in self._loaded if policy.adapter and policy.adapter.id == adapter.id]:
            return held[0]
        self._loaded.append(Policy(adapter, self._model.adapters().load(adapter)))
        return self._loaded[-1]

    def unload(self, *, keep: Sequence[Policy] = ()) -> None:
        for policy in [each for each in self._loaded if each.name not in {kept.name for kept in keep}]:
            self._model.adapters().unload(policy.name)
            self._loaded.remove(policy)

    def stored(self, prompt: EvolverPrompt, attempt: int) -> EvolverCall | None:
        """Return the answer to this prompt, if it has been paid for."""
        run, place = self._context.run, (prompt.iteration, prompt.step, attempt)
        return run.record(EvolverCall, prompt.key) if prompt.key else run.exchange(*place)

    def ask(
        self,
        prompt: EvolverPrompt,
        attempt: int = 0,
        so_far: str = "",
        follow_up: str = "",
        policy: Policy | None = None,
    ) -> EvolverCall:
        """Return the stored reply to this prompt, or pay for one. `follow_up` answers the evolver's reply `so_far`."""
        if stored := self.stored(prompt, attempt):
            return stored

        def conversation(room: int) -> list[Json]:
            later = follow_up_messages(so_far, follow_up, room)
            text = prompt.render(room - sum(estimate_tokens(message["content"]) for message in later))
            return [{"role": "user", "content": text}, *later]

        save = functools.partial(self._context.run.save_exchange, key=prompt.key)
        return self.complete(prompt, attempt, conversation, save, policy=policy)

    def complete(
        self,
        prompt: EvolverPrompt,
        attempt: int,
        conversation: Callable[[int], list[Json]],
        save: Callable[[EvolverCall], None],
        tools: Sequence[Json] = (),
        policy: Policy | None = None,
    ) -> EvolverCall:
        """Make one paid call. `conversation` fits the messages to a number of tokens; `save` stores the reply."""
        policy, room = policy or self.policy, self.room(choosing=bool(prompt.choices))
        tools = tools if self._takes_tools else ()
        role = "reflector" if prompt.step == "reflect" else "proposer"
        seed = self._random_seed(prompt, attempt)

        def record(response: Json, cost: Cost) -> EvolverCall:
            return self._record(prompt, attempt, messages, policy, response, cost)

        def check(response: Json) -> None:
            if body.get("return_token_ids") and not response.get("prompt_token_ids"):
                raise BadInput("the evolver's server does not return token ids, which training needs; use vLLM")

        was_refused_tools = False
        while True:
            messages = conversation(room)
            body = {**self._settings, **policy.settings, "messages": messages, **({"tools": tools} if tools else {})}
            request = ModelRequest(body, role, prompt.choices, seed, policy.name)
            try:
                paid = self._meter.complete(self._model, request, lambda *paid: save(record(*paid)), check)
            except ContextOverflow:
                room = min(room, estimate_tokens(messages)) * 2 // 3
            except RequestRejected as refusal:
                if tools:
                    # Many servers take no tools unless they were started for it. The tags in the prompt do as well.
                    tools, was_refused_tools = (), True
                    continue
                message = f"the evolver refused a prompt: {one_line(refusal, 200)}"
                if not (self.config.is_server or self.config.provider):
                    raise BadInput(f"{message}; check evolver.params") from None
                # The server answers other requests, so this prompt would stop every resume. It counts as no reply.
                self._context.warn(message)
                self._meter.bill(Cost(), lambda: save(record({}, Cost())))
                return record({}, Cost())
            else:
                self._takes_tools &= not was_refused_tools
                return record(*paid)

    def room(self, *, choosing: bool = False) -> int:
        return prompt_room(self.config, self._context_tokens, choosing=choosing)

    @property
    def max_turns(self) -> int:
        turns = self.config.turns
        return default_turns(self.room(), has_adapter=bool(self.policy.adapter)) if turns is None else turns

    @functools.cached_property
    def _context_tokens(self) -> int | None:
        return self.config.context_tokens or self._model.context_tokens()

    def _random_seed(self, prompt: EvolverPrompt, attempt: int) -> int:
        place = prompt.key or prompt.iteration, prompt.step, attempt
        return int(digest(self._context.campaign.seed, *place)[:8], 16)

    def _record(
        self, prompt: EvolverPrompt, attempt: int, messages: list[Json], policy: Policy, response: Json, cost: Cost
    ) -> EvolverCall:
        reply = read_reply(response) if response else Reply("", "", False)
        message = response["choices"][0]["message"] if response else {}
        return EvolverCall(
            iteration=prompt.iteration,
            step=prompt.step,
            attempt=attempt,
            base=prompt.base,
            model=self.config.model or "command",
            adapter=policy.adapter.id if policy.adapter else "",
            seed=self._random_seed(prompt, attempt),
            messages=messages,
            choices=list(prompt.choices),
            tasks=self._context.run.state.tasks_seen,
            text=reply.text,
            reasoning=reply.reasoning,
            truncated=reply.truncated,
            problem=reply.problem,
            refused=not response,
            cost=cost,
            tool_message=message if message.get("tool_calls") else {},
            prompt_ids=response.get("prompt_token_ids") or [],
            reply_ids=(response["choices"][0].get("token_ids") or []) if response else [],
        )
