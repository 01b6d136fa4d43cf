"""The commands for an agent in service, with those under `evo2 lineage`."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import evo2
from evo2.cli.command import BAD_INPUT, PAUSED, Output, with_warnings
from evo2.cli.options import Config, RunFolder, Sets, VariantId
from evo2.cli.terminal import echo, live_progress

if TYPE_CHECKING:
    from evo2 import GateResult, Service

AttemptNumber = Annotated[int, typer.Argument(metavar="ATTEMPT", help="An attempt's number.")]
CheckCommand = Annotated[str, typer.Option(metavar="COMMAND", help="Exits with 0 once the task is done.")]


def run(
    config: Config,
    task: Annotated[str, typer.Argument(metavar="TASK", help="What to do, or - to read it from standard input.")],
    repo: Annotated[Path, typer.Option(metavar="DIR", help="The git repository to work on a copy of.")] = Path(),
    files: Annotated[
        list[str] | None, typer.Option("--file", metavar="PATH", help="A file to work in, from the repository's top.")
    ] = None,
    check: CheckCommand = "",
    sets: Sets = None,
) -> Output:
    """Do one real task with the live harness, and print the patch."""
    with _open_service(config, sets) as service:
        result = service.run(_text_or_stdin(task), repo, files=files or [], check=check)
    work = result.work
    checked = {None: "not checked", True: "the check passes", False: "the check FAILS"}[work.passed]
    heading = f"Work {work.number}, by version {work.version}: {work.outcome}; {checked}. Trace: {result.run}"
    echo(with_warnings(filter(None, [heading, work.feedback]), result.warnings), sys.stderr)
    return Output(result, result.patch.expandtabs() if sys.stdout.isatty() else result.patch.encode())


def feedback(
    config: Config,
    note: Annotated[str, typer.Argument(metavar="NOTE", help="What went wrong, or - for standard input.")],
    work: Annotated[int | None, typer.Option(metavar="N", help="The task that it is about.")] = None,
    fault: Annotated[int | None, typer.Option(metavar="N", help="The fault that it is one more case of.")] = None,
    check: CheckCommand = "",
    sets: Sets = None,
) -> Output:
    """Report a problem with the agent's work."""
    with _open_service(config, sets) as service:
        result = service.feedback(_text_or_stdin(note), work=work, fault=fault, check=check)
    return Output(result, f"Counted under fault {result.number}, which now has {result.count}: {result.name}")


def evolve(
    config: Config,
    free: Annotated[bool, typer.Option("--free", help="Go on with the evolver's own objectives.")] = False,
    cycles: Annotated[int | None, typer.Option(metavar="N", help="Stop after this many cycles.")] = None,
    fault: Annotated[int | None, typer.Option(metavar="N", help="Take this fault first, even if it is rare.")] = None,
    sets: Sets = None,
) -> Output:
    """Propose fixes for recurring failures, and deploy those that pass tests and review."""
    with _open_service(config, sets) as service:
        result = service.evolve(free=free, cycles=cycles, fault=fault)
    lines = [
        f"Cycle {cycle.number}, {cycle.objective or 'with no objective'}: {cycle.outcome}; {cycle.why}".rstrip("; ")
        for cycle in result.cycles
    ]
    lines += [f"Live: version {result.live}", f"Stopped: {result.stopped_because}"]
    return Output(result, with_warnings(lines, result.warnings))


def promote(config: Config, run: RunFolder, node: VariantId = None, sets: Sets = None) -> Output:
    """Deploy a search's winner, if it passes tests and review."""
    with _open_service(config, sets) as service:
        return _gate_output(service.promote(run, node=node), config)


def approve(config: Config, attempt: AttemptNumber, sets: Sets = None) -> Output:
    """Deploy a change that waits for your approval."""
    with _open_service(config, sets) as service:
        return _gate_output(service.approve(attempt), config)


def reject(
    config: Config,
    attempt: AttemptNumber,
    why: Annotated[str, typer.Argument(metavar="WHY", help="The evolver reads it.")],
    sets: Sets = None,
) -> Output:
    """Refuse a change that waits for your approval."""
    with _open_service(config, sets) as service:
        return Output(service.reject(attempt, why), f"Attempt {attempt} is rejected.")


def rollback(
    config: Config,
    to: Annotated[int | None, typer.Option(metavar="VERSION", help="By default, the one before.")] = None,
    why: Annotated[str, typer.Option(metavar="TEXT")] = "the owner asked for it",
    sets: Sets = None,
) -> Output:
    """Restore an earlier version at once, with no review."""
    with _open_service(config, sets) as service:
        version = service.rollback(to=to, why=why)
    return Output(version, f"Rolled back {version.why}. Live: version {version.number}, {version.commit[:12]}")


def stop(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="The campaign's file, or the lineage's folder.")],
    sets: Sets = None,
) -> Output:
    """End all of the agent's processes, and refuse new ones."""
    from evo2.service import jobs

    result = jobs.stop(config if config.is_dir() else evo2.load_campaign(config, sets or []).lineage.home)
    line = f"Stopped. Jobs ended: {result.ended}, in {result.seconds} s. To go on: evo2 lineage resume CONFIG"
    return Output(result, with_warnings([line], result.problems), PAUSED if result.problems else 0)


def init(config: Config, sets: Sets = None) -> Output:
    """Create the live branch from the last commit, and the lineage's folder."""
    result = evo2.Service(evo2.load_campaign(config, sets or []), begin=True).status()
    text = f"The branch {result.branch} is live, and its records go to {result.home}. Try: evo2 run {config} TASK"
    return Output(result, text)


def status(config: Config, sets: Sets = None) -> Output:
    """Show the versions, their scores, the faults and the attempts."""
    from evo2.service.summary import lineage_summary

    with _open_service(config, sets) as service:
        result = service.status()
    return Output(result, lineage_summary(result))


def show(config: Config, attempt: AttemptNumber, sets: Sets = None) -> Output:
    """Show an attempt's diff, evidence and reviews."""
    with _open_service(config, sets) as service:
        result = service.show(attempt)
    return Output(result, f"{result.attempt.diff.expandtabs()}\n{_gate_text(result, config)}")


def score(config: Config, sets: Sets = None) -> Output:
    """Score the live version on the test tasks."""
    from evo2.service.summary import score_line

    with _open_service(config, sets) as service:
        result = service.score()
    return Output(result, score_line(result))


def snapshot(
    config: Config,
    to: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    version: Annotated[int | None, typer.Option(metavar="N", help="By default, the live one.")] = None,
    sets: Sets = None,
) -> Output:
    """Write a version as a harness folder, for a benchmark or a search."""
    with _open_service(config, sets) as service:
        result = service.snapshot(to, version=version)
    return Output({**result.model_dump(), "to": str(to)}, f"Wrote version {result.number} to {to}")


def resume(config: Config, sets: Sets = None) -> Output:
    """Undo `evo2 stop`. The commands that it ended go on when they are run again."""
    with _open_service(config, sets) as service:
        service.resume()
        return Output(service.status(), "The lineage takes work again.")


@contextlib.contextmanager
def _open_service(config: Path, sets: list[str] | None) -> Iterator["Service"]:
    with live_progress() as on_progress:
        yield evo2.Service(evo2.load_campaign(config, sets or []), on_progress=on_progress)


def _text_or_stdin(text: str) -> str:
    from evo2.core.text import decode

    return decode(sys.stdin.buffer.read(1 << 20), "standard input") if text == "-" else text


def _gate_output(result: "GateResult", config: Path) -> Output:
    return Output(result, _gate_text(result, config), BAD_INPUT if result.attempt.state in ("blocked", "void") else 0)


def _gate_text(result: "GateResult", config: Path) -> str:
    attempt, branch = result.attempt, result.branch
    lines = [result.message, f"Attempt {attempt.number}: {attempt.state}"]
    lines += [f"- {objection}" for objection in attempt.objections]
    if attempt.state == "landed":
        lines.append(f"It is {attempt.commit[:12]} on {branch}. For a pull request: git push origin {branch}")
    if result.staged:
        lines.append(f"Read it: evo2 lineage show {config} {attempt.number}. Its files are in {result.staged}")
        lines.append(f"Then: evo2 approve {config} {attempt.number}, or evo2 reject {config} {attempt.number} WHY")
    if attempt.state == "void":
        lines.append("Nothing was committed. Run the command that made it again.")
    return with_warnings(lines, result.warnings)


COMMANDS = (run, feedback, evolve, promote, approve, reject, rollback, stop)
LINEAGE_COMMANDS = (init, status, show, score, snapshot, resume)
