"""Evo2 beside GEPA at equal budgets of executor tokens. README.md has the method and the commands."""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
from with_evo2 import run_evo2
from with_gepa import SETTINGS, run_gepa
from worlds import WORLDS, Meter

RANDOM_DRAWS = 10


def measure(world, system, overrides, with_test):
    """Return one system's result at each of the world's budgets."""
    if system in SETTINGS:
        results = run_gepa(world, **SETTINGS[system])
    else:
        results = [run_evo2(world, budget, overrides, with_test=with_test) for budget in world.budgets]
    for result in results:
        pick = result.pop("pick")
        result |= {"gain": world.gain(pick), "verdict": verdict_tokens(world, pick, replay=system not in SETTINGS)}
        if "kept" in result:
            result["random"] = random_gain(world, result["edits"], result["kept"])
    return results


def verdict_tokens(world, pick, *, replay):
    """What it would cost to compare the pick with the seed harness on the test tasks. No budget here includes it."""
    meter = Meter(world, replay=replay)
    for task in world.held_out[: world.test_tasks] if pick != world.start else []:
        meter.score(world.start, task)
        meter.score(pick, task)
    return meter.spent


def random_gain(world, edits, kept):
    """The mean gain from keeping as many edits as Evo2 did, drawn at random from the first `edits`."""
    rng, gains = random.Random(world.seed), []
    for _ in range(RANDOM_DRAWS):
        harness = world.start
        for number in sorted(rng.sample(range(edits), kept)):
            harness = world.apply(number, harness, [])
        gains.append(world.gain(harness))
    return np.mean(gains)


def interval(values):
    """The mean, and half of its 95% bootstrap interval over random seeds."""
    means = np.random.default_rng(0).choice(values, (2000, len(values))).mean(axis=1)
    return f"{np.mean(values):+.1f} ± {np.ptp(np.percentile(means, [2.5, 97.5])) / 2:.1f}"


def row(name, cells):
    print("|", " | ".join([name, *cells]), "|")


def report(budgets, found):
    """`found` has each system's results, by random seed and budget."""

    def column(system, key):
        return np.array([[result[key] for result in results] for results in found[system]])

    row("Gain in points at", [f"{budget:,}" for budget in budgets])
    row("---", ["---"] * len(budgets))
    for system in found:
        row(system, map(interval, column(system, "gain").T))
    ours, rivals = ([system for system in found if (system in SETTINGS) == side] for side in (False, True))
    for system in ours:
        row(f"{system}: random choice", map(interval, column(system, "random").T))
        if rivals:
            gains = np.array([column(rival, "gain") for rival in rivals])
            best = gains[gains.mean(axis=1).argmax(axis=0), :, np.arange(len(budgets))]
            row(f"{system} less the best GEPA", map(interval, column(system, "gain").T - best))
            row(f"{system} less the best GEPA's final gain", map(interval, column(system, "gain").T - best[-1]))
    for system in [*ours, *rivals[:1]]:
        for key, name in (("tokens", "tokens spent"), ("edits", "edits tried"), ("verdict", "the verdict's tokens")):
            row(f"{system}: {name}", [f"{value:,.0f}" for value in column(system, key).mean(axis=0)])
    for system in ours:
        row(f"{system}: gains shown", [f"{value:.0%}" for value in column(system, "shown").mean(axis=0)])
    for system in ours:
        print(f"\nWhere {system}'s tokens go, over all budgets, and how many times fewer than in full evaluation:")
        profiles = [result["profile"] for results in found[system] for result in results]
        totals = {kind: sum((Counter(each[kind]) for each in profiles), Counter()) for kind in profiles[0]}
        for kind, total in totals.items():
            line = f"  {kind}: {total['paid'] / sum(each['paid'] for each in totals.values()):.0%} of the tokens"
            if total["variants"]:
                racing, replay = total["full"] / total["raced"], total["raced"] / total["paid"]
                line += f", {total['trials'] / total['variants']:.1f} trials each"
                line += f"; racing {racing:.1f}, replay {replay:.2f}, both {racing * replay:.1f}"
            print(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world", choices=WORLDS)
    parser.add_argument("out", type=Path, help="a folder that keeps each result, so that none is measured twice")
    parser.add_argument("--data", type=Path, help="holds swebench_outcomes/resolved.csv and trajectories/costs.csv")
    parser.add_argument(
        "--seeds", type=int, default=20, help="how many random seeds; those from 1000 up are for tuning"
    )
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--systems", nargs="+", default=["evo2", *SETTINGS], help="any name but GEPA's runs Evo2")
    parser.add_argument("--set", action="append", default=[], help="a setting of Evo2's, as key.path=value")
    parser.add_argument("--with-test", action="store_true", help="Evo2's budget must pay for its verdict too")
    args = parser.parse_args()
    if not args.world.startswith("recorded") and not args.data:
        parser.error(f"the world '{args.world}' needs --data")
    (folder := args.out / args.world).mkdir(parents=True, exist_ok=True)
    found = {system: [] for system in args.systems}
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        world = WORLDS[args.world](seed, args.data)
        for system, results in found.items():
            if not (path := folder / f"{system}.{seed}.json").exists():
                path.write_text(json.dumps(measure(world, system, args.set, args.with_test)))
            results.append(json.loads(path.read_text()))
    report(WORLDS[args.world].budgets, found)


if __name__ == "__main__":
    main()
