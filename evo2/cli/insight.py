"""The commands that look into finished or running work, and make no new trial of a harness."""

import contextlib
import threading
from pathlib import Path
from typing import Annotated

import typer

import evo2
from evo2.cli.options import AsJson, RunFolder, Sets, Side
from evo2.cli.output import BAD_INPUT, answer, exits

Nodes = Annotated[
    list[str] | None, typer.Option("--node", metavar="ID", help="A variant, in place of the seed and the winner.")
]


def view(
    run: RunFolder,
    port: Annotated[int, typer.Option(metavar="N", help="On 127.0.0.1. By default, any that is free.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Serve a live page of a run, until Ctrl-C."""
    with exits(as_json), evo2.view_run(run, port=port) as address, contextlib.suppress(KeyboardInterrupt):
        answer({"url": address} if as_json else f"Open {address} (Ctrl-C ends it)")
        threading.Event().wait()


def audit(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Evals or searches.")],
    nodes: Nodes = None,
    split: Side = None,
    judge: Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML file with a judge and its budget.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, audit in the first run.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure stored traces, by model, harness and type of task."""
    with exits(as_json):
        from evo2.audit.summary import audit_summary

        result = evo2.audit_runs(runs, nodes=nodes or [], split=split, judge=judge, out=out)
        answer(result.model_dump() if as_json else audit_summary(result))


def route(
    runs: Annotated[list[Path] | None, typer.Argument(metavar="[RUN]...", help="Evals or searches.")] = None,
    nodes: Nodes = None,
    token_price: Annotated[float, typer.Option(metavar="X", help="The score that 1,000 tokens cost.")] = 0,
    usd_price: Annotated[float, typer.Option(metavar="X", help="The score that a dollar costs.")] = 0,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder for the router, as a harness.")] = None,
    outcomes: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="A CSV of systems by tasks, in place of runs.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option("--config", metavar="CONFIG", help="A campaign with that table's tasks.")
    ] = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Learn which model and harness to use for each task."""
    with exits(as_json):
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
        answer(result.model_dump() if as_json else route_summary(result))


def verify(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder from `evo2 export RUN bundle`.")],
    digest: Annotated[str | None, typer.Option(metavar="HEX", help="The digest that its maker published.")] = None,
    regrade: Annotated[bool, typer.Option(help="Grade its answers again, in sandboxes.")] = True,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Keep the new grades here, so as to resume.")] = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Check a bundle: its hashes, its grades and its verdict. Calls no model."""
    with exits(as_json):
        from evo2.cli.live import live_progress
        from evo2.report.bundle.verify import verify_summary

        with live_progress() as on_progress:
            result = evo2.verify_bundle(
                bundle, sets or [], digest=digest, regrade=regrade, out=out, on_progress=on_progress
            )
        answer(result.model_dump() if as_json else verify_summary(result))
    if not result.ok:
        raise typer.Exit(BAD_INPUT)
