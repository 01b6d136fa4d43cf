"""The commands. Each imports what it needs when it runs, so that help is quick."""

import signal
from pathlib import Path
from typing import Annotated

import typer

import evo2
from evo2.cli.output import BAD_INPUT, PAUSED, answer, exits, show_run

app = typer.Typer(
    help="Evolve the harness of a coding agent, and find out whether the gain is real.",
    epilog="Exit status: 0 done or budget reached, 2 bad input, 3 paused by an outage, 130 interrupted.",
    rich_markup_mode=None,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
tasks = typer.Typer(help="Work on a campaign's tasks.", rich_markup_mode=None, no_args_is_help=True)
app.add_typer(tasks, name="tasks")

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="The campaign's YAML file.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder. The same one resumes.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Override one setting.")]
Side = Annotated[str | None, typer.Option(metavar="SIDE", help="Only search, select or test tasks.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]")] = Path(),
    preset: Annotated[str, typer.Option(metavar="NAME", help="The name of a file in configs/.")] = "server",
    as_json: AsJson = False,
) -> None:
    """Write a campaign file and a harness to start from."""
    with exits(as_json):
        config = evo2.init_campaign(folder, preset)
        text = f"Wrote {config}. Name your model in it, then run: evo2 doctor {config}"
        answer({"config": str(config)} if as_json else text)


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
    with exits(as_json, out):
        from evo2.cli.live import live_progress

        campaign = evo2.load_campaign(config, sets or [])
        with live_progress() as watcher:
            result = evo2.run_eval(campaign, out, split=split, on_progress=watcher)
        show_run(result, as_json)


@app.command()
def search(config: Config, out: Out, sets: Sets = None, as_json: AsJson = False) -> None:
    """Search for a better harness, and test whether it is."""
    with exits(as_json, out):
        from evo2.cli.live import live_progress

        campaign = evo2.load_campaign(config, sets or [])
        with live_progress() as watcher:
            result = evo2.run_search(campaign, out, on_progress=watcher)
        show_run(result, as_json)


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
        with live_progress() as watcher:
            result = evo2.run_grade(campaign, predictions, out, split=split, on_progress=watcher)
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
        with live_progress() as watcher:
            result = evo2.check_tasks(campaign, out, repeats=repeats, cheats=cheats, on_progress=watcher)
        answer(result.model_dump() if as_json else check_summary(result))
    if result.unscored:
        raise typer.Exit(PAUSED)


@app.command()
def status(run: RunFolder, as_json: AsJson = False) -> None:
    """Show a run, finished or not."""
    with exits(as_json):
        show_run(evo2.read_run(run), as_json)


@app.command()
def export(
    run: RunFolder,
    what: Annotated[str, typer.Argument(metavar="WHAT", help="harness, predictions, library or exchanges.")],
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty folder. For predictions, also a file.")
    ] = None,
    node: Annotated[str | None, typer.Option(metavar="ID", help="A variant other than the winner.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write the winner, its predictions, the library or the evolver's calls."""
    with exits(as_json):
        to = to or Path("predictions.jsonl" if what == "predictions" else f"{run.resolve().name}-{what}")
        evo2.export_run(run, what, to, node=node)
        answer({"exported": what, "to": str(to)} if as_json else f"Wrote the {what} to {to}")


def main() -> None:
    for name in (signal.SIGINT, signal.SIGTERM):
        signal.signal(name, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    app(prog_name="evo2")
