"""`evo2 tasks mine`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import evo2
from evo2.cli.options import AsJson
from evo2.cli.output import answer, exits

if TYPE_CHECKING:
    from evo2.suites.mining.options import MineResult


def mine(
    repo: Annotated[Path, typer.Argument(metavar="REPO", help="The top folder of a git repository.")],
    to: Annotated[Path, typer.Option(metavar="FILE", help="The .jsonl file to add to. The same one resumes.")],
    test: Annotated[str, typer.Option(metavar="COMMAND", help="Runs the tests. By default pytest.")] = "",
    setup: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Installs what the tests need, once, with a network.")
    ] = None,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="A Docker image to run the tests in.")] = None,
    workdir: Annotated[str, typer.Option(metavar="PATH", help="The repository's place in a sandbox.")] = "/workspace",
    source: Annotated[str, typer.Option("--from", metavar="SOURCE", help="history, mutation or both.")] = "both",
    count: Annotated[int, typer.Option(metavar="N", help="Stop at this many tasks from the repository.")] = 100,
    revision: Annotated[str, typer.Option(metavar="COMMIT", help="The newest commit to use.")] = "HEAD",
    max_commits: Annotated[int, typer.Option(metavar="N", help="How far back to look.")] = 2000,
    max_lines: Annotated[
        int, typer.Option(metavar="N", help="The largest source change, and the longest function to mutate.")
    ] = 200,
    instructions: Annotated[
        str, typer.Option(metavar="SOURCE", help="For tasks from history: commit, test or model.")
    ] = "commit",
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The limit for one test run.")] = 120,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed that picks mutations.")] = 0,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A campaign, for its sandbox settings and its evolver.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make tasks from a git repository's history, and from faults seeded in its Python."""
    with exits(as_json):
        from evo2.cli.live import live_progress

        campaign = evo2.load_campaign(config, tasks_only=True) if config else None
        with live_progress() as on_progress:
            result = evo2.mine_tasks(
                repo,
                to,
                campaign=campaign,
                on_progress=on_progress,
                test=test,
                setup=setup,
                image=image,
                workdir=workdir,
                source=source,
                count=count,
                revision=revision,
                max_commits=max_commits,
                max_lines=max_lines,
                instructions=instructions,
                timeout_s=timeout,
                seed=seed,
            )
        answer(result.model_dump() if as_json else _summary(result, count))


def _summary(result: "MineResult", wanted: int) -> str:
    kinds = ", ".join(f"{count} from {kind or 'elsewhere'}" for kind, count in result.kinds.items())
    lines = [f"{result.path} has {result.tasks} tasks of this repository ({kinds}) in {result.groups} groups."]
    lines += [f"  {count} dropped, since {reason}" for reason, count in result.rejected.items()]
    if result.tasks < wanted:
        lines.append("No candidates are left. For more, raise --max-commits or --max-lines, or add another repository.")
    if result.tokens:
        lines.append(f"The instructions took {result.tokens:,} tokens.")
    return "\n".join([*lines, f"Name it in a campaign: tasks: {{suite: jsonl, path: {result.path}}}"])
