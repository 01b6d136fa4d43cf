"""The command line and the environment of `vllm serve`."""

import os
import shlex
import shutil
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from evo2.config.models import ModelConfig, flag_names
from evo2.core.errors import BadInput, one_line
from evo2.models.gpus import SLEEPING_GIB, Gpu, gpu_environment
from evo2.models.providers.vllm.parsers import parser_flags

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The values of --max-lora-rank that vLLM takes."""
MEMORY_SHARE = 0.92
"""The share of a card that vLLM takes by default."""
CONTEXT_GIB = 1
"""vLLM makes its CUDA context before it checks that its share of the card is free."""
DEFAULT_ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
"""Without these, vLLM reports its use to its makers, and its workers listen on the machine's outside address."""


@dataclass(frozen=True)
class Needs:
    """What the roles that share a server need of it."""

    context_tokens: int | None
    """None asks for the model's whole context."""
    lora_rank: int = 0

    def __or__(self, other: "Needs") -> "Needs":
        sizes = self.context_tokens, other.context_tokens
        return Needs(max(filter(None, sizes)) if all(sizes) else None, max(self.lora_rank, other.lora_rank))


def find_vllm(section: str) -> str:
    """Return the path of the `vllm` program, which may be in another Python environment. Raises BadInput."""
    program = shutil.which("vllm") or shutil.which("vllm", path=sysconfig.get_path("scripts"))
    if not program or not find_spec("transformers"):
        raise BadInput(
            f"{section}.engine is vllm, which needs vLLM and transformers; run: pip install 'evo2-harness[vllm]'"
        )
    return program


def serve_command(config: ModelConfig, section: str, needs: Needs, gpus: Sequence[Gpu], sleepers: int) -> list[str]:
    """Return the command, without an address. `sleepers` is how many others may take turns on the server's cards."""
    program, own = find_vllm(section), shlex.split(config.engine_args or "")
    named = flag_names(own)
    flags: dict[str, object] = {"--disable-uvicorn-access-log": None, **_parsers(config, section, named)}
    if "--tool-call-parser" in {*flags, *named}:
        flags["--enable-auto-tool-choice"] = None
    if needs.context_tokens:
        flags["--max-model-len"] = needs.context_tokens
    if needs.lora_rank:
        rank = next((each for each in LORA_RANKS if each >= needs.lora_rank), needs.lora_rank)
        # GRPO samples from the policy and from a frozen copy at once.
        flags |= {"--enable-lora": None, "--max-lora-rank": rank, "--max-loras": 2}
    if config.gpus > 1:
        flags["--tensor-parallel-size"] = config.gpus
    if gpus:
        free = min((gpu.free_gib - CONTEXT_GIB - SLEEPING_GIB * sleepers) / gpu.total_gib for gpu in gpus)
        flags["--gpu-memory-utilization"] = f"{max(0.01, min(MEMORY_SHARE, free - 0.005)):.2f}"
    if gpus and sleepers:
        flags["--enable-sleep-mode"] = None
    words = [str(word) for flag in flags if flag not in named for word in (flag, flags[flag]) if word is not None]
    return [program, "serve", str(config.model), *words, *own]


def serve_environment(command: Sequence[str], gpus: Sequence[Gpu]) -> dict[str, str]:
    """Return the environment for this command. The socket's folder keeps others out, so the server needs no key."""
    env = {**DEFAULT_ENVIRONMENT, **os.environ, **gpu_environment(gpus), "PYTHONUNBUFFERED": "1"}
    env.pop("VLLM_API_KEY", None)
    switches = {"--enable-lora": "VLLM_ALLOW_RUNTIME_LORA_UPDATING", "--enable-sleep-mode": "VLLM_SERVER_DEV_MODE"}
    return env | {variable: "1" for flag, variable in switches.items() if flag in command}


def _parsers(config: ModelConfig, section: str, named: set[str]) -> dict[str, str]:
    import transformers

    from evo2.models.providers.local.chat import loading

    try:
        with loading(str(config.model), f"{section}.model"):
            return parser_flags(transformers.AutoTokenizer.from_pretrained(config.model, trust_remote_code=False))
    except BadInput as error:
        if named & {"--tool-call-parser", "--reasoning-parser"}:
            return {}
        raise BadInput(
            f"cannot read the chat template of {section}.model '{config.model}' ({one_line(error.__context__, 120)}); "
            f"check the name, or give its --tool-call-parser and --reasoning-parser in {section}.engine_args"
        ) from None
