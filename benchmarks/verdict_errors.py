"""How often the verdict claims a gain, on simulated scores sent through the product's own selection code."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.simulated_searches import VARIANTS, claimed

if __name__ == "__main__":
    rows = {
        "none; independent luck": (0, False, 1),
        "none; tasks in groups of 5 that share their luck": (0, False, 5),
        "all 30; independent luck": (VARIANTS, False, 1),
        "all 30; luck shared by replay": (VARIANTS, True, 1),
        "1 of 30; independent luck": (1, False, 1),
        "1 of 30; luck shared by replay": (1, True, 1),
    }
    sizes = (50, 100, 200, 500)
    print("| Variants that are 10 points better | " + " | ".join(f"{size} test tasks" for size in sizes) + " |")
    for name, (better, replay, group) in rows.items():
        shares = (claimed(size, better, replay=replay, group=group) for size in sizes)
        print(f"| {name} | " + " | ".join(f"{share:.1%}" for share in shares) + " |", flush=True)
