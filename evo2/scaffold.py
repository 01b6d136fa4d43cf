"""`evo2 init`: a campaign file and a harness to start from."""

import json
import re
from pathlib import Path

from evo2.core.errors import BadInput
from evo2.core.files import write_files
from evo2.core.harness import LIBRARY, MANIFEST, load_harness
from evo2.core.paths import data_dir
from evo2.core.text import suggest
from evo2.schema import json_schema

CONFIG = "campaign.yaml"
SCHEMA = "campaign.schema.json"
HARNESS = "harness"


def init_campaign(folder: str | Path, preset: str = "server", harness: str | None = None) -> Path:
    """Write campaign.yaml and its schema in `folder`, with a harness if there is none, and return its path.

    `preset` names a file in configs/. `harness` names a seed harness, such as `codex`, to use for the preset's.
    Raises BadInput for an unknown name, or if the folder has a campaign already.
    """
    presets = {path.stem: path for path in data_dir("configs").glob("*.yaml")}
    if preset not in presets:
        raise BadInput(f"there is no preset '{preset}'; {suggest(preset, presets)}")
    config, target = Path(folder, CONFIG), Path(folder, HARNESS)
    if config.exists() or (target.exists() and (harness or not (target / MANIFEST).exists())):
        raise BadInput(f"{config if config.exists() else target} exists already; choose another folder")
    text = presets[preset].read_text(encoding="utf-8")
    seed = re.findall(r"^harness: (\S+)", text, re.MULTILINE)[0]
    text = f"# yaml-language-server: $schema={SCHEMA}\n" + text.replace(f"harness: {seed}", f"harness: ./{HARNESS}")
    schema = json.dumps(json_schema(), indent=2) + "\n"
    try:
        if not target.exists():
            write_files(load_harness(LIBRARY + harness.removeprefix(LIBRARY) if harness else seed).files, target)
        Path(folder, SCHEMA).write_text(schema, encoding="utf-8")
        config.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"cannot write in {folder}: {error.strerror}; choose another folder") from None
    return config
