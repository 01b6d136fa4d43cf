"""A router as a harness folder: its weights, a small program that reads them, and the harnesses that it routes to."""

import json
from collections.abc import Sequence
from pathlib import Path

import tomli_w

from evo2.audit.pairs import Pair, agent_resources
from evo2.core.errors import BadInput
from evo2.core.files import File, read_file, write_files
from evo2.core.harness import MANIFEST, MAX_BYTES, MAX_FILES, Harness, read_manifest
from evo2.core.paths import data_dir
from evo2.core.text import Json, digest
from evo2.router.model import MAX_TEXT, WORD, Router


def write_router(router: Router, pairs: Sequence[Pair], to: Path) -> list[str]:
    """Write the harness to the folder `to`, and return the models that its routes ask for."""
    kept = [int(router.means.argmax())] if router.vectoriser is None else list(range(len(pairs)))
    pairs = [pairs[at] for at in kept]
    if len({pair.executor["model"] for pair in pairs}) < len({digest(pair.executor) for pair in pairs}):
        raise BadInput("two of these runs use one model with other settings, which a route cannot tell apart")
    if len({digest(agent_resources(pair.run.state.identity)) for pair in pairs}) > 1:
        raise BadInput("these runs differ in `bpe` or `embedder`, and all of a router's routes share those")
    harnesses = [pair.run.harnesses.load(pair.node.commit) for pair in pairs]
    routes = [
        {"name": pair.name, "model": pair.executor["model"], "command": harness.command, "mean": router.means[at]}
        for at, pair, harness in zip(kept, pairs, harnesses, strict=True)
    ]
    table = {"pattern": WORD, "max_text": MAX_TEXT, "routes": routes, "words": _weights(router)}
    frozen = [f"routes/{n}/{glob.removeprefix('./')}" for n, each in enumerate(harnesses) for glob in each.frozen]
    files, dependencies = _dependencies(harnesses)
    manifest = {"command": '"$EVO2_PYTHON" "$EVO2_HARNESS/route.py"', "frozen": ["router.json", *frozen]}
    files |= {f"routes/{n}/{path}": file for n, each in enumerate(harnesses) for path, file in each.files.items()}
    files[MANIFEST] = File(tomli_w.dumps(manifest | dependencies).encode())
    files["route.py"] = read_file(data_dir("sandbox") / "route.py")
    files["router.json"] = File(json.dumps(table).encode())
    if len(files) > MAX_FILES or sum(len(file.data) for file in files.values()) > MAX_BYTES:
        raise BadInput(f"together the routes pass a harness's {MAX_FILES} files or {MAX_BYTES >> 20} MB; give fewer")
    write_files(files, to)
    return list(dict.fromkeys(pair.executor["model"] for pair in pairs))


def _weights(router: Router) -> dict[str, list[float]]:
    """Return, for each word, its IDF and then its weight for each route."""
    if router.vectoriser is None or router.weights is None:
        return {}
    rows = zip(router.vectoriser.get_feature_names_out(), router.vectoriser.idf_, router.weights, strict=True)
    return {word: [round(float(value), 7) for value in (idf, *weights)] for word, idf, weights in rows}


def _dependencies(harnesses: Sequence[Harness]) -> tuple[dict[str, File], Json]:
    """Return the dependency files and their manifest entry. A harness has one install, so its routes must agree."""
    installs = [
        ({path: each.files[path] for path in each.dependencies.files}, read_manifest(each.files)["dependencies"])
        for each in harnesses
        if each.dependencies
    ]
    if any(install != installs[0] for install in installs):
        raise BadInput("these harnesses have different [dependencies], and a router has one install; make them alike")
    return (installs[0][0], {"dependencies": installs[0][1]}) if installs else ({}, {})
