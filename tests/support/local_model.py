"""A tiny random network that loads as an in-process model."""

import contextlib
import string
from pathlib import Path

import pytest

from evo2.config.models import ModelConfig
from evo2.models import open_model

NEEDS = "the in-process model needs: pip install 'evo2-harness[local]'"
torch = pytest.importorskip("torch", reason=NEEDS)
transformers = pytest.importorskip("transformers", reason=NEEDS)
tokenizers = pytest.importorskip("tokenizers", reason=NEEDS)
CONTEXT = 700
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'stranger' %}{{ raise_exception('unknown role') }}{% endif %}"
    "{{ m.role }}: {{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function.arguments.path }}{% endfor %}"
    "<end>{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
)


class Tiny:
    """A random network with one token for each character, saved in a folder."""

    def __init__(self, folder, kind="Llama", half=False, **more):
        vocabulary = {token: number for number, token in enumerate(["<end>", *string.printable])}
        core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
        core.decoder = tokenizers.decoders.Fuse()
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core, eos_token="<end>", chat_template=TEMPLATE
        )
        config = getattr(transformers, f"{kind}Config")(
            vocab_size=len(vocabulary),
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            max_position_embeddings=CONTEXT,
            initializer_range=0.3,  # large enough that every token of the prompt sways the reply
            bos_token_id=None,
            eos_token_id=0,
            **more,
        )
        torch.manual_seed(0)
        self.network = transformers.AutoModelForCausalLM.from_config(config).eval()
        if half:
            for weight in self.network.parameters():
                weight.data = weight.data.half().float()
        self.network.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        self.folder = folder

    def expected(self, prompt, max_tokens, prefill=""):
        tokens = torch.tensor([self.tokenizer.encode(f"user: {prompt}<end>assistant: {prefill}")])
        made = self.network.generate(tokens, do_sample=False, max_new_tokens=max_tokens, pad_token_id=0)
        return self.tokenizer.decode(made[0, tokens.shape[1] :]).removesuffix("<end>")


def opened(folder, name="executor"):
    return contextlib.closing(open_model(ModelConfig(model=str(folder)), name, Path()))
