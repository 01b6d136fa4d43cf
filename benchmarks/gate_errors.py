"""How often the gate's paired run blocks a harmless edit, or passes a harmful one, in simulation.

Each task has a chance of being solved, drawn so that two runs of one harness differ on one task in six. The sets are
5 tasks of work that went well, and `--tasks` search tasks and as many select tasks. The live version's first results
on the work are all passes, since that is how those tasks were chosen.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import argparse

from support.simulated_gates import EDITS, simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=40)
    parser.add_argument("--gates", type=int, default=2000)
    options = parser.parse_args()
    print("| The edit | Some set falls | Blocked | Extra trials | Blocked, if runs repeat exactly |")
    print("|---|---|---|---|---|")
    for name, edit in EDITS.items():
        falls, blocked, trials = simulate(edit, options.tasks, options.gates)
        greedy = simulate(edit, options.tasks, options.gates, is_greedy=True)[1]
        print(f"| {name} | {falls:.0%} | {blocked:.1%} | {trials:.0f} | {greedy:.0%} |")


if __name__ == "__main__":
    main()
