"""Writing a run's result with all that another person needs to check it. docs/bundles.md gives the format."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from evo2.config.base import NonNegativeFloat, PositiveFloat
from evo2.config.campaign import Campaign
from evo2.config.tasks import SuiteConfig
from evo2.core.errors import BadInput
from evo2.core.files import File, FileKind, write_files
from evo2.core.formatting import model_name
from evo2.core.records import Node, Record, SavedFiles, Usage, Verdict
from evo2.core.registry import plugin_label
from evo2.core.text import Json
from evo2.evaluate.inputs import SCORING_LIMITS, SCORING_TASKS
from evo2.evaluate.provenance import read_cards
from evo2.report.result import EvalResult, SearchResult, read_result
from evo2.search.weighted_sample import stored_weights
from evo2.store.run import RunStore
from evo2.store.traces import MAX_TRACE_BYTES, read_part
from evo2.suites import SUITES

FORMAT = 1
MANIFEST = "manifest.json"
ABOUT = "about.json"
OUTCOMES = "outcomes.jsonl"
ANSWERS = "answers.jsonl"
MAX_WEIGHT = 1e9
SANDBOX_KEYS = {*SCORING_LIMITS, "backend", "image"}
PLAIN_PARAMS = ("reasoning_effort", "stop")
"""The only text parameters that are written. Any other text might be a key."""


class TaskFingerprint(Record):
    group: str
    fingerprint: str


class Finals(Record):
    """What the winner and the verdict were worked out from."""

    entrants: list[str]
    raced: Annotated[int, Field(ge=0)] | None = None
    """If the entrants raced, on how many select tasks at most."""
    tested: list[str]
    top_two: bool
    token_price: NonNegativeFloat
    objective: str = "score"
    other_looks: int = 0
    margin: Annotated[PositiveFloat, Field(lt=1)] | None = None
    stop_early: bool = False
    """Whether the test stopped early. Checks that did not stop it leave the verdict as it would be without them."""
    weights: dict[str, Annotated[float, Field(ge=1, le=MAX_WEIGHT)]] | None = None


class BundleInfo(Record):
    command: Literal["eval", "search", "coevolve"]
    protocol: str
    score: float | None
    verdict: Verdict | None
    finals: Finals | None
    split: dict[str, list[str]]
    """An eval's tasks are all under `test`."""
    tasks: dict[str, TaskFingerprint]
    nodes: list[Node]
    kinds: dict[str, FileKind]
    """The harness files that are not plain, since an archive may lose a mode or a link."""
    settings: Json
    executors: list[Json]
    evolvers: list[str]
    images: dict[str, list[str]]
    """By task, the digests that its trials ran in."""
    versions: list[dict[str, str]]
    usage: Usage


class SavedAnswer(Record):
    harness: str
    task: str
    repeat: int
    patch: str | None = None
    files: SavedFiles | None = None


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write_bundle(run: RunStore, folder: Path, node: str | None) -> None:
    result, campaign, nodes = read_result(run), run.state.config, run.nodes()
    score = result.score if isinstance(result, EvalResult) else None
    verdict = result.verdict if isinstance(result, SearchResult) and run.state.verdict else None
    if run.state.identity["command"] in ("grade", "check") or (score is None and not verdict):
        raise BadInput(f"{run.folder} has no result to check; a bundle needs a finished `eval`, `search` or `coevolve`")
    finals = _finals(run, campaign, verdict) if verdict else None
    split = run.state.split.model_dump() if finals else {"search": [], "select": [], "test": run.state.tasks}
    finalists = [each for each in nodes if not finals or not each.parent or each.id in finals.entrants]
    sources = {
        f"harnesses/{each.id}/{path}": file
        for each in finalists
        for path, file in run.harnesses.load(each.commit).files.items()
    }
    answers, images = _answers(run, finalists, {*split["select"], *split["test"]}, campaign.tasks.repeats)
    all_cards, commits = read_cards(run), {each.id: each.commit for each in nodes}
    cards = [all_cards[task] for side in split.values() for task in side]
    about = BundleInfo(
        command=run.state.identity["command"],
        protocol=result.protocol,
        score=score,
        verdict=verdict,
        finals=finals,
        split=split,
        tasks={card.id: TaskFingerprint(group=card.group, fingerprint=card.fingerprint) for card in cards},
        nodes=nodes,
        kinds={path: file.kind for path, file in sources.items() if file.kind != "file"},
        settings=_settings(campaign, run.state.identity),
        executors=[_executor(each.model_dump()) for each in campaign.executors.values()],
        evolvers=list(map(model_name, run.evolvers())),
        images=images,
        versions=run.state.versions,
        usage=result.usage,
    )
    trials = [trial for each in nodes for trial in run.trials(each.harness) if trial.score is not None]
    files = {
        ABOUT: json.dumps(about.model_dump(), indent=1).encode(),
        OUTCOMES: _lines(trials),
        ANSWERS: _lines(answers),
        **{path: file.data for path, file in sources.items()},
    }
    for each in nodes:
        if each.parent:
            files[f"edits/{each.id}.patch"] = run.harnesses.patch(commits[each.parent], each.commit)
    hashes = {path: sha256(data) for path, data in sorted(files.items())}
    files[MANIFEST] = json.dumps({"format": FORMAT, "sha256": hashes}, indent=1).encode()
    executables = {path: file for path, file in sources.items() if file.kind == "executable"}
    write_files({path: File(data) for path, data in files.items()} | executables, folder)


def _finals(run: RunStore, campaign: Campaign, verdict: Verdict) -> Finals:
    return Finals(
        entrants=run.state.finals.entrants,
        raced=run.state.finals.raced,
        tested=run.state.tested,
        top_two=campaign.search.report == "better-of-top-two",
        token_price=campaign.search.token_price,
        objective=plugin_label(campaign.search.objective),
        other_looks=run.state.other_looks,
        margin=verdict.margin,
        stop_early=verdict.stopped_early,
        weights=stored_weights(run),
    )


def _answers(
    run: RunStore, nodes: Iterable[Node], tasks: set[str], repeats: int
) -> tuple[list[SavedAnswer], dict[str, list[str]]]:
    answers, images = [], dict[str, list[str]]()
    for trial in (trial for node in nodes for trial in run.trials(node.harness)):
        if trial.task not in tasks or trial.score is None or trial.repeat >= repeats:
            continue
        trace, note = read_part(run.trace_path(trial), run.folder, MAX_TRACE_BYTES)
        if note:
            raise BadInput(f"{run.trace_path(trial)} holds an answer, and cannot be read whole; restore it from a copy")
        key = trial.model_dump(include={"harness", "task", "repeat"})
        answers.append(SavedAnswer(**key, patch=trace.patch, files=trace.changes))
        if trace.image:
            images[trial.task] = sorted({*images.get(trial.task, []), trace.image})
    return answers, images


def _settings(campaign: Campaign, identity: Json) -> Json:
    """Return the settings that grading depends on, and what the agent had learnt, with no path, address or command."""

    def suite(config: SuiteConfig) -> Json:
        is_ours, options = config.suite in SUITES.built_in, config.model_dump(mode="json")["options"]
        plain = {key: value for key, value in options.items() if is_ours or isinstance(value, int | float)}
        return {"suite": plugin_label(config.suite), "options": plain}

    tasks = campaign.tasks.model_dump(mode="json", include=SCORING_TASKS) | suite(campaign.tasks)
    tasks |= campaign.tasks.model_dump(include={"skip_shared"}, exclude_defaults=True)
    return {
        "tasks": tasks | ({"test_on": suite(campaign.tasks.test_on)} if campaign.tasks.test_on else {}),
        **{name: model_name(config.model or "command") for name, config in campaign.helpers.items()},
        "sandbox": {**campaign.sandbox.model_dump(include=SANDBOX_KEYS), "backend": identity["sandbox.backend"]},
        **{key: value for key, value in identity.items() if key == "executor.adapter" or key.startswith("bpe.")},
        "seed": campaign.seed,
    }


def _executor(config: Mapping[str, Json]) -> Json:
    params = {
        key: value if isinstance(value, int | float) or key in PLAIN_PARAMS else "(left out)"
        for key, value in config["params"].items()
    }
    return {"model": model_name(str(config["model"])), "max_tokens": config["max_tokens"], "params": params}


def _lines(records: Iterable[Record]) -> bytes:
    return "".join(json.dumps(record.model_dump()) + "\n" for record in records).encode()
