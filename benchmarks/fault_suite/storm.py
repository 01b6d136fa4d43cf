"""Strike one evaluation with many overlapping faults, and compare each trial with an undisturbed run's.

Usage: storm.py [FAULTS]. It needs bubblewrap. The exit status is 1 if any outcome, score or token count differs.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support.campaign import ToyCampaign
from support.fake_openai import FakeOpenAI
from support.fault_storm import Storm


def main(faults="1100"):
    with tempfile.TemporaryDirectory() as scratch:
        storm = Storm(ToyCampaign(Path(scratch), FakeOpenAI()), int(faults))
        trials, differing = storm.run()
    for name, count in storm.struck.most_common():
        print(f"{count:5} {name}")
    print(f"{storm.struck.total()} faults; {len(differing)} of {trials} trials differ", differing or "")
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
