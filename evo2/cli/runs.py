"""The commands that show, export, check and clean up run folders."""

import contextlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import evo2
from evo2.cli.command import BAD_INPUT, Output, with_warnings
from evo2.cli.options import RunFolder, Sets, SplitName, VariantId
from evo2.cli.terminal import live_progress

if TYPE_CHECKING:
    from evo2.report.result import AnyResult

VariantIds = Annotated[
    list[str] | None, typer.Option("--node", metavar="ID", help="In place of the seed harness and the winner.")
]


def run_output(result: "AnyResult", status: int = 0) -> Output:
    from evo2.report.summary import summary

    report = Path(result.run, "report.html")
    return Output(result, summary(result) + (f"\nReport: {report}" if report.exists() else ""), status)


def status(run: RunFolder) -> Output:
    """Show a run, finished or not."""
    return run_output(evo2.read_run(run))


def view(
    context: typer.Context,
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run, a study or a lineage.")],
    port: Annotated[int, typer.Option(metavar="N", help="On 127.0.0.1. By default, any that is free.")] = 0,
) -> None:
    """Serve a live page of a run, a study or a lineage, until Ctrl-C."""
    with evo2.view_run(run, port=port) as address, contextlib.suppress(KeyboardInterrupt):
        Output({"url": address}, f"Open {address} (Ctrl-C ends it)").print(context.params["as_json"])
        threading.Event().wait()


def export(
    run: RunFolder,
    what: Annotated[
        str,
        typer.Argument(metavar="WHAT", help="harness, predictions, library, exchanges, sft, atif, spans or bundle."),
    ],
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty folder. For predictions, also a file.")
    ] = None,
    node: VariantId = None,
    student: Annotated[
        Path | None, typer.Option(metavar="CONFIG", help="For sft: use this campaign's prompts.")
    ] = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="For spans: an OTLP/HTTP receiver.")] = None,
) -> Output:
    """Write the winning harness, its traces, or other parts of a run."""
    from evo2.report.bundle.read import read_bundle

    if not (to or endpoint):
        to = Path("predictions.jsonl" if what == "predictions" else f"{run.resolve().name}-{what}")
    evo2.export_run(
        run, what, to, node=node, student=evo2.load_campaign(student) if student else None, endpoint=endpoint
    )
    data, text = {"exported": what, "to": str(to or endpoint)}, f"Wrote the {what} to {to or endpoint}"
    if to and what == "bundle":
        bundle = read_bundle(to, None)
        data["digest"] = bundle.digest
        text += f"\nPublish its digest with your result: {bundle.digest}"
        if count := bundle.unanswered:
            text += f"\nWarning: {count} of its trials cannot be graded again, so `verify` needs --no-regrade"
    return Output(data, text)


def audit(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Evals or searches.")],
    nodes: VariantIds = None,
    split: SplitName = None,
    judge: Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML file with a judge and its budget.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, audit in the first run.")] = None,
) -> Output:
    """Measure stored traces, by model, harness and type of task."""
    from evo2.audit.summary import audit_summary

    result = evo2.audit_runs(runs, nodes=nodes or [], split=split, judge=judge, out=out)
    return Output(result, audit_summary(result))


def route(
    runs: Annotated[list[Path] | None, typer.Argument(metavar="[RUN]...", help="Evals or searches.")] = None,
    nodes: VariantIds = None,
    token_price: Annotated[float, typer.Option(metavar="X", help="The score that 1,000 tokens cost.")] = 0,
    usd_price: Annotated[float, typer.Option(metavar="X", help="The score that a dollar costs.")] = 0,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder for the router, as a harness.")] = None,
    outcomes: Annotated[Path | None, typer.Option(metavar="TABLE", help="A CSV of scores, in place of runs.")] = None,
    config: Annotated[Path | None, typer.Option("--config", metavar="CONFIG", help="Has that table's tasks.")] = None,
    sets: Sets = None,
) -> Output:
    """Learn which model and harness to use for each task."""
    from evo2.router.summary import route_summary

    if sets and not config:
        raise evo2.BadInput("--set changes the campaign that --config names")
    result = evo2.learn_router(
        runs or [],
        nodes=nodes or [],
        token_price=token_price,
        usd_price=usd_price,
        to=to,
        outcomes=outcomes,
        campaign=evo2.load_campaign(config, sets or [], tasks_only=True) if config else None,
    )
    return Output(result, route_summary(result))


def verify(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder from `evo2 export RUN bundle`.")],
    digest: Annotated[str | None, typer.Option(metavar="HEX", help="The digest that its maker published.")] = None,
    regrade: Annotated[bool, typer.Option(help="Grade its answers again, in sandboxes.")] = True,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Keep the new grades here, so as to resume.")] = None,
    sets: Sets = None,
) -> Output:
    """Check a bundle's hashes, grades and verdict. Calls no model."""
    from evo2.report.bundle.verify import verify_lines

    with live_progress() as progress:
        result = evo2.verify_bundle(bundle, sets or [], digest=digest, regrade=regrade, out=out, on_progress=progress)
    return Output(result, with_warnings(verify_lines(result), result.warnings), 0 if result.ok else BAD_INPUT)


def clean(
    runs: Annotated[list[Path] | None, typer.Argument(metavar="[RUN]...", help="Searches, not running.")] = None,
    days: Annotated[float, typer.Option(metavar="N", help="Keep what was written or used in so many days.")] = 7,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
) -> Output:
    """Remove unused images and caches, or the traces of variants that lost."""
    result = evo2.clean_up(runs or [], days=days, dry_run=dry_run)
    lines = [f"{each.bytes / 1e6:10,.1f} MB  {each.what}" for each in result.removed]
    total = f"{'This would free' if dry_run else 'Freed'} {result.bytes / 1e6:,.1f} MB."
    lines.append(total if lines else f"Nothing that can go is older than {days:g} days.")
    return Output(result, "\n".join([*lines, *(f"Note: {note}." for note in result.notes)]))
