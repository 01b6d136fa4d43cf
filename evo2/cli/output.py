"""What a command prints, and how it exits."""

import contextlib
import errno
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import evo2
from evo2.core.errors import BadInput, Evo2Error, Outage, one_line
from evo2.core.formatting import printable

if TYPE_CHECKING:
    from evo2.report.result import AnyResult

BAD_INPUT = 2
PAUSED = 3
INTERRUPTED = 130


def answer(content: str | Mapping[str, object]) -> None:
    text = content if isinstance(content, str) else json.dumps(content, indent=2)
    print(printable(text), flush=True)


def show_run(result: "AnyResult", as_json: bool) -> None:
    from evo2.report.summary import summary

    report = Path(result.run, "report.html")
    answer(result.model_dump() if as_json else summary(result) + (f"\nReport: {report}" if report.exists() else ""))


def run_campaign(
    run: Callable[..., "AnyResult"], config: Path, sets: list[str] | None, out: Path, as_json: bool
) -> "AnyResult":
    with exits(as_json, out):
        from evo2.cli.live import live_progress

        campaign = evo2.load_campaign(config, sets or [])
        with live_progress() as on_progress:
            result = run(campaign, out, on_progress=on_progress)
        show_run(result, as_json)
    return result


def with_runs(sets: list[str] | None, runs: list[Path] | None) -> list[str] | None:
    """Paths on the command line start at the working folder, unlike those in a campaign."""
    paths = json.dumps([str(run.absolute()) for run in runs or []], ensure_ascii=False)
    return [*(sets or []), f"train.runs={paths}"] if runs else sets


@contextlib.contextmanager
def exits(as_json: bool, out: Path | None = None) -> Iterator[None]:
    """Turn a failure into one line and an exit status. In JSON, a paused run still shows all that it has."""
    try:
        yield
        return
    except BadInput as error:
        status, line = BAD_INPUT, f"Error: {error}"
    except Outage as error:
        status, line = PAUSED, f"Paused: {error}. Nothing is lost; run the same command again."
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            status, line = BAD_INPUT, f"Error: {one_line(error, 120)}...; choose a shorter name"
        elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.EACCES, errno.EROFS):
            status, line = PAUSED, f"Paused: {error}. Mend that and run the same command again."
        else:
            raise
    except KeyboardInterrupt:
        status, line = INTERRUPTED, "Interrupted. Run the same command to go on."
    line = one_line(line, 2000)
    print(printable(line), file=sys.stderr)
    if as_json:
        state = {}
        with contextlib.suppress(Evo2Error):
            state = evo2.read_run(out).model_dump() if out and status != BAD_INPUT else {}
        answer({**state, "error": line})
    raise typer.Exit(status)
