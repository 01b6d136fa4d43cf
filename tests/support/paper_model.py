"""The shape of the model in the preset `paper-evotide`, and a trace of an update's memory on fake tensors."""

import contextlib
import weakref
from unittest import mock

import torch
import transformers
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.models.qwen3_5 import modeling_qwen3_5
from trl.trainer.utils import add_fused_lm_head

from evo2.train.architecture import model_class
from evo2.train.worker.base_model import add_adapter

KERNEL_TOKENS = 1024


def paper_config(layers=64):
    """Qwen3.8-27B. The sizes not given are the class's defaults, and every fourth layer has full attention."""
    text = {"num_hidden_layers": layers, "hidden_size": 5120, "intermediate_size": 17408, "vocab_size": 248320}
    text |= {"num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256}
    text |= {"linear_num_key_heads": 16, "linear_num_value_heads": 48}
    text |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
    return transformers.Qwen3_5Config(
        text_config=text,
        vision_config={"out_hidden_size": 5120},
        architectures=["Qwen3_5ForConditionalGeneration"],
        dtype="bfloat16",
    )


class PeakMemory(TorchDispatchMode):
    """Adds up the storage of live tensors. The CPU stands for the card, and the meta device for the host."""

    def __init__(self):
        super().__init__()
        self.live, self.now, self.peak = set(), 0, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if operation is not torch.ops.prim.device.default:
            self.count(tree_leaves(result))
        return result

    def count(self, tensors):
        for tensor in tensors:
            on_card = isinstance(tensor, torch.Tensor) and tensor.device.type == "cpu"
            if on_card and id(storage := tensor.untyped_storage()) not in self.live:
                self.live.add(id(storage))
                self.now += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        self.peak = max(self.peak, self.now)

    def _free(self, key, size):
        self.live.remove(key)
        self.now -= size


def save_on_host(**_):
    return torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: tensor.detach().to("meta"), lambda kept: torch.empty_like(kept, device="cpu")
    )


def replayed_kernel(text, row_tokens):
    """Return a stand-in for the linear-attention kernel that allocates what the kernel does, and takes few steps.

    The kernel loops over chunks of 64 tokens, which takes over half a minute to trace for each layer. So it is traced
    once on a short row, and its memory, which grows in step with the tokens, is scaled.
    """

    def inputs(*shape, dtype=torch.bfloat16):
        return torch.empty(1, KERNEL_TOKENS, *shape, dtype=dtype, requires_grad=True)

    heads = text.linear_num_value_heads
    query, key = (inputs(text.linear_num_key_heads, text.linear_key_head_dim) for _ in range(2))
    value, decay, beta = inputs(heads, text.linear_value_head_dim), inputs(heads, dtype=torch.float32), inputs(heads)
    with PeakMemory() as memory:
        with torch.autocast("cpu", torch.bfloat16):
            kernel = modeling_qwen3_5.torch_chunk_gated_delta_rule
            output, _ = kernel(query, key, value, g=decay, beta=beta, use_qk_l2norm_in_kernel=True)
        forward_peak, saved, memory.peak = memory.peak, memory.now, 0
        output.backward(torch.empty_like(output))

    def allocate(size):
        return torch.empty(size * row_tokens // KERNEL_TOKENS, dtype=torch.uint8)

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context, *tensors):
            allocate(forward_peak)
            context.save_for_backward(allocate(saved), *tensors)
            return torch.empty_like(tensors[2])

        @staticmethod
        def backward(context, _):
            _, *tensors = context.saved_tensors
            allocate(max(0, memory.peak - saved))
            return tuple(map(torch.empty_like, tensors))

    return lambda query, key, value, g, beta, **_: (Kernel.apply(query, key, value, g, beta), None)


def trace_gib(config, train, row_tokens, *, offload, replay_kernel=True):
    """Return the peak memory of one pass over a row, late in a GRPO update with a reference adapter.

    So the gradients and Adam's moments exist already. The kernels are PyTorch's, which take more than Triton's.
    """
    with torch.device("meta"):
        base = model_class(config)._from_config(config, dtype=torch.bfloat16)
        model = add_adapter(base, train)
        model.add_adapter("ref", model.peft_config["default"])
    add_fused_lm_head(base, outputs=("log_probs", "entropy"))
    base.activation_checkpointing_enable({"use_reentrant": False}, offload=offload)
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch("transformers.modeling_utils.save_on_cpu", save_on_host))
        stack.enter_context(FakeTensorMode())
        if replay_kernel and config.model_type == "qwen3_5":
            kernel = replayed_kernel(config.text_config, row_tokens)
            stack.enter_context(mock.patch.object(modeling_qwen3_5, "torch_chunk_gated_delta_rule", kernel))
        for module in model.modules():
            for name, weight in module._parameters.items():
                if weight is not None:
                    fake = torch.empty(weight.shape, dtype=weight.dtype)
                    module._parameters[name] = torch.nn.Parameter(fake, weight.requires_grad)
            for name, buffer in module._buffers.items():
                module._buffers[name] = torch.empty(buffer.shape, dtype=buffer.dtype)
        trained = [weight for weight in model.train().parameters() if weight.requires_grad]
        assert {weight.dtype for weight in trained} == {torch.float32}
        memory = stack.enter_context(PeakMemory())
        memory.count([*model.parameters(), *model.buffers()])
        for weight in trained:
            weight.grad = torch.empty_like(weight)
        moments = [torch.empty_like(weight) for weight in 2 * trained]
        tokens = torch.zeros(1, row_tokens, dtype=torch.long)
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(input_ids=tokens, labels=tokens, fused_lm_head=True).loss
        loss.backward()
        del moments
    return memory.peak / 2**30
