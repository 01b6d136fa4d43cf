"""Write the real run's diffs and outcomes to a folder, and once it has a verdict, compare the winner with the control.

    python benchmarks/real_run/results.py CAMPAIGN RUN FOLDER

The control is the seed harness with every library strategy that fits it. It runs the same test tasks, in RUN-control.
"""

import csv
import json
import sys
from pathlib import Path

import evo2
from evo2.core.files import write_files
from evo2.core.harness import load_harness
from evo2.evaluate.evaluator import task_scores
from evo2.evaluate.stats import paired_gain
from evo2.search.edits.merge import merge
from evo2.search.strategies.library import load_strategies
from evo2.search.tree import Tree
from evo2.store.run import RunStore


def write_control(campaign: evo2.Campaign, folder: Path) -> list[str]:
    """The names of the strategies that it holds."""
    files, names = load_harness(campaign.harness).files, []
    for strategy in load_strategies(campaign.search):
        if strategy.about.base == campaign.harness and (merged := merge(files, strategy.before, strategy.after)):
            files, names = merged, [*names, strategy.name]
    folder.mkdir(parents=True, exist_ok=True)
    write_files(files, folder)
    return names


def write_outcomes(run: RunStore, folder: Path) -> None:
    tree, sides = Tree(run), {task: side for side, tasks in run.state.split for task in tasks}
    (folder / "diffs").mkdir(parents=True, exist_ok=True)
    for node in tree.nodes()[1:]:
        heading = f"Model-written. From {node.parent}.\n\n{node.reason}\n\n"
        (folder / f"diffs/{node.id}.diff").write_text(heading + tree.diff(tree[str(node.parent)], node))
    with (folder / "outcomes.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["variant", "side", "task", "score", "calls", "tokens"])
        for node in tree.nodes():
            trials = [trial for trial in run.trials(node.harness) if trial.score is not None]
            table.writerows(
                [node.id, sides[each.task], each.task, each.score, each.calls, each.tokens] for each in trials
            )


def main(config: str, out: Path, folder: Path) -> None:
    with RunStore(out) as run:
        write_outcomes(run, folder)
        verdict, test = run.state.verdict, run.state.split.test
        if not verdict:
            sys.exit("the run has no verdict yet, so the control was not run")
        trials = [trial for trial in run.trials(Tree(run)[verdict.winner].harness) if trial.task in test]
    harness = out.with_name(f"{out.name}-control-harness").resolve()
    strategies = write_control(evo2.load_campaign(config), harness)
    campaign = evo2.load_campaign(config, [f"harness={harness}", f"replay_from=[{out.resolve()}]"])
    control = task_scores(evo2.run_eval(campaign, out.with_name(f"{out.name}-control"), split="test").trials)
    rows = map(json.loads, Path(str(campaign.tasks.path)).read_text().splitlines())
    gain = paired_gain(control, task_scores(trials), {row["id"]: row["group"] for row in rows}, campaign.seed)
    result = {
        "verdict": verdict.model_dump(),
        "passed_with_no_model_call": sum(trial.score == 1 and not trial.calls for trial in trials),
        "control": strategies,
        "control_scores": control,
        "winner_over_control": vars(gain),
    }
    (folder / "result.json").write_text(json.dumps(result, indent=2) + "\n")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
