"""A LoRA adapter on disk: PEFT's two files, and a card that says how Evo2 trained it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from evo2.core.errors import BadInput, one_line
from evo2.core.paths import write_atomically
from evo2.core.records import Record
from evo2.core.text import Json, read_text

SETTINGS = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
CARD = "evo2.json"
ADAPTERS = "adapters"
"""The folder in a run that holds its adapters."""
PROMOTED = "promoted.txt"
PROBE = [{"role": "user", "content": "The harness saves the model's whole reply as solution.py. Give an edit."}]
"""The chat on which templates and adapters are checked."""


class AdapterCard(Record):
    model: str
    tasks: list[str] = []
    """Every task that shaped the weights. None of them may be held out in a campaign that uses this adapter."""
    harnesses: list[str] = []
    """Digests of the variants that it was trained on."""
    probe_prompt: list[int] = []
    probe_reply: list[int] = []
    shifts: list[float] = []
    """What the adapter added, in the trainer, to the log-probability of each token of the probe after the first."""
    losses: list[float] = []
    """One for each update of the stage that made it: SFT or GRPO."""


@dataclass(frozen=True)
class Adapter:
    folder: Path
    id: str
    """The folder's name and the weights' hash."""
    settings: Json
    card: AdapterCard | None
    """None if something else trained it."""

    @property
    def rank(self) -> int:
        """The highest rank of its layers. PEFT's default is 8."""
        return int(max([self.settings.get("r", 8), *(self.settings.get("rank_pattern") or {}).values()]))

    @property
    def tasks(self) -> list[str]:
        """The tasks that it is known to have been trained on."""
        return self.card.tasks if self.card else []


def read_adapter(path: Path) -> Adapter:
    """Read an adapter's folder, or the last promoted adapter of a run folder."""
    if (path / "run.db").exists():
        if not (names := promoted(path)):
            raise BadInput(f"{path} has no promoted adapter; `evo2 status` on it says why")
        path = path / ADAPTERS / names[-1]
    if not (path / WEIGHTS).is_file():
        raise BadInput(f"{path} holds no {WEIGHTS}; give a training run, or a PEFT adapter's folder")
    try:
        settings = dict(json.loads(read_text(path / SETTINGS, "adapter's settings")))
        card = AdapterCard.model_validate_json(read_text(path / CARD, "card", 200)) if (path / CARD).exists() else None
    except (ValueError, TypeError) as error:
        raise BadInput(f"the adapter {path} is damaged ({one_line(error, 100)}); restore it from a copy") from None
    with (path / WEIGHTS).open("rb") as weights:
        return Adapter(path, f"{path.name}-{hashlib.file_digest(weights, 'sha256').hexdigest()[:8]}", settings, card)


def promoted(run: Path) -> list[str]:
    """The adapters that ended a stage and passed their check, oldest first."""
    path = run / ADAPTERS / PROMOTED
    return read_text(path, "list of adapters").split() if path.exists() else []


def promote(run: Path, name: str) -> None:
    names = dict.fromkeys([*promoted(run), name])
    write_atomically(run / ADAPTERS / PROMOTED, "".join(f"{each}\n" for each in names).encode())
