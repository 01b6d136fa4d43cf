"""The commands. Each imports what it needs when it runs, so that help is quick."""

import functools
import gc
import signal
from pathlib import Path
from typing import Annotated

import typer

import evo2
from evo2.cli import agent, insight, service, upkeep
from evo2.cli.mine import mine
from evo2.cli.options import AsJson, Config, Out, RunFolder, Sets, Side, Teachers
from evo2.cli.output import BAD_INPUT, PAUSED, answer, exits, run_campaign, show_run, with_runs

app = typer.Typer(
    help="Evolve the harness of a coding agent, and find out whether the gain is real.",
    epilog="Exit status: 0 done or budget reached, 2 bad input, 3 paused by an outage, 130 interrupted.",
    rich_markup_mode=None,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
tasks = typer.Typer(help="Work on a campaign's tasks.", rich_markup_mode=None, no_args_is_help=True)
tasks.command()(mine)
app.add_typer(tasks, name="tasks")
app.add_typer(agent.app, name="agent")
app.add_typer(service.app, name="lineage")


def _presets() -> list[str]:
    from evo2.core.paths import data_dir

    return sorted(path.stem for path in data_dir("configs").glob("*.yaml"))


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]")] = Path(),
    preset: Annotated[
        str, typer.Option(metavar="NAME", help="The name of a file in configs/.", autocompletion=_presets)
    ] = "server",
    as_json: AsJson = False,
) -> None:
    """Write a campaign file and a harness to start from."""
    with exits(as_json):
        config = evo2.init_campaign(folder, preset)
        text = f"Wrote {config}. Name your model in it, then run: evo2 doctor {config}"
        answer({"config": str(config)} if as_json else text)


@app.command()
def schema(
    kind: Annotated[
        str, typer.Argument(metavar="[KIND]", help="campaign or study.", autocompletion=lambda: ["campaign", "study"])
    ] = "campaign",
    as_json: AsJson = False,
) -> None:
    """Print the JSON Schema of a campaign or study file."""
    with exits(as_json):
        answer(evo2.json_schema(kind))


@app.command()
def doctor(
    config: Annotated[Path | None, typer.Argument(metavar="[CONFIG]")] = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Check the sandbox, tasks and models, and estimate the cost. Spends nothing."""
    with exits(as_json):
        checkup = evo2.check_campaign(evo2.load_campaign(config, sets or []) if config else None)
        lines = [f"{'ok  ' if check.ok else 'FAIL'}  {check.name:<9} {check.detail}" for check in checkup.checks]
        lines += [f"Warning: {warning}" for warning in checkup.warnings]
        answer(checkup.model_dump() if as_json else "\n".join(lines))
    if failed := [check for check in checkup.checks if not check.ok]:
        raise typer.Exit(PAUSED if all(check.outage for check in failed) else BAD_INPUT)


@app.command("eval")
def evaluate(
    config: Config,
    out: Out,
    split: Side = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Score a harness."""
    run_campaign(functools.partial(evo2.run_eval, split=split), config, sets, out, as_json)


@app.command()
def search(config: Config, out: Out, sets: Sets = None, as_json: AsJson = False) -> None:
    """Search for a better harness, and test whether it is."""
    run_campaign(evo2.run_search, config, sets, out, as_json)


@app.command()
def train(config: Config, out: Out, runs: Teachers = None, sets: Sets = None, as_json: AsJson = False) -> None:
    """Train the evolver: a warm start from earlier searches, then GRPO."""
    if run_campaign(evo2.run_train, config, with_runs(sets, runs), out, as_json).stopped == "flat":
        raise typer.Exit(BAD_INPUT)


@app.command()
def coevolve(config: Config, out: Out, runs: Teachers = None, sets: Sets = None, as_json: AsJson = False) -> None:
    """Search and train the evolver in turn, under one budget."""
    run_campaign(evo2.run_coevolve, config, with_runs(sets, runs), out, as_json)


@app.command()
def compare(config: Config, out: Out, sets: Sets = None, as_json: AsJson = False) -> None:
    """Set evolvers side by side, on parents that none was trained on."""
    run_campaign(evo2.run_compare, config, sets, out, as_json)


@app.command()
def study(
    file: Annotated[Path, typer.Argument(metavar="STUDY", help="The study's YAML file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for its runs and tables. The same one resumes.")],
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Run methods on suites under equal budgets, and write the tables."""
    with exits(as_json):
        from evo2.cli.live import live_progress
        from evo2.study.formats import markdown

        design = evo2.load_study(file, sets or [])
        with live_progress() as on_progress:
            result = evo2.run_study(design, out, on_progress=on_progress)
        answer(result.model_dump() if as_json else f"{markdown(result)}\n\nTables and plots: {out / 'README.md'}")


@app.command()
def grade(
    config: Config,
    predictions: Annotated[Path, typer.Option(metavar="FILE", help="JSON or JSON Lines, as SWE-bench takes them.")],
    out: Out,
    split: Side = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Score anyone's predictions. Calls no model."""
    with exits(as_json, out):
        from evo2.cli.live import live_progress

        campaign = evo2.load_campaign(config, sets or [], tasks_only=True)
        with live_progress() as on_progress:
            result = evo2.run_grade(campaign, predictions, out, split=split, on_progress=on_progress)
        show_run(result, as_json)


@tasks.command()
def check(
    config: Config,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Keep the trials here, so as to resume.")] = None,
    repeats: Annotated[int, typer.Option(metavar="N", help="Runs of each reference, to find flaky tasks.")] = 3,
    cheats: Annotated[bool, typer.Option(help="Try the known cheats.")] = True,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Name the tasks that are broken, flaky or open to a cheat. Calls no model."""
    with exits(as_json):
        from evo2.cli.live import live_progress
        from evo2.report.summary import check_summary

        campaign = evo2.load_campaign(config, sets or [], tasks_only=True)
        with live_progress() as on_progress:
            result = evo2.check_tasks(campaign, out, repeats=repeats, cheats=cheats, on_progress=on_progress)
        answer(result.model_dump() if as_json else check_summary(result))
    if result.unscored:
        raise typer.Exit(PAUSED)


@tasks.command()
def split(
    config: Config,
    runs: Annotated[
        list[Path] | None, typer.Argument(metavar="[RUN]...", help="Searches on other tasks, whose harnesses to score.")
    ] = None,
    outcomes: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="A CSV of systems by tasks, in their place.")
    ] = None,
    to: Annotated[Path, typer.Option(metavar="FILE", help="A new file for the split.")] = Path("split.json"),
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="The run folder for those harnesses' trials.")] = None,
    harnesses: Annotated[int, typer.Option(metavar="N", help="How many of them to score.")] = 12,
    sensitive_test: Annotated[
        bool, typer.Option("--sensitive-test/--random-test", help="How the test side is chosen.")
    ] = False,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Find the tasks that tell harnesses apart, and split them."""
    with exits(as_json):
        from evo2.cli.live import live_progress
        from evo2.study.splitting import split_summary

        campaign = evo2.load_campaign(config, sets or [], tasks_only=not runs)
        with live_progress() as on_progress:
            result = evo2.split_tasks(
                campaign,
                to,
                outcomes=outcomes,
                runs=runs or [],
                out=out,
                harnesses=harnesses,
                sensitive_test=sensitive_test,
                on_progress=on_progress,
            )
        answer(result.model_dump() if as_json else split_summary(result))


@app.command()
def status(run: RunFolder, as_json: AsJson = False) -> None:
    """Show a run, finished or not."""
    with exits(as_json):
        show_run(evo2.read_run(run), as_json)


@app.command()
def export(
    run: RunFolder,
    what: Annotated[
        str,
        typer.Argument(metavar="WHAT", help="harness, predictions, library, exchanges, sft, atif, spans or bundle."),
    ],
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty folder. For predictions, also a file.")
    ] = None,
    node: Annotated[str | None, typer.Option(metavar="ID", help="A variant other than the winner.")] = None,
    student: Annotated[
        Path | None, typer.Option(metavar="CONFIG", help="For sft: the campaign whose prompts to use.")
    ] = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="For spans: an OTLP/HTTP receiver.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write the winner, its traces, a bundle that others can check, or other parts of a run."""
    with exits(as_json):
        from evo2.report.bundle.read import read_bundle

        if not (to or endpoint):
            to = Path("predictions.jsonl" if what == "predictions" else f"{run.resolve().name}-{what}")
        campaign = evo2.load_campaign(student) if student else None
        evo2.export_run(run, what, to, node=node, student=campaign, endpoint=endpoint)
        said, facts = f"Wrote the {what} to {to or endpoint}", {"exported": what, "to": str(to or endpoint)}
        if to and what == "bundle":
            bundle = read_bundle(to, None)
            facts["digest"] = bundle.digest
            said += f"\nPublish its digest with your result: {bundle.digest}"
            if lacking := bundle.unanswered:
                said += f"\nWarning: {lacking} of its trials cannot be graded again, so `verify` needs --no-regrade"
        answer(facts if as_json else said)


for command in (insight.view, insight.audit, insight.route, insight.verify, upkeep.clean, *service.COMMANDS):
    app.command()(command)


def main() -> None:
    gc.set_threshold(10_000)  # at Python's 700, a tenth of a start goes on looking for cycles in fresh imports
    for name in (signal.SIGINT, signal.SIGTERM):
        signal.signal(name, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    app(prog_name="evo2")
