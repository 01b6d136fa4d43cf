"""The demo on several seeds, beside random adoption. Usage: python benchmarks/demo_seeds.py FOLDER [ARM...]"""

import shlex
import subprocess
import sys
import time
from pathlib import Path

import evo2

ROOT = Path(__file__).resolve().parents[1]
SEEDS = range(3)
RANDOM = f"evolver={{command: {shlex.join([sys.executable, str(ROOT / 'benchmarks/random_adopter.py')])}}}"
ARMS = {
    "demo": [],
    "random": [RANDOM, "search.offered=99"],
    "random-shortlist": [RANDOM],
}
"""`random` draws from every strategy that fits; `random-shortlist` from the few that the demo's evolver is shown."""


def run(folder: Path, arm: str, seed: int) -> str:
    out = folder / f"{arm}-{seed}"
    sets = [f"seed={seed}", *ARMS[arm]]
    if arm != "demo":
        # The controls replay the demo's executor calls, so their times say nothing.
        sets.append(f"replay_from=[{', '.join(str(path) for path in folder.glob(f'*-{seed}') if path != out)}]")
    command = [sys.executable, "-m", "evo2", "search", str(ROOT / "configs/demo.yaml"), "--out", str(out)]
    began = time.monotonic()
    subprocess.run([*command, *(f"--set={each}" for each in sets)], check=True, stdout=sys.stderr)
    seconds = time.monotonic() - began
    result = evo2.read_run(out)
    assert isinstance(result, evo2.SearchResult)
    verdict, nodes = result.verdict, {node.id: node for node in result.nodes}
    adopted, node = list[str](), nodes[result.best]
    while node.parent:
        adopted, node = node.adopted + adopted, nodes[node.parent]
    gain, low, high = (100 * (value or 0) for value in (verdict.gain, verdict.low, verdict.high))
    return (
        f"| {arm} | {seed} | {gain:+.1f} ({low:+.1f} to {high:+.1f}) | {verdict.p:.1g} | {verdict.shown} "
        f"| {', '.join(adopted)} | {seconds:.0f} s |"
    )


if __name__ == "__main__":
    for seed in SEEDS:
        for arm in sys.argv[2:] or ARMS:
            print(run(Path(sys.argv[1]).resolve(), arm, seed), flush=True)
