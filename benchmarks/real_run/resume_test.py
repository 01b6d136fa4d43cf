"""Would a few live calls, from where an edit first matters, have told the evolver whether its edit fixes a task?

    python benchmarks/real_run/resume_test.py RUN

It reads the stored trials of each variant on the tasks that its parent failed. A resumed episode would have shown the
variant's first new calls, and the agent acts differently if their replies are not the parent's.
"""

import sys
from collections import Counter
from pathlib import Path

from evo2.search.tree import Tree
from evo2.store.run import RunStore

LIVE_CALLS = 2


def replies(calls) -> list[str]:
    return [str(call.response["choices"][0]["message"]) for call in calls if "choices" in call.response]


def main(out: Path) -> None:
    outcomes, tokens = Counter(), Counter()
    with RunStore(out) as run:
        tree = Tree(run)
        for node in tree.nodes()[1:]:
            failed = {trial.task: trial for trial in tree.trials(tree[node.parent]) if trial.score == 0}
            for trial in (each for each in tree.trials(node) if each.task in failed):
                before = run.trace(failed[trial.task]).calls
                new = [call for call in run.trace(trial).calls if call.key not in {each.key for each in before}]
                differs = not set(replies(new[:LIVE_CALLS])) <= set(replies(before))
                outcomes["acts differently" if differs else "no new reply", "fixed" if trial.score else "failed"] += 1
                tokens["resumed"] += sum(call.cost.tokens for call in new[:LIVE_CALLS])
                tokens["whole"] += sum(call.cost.tokens for call in new)
    for (sign, outcome), count in sorted(outcomes.items()):
        print(f"{sign}, {outcome}: {count}")
    print(f"{LIVE_CALLS} live calls cost {tokens['resumed'] / tokens['whole']:.0%} of the new calls of whole trials")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
