"""Loading a model onto the best device at hand."""

import contextlib
import platform
from typing import Any

import torch
import transformers

from evo2.models.providers.local.chat import load_tokenizer, loading

PROJECTIONS = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "lm_head"}


def load(model: str, name: str) -> tuple[Any, Any]:
    """The network and its tokenizer. `name` is the config section, for messages."""
    device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    library: Any = transformers
    tokenizer = load_tokenizer(model, f"{name}.model")
    with loading(model, f"{name}.model"):
        stored = library.AutoConfig.from_pretrained(model, trust_remote_code=False).dtype
        # Without AMX, a processor computes faster in 32 bits than in 16.
        suits_cpu = stored == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16")
        dtype = "auto" if device != "cpu" or suits_cpu else "float32"
        network = library.AutoModelForCausalLM.from_pretrained(model, dtype=dtype, trust_remote_code=False)
    if device == "cpu" and platform.machine() in ("x86_64", "AMD64"):
        # An optimisation only: a torch without these kernels runs the layers as they are.
        with contextlib.suppress(AttributeError, RuntimeError):
            _pack(network)
    return network.to(device).eval(), tokenizer


class PackedLinear(torch.nn.Module):
    """Weights held in 16 bits, as the kernel reads them. Decoding on a CPU mostly waits for weights from memory."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        weight, self.bias = linear.weight.detach(), linear.bias
        if weight.dtype == torch.bfloat16:
            self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, 32)
        else:
            self.packed = torch.ops.quantized.linear_prepack_fp16(weight, self.bias)

    def forward(self, inputs: torch.Tensor) -> Any:
        if inputs.dtype == torch.bfloat16:
            return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self.packed)


def _pack(network: Any) -> None:
    """Pack the layers whose weights already fit in 16 bits, as those of published chat models do."""
    for module in list(network.modules()):
        for name, child in module.named_children():
            if type(child) is torch.nn.Linear and name in PROJECTIONS:
                weight = child.weight.detach()
                if (weight.half().float() - weight).abs().max() < 1e-7:
                    packed = PackedLinear(child)
                    packed(weight[:1])
                    setattr(module, name, packed)
