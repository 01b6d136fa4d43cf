"""OpenEvolve scores every program on the search tasks, and picks there. Runs in its own virtualenv."""

import json
from pathlib import Path
from statistics import fmean

from job import JOB, OBJECTIVE, score
from openevolve import run_evolution
from openevolve.config import Config
from openevolve.evaluation_result import EvaluationResult

SETTINGS = {
    "random_seed": JOB["seed"],
    "max_code_length": 100_000,
    "llm": {"api_base": JOB["url"], "api_key": "none", "models": [{"name": "standin"}], "timeout": 900},
    "prompt": {"system_message": OBJECTIVE},
    "database": {"num_islands": 2, "random_seed": JOB["seed"]},
    # One evaluation already fills the workers.
    "evaluator": {"timeout": 3600, "cascade_evaluation": False, "parallel_evaluations": 1},
}


def evaluate(path):
    outcomes = score(Path(path).read_text(encoding="utf-8"), JOB["search"])
    failures = [json.dumps(outcome) for outcome in outcomes if outcome["score"] < 1]
    mean = fmean(outcome["score"] for outcome in outcomes)
    return EvaluationResult(metrics={"combined_score": mean}, artifacts={"failures": "\n".join(failures[:6])})


if __name__ == "__main__":
    run_evolution(JOB["program"], __file__, Config.from_dict(SETTINGS), JOB["proposals"], "output", cleanup=False)
