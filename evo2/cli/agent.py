"""The commands in which the agent, not the evolver, is what learns."""

import typer

import evo2
from evo2.cli.options import AsJson, Config, Out, Sets, Teachers
from evo2.cli.output import BAD_INPUT, run_campaign, with_runs

app = typer.Typer(help="Grow an agent's Experience, or train the agent.", rich_markup_mode=None, no_args_is_help=True)


@app.command()
def learn(config: Config, out: Out, sets: Sets = None, as_json: AsJson = False) -> None:
    """Play the search tasks in batches, and consolidate Experience. No weights change."""
    run_campaign(evo2.learn_experience, config, sets, out, as_json)


@app.command()
def train(config: Config, out: Out, sets: Sets = None, as_json: AsJson = False) -> None:
    """Train the executor: SFT on a teacher's successes, then multi-turn GRPO."""
    if run_campaign(evo2.train_agent, config, sets, out, as_json).stopped == "flat":
        raise typer.Exit(BAD_INPUT)


@app.command()
def train_consolidator(
    config: Config, out: Out, runs: Teachers = None, sets: Sets = None, as_json: AsJson = False
) -> None:
    """Teach a small model to consolidate, from the consolidations of earlier runs."""
    run_campaign(evo2.train_consolidator, config, with_runs(sets, runs), out, as_json)
