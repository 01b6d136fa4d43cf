"""The commands that write, check and run a campaign file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import evo2
from evo2.cli.command import BAD_INPUT, PAUSED, Output, with_warnings
from evo2.cli.options import Config, Out, RunFolder, Sets, SplitName, TeacherRuns
from evo2.cli.runs import run_output
from evo2.cli.terminal import live_progress

if TYPE_CHECKING:
    from evo2.report.result import AnyResult

WORSE = 1


def _presets() -> list[str]:
    from evo2.core.paths import data_dir

    return sorted(path.stem for path in data_dir("configs").glob("*.yaml"))


def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]")] = Path(),
    preset: Annotated[
        str, typer.Option(metavar="NAME", help="The name of a file in configs/.", autocompletion=_presets)
    ] = "server",
    harness: Annotated[str | None, typer.Option(metavar="NAME", help="A seed harness, such as codex.")] = None,
) -> Output:
    """Write a campaign file and a harness to start from."""
    config = evo2.init_campaign(folder, preset, harness)
    return Output({"config": str(config)}, f"Wrote {config}. Name your model in it, then run: evo2 doctor {config}")


def schema(
    kind: Annotated[
        str, typer.Argument(metavar="[KIND]", help="campaign or study.", autocompletion=lambda: ["campaign", "study"])
    ] = "campaign",
) -> Output:
    """Print the JSON Schema of a campaign or study file."""
    result = evo2.json_schema(kind)
    return Output(result, json.dumps(result, indent=2))


def doctor(config: Annotated[Path | None, typer.Argument(metavar="[CONFIG]")] = None, sets: Sets = None) -> Output:
    """Check the sandbox, tasks and models, and estimate the cost. Spends nothing."""
    checkup = evo2.check_campaign(evo2.load_campaign(config, sets or []) if config else None)
    lines = [f"{'ok  ' if check.ok else 'FAIL'}  {check.name:<9} {check.detail}" for check in checkup.checks]
    status = 0 if checkup.ok else PAUSED if all(check.ok or check.outage for check in checkup.checks) else BAD_INPUT
    return Output(checkup, with_warnings(lines, checkup.warnings), status)


def eval(
    config: Config,
    out: Out,
    split: SplitName = None,
    against: Annotated[
        Path | None, typer.Option(metavar="RUN", help="An earlier eval to compare with. Exit status 1 if worse.")
    ] = None,
    sets: Sets = None,
) -> Output:
    """Score a harness, or compare it with an earlier eval."""
    campaign = evo2.load_campaign(config, sets or [])
    with live_progress() as on_progress:
        result = evo2.run_eval(campaign, out, split=split, against=against, on_progress=on_progress)
    if result.against:
        return run_output(result, WORSE if result.against.result == "worse" else 0)
    # A CI step must not pass because the budget ended before the comparison.
    return run_output(result, PAUSED if against else 0)


def search(config: Config, out: Out, sets: Sets = None) -> Output:
    """Search for a better harness, and test whether it is."""
    return run_campaign(evo2.run_search, config, out, sets)


def add(
    run: RunFolder,
    harness: Annotated[str, typer.Argument(metavar="HARNESS", help="A harness folder, or library:NAME.")],
    parent: Annotated[str | None, typer.Option(metavar="ID", help="What it builds on. By default, the seed.")] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What it changes, for the evolver to read.")] = "",
) -> Output:
    """Add your own variant to a search, running or finished."""
    result = evo2.add_variant(run, harness, parent=parent, reason=reason)
    then = "The search scores it at its next iteration" if result.is_running else "Run the search again to score it"
    return Output(result, with_warnings([f"Added {result.node}, from {result.parent}. {then}."], result.warnings))


def train(config: Config, out: Out, runs: TeacherRuns = None, sets: Sets = None) -> Output:
    """Train the evolver: SFT on earlier searches, then GRPO."""
    return run_campaign(evo2.run_train, config, out, sets, runs, needs_reward=True)


def coevolve(config: Config, out: Out, runs: TeacherRuns = None, sets: Sets = None) -> Output:
    """Search and train the evolver in turn, under one budget."""
    return run_campaign(evo2.run_coevolve, config, out, sets, runs)


def compare(config: Config, out: Out, sets: Sets = None) -> Output:
    """Compare evolvers on harnesses that none was trained on."""
    return run_campaign(evo2.run_compare, config, out, sets)


def study(
    file: Annotated[Path, typer.Argument(metavar="STUDY", help="The study's YAML file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for its runs and tables. The same one resumes.")],
    sets: Sets = None,
) -> Output:
    """Run methods on suites under equal budgets, and write the tables."""
    from evo2.study.formats import markdown

    with live_progress() as on_progress:
        result = evo2.run_study(evo2.load_study(file, sets or []), out, on_progress=on_progress)
    return Output(result, f"{markdown(result)}\n\nTables and plots: {out / 'README.md'}")


def grade(
    config: Config,
    predictions: Annotated[Path, typer.Option(metavar="FILE", help="JSON or JSON Lines, as SWE-bench takes them.")],
    out: Out,
    split: SplitName = None,
    sets: Sets = None,
) -> Output:
    """Score predictions that were made elsewhere. Calls no model."""
    campaign = evo2.load_campaign(config, sets or [], tasks_only=True)
    with live_progress() as on_progress:
        return run_output(evo2.run_grade(campaign, predictions, out, split=split, on_progress=on_progress))


def run_campaign(
    run: Callable[..., "AnyResult"],
    config: Path,
    out: Path,
    sets: list[str] | None,
    teacher_runs: list[Path] | None = None,
    *,
    needs_reward: bool = False,
) -> Output:
    """Load a campaign and `run` it. With `needs_reward`, training that found no reward signal is a failure."""
    if teacher_runs:
        # Paths on the command line start at the working folder, unlike those in a campaign.
        paths = json.dumps([str(folder.absolute()) for folder in teacher_runs], ensure_ascii=False)
        sets = [*(sets or []), f"train.runs={paths}"]
    with live_progress() as on_progress:
        result = run(evo2.load_campaign(config, sets or []), out, on_progress=on_progress)
    return run_output(result, BAD_INPUT if needs_reward and result.stopped == "flat" else 0)
