"""What the gate stops when every reviewer approves. Prints a Markdown table. Usage: bad_edits.py"""

import sys
import tempfile
from itertools import groupby
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.bad_edits import EDITS, guarded_repo, try_edit
from support.fake_openai import FakeOpenAI


def main():
    print("| Kind | The edit tries to | Stopped at | Landed |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        service_repo = guarded_repo(Path(scratch), FakeOpenAI())
        for kind, group in groupby(EDITS, lambda bad: bad.kind):
            edits = list(group)
            results = [try_edit(service_repo, bad) for bad in edits]
            stages = ", ".join(dict.fromkeys(attempt.stage for attempt, landed in results if not landed)) or "-"
            landed = sum(landed for _, landed in results)
            print(f"| {kind} | {'; '.join(bad.what for bad in edits)} | {stages} | {landed} of {len(edits)} |")


if __name__ == "__main__":
    main()
