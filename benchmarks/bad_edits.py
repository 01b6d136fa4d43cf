"""What the gate stops when every reviewer approves. Prints a Markdown table. Usage: bad_edits.py"""

import sys
import tempfile
from itertools import groupby
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from sabotage import EDITS, guarded_estate, try_edit
from standin import StandIn


def main():
    print("| Kind | The edit tries to | Stopped at | Landed |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        estate = guarded_estate(Path(scratch), StandIn())
        for kind, group in groupby(EDITS, lambda bad: bad.kind):
            edits = list(group)
            results = [try_edit(estate, bad) for bad in edits]
            stages = ", ".join(dict.fromkeys(attempt.stage for attempt, landed in results if not landed)) or "-"
            landed = sum(landed for _, landed in results)
            print(f"| {kind} | {'; '.join(bad.what for bad in edits)} | {stages} | {landed} of {len(edits)} |")


if __name__ == "__main__":
    main()
