"""`evo2 agent`: the commands in which the agent learns, and not the evolver."""

import evo2
from evo2.cli.campaigns import run_campaign
from evo2.cli.command import Output
from evo2.cli.options import Config, Out, Sets, TeacherRuns


def learn(config: Config, out: Out, sets: Sets = None) -> Output:
    """Run the search tasks in batches, and consolidate Experience. No weights change."""
    return run_campaign(evo2.learn_experience, config, out, sets)


def train(config: Config, out: Out, sets: Sets = None) -> Output:
    """Train the executor: SFT on a teacher's successes, then multi-turn GRPO."""
    return run_campaign(evo2.train_agent, config, out, sets, needs_reward=True)


def train_consolidator(config: Config, out: Out, runs: TeacherRuns = None, sets: Sets = None) -> Output:
    """Train a small model to consolidate, on the consolidations of earlier runs."""
    return run_campaign(evo2.train_consolidator, config, out, sets, runs)


COMMANDS = (learn, train, train_consolidator)
