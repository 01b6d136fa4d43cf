"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="The campaign's YAML file.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder. The same one resumes.")]
TeacherRuns = Annotated[
    list[Path] | None, typer.Argument(metavar="[RUN]...", help="Runs to learn from, in place of train.runs.")
]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Override one setting.")]
SplitName = Annotated[str | None, typer.Option(metavar="SIDE", help="Only search, select or test tasks.")]
VariantId = Annotated[str | None, typer.Option(metavar="ID", help="A variant other than the winner.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Print the debug log to standard error.")]
