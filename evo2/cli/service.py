"""The commands for an agent in service."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import evo2
from evo2.cli.options import AsJson, Config, RunFolder, Sets
from evo2.cli.output import BAD_INPUT, PAUSED, answer, exits
from evo2.core.formatting import printable

if TYPE_CHECKING:
    from evo2 import GateResult, Service

app = typer.Typer(help="Begin, read and score a lineage.", rich_markup_mode=None, no_args_is_help=True)

Number = Annotated[int, typer.Argument(metavar="ATTEMPT", help="An attempt's number.")]
Check = Annotated[str, typer.Option(metavar="COMMAND", help="A shell command that ends well once the task is done.")]


def run(
    config: Config,
    task: Annotated[str, typer.Argument(metavar="TASK", help="What to do, or - to read it from standard input.")],
    repo: Annotated[Path, typer.Option(metavar="DIR", help="The git repository to work on a copy of.")] = Path(),
    files: Annotated[
        list[str] | None, typer.Option("--file", metavar="PATH", help="A file to work in, from the repository's top.")
    ] = None,
    check: Check = "",
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Do one real task with the live harness, and print the patch."""
    with exits(as_json):
        with _service(config, sets) as service:
            result = service.run(_text(task), repo, files=files or [], check=check)
        work = result.work
        checked = {None: "not checked", True: "the check passes", False: "the check FAILS"}[work.passed]
        lines = [f"Work {work.number}, by version {work.version}: {work.outcome}; {checked}. Trace: {result.run}"]
        lines += filter(None, [work.feedback, *(f"Warning: {warning}" for warning in result.warnings)])
        print(printable("\n".join(lines)), file=sys.stderr)
        if as_json:
            answer(result.model_dump())
        elif sys.stdout.isatty():
            answer(result.patch.expandtabs())
        else:
            sys.stdout.buffer.write(result.patch.encode())


def feedback(
    config: Config,
    note: Annotated[str, typer.Argument(metavar="NOTE", help="What went wrong, or - for standard input.")],
    work: Annotated[int | None, typer.Option(metavar="N", help="The task that it is about.")] = None,
    fault: Annotated[int | None, typer.Option(metavar="N", help="The fault that it is one more case of.")] = None,
    check: Check = "",
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Add a note to the register of faults."""
    with exits(as_json), _service(config, sets) as service:
        found = service.feedback(_text(note), work=work, fault=fault, check=check)
        text = f"Counted under fault {found.number}, which now has {found.count}: {found.name}"
        answer(found.model_dump() if as_json else text)


def evolve(
    config: Config,
    free: Annotated[bool, typer.Option("--free", help="Go on with the evolver's own objectives.")] = False,
    cycles: Annotated[int | None, typer.Option(metavar="N", help="At most so many.")] = None,
    fault: Annotated[int | None, typer.Option(metavar="N", help="Take this fault first, even if it is rare.")] = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Mend the live harness's recurring faults, through the gate."""
    with exits(as_json):
        with _service(config, sets) as service:
            result = service.evolve(free=free, cycles=cycles, fault=fault)
        lines = [
            f"Cycle {c.number}, {c.objective or 'with no objective'}: {c.outcome}; {c.why}".rstrip("; ")
            for c in result.cycles
        ]
        lines += [f"Live: version {result.live}", f"Stopped: {result.stopped_because}"]
        answer(result.model_dump() if as_json else "\n".join(lines + [f"Warning: {w}" for w in result.warnings]))


def promote(
    config: Config,
    run: RunFolder,
    node: Annotated[str | None, typer.Option(metavar="ID", help="A variant other than the winner.")] = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Bring a search's winner to the live branch, through the gate."""
    with exits(as_json):
        with _service(config, sets) as service:
            result = service.promote(run, node=node)
        _show_gate(result, config, as_json)
    _exit_unless_through(result)


def approve(config: Config, attempt: Number, sets: Sets = None, as_json: AsJson = False) -> None:
    """Let an attempt that waits for a person go live."""
    with exits(as_json):
        with _service(config, sets) as service:
            result = service.approve(attempt)
        _show_gate(result, config, as_json)
    _exit_unless_through(result)


def reject(
    config: Config,
    attempt: Number,
    why: Annotated[str, typer.Argument(metavar="WHY", help="The evolver reads it.")],
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Refuse an attempt that waits for a person."""
    with exits(as_json), _service(config, sets) as service:
        result = service.reject(attempt, why)
        answer(result.model_dump() if as_json else f"Attempt {attempt} is rejected.")


def rollback(
    config: Config,
    to: Annotated[int | None, typer.Option(metavar="VERSION", help="By default, the one before.")] = None,
    why: Annotated[str, typer.Option(metavar="TEXT")] = "the owner asked for it",
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Restore an earlier version at once, with no review."""
    with exits(as_json), _service(config, sets) as service:
        version = service.rollback(to=to, why=why)
        text = f"Rolled back {version.why}. Live: version {version.number}, {version.commit[:12]}"
        answer(version.model_dump() if as_json else text)


def stop(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="The campaign's file, or the lineage's folder.")],
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """End every process and container of a lineage, and refuse new ones."""
    with exits(as_json):
        from evo2.service import jobs

        result = jobs.stop(config if config.is_dir() else evo2.load_campaign(config, sets or []).lineage.home)
        lines = [f"Stopped. Jobs ended: {result.ended}, in {result.seconds} s. To go on: evo2 lineage resume CONFIG"]
        answer(result.model_dump() if as_json else "\n".join(lines + [f"Warning: {each}" for each in result.problems]))
    if result.problems:
        raise typer.Exit(PAUSED)


@app.command()
def init(config: Config, sets: Sets = None, as_json: AsJson = False) -> None:
    """Make the live branch from the last commit, and the lineage's folder."""
    with exits(as_json):
        result = evo2.Service(evo2.load_campaign(config, sets or []), begin=True).status()
        text = f"The branch {result.branch} is live, and its records go to {result.home}. Try: evo2 run {config} TASK"
        answer(result.model_dump() if as_json else text)


@app.command()
def status(config: Config, sets: Sets = None, as_json: AsJson = False) -> None:
    """Show the versions, the curve, the register and the attempts."""
    with exits(as_json), _service(config, sets) as service:
        from evo2.service.summary import lineage_summary

        answer(service.status().model_dump() if as_json else lineage_summary(service.status()))


@app.command()
def show(config: Config, attempt: Number, sets: Sets = None, as_json: AsJson = False) -> None:
    """Show an attempt's diff, evidence and reviews."""
    with exits(as_json), _service(config, sets) as service:
        result = service.show(attempt)
        if not as_json:
            answer(result.attempt.diff.expandtabs())
        _show_gate(result, config, as_json)


@app.command()
def score(config: Config, sets: Sets = None, as_json: AsJson = False) -> None:
    """Score the live version on the test tasks."""
    with exits(as_json):
        from evo2.service.summary import score_line

        with _service(config, sets) as service:
            result = service.score()
        answer(result.model_dump() if as_json else score_line(result))


@app.command()
def snapshot(
    config: Config,
    to: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    version: Annotated[int | None, typer.Option(metavar="N", help="By default, the live one.")] = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Write a version as a frozen harness, for a benchmark or a search."""
    with exits(as_json), _service(config, sets) as service:
        found = service.snapshot(to, version=version)
        answer({**found.model_dump(), "to": str(to)} if as_json else f"Wrote version {found.number} to {to}")


@app.command()
def resume(config: Config, sets: Sets = None, as_json: AsJson = False) -> None:
    """Lift a stop. The commands that it ended go on when they are run again."""
    with exits(as_json), _service(config, sets) as service:
        service.resume()
        answer(service.status().model_dump() if as_json else "The lineage takes work again.")


@contextlib.contextmanager
def _service(config: Path, sets: list[str] | None) -> Iterator["Service"]:
    from evo2.cli.live import live_progress

    with live_progress() as on_progress:
        yield evo2.Service(evo2.load_campaign(config, sets or []), on_progress=on_progress)


def _text(given: str) -> str:
    from evo2.core.text import decode

    return decode(sys.stdin.buffer.read(1 << 20), "standard input") if given == "-" else given


def _show_gate(result: "GateResult", config: Path, as_json: bool) -> None:
    attempt = result.attempt
    lines = [
        result.message,
        f"Attempt {attempt.number}: {attempt.state}",
        *(f"- {each}" for each in attempt.objections),
    ]
    if attempt.state == "landed":
        lines.append(
            f"It is {attempt.commit[:12]} on {result.branch}. For a pull request: git push origin {result.branch}"
        )
    if result.staged:
        lines.append(f"Read it: evo2 lineage show {config} {attempt.number}. Its files are in {result.staged}")
        lines.append(f"Then: evo2 approve {config} {attempt.number}, or evo2 reject {config} {attempt.number} WHY")
    if attempt.state == "void":
        lines.append("Nothing was committed. Run the command that made it again.")
    answer(result.model_dump() if as_json else "\n".join(lines + [f"Warning: {each}" for each in result.warnings]))


def _exit_unless_through(result: "GateResult") -> None:
    if result.attempt.state in ("blocked", "void"):
        raise typer.Exit(BAD_INPUT)


COMMANDS = (run, feedback, evolve, promote, approve, reject, rollback, stop)
