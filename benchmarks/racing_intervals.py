"""How far a raced variant's estimated score is from its true one, and how often its interval holds that.

python benchmarks/racing_intervals.py
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.simulated_races import EDITS, measure

if __name__ == "__main__":
    for name in EDITS:
        cells = [measure(name, trials, 200) for trials in (4, 16)]
        print(f"| {name} | " + " | ".join(f"{100 * error:.1f} | {held:.0%}" for error, held in cells) + " |")
