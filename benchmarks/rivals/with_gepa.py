"""GEPA in a world, in process. One run is read at each budget, since it does not plan for one."""

import gepa
from gepa.core.adapter import EvaluationBatch
from worlds import Meter

SETTINGS = {
    "gepa": {},
    "gepa, with merging": {"use_merge": True},
    "gepa, greedy": {"candidate_selection_strategy": "current_best"},
    "gepa, greedy, minibatch 8": {"candidate_selection_strategy": "current_best", "reflection_minibatch_size": 8},
    "gepa, 10 select tasks": {"select": 10},
    "gepa, 25 select tasks": {"select": 25},
    "gepa, greedy, 10 select tasks": {"candidate_selection_strategy": "current_best", "select": 10},
    "gepa, greedy, 25 select tasks": {"candidate_selection_strategy": "current_best", "select": 25},
    "gepa, greedy, with Evo2's replay": {"candidate_selection_strategy": "current_best", "replay": True},
}
MAX_ITERATIONS = 600


class Adapter:
    """GEPA learns from the search tasks, and picks on the select tasks."""

    def __init__(self, world, replay):
        self.meter, self.edit = Meter(world, replay=replay), world.edits()
        self.edits, self.history, self.known = 0, [], [world.start]

    def evaluate(self, batch, candidate, capture_traces=False):
        scores = [self.meter.score(candidate, task) for task in batch]
        return EvaluationBatch(outputs=scores, scores=scores, trajectories=list(batch) if capture_traces else None)

    def make_reflective_dataset(self, candidate, batch, components):
        return {
            "failures": [
                {"task": task} for task, score in zip(batch.trajectories, batch.scores, strict=True) if score < 1
            ]
        }

    def propose_new_texts(self, candidate, dataset, components):
        self.edits += 1
        self.known.append(self.edit(candidate, [each["task"] for each in dataset["failures"]], self.known))
        return self.known[-1]

    def should_stop(self, state):
        scores = state.program_full_scores_val_set
        self.history.append((self.meter.spent, state.program_candidates[scores.index(max(scores))], self.edits))
        return self.meter.spent > self.meter.world.budgets[-1] or state.i >= MAX_ITERATIONS

    def log(self, message):
        """GEPA's progress is not shown."""


def run_gepa(world, replay=False, select=None, **settings):
    """Return for each budget GEPA's pick when it had spent no more than that, its tokens, and the edits tried."""
    adapter = Adapter(world, replay)
    gepa.optimize(
        world.start,
        world.search,
        world.select[:select],
        adapter,
        stop_callbacks=adapter.should_stop,
        logger=adapter,
        cache_evaluation=True,
        seed=world.seed,
        **settings,
    )
    history = [(0, world.start, 0), *adapter.history]
    within = ([each for each in history if each[0] <= budget][-1] for budget in world.budgets)
    return [{"pick": pick, "tokens": tokens, "edits": edits} for tokens, pick, edits in within]
