"""GEPA learns from the search tasks, and picks on the select tasks. Runs in its own virtualenv."""

from pathlib import Path

from gepa.optimize_anything import EngineConfig, GEPAConfig, ReflectionConfig, optimize_anything
from job import JOB, OBJECTIVE, post, score


def evaluate(pairs):
    """In batches, so that it keeps as many workers busy as it can."""
    outcomes = {}
    for source in dict.fromkeys(source for source, _ in pairs):
        tasks = [task for each, task in pairs if each == source]
        outcomes |= {(source, task): outcome for task, outcome in zip(tasks, score(source, tasks), strict=True)}
    return [(outcomes[source, task]["score"], outcomes[source, task]) for source, task in pairs]


def evolver(prompt):
    reply = post("/chat/completions", messages=[{"role": "user", "content": prompt}])
    return reply["choices"][0]["message"]["content"]


optimize_anything(
    Path(JOB["program"]).read_text(encoding="utf-8"),
    batch_evaluator=evaluate,
    dataset=JOB["search"],
    valset=JOB["select"],
    objective=OBJECTIVE,
    config=GEPAConfig(
        engine=EngineConfig(seed=JOB["seed"], max_candidate_proposals=JOB["proposals"], use_cloudpickle=False),
        reflection=ReflectionConfig(reflection_lm=evolver),
    ),
)
