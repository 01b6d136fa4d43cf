"""The model to be trained, as far as it can be known and checked without loading its weights."""

import contextlib
from importlib.util import find_spec
from typing import Any

from evo2.config.campaign import Campaign
from evo2.config.models import ModelConfig
from evo2.core.adapters import PROBE, AdapterCard, read_adapter
from evo2.core.errors import BadInput, RequestRejected
from evo2.core.text import Json, digest
from evo2.models import open_model
from evo2.models.chat_templates import PROMPT_SETTINGS
from evo2.models.providers.vllm.pool import SERVERS
from evo2.train.architecture import read_config
from evo2.train.memory import plan_training, usable_gpus

PROBE_REPLY = (
    "The prose around the code is saved too.\n\nagent.py\n<<<<<<< SEARCH\ncode = reply\n=======\n"
    "code = extract(reply)\n>>>>>>> REPLACE"
)

Tokens = tuple[list[int], list[int]]
"""The token ids of a prompt and of its completion."""


def single_prompt(prompt: str) -> Json:
    return {"messages": [{"role": "user", "content": prompt}]}


class Student:
    def __init__(self, campaign: Campaign, config: ModelConfig, section: str) -> None:
        """`section` is the model's key in the campaign. Raises BadInput if it cannot be trained as configured."""
        _check_settings(campaign, config, section)
        from evo2.models.providers.local.chat import load_tokenizer

        self._config, self.section = config, section
        self._teacher_params = campaign.agent.teacher.params if campaign.agent.teacher else {}
        self.model = campaign.train.model or str(config.model)
        self._tokenizer = load_tokenizer(self.model, "train.model")
        text_config = read_config(self.model).get_text_config()
        self.context_tokens, self.max_tokens = config.context_tokens or 0, config.max_tokens or 0
        try:
            prompt, reply = self.tokens({"messages": PROBE}, PROBE_REPLY)
        except RequestRejected as refusal:
            raise BadInput(f"{refusal}; check {section}.params") from None
        self.card = AdapterCard(model=self.model, probe_prompt=prompt, probe_reply=reply)
        self.plan = plan_training(self.model, campaign.train, self.context_tokens, usable_gpus(campaign.train))
        self._check_serving(campaign, getattr(text_config, "max_position_embeddings", None))
        self.adapter = read_adapter(config.adapter) if config.adapter else None

    def prompt_settings(self) -> Json:
        """Return what shapes its prompts, which must not change in a run. Older runs stored only the template."""
        from evo2.models.providers.local import SamplingSettings
        from evo2.models.providers.local.chat import prompt_ids

        probe = self._as_served({"messages": PROBE})
        effort = probe.pop("reasoning_effort", None)
        return {
            "chat template": digest(prompt_ids(self._tokenizer, SamplingSettings.read(probe))),
            f"{self.section}.params.reasoning_effort": effort,
        }

    def tokens(
        self, request: Json, reply: str, reasoning: str = "", *, tool_calls: object = None, thinks_aloud: bool = False
    ) -> Tokens:
        """Tokenize the prompt as it is served, and the reply with its end token, as the model would have to sample it.

        If it `thinks_aloud`, reasoning that the chat template has no place for goes before the reply, in think tags.
        """
        from evo2.models.providers.local import SamplingSettings
        from evo2.models.providers.local.chat import prompt_ids, render

        tokenizer, settings = self._tokenizer, SamplingSettings.read(self._as_served(request))
        if settings.continue_final_message:
            if tool_calls:
                raise RequestRejected("its tool calls continue a turn that the harness began")
            _, whole_turn = self.tokens({"messages": settings.messages[:-1]}, reply)
            return prompt_ids(tokenizer, settings), [*tokenizer.encode(reply, add_special_tokens=False), whole_turn[-1]]
        served_prompt = render(tokenizer, settings)
        message: Json = {"role": "assistant", "content": reply, "reasoning_content": reasoning}
        special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
        if tool_calls:
            whole = render(tokenizer, settings, {**message, "tool_calls": tool_calls})
            completion = tokenizer.encode(whole.removeprefix(served_prompt), add_special_tokens=False)
            ends = [at for at, token in enumerate(completion) if token in special]
            if not whole.startswith(served_prompt) or not ends or whole == render(tokenizer, settings, message):
                raise RequestRejected("the chat template cannot write this turn's tool calls")
            return prompt_ids(tokenizer, settings), completion[: ends[-1] + 1]
        before, _, after = render(tokenizer, settings, message).rpartition(reply)
        # Some templates begin a finished turn differently from one that is to be sampled. The sampled form counts.
        if before.startswith(served_prompt):
            prefix = before.removeprefix(served_prompt)
        else:
            prefix = f"{reasoning}\n</think>\n\n" if served_prompt.rstrip().endswith("<think>") else ""
        if thinks_aloud and reasoning not in prefix:
            prefix += f"<think>{reasoning}</think>"
        ends = [token for token in tokenizer.encode(after, add_special_tokens=False) if token in special]
        end = (ends or [tokenizer.eos_token_id])[0]
        return prompt_ids(tokenizer, settings), [*tokenizer.encode(prefix + reply, add_special_tokens=False), end]

    def tokens_to_fit(self, request: Json, reply: str, reasoning: str, **options: Any) -> Tokens:
        """Tokenize as `tokens` does, but drop the reasoning if it takes the reply over `max_tokens`."""
        tokens = self.tokens(request, reply, reasoning, **options)
        return self.tokens(request, reply, **options) if reasoning and len(tokens[1]) > self.max_tokens else tokens

    def _as_served(self, request: Json) -> Json:
        """Return what shapes the prompt when the student gets a teacher's request: our `params`, or the harness's."""
        from_harness = {key: value for key, value in request.items() if value != self._teacher_params.get(key)}
        body = {**self._config.params, **from_harness}
        return {
            key: body[key] for key in ("messages", "tools", "continue_final_message", *PROMPT_SETTINGS) if key in body
        }

    def _check_serving(self, campaign: Campaign, trained_context: int | None) -> None:
        config, section = self._config, self.section
        with contextlib.closing(open_model(config, section, campaign.folder)) as model:
            SERVERS.expect_training(config, section, campaign.train.rank, self.plan.processes)
            served_context = model.context_tokens() if config.base_url else None
            for limit in filter(None, (trained_context, served_context)):
                if self.context_tokens > limit:
                    raise BadInput(f"{section}.context_tokens is too high, as the model takes {limit}; lower it")
            served = model.adapters().prompt_ids({**config.params, "messages": PROBE})
        if served != self.card.probe_prompt:
            ours, theirs = (self._tokenizer.decode(ids)[-80:] for ids in (self.card.probe_prompt, served))
            raise BadInput(
                f"the chat template differs between training and serving: a prompt becomes "
                f"{len(self.card.probe_prompt)} tokens that end {ours!r} in training, and {len(served)} that end "
                f"{theirs!r} when served; serve {self.model} with its own template, and set only switches for "
                f"thinking or reasoning, in {section}.params.chat_template_kwargs"
            )


def _check_settings(campaign: Campaign, config: ModelConfig, section: str) -> None:
    train = campaign.train
    if config.command:
        raise BadInput(f"a `command` cannot be trained; give {section}.model")
    if not (config.context_tokens and config.max_tokens):
        raise BadInput(
            f"training needs {section}.context_tokens and {section}.max_tokens, which set its memory and the scale of "
            "its loss; give both, such as 16384 and 2048"
        )
    if train.model and not config.is_server and train.model != config.model:
        raise BadInput(f"in process, the {section}'s own weights are trained; remove train.model")
    if section == "evolver" and campaign.search.edits == "adopt":
        raise BadInput("search.edits is adopt, and a constrained choice cannot be trained on; set it to write or any")
    if not all(map(find_spec, ("torch", "trl", "peft"))):
        raise BadInput("training needs TRL and PEFT; run: pip install 'evo2-harness[train]'")
    for tracker in train.report_to:
        if not find_spec(tracker):
            raise BadInput(f"train.report_to names {tracker}; run: pip install {tracker}")
