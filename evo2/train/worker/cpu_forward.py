"""The forward pass on a CPU: logits only where there is a loss, and a prompt that rows share is read once.

Without Triton, TRL's fused head scores every position, which takes nearly half of a small model's step.
"""

from typing import Any

import torch
from trl.trainer.utils import FusedCausalLMOutput

IGNORED = -100
"""The label of a token that has no loss."""


def can_share_prompts(model: Any) -> bool:
    """Say whether an attention mask can keep several completions apart, which it cannot in a recurrent layer."""
    config = model.config.get_text_config()
    return (
        model.is_backend_compatible()
        and not getattr(config, "sliding_window", None)
        and set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
    )


def use_cpu_forward(model: Any, temperature: float = 1.0) -> None:
    """Replace the fused head that a TRL trainer has put on `model`.

    A batch is padded on the right. It may have several rows only if `can_share_prompts`, and if they are the same up
    to the first label.
    """
    plain = model.forward

    def forward(input_ids: Any, *, fused_lm_head: bool = False, **inputs: Any) -> Any:
        if not fused_lm_head:
            return plain(input_ids=input_ids, **inputs)
        labels = inputs["labels"][:, 1:]
        scored, read, packing = labels != IGNORED, inputs["attention_mask"][:, 1:].bool().clone(), {}
        if len(input_ids) > 1:
            shared = int(scored.any(0).nonzero()[0])
            read[1:, :shared] = False
            row, position = read.nonzero().T
            visible = (position[:, None] >= position) & ((row[:, None] == row) | (position < shared))
            mask = torch.zeros(visible.shape, dtype=model.dtype).masked_fill(~visible, torch.finfo(model.dtype).min)
            packing = {"attention_mask": mask[None, None], "position_ids": position[None]}
        tokens, wanted = input_ids[:, :-1][read][None], scored[read].nonzero()[:, 0]
        logits = plain(input_ids=tokens, logits_to_keep=wanted, use_cache=False, **packing).logits[0]
        log_probs, targets = (logits.float() / temperature).log_softmax(-1), labels[scored]

        def in_place(values: Any) -> Any:
            return values.new_zeros(scored.shape).masked_scatter(scored, values)

        with torch.no_grad():
            entropy, is_top1 = -log_probs.exp().mul_(log_probs).sum(-1), log_probs.argmax(-1) == targets
        return FusedCausalLMOutput(
            log_probs=in_place(log_probs.gather(-1, targets[:, None])[:, 0]),
            entropy=in_place(entropy),
            is_top1=in_place(is_top1),
            label_mask=scored,
        )

    model.forward = forward
