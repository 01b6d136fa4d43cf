"""The model to be trained, as far as it can be known and checked without loading its weights."""

import contextlib
import dataclasses
from collections import Counter
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import median

from evo2.core.adapters import PROBE, Card
from evo2.core.config import Campaign
from evo2.core.errors import BadInput, Rejected
from evo2.core.text import Json
from evo2.core.training import WarmStart
from evo2.models import open_model
from evo2.search.briefing import seeded
from evo2.train.examples import TOO_LONG, Lessons
from evo2.train.mixing import balance, reasons

CUT_OFF = "its reply is over evolver.max_tokens"
PROBE_REPLY = (
    "The prose around the code is saved too.\n\nagent.py\n<<<<<<< SEARCH\ncode = reply\n=======\n"
    "code = extract(reply)\n>>>>>>> REPLACE"
)


@dataclass(frozen=True)
class Course:
    """The warm start's data, as tokens in training order."""

    rows: list[tuple[list[int], list[int]]]
    summary: WarmStart
    lessons: Lessons


class NoCourse(BadInput):
    """The examples do not make a warm start for this student."""


class Student:
    def __init__(self, campaign: Campaign) -> None:
        _check_settings(campaign)
        import transformers

        from evo2.models.local.chat import load_tokenizer, loading

        self._campaign, self._config = campaign, campaign.evolver_model
        self.model = campaign.train.model or str(self._config.model)
        self._tokenizer = load_tokenizer(self.model, "train.model")
        with loading(self.model, "train.model"):
            shape = transformers.AutoConfig.from_pretrained(self.model, trust_remote_code=False).get_text_config()
        self._context, self._max_tokens = self._config.context_tokens or 0, self._config.max_tokens or 0
        try:
            prompt, reply = self.tokens(PROBE[0]["content"], PROBE_REPLY)
        except Rejected as refusal:
            raise BadInput(f"{refusal}; check evolver.params") from None
        self.card = Card(model=self.model, probe_prompt=prompt, probe_reply=reply)
        self._check_serving(getattr(shape, "max_position_embeddings", None))

    def tokens(self, prompt: str, reply: str, reasoning: str = "") -> tuple[list[int], list[int]]:
        """The prompt as it is served, and the reply with its end token, as the model would have to sample it."""
        from evo2.models.local import Settings
        from evo2.models.local.chat import prompt_ids, render

        tokenizer, switches = self._tokenizer, self._config.params.get("chat_template_kwargs", {})
        settings = Settings.read({"messages": [{"role": "user", "content": prompt}], "chat_template_kwargs": switches})
        asked = render(tokenizer, settings)
        message: Json = {"role": "assistant", "content": reply, "reasoning_content": reasoning}
        said, _, after = render(tokenizer, settings, message).rpartition(reply)
        # Some templates write a finished turn otherwise than the start of one. The served start is what counts.
        if said.startswith(asked):
            lead = said.removeprefix(asked)
        else:
            lead = f"{reasoning}\n</think>\n\n" if asked.rstrip().endswith("<think>") else ""
        special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
        ends = [token for token in tokenizer.encode(after, add_special_tokens=False) if token in special]
        answer = [*tokenizer.encode(lead + reply, add_special_tokens=False), (ends or [tokenizer.eos_token_id])[0]]
        return prompt_ids(tokenizer, settings), answer

    def course(self, lessons: Lessons) -> Course:
        config, left_out = self._campaign.train.sft, Counter(lessons.left_out)
        kept, lengths = [], []
        for example in lessons.examples:
            prompt, reply = self.tokens(example.prompt, example.reply, example.reasoning)
            if len(reply) > self._max_tokens and example.reasoning:
                prompt, reply = self.tokens(example.prompt, example.reply)
            lengths.append(len(reply))
            if len(reply) > self._max_tokens:
                left_out[CUT_OFF] += 1
            elif len(prompt) + len(reply) > self._context:
                left_out[TOO_LONG] += 1
            else:
                kept.append((example, (prompt, reply)))
        edits = [length for length, each in zip(lengths, lessons.examples, strict=True) if each.kind != "reflect"]
        if edits and median(edits) > self._max_tokens:
            raise NoCourse(
                f"evolver.max_tokens is {self._max_tokens}, which would cut most replies: the median edit in the "
                f"runs has {median(edits):,.0f} tokens, and the longest {max(edits):,}; raise it"
            )
        if left_out[TOO_LONG] > len(kept):
            raise NoCourse(
                f"{left_out[TOO_LONG]} prompts do not fit evolver.context_tokens with the files that they edit, "
                f"and only {len(kept)} do; raise it, or shorten the templates in search.prompts"
            )
        kept = [each for each in kept if getattr(config.mix, each[0].kind)]
        if config.epochs and len(kept) < config.min_examples:
            raise NoCourse(
                f"the runs give {len(kept)} examples ({reasons(left_out)}), and train.sft.min_examples is "
                f"{config.min_examples}; add runs or search longer, or set train.sft.epochs=0 to skip the warm start"
            )
        examples = [example for example, _ in kept]
        order = balance([each.kind for each in examples], config.mix, config.epochs, seeded(self._campaign, "sft"))
        summary = WarmStart(
            examples=Counter(example.kind for example in examples),
            left_out=+left_out,
            teachers=sorted({example.teacher for example in examples}),
            rows=len(order),
        )
        return Course([kept[index][1] for index in order], summary, dataclasses.replace(lessons, examples=[]))

    def _check_serving(self, trained_context: int | None) -> None:
        campaign, config = self._campaign, self._config
        with contextlib.closing(open_model(config, "evolver", campaign.folder)) as model:
            served_context = model.context_tokens() if config.base_url else None
            for limit in filter(None, (trained_context, served_context)):
                if self._context > limit:
                    raise BadInput(f"evolver.context_tokens is {self._context}, and the model takes {limit}; lower it")
            served = model.adapters().prompt_ids({**config.params, "messages": PROBE})
        if served != self.card.probe_prompt:
            ours, theirs = (self._tokenizer.decode(ids)[-80:] for ids in (self.card.probe_prompt, served))
            raise BadInput(
                f"the chat template differs between training and serving: a prompt becomes "
                f"{len(self.card.probe_prompt)} tokens that end {ours!r} in training, and {len(served)} that end "
                f"{theirs!r} when served; serve {self.model} with its own template, and set only switches for "
                "thinking or reasoning, in evolver.params.chat_template_kwargs"
            )


def _check_settings(campaign: Campaign) -> None:
    config, train = campaign.evolver_model, campaign.train
    if config.command:
        raise BadInput("an evolver that is a `command` cannot be trained; give evolver.model")
    if not (config.context_tokens and config.max_tokens):
        raise BadInput(
            "training needs evolver.context_tokens and evolver.max_tokens, which set its memory and the scale of its "
            "loss; give both, such as 16384 and 2048"
        )
    if train.model and not config.base_url and train.model != config.model:
        raise BadInput("in process, the evolver's own weights are trained; remove train.model")
    if campaign.search.edits == "adopt":
        raise BadInput("search.edits is adopt, and a constrained choice cannot be trained on; set it to write or any")
    for key, rows in (("train.sft.batch", train.sft.batch), ("twice train.grpo.group", 2 * train.grpo.group)):
        if rows % train.processes:
            raise BadInput(f"{key} is {rows}, which {train.processes} processes cannot share evenly; change one")
    if not all(map(find_spec, ("torch", "trl", "peft"))):
        raise BadInput("training needs TRL and PEFT; run: pip install 'evo2-harness[train]'")
    for tracker in train.report_to:
        if not find_spec(tracker):
            raise BadInput(f"train.report_to names {tracker}; run: pip install {tracker}")
