"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="The campaign's YAML file.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder. The same one resumes.")]
Teachers = Annotated[
    list[Path] | None, typer.Argument(metavar="[RUN]...", help="Runs to learn from, in place of train.runs.")
]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Override one setting.")]
Side = Annotated[str | None, typer.Option(metavar="SIDE", help="Only search, select or test tasks.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
