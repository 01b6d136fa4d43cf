"""What all commands share: `--json`, `--verbose`, printing, and the exit status."""

import contextlib
import errno
import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import evo2
from evo2.cli.options import Out, Verbose
from evo2.cli.terminal import echo, print_debug_log
from evo2.core.errors import BadInput, Evo2Error, Outage, one_line

if TYPE_CHECKING:
    from pydantic import BaseModel

BAD_INPUT = 2
PAUSED = 3
INTERRUPTED = 130
SHARED_FLAGS = {"as_json": Annotated[bool, typer.Option("--json", help="Print one JSON object.")], "verbose": Verbose}


@dataclass(frozen=True)
class Output:
    """A command's result: the `data` that `--json` prints, the `text` that is printed otherwise, and an exit status."""

    data: "BaseModel | Mapping[str, object]"
    text: str | bytes
    """Bytes are written exactly as they are."""
    status: int = 0

    def print(self, as_json: bool) -> None:
        if as_json:
            echo(json.dumps(self.data if isinstance(self.data, Mapping) else self.data.model_dump(), indent=2))
        elif isinstance(self.text, bytes):
            sys.stdout.buffer.write(self.text)
        else:
            echo(self.text)


Command = Callable[..., Output | None]


def as_command(function: Command) -> Callable[..., None]:
    """Add the shared flags to a function, and print its Output or its error."""
    signature = inspect.signature(function)
    writes_run = any(parameter.annotation is Out for parameter in signature.parameters.values())

    @functools.wraps(function)
    def command(*, as_json: bool, verbose: bool, **arguments: Any) -> None:
        with print_debug_log(verbose), _errors_as_exits(as_json, arguments["out"] if writes_run else None):
            if output := function(**arguments):
                output.print(as_json)
                raise typer.Exit(output.status)

    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=annotation)
        for name, annotation in SHARED_FLAGS.items()
    ]
    command.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *flags])  # type: ignore[attr-defined]
    command.__annotations__ = function.__annotations__ | SHARED_FLAGS
    return command


def with_warnings(lines: Iterable[str], warnings: Iterable[str]) -> str:
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in warnings)])


@contextlib.contextmanager
def _errors_as_exits(as_json: bool, run: Path | None) -> Iterator[None]:
    """Turn a failure into one line and an exit status. In JSON, a paused `run` still shows all that it has."""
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
            status, line = PAUSED, f"Paused: {error}. Fix that and run the same command again."
        else:
            raise
    except KeyboardInterrupt:
        status, line = INTERRUPTED, "Interrupted. Run the same command to go on."
    echo(line := one_line(line, 2000), sys.stderr)
    if as_json:
        state = {}
        with contextlib.suppress(Evo2Error):
            state = evo2.read_run(run).model_dump() if run and status != BAD_INPUT else {}
        echo(json.dumps({**state, "error": line}, indent=2))
    raise typer.Exit(status)
