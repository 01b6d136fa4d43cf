"""LoRA adapters on a network that other callers use bare.

PEFT cannot wrap our packed layers, and it would change the network that the executor shares. A hook does neither.
"""

import itertools
import re
import threading
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from evo2.core.adapters import WEIGHTS, Adapter
from evo2.core.errors import BadInput, one_line

NOT_PLAIN = ("use_dora", "modules_to_save", "rank_pattern", "alpha_pattern", "lora_bias", "alora_invocation_tokens")
KEY = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")

Factors = dict[torch.nn.Module, tuple[torch.Tensor, torch.Tensor]]


class LoraHooks:
    def __init__(self, network: Any) -> None:
        self._network = network
        self._loaded: dict[str, Factors] = {"": {}}
        self._active: Factors = {}
        self._hooked: set[torch.nn.Module] = set()
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def load(self, adapter: Adapter) -> str:
        factors = self._read(adapter)
        with self._lock:
            for module in factors.keys() - self._hooked:
                module.register_forward_hook(self._add)
            self._hooked |= factors.keys()
            name = f"{adapter.id}-{next(self._numbers)}"
            self._loaded[name] = factors
        return name

    def unload(self, name: str) -> None:
        self._loaded.pop(name, None)

    def use(self, name: str) -> None:
        """Choose the adapter for the forward passes that follow. Only the engine's thread makes any."""
        self._active = self._loaded[name]

    def _add(self, module: torch.nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
        if module not in self._active:
            return output
        down, up = self._active[module]
        return output + (inputs[0].float() @ down @ up).to(output.dtype)

    def _read(self, adapter: Adapter) -> Factors:
        def refuse(why: str) -> BadInput:
            return BadInput(f"the adapter {adapter.folder} {why}; use a plain LoRA that was trained on this model")

        settings = adapter.settings
        if settings.get("peft_type") != "LORA" or any(map(settings.get, NOT_PLAIN)):
            raise refuse("is of a kind that cannot run in process")
        try:
            tensors = load_file(adapter.folder / WEIGHTS, device=str(self._network.device))
            scale = settings["lora_alpha"] / settings["r"] ** (0.5 if settings.get("use_rslora") else 1)
        except (SafetensorError, KeyError, TypeError, ZeroDivisionError) as error:
            raise refuse(f"is damaged ({one_line(error, 100)})") from None
        modules, factors = dict(self._network.named_modules()), {}
        for key in tensors:
            found = KEY.fullmatch(key)
            # A model that also takes images is trained whole, and only its text part runs here.
            module = modules.get(found[1], modules.get(found[1].replace("language_model.", ""))) if found else None
            down, up = (tensors.get(re.sub(r"lora_[AB]", f"lora_{part}", key)) for part in "AB")
            if module is None or down is None or up is None:
                raise refuse(f"holds {key}, which matches no layer")
            if (down.shape[1], up.shape[0]) != (getattr(module, "in_features", 0), getattr(module, "out_features", 0)):
                raise refuse(f"holds {key}, whose shape does not fit")
            factors[module] = down.float().T.contiguous(), (scale * up.float()).T.contiguous()
        if not any(up.any() for _, up in factors.values()):
            raise refuse("changes nothing")
        return factors
