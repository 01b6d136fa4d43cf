"""The list of commands, in the sections of `evo2 --help`. Each imports what it needs when it runs, so help is quick."""

import gc
import signal
from collections import defaultdict
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from evo2.cli import agent, campaigns, runs, service, tasks
from evo2.cli.command import Command, as_command
from evo2.cli.options import Verbose
from evo2.cli.terminal import print_debug_log


class _SectionedHelp(TyperGroup):
    """Lists the commands by section in plain text. Typer's own sections need Rich, which is slow to import."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections, width = defaultdict(list), max(map(len, self.commands))
        for name, command in self.commands.items():
            sections[vars(command)["rich_help_panel"]].append((name.ljust(width), command.help))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("evo2", version("evo2-harness"))
        raise typer.Exit


def _group_options(context: typer.Context, verbose: Verbose = False) -> None:
    context.with_resource(print_debug_log(verbose))


def _root_options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
    verbose: Verbose = False,
) -> None:
    _group_options(context, verbose)


def _group(name: str, summary: str, *commands: Command) -> typer.Typer:
    group = typer.Typer(name=name, help=summary, callback=_group_options, rich_markup_mode=None, no_args_is_help=True)
    for command in commands:
        group.command()(as_command(command))
    return group


SECTIONS: dict[str, list[Command | typer.Typer]] = {
    "Start here": [campaigns.init, campaigns.doctor, campaigns.search, runs.view, runs.export],
    "Score harnesses and prepare tasks": [
        campaigns.eval,
        campaigns.add,
        campaigns.grade,
        campaigns.study,
        _group("tasks", "Mine, check and split tasks.", tasks.mine, tasks.check, tasks.split),
    ],
    "Look into runs": [runs.status, runs.audit, runs.route, runs.verify],
    "Train models": [
        campaigns.train,
        campaigns.coevolve,
        campaigns.compare,
        _group("agent", "Collect an agent's Experience, or train the agent.", *agent.COMMANDS),
    ],
    "Keep an agent in service": [
        *service.COMMANDS,
        _group("lineage", "Create, show and score the history of an agent's versions.", *service.LINEAGE_COMMANDS),
    ],
    "Maintenance": [runs.clean, campaigns.schema],
}

app = typer.Typer(
    cls=_SectionedHelp,
    callback=_root_options,
    help="Evolve the harness of a coding agent, and find out whether the gain is real.",
    epilog="Exit status: 0 done or budget reached, 1 worse than --against, 2 bad input, 3 paused by an outage, "
    "130 interrupted.",
    rich_markup_mode=None,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for section, entries in SECTIONS.items():
    for entry in entries:
        if isinstance(entry, typer.Typer):
            app.add_typer(entry, rich_help_panel=section)
        else:
            app.command(rich_help_panel=section)(as_command(entry))


def main() -> None:
    gc.set_threshold(10_000)  # at Python's 700, a tenth of the start-up goes on looking for cycles in fresh imports
    for name in (signal.SIGINT, signal.SIGTERM):
        signal.signal(name, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    app(prog_name="evo2")
