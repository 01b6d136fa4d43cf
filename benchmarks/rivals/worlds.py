"""The two settings: what an edit does, and what a trial scores and costs. README.md states the assumptions.

A harness is a dict of two texts, `prompt` and `code`. A world is fixed by its random seed, and every system gets the
same one: the same split, the same edits in the same order, and the same outcome for the same harness and task.
"""

import csv
import functools
import hashlib
import math
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CLEAN_UPS = ("keep-parsable", "drop-demo-code", "add-imports", "match-function-name", "drop-imports", "first-paragraph")
SHOWN = 3
"""The most failures of its parent that an edit is written from."""


def uniform(*key):
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=6).digest()) / 2**48


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


class World:
    def split(self, tasks, search, select):
        tasks = random.Random(self.seed).sample(list(tasks), len(tasks))
        self.search, self.select, self.held_out = (
            tasks[:search],
            tasks[search : search + select],
            tasks[search + select :],
        )

    def gain(self, harness):
        """Return the true gain over the seed harness on the held-out tasks, in points."""
        return 100 * (self.truth(harness) - self.truth(self.start))

    def edits(self):
        """Return a function that applies the next edit to a parent, given the failed tasks that it is written from.

        It skips edits that change nothing, and up to 30 that give one of the `known` harnesses.
        """
        numbers = iter(range(10**9))

        def edit(parent, failures, known):
            for _ in range(30):
                while (child := self.apply(next(numbers), parent, failures[:SHOWN])) == parent:
                    pass
                if child not in known:
                    break
            return child

        return edit


class Recorded(World):
    """SmolLM2-360M-Instruct's replies to the starter tasks. The seed harness opens a code fence, and saves the code."""

    budgets = (5_000, 10_000, 20_000, 40_000, 80_000)
    test_tasks = 70
    start = {"prompt": "seed", "code": "0"}

    def __init__(self, seed, data=None):
        self.seed, (self.prompts, self.table) = seed, self._load()
        self.split(self.table, 50, 30)

    @staticmethod
    @functools.cache
    def _load():
        (_, *prompts), *rows = read_csv(Path(__file__).with_name("recorded.csv"))
        return prompts, {task: dict(zip(prompts, (c.split(":") for c in cells), strict=True)) for task, *cells in rows}

    def apply(self, number, parent, failures):
        """`code` is the clean-up steps as bits, and then up to two prompts to try while the example fails."""
        rng = random.Random(f"{self.seed} {number}")
        others = [prompt for prompt in self.prompts if prompt != self.start["prompt"]]
        kind, prompt, (steps, *retries) = rng.random(), rng.choice(others), parent["code"].split()
        if kind < 0.6:
            return {**parent, "prompt": prompt}
        if kind < 0.7:
            return {**parent, "code": " ".join([steps, *list(dict.fromkeys([*retries, prompt]))[-2:]])}
        return {**parent, "code": " ".join([str(int(steps) | 1 << rng.randrange(len(CLEAN_UPS))), *retries])}

    def cross(self, parent, before, after):
        """Return `parent` with each part that another edit changed, from `before` to `after`."""
        return {part: parent[part] if before[part] == after[part] else after[part] for part in parent}

    def play(self, harness, task):
        """Return the score, and each call's key and tokens. Calls with the same key are the same call."""
        (steps, *retries), calls, grades = harness["code"].split(), [], []
        for prompt in dict.fromkeys([harness["prompt"], *retries]):
            tokens, cell = self.table[task][prompt]
            calls.append((f"{task} {prompt}", int(tokens)))
            grades.append(cell[int(steps) % len(cell)])
            if grades[-1] != "0":
                break
        return float(grades[-1] == "2"), calls

    def truth(self, harness):
        return np.mean([self.play(harness, task)[0] for task in self.held_out])


class RecordedWeak(Recorded):
    """The same replies, from the weakest prompt that passes a quarter of the tasks, so there is a gain to find."""

    start = {"prompt": "edge-cases", "code": "0"}


@dataclass(frozen=True)
class Edit:
    is_prompt: bool
    effect: float
    """Its mean effect, in logits. One logit is about 11 points."""
    shifts: np.ndarray
    """What it adds on each task."""
    begins: np.ndarray
    """The share of each task's calls that come before it acts: 0 for a prompt edit, and 1 where it never does."""


class Simulated(World):
    """An agent near 50% on SWE-bench Verified, with the difficulties and costs of real runs."""

    budgets = tuple(millions * 10**6 for millions in (50, 100, 200, 400, 800))
    test_tasks = 100
    start = {"prompt": "", "code": ""}
    STEPS = 6
    """An episode is billed in this many parts, each of which stands for about six calls."""
    AIM = 3
    """How many more times its effect a useful edit has on the failures that it was written from."""
    SHARES = (0.4, 0.35, 0.25)
    """Of useless, harmful and useful edits."""
    LOSS, GAIN = 0.5, 0.35

    def __init__(self, seed, data):
        self.seed, (self.ids, self.logits, self.costs) = seed, self._load(data)
        self.place = {task: at for at, task in enumerate(self.ids)}
        self.split(self.ids, 100, 50)
        # Six kinds of task: short, middling and long ones, each split in two at random.
        thirds = np.argsort(np.argsort(self.costs)) * 3 // len(self.ids)
        self.kinds = 2 * thirds + np.random.default_rng(seed).integers(2, size=len(self.ids))
        self.edit, self._effects = functools.cache(self._edit), functools.cache(self._add_effects)

    @staticmethod
    @functools.cache
    def _load(data):
        """A task's chance comes from the 40 systems nearest to 50%, and its cost from a real run."""
        (_, *ids), *rows = read_csv(data / "swebench_outcomes/resolved.csv")
        outcomes = np.array([row[1:] for row in rows], dtype=float)
        nearest = outcomes[np.argsort(np.abs(outcomes.mean(axis=1) - 0.5), kind="stable")[:40]]
        chances = (nearest.sum(axis=0) + 0.25) / (len(nearest) + 0.5)
        costs = {row[0]: int(row[3]) + int(row[5]) for row in read_csv(data / "trajectories/costs.csv")[1:]}
        return ids, np.log(chances / (1 - chances)), np.array([max(costs[task], 10_000) for task in ids])

    def _edit(self, number):
        rng, count = np.random.default_rng([self.seed, number]), len(self.ids)
        is_prompt, sign = rng.random() < 0.8, rng.choice([0, -1, 1], p=self.SHARES)
        effect = sign * rng.exponential(self.LOSS if sign < 0 else self.GAIN)
        shifts = effect * 6 * rng.dirichlet(np.ones(6))[self.kinds] + rng.normal(0, 0.2, count)
        if is_prompt:
            return Edit(True, effect, shifts, np.zeros(count))
        acts = rng.random(count) < (share := rng.uniform(0.1, 0.9))
        return Edit(False, effect, acts * shifts / math.sqrt(share), np.where(acts, rng.random(count), 1))

    def apply(self, number, parent, failures):
        part = "prompt" if self.edit(number).is_prompt else "code"
        return {**parent, part: f"{parent[part]} {','.join(map(str, [number, *map(self.place.get, failures)]))}"}

    def cross(self, parent, before, after):
        """Return `parent` with the edit that led from `before` to `after`."""
        added = {part: after[part].removeprefix(before[part]) for part in parent}
        return {
            part: text if added[part].strip() in text.split() else text + added[part] for part, text in parent.items()
        }

    def _add_effects(self, text):
        """Return each task's logit, and each edit with its name. An edit does more for the tasks that it was shown."""
        logits, edits = self.logits.copy(), []
        for name in text.split():
            number, *shown = map(int, name.split(","))
            edits.append((name, edit := self.edit(number)))
            logits += edit.shifts
            logits[shown] += 0.5 + self.AIM * max(0, edit.effect)
            if shown and not edit.is_prompt:
                begins = edit.begins.copy()
                begins[shown] = np.minimum(begins[shown], 0.99)
                edits[-1] = name, Edit(False, edit.effect, edit.shifts, begins)
        return logits, edits

    def play(self, harness, task):
        """An episode follows its parent's until an edit acts. From there its luck and its length are drawn anew."""
        at, (logits, edits), calls = self.place[task], self._effects(harness["prompt"] + harness["code"]), []
        acting = [(name, int(edit.begins[at] * self.STEPS)) for name, edit in edits]
        for step in range(self.STEPS):
            key = uniform(self.seed, task, [name for name, first in acting if first <= step])
            share = ((step + 1) / self.STEPS) ** 1.8 - (step / self.STEPS) ** 1.8
            calls.append((f"{key}/{step}", round(self.costs[at] * share * math.exp(1.2 * key - 0.66))))
        return float(uniform(key) < 1 / (1 + math.exp(-logits[at]))), calls

    def truth(self, harness):
        logits = self._effects(harness["prompt"] + harness["code"])[0][list(map(self.place.get, self.held_out))]
        return np.mean(1 / (1 + np.exp(-logits)))


class Unaimed(Simulated):
    """The same, except that the failures which an edit was written from say nothing more about it than other tasks."""

    AIM = 0


class Harsh(Simulated):
    """The same, with effects that are far from racing's prior, and that nothing was tuned on."""

    SHARES = (0.3, 0.6, 0.1)
    LOSS, GAIN = 1.2, 0.8


WORLDS = {
    "recorded": Recorded,
    "recorded-weak": RecordedWeak,
    "simulated": Simulated,
    "unaimed": Unaimed,
    "harsh": Harsh,
}


class Meter:
    """Bills calls. With `replay` a call is paid for once in all, and without it once for each harness."""

    def __init__(self, world, *, replay):
        self.world, self.replay, self.paid, self.spent = world, replay, set(), 0

    def score(self, harness, task):
        score, calls = self.world.play(harness, task)
        for key, tokens in calls:
            if (key := key if self.replay else (key, harness["prompt"], harness["code"])) not in self.paid:
                self.paid.add(key)
                self.spent += tokens
        return score
