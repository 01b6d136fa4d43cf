"""`evo2 tasks`: the commands that make, check and split tasks."""

from pathlib import Path
from typing import Annotated

import typer

import evo2
from evo2.cli.command import PAUSED, Output
from evo2.cli.options import Config, Sets
from evo2.cli.terminal import live_progress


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
) -> Output:
    """Make tasks from a git repository's history, and from bugs put into its Python."""
    with live_progress() as on_progress:
        result = evo2.mine_tasks(
            repo,
            to,
            campaign=evo2.load_campaign(config, tasks_only=True) if config else None,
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
    kinds = ", ".join(f"{number} from {kind or 'elsewhere'}" for kind, number in result.kinds.items())
    lines = [f"{result.path} has {result.tasks} tasks of this repository ({kinds}) in {result.groups} groups."]
    lines += [f"  {number} dropped, since {reason}" for reason, number in result.rejected.items()]
    if result.tasks < count:
        lines.append("No candidates are left. For more, raise --max-commits or --max-lines, or add another repository.")
    if result.tokens:
        lines.append(f"The instructions took {result.tokens:,} tokens.")
    return Output(result, "\n".join([*lines, f"Name it in a campaign: tasks: {{suite: jsonl, path: {result.path}}}"]))


def check(
    config: Config,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Keep the trials here, so as to resume.")] = None,
    repeats: Annotated[int, typer.Option(metavar="N", help="Runs of each reference, to find flaky tasks.")] = 3,
    cheats: Annotated[bool, typer.Option(help="Try the known cheats.")] = True,
    sets: Sets = None,
) -> Output:
    """Name the tasks that are broken, flaky or open to a cheat. Calls no model."""
    from evo2.report.summary import check_summary

    campaign = evo2.load_campaign(config, sets or [], tasks_only=True)
    with live_progress() as on_progress:
        result = evo2.check_tasks(campaign, out, repeats=repeats, cheats=cheats, on_progress=on_progress)
    return Output(result, check_summary(result), PAUSED if result.unscored else 0)


def split(
    config: Config,
    runs: Annotated[
        list[Path] | None, typer.Argument(metavar="[RUN]...", help="Searches on other tasks, whose harnesses to score.")
    ] = None,
    outcomes: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="A CSV of systems by tasks, in their place.")
    ] = None,
    to: Annotated[Path, typer.Option(metavar="FILE", help="A new file for the split.")] = Path("split.json"),
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="The run folder for those harnesses' trials.")] = None,
    harnesses: Annotated[int, typer.Option(metavar="N", help="How many of them to score.")] = 12,
    sensitive_test: Annotated[
        bool, typer.Option("--sensitive-test/--random-test", help="How the test side is chosen.")
    ] = False,
    sets: Sets = None,
) -> Output:
    """Find the tasks that tell harnesses apart, and split them."""
    from evo2.study.splitting import split_summary

    with live_progress() as on_progress:
        result = evo2.split_tasks(
            evo2.load_campaign(config, sets or [], tasks_only=not runs),
            to,
            outcomes=outcomes,
            runs=runs or [],
            out=out,
            harnesses=harnesses,
            sensitive_test=sensitive_test,
            on_progress=on_progress,
        )
    return Output(result, split_summary(result))
