"""Loading a model onto the best device at hand."""

import contextlib
import platform
import sys
from typing import Any

import huggingface_hub
import torch
import transformers

from evo2.core.errors import BadInput, one_line

PROJECTIONS = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "lm_head"}


def load(model: str, name: str) -> tuple[Any, Any]:
    """The network and its tokenizer. `name` is the config section, for messages."""
    device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    library: Any = transformers
    library.logging.set_verbosity_error()
    huggingface_hub.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        library.logging.disable_progress_bar()
    try:
        tokenizer = library.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        # Few processors compute in 16 bits as fast as in 32.
        dtype = "float32" if device == "cpu" else "auto"
        network = library.AutoModelForCausalLM.from_pretrained(model, dtype=dtype, trust_remote_code=False)
    except Exception as error:  # noqa: BLE001 - each file format's reader has errors of its own
        raise BadInput(
            f"cannot load {name}.model '{model}' in process ({one_line(error, 120)}); "
            f"check the name, or give {name}.base_url if a server has it"
        ) from None
    if not tokenizer.chat_template:
        raise BadInput(f"{name}.model '{model}' has no chat template; choose an instruction-tuned model")
    if device == "cpu" and platform.machine() in ("x86_64", "AMD64"):
        # An optimisation only: a torch without these kernels runs the layers as they are.
        with contextlib.suppress(AttributeError, RuntimeError):
            _pack(network)
    return network.to(device).eval(), tokenizer


class PackedLinear(torch.nn.Module):
    """Weights held in 16 bits and multiplied in 32. Decoding on a CPU mostly waits for weights to come from memory."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach(), linear.bias)

    def forward(self, inputs: torch.Tensor) -> Any:
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self.packed)


def _pack(network: Any) -> None:
    """Only layers whose weights already fit in 16 bits, as those of published chat models do."""
    for module in list(network.modules()):
        for name, child in module.named_children():
            if type(child) is torch.nn.Linear and name in PROJECTIONS:
                weight = child.weight.detach()
                if (weight.half().float() - weight).abs().max() < 1e-7:
                    packed = PackedLinear(child)
                    packed(weight[:1])
                    setattr(module, name, packed)
