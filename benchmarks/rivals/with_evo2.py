"""Evo2's own search in a world, in process: its method, racing, budget, reserve, selection and database.

Only what a trial does is replaced, and the files that hold traces and variants, which are kept in memory.
"""

import json
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from worlds import SHOWN

import evo2
from evo2.core.episode import Task
from evo2.core.errors import BudgetReached
from evo2.core.files import File
from evo2.core.harness import Harness
from evo2.core.records import Cost, Decision, ModelCall, Refusal, Trace, Trial
from evo2.evaluate.trial.run import DryRun
from evo2.report.result import read_run
from evo2.search.component import Refused, edit_step
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.evolver.base import EVOLVERS
from evo2.search.inputs import SearchInputs
from evo2.search.run import search
from evo2.store.run import RunStore

FILE = "agent.json"
ITERATIONS = 60
"""These make about 80 edits, which may leave part of the largest budget unspent."""


def harness_of(files):
    return json.loads(files[FILE].text)


class Scripted(evo2.Evolver):
    """Makes the next edit from some failures of the parent, or a crossover. As Reflector it asks for one more edit."""

    def __init__(self, world):
        self.world, self.edit = world, world.edits()

    def propose(self, number, parent, decision):
        context = self._context
        failed = sorted(task for task, score in context.tree.known_outcomes(parent).items() if score < 1)
        aims = self.rng("aims", number, parent.id).sample(failed, min(SHOWN, len(failed)))
        known = [harness_of(self.files(node)) for node in self.variants()]
        start, donor = harness_of(self.files(parent)), decision and decision.donor
        if donor:
            before, after = (harness_of(self.files(self.variant(name))) for name in (self.variant(donor).parent, donor))
            child, aims = self.world.cross(start, before, after), []
        else:
            child = self.edit(start, aims, known)
        text, draft = json.dumps(child), Draft.on(context, context.tree.harness(parent))
        draft.harness = Harness.from_files({**draft.before.files, FILE: File(text.encode())})
        draft.aims, draft.written, step = aims, True, edit_step(number, parent)
        try:
            return draft.admit(f"{number}{step}", parent, decision)
        except EditError as error:
            raise Refused(Refusal(step=step, fault=error.fault, detail=str(error))) from None

    def reflect(self, number, node):
        return Decision(action="revise", directive="Make the next edit.")


class Trials:
    """Plays trials in the world, and bills each call that no earlier trial has paid for."""

    def __init__(self, world):
        self.world, self.paid, self.traces, self.bill = world, set(), {}, Counter()

    def run(self, context, harness, task, repeat):
        score, calls = self.world.play(harness_of(harness.files), task.id)
        new = {key: tokens for key, tokens in calls if key not in self.paid}
        budget, spent = context.campaign.budget.tokens or float("inf"), self.bill.total()
        for key, tokens in new.items():
            if self.bill.total() + tokens + context.budget.held_back.tokens > budget:
                break
            self.paid.add(key)
            self.bill[harness.digest, task.id] += tokens
        if self.bill.total() > spent:
            context.run.add_usage(executor_calls=1, executor_tokens=self.bill.total() - spent)
        if not self.paid >= new.keys():
            raise BudgetReached("budget.tokens")
        tokens = sum(tokens for _, tokens in calls)
        counts = {"calls": len(calls), "tokens": tokens, "replayed_tokens": tokens - sum(new.values())}
        made = [ModelCall(key=key, request={}, response={"choices": []}, cost=Cost(input_tokens=n)) for key, n in calls]
        return Trial(harness=harness.digest, task=task.id, outcome="finished", score=score, **counts), Trace(calls=made)

    def save(self, run, trial, trace):
        self.traces[trial.harness, trial.task] = trace
        run.db.rows("REPLACE INTO trials VALUES (?, ?, ?, ?)", trial.harness, trial.task, 0, trial.model_dump_json())


class Variants(dict):
    def commit(self, harness, branch, parent, message):
        self[branch] = harness
        return branch

    def load(self, commit):
        return self[commit]


def run_evo2(world, budget, overrides=(), *, with_test=False):
    """Search, and return the pick and its bill. Unless it is `with_test`, `budget` goes to finding and selecting."""
    trials, variants = Trials(world), Variants()
    split = {"search": world.search, "select": world.select, "test": world.held_out[: world.test_tasks * with_test]}
    tasks = [Task(task, task, task) for side in split.values() for task in side]
    suite = SimpleNamespace(protocol="a world", tasks=tasks, play=None)
    backend = mock.NonCallableMock(spec=evo2.SandboxBackend, caps=dict, expect=list)
    backend.name = "none"
    with (
        tempfile.TemporaryDirectory() as name,
        mock.patch("evo2.evaluate.inputs.load_suite", lambda config: suite),
        mock.patch("evo2.evaluate.evaluator.run_trial", trials.run),
        mock.patch(
            "evo2.evaluate.evaluator.Evaluator.dry_runs", lambda _, __, tasks: [DryRun(None, "", None)] * len(tasks)
        ),
        mock.patch("evo2.search.run.check_budget_is_enough"),
        mock.patch("evo2.search.prompting.evolver_model.EvolverModel.start"),
        mock.patch.object(SearchInputs, "open_backend", lambda *_: backend),
        mock.patch.dict(vars(EVOLVERS), create=lambda *_: Scripted(world)),
        mock.patch.object(RunStore, "harnesses", variants),
        mock.patch.object(RunStore, "save_trial", lambda run, trial, trace: trials.save(run, trial, trace)),
        mock.patch.object(RunStore, "trace", lambda run, trial: trials.traces[trial.harness, trial.task]),
    ):
        folder = Path(name)
        (folder / "agent").mkdir()
        (folder / "agent" / FILE).write_text(json.dumps(world.start))
        (folder / "agent/harness.toml").write_text('command = "true"')
        (folder / "split.json").write_text(json.dumps(split))
        settings = {
            "harness": "./agent",
            "executor": {"model": "world", "context_tokens": 8000},
            "tasks": {"suite": "starter", "split_file": "split.json"},
            "search": {"iterations": ITERATIONS, "builtin_strategies": False},
            "sandbox": {"workers": 1},
            "budget": {"tokens": budget},
            "seed": world.seed,
        }
        (folder / "campaign.yaml").write_text(json.dumps(settings))
        search(evo2.load_campaign(folder / "campaign.yaml", overrides), folder / "run", None)
        result = read_run(folder / "run")
    harnesses = {node.id: harness_of(variants[node.id].files) for node in result.nodes}
    return {
        "pick": harnesses[result.best],
        "tokens": trials.bill.total(),
        "edits": len(result.nodes) - 1,
        "shown": result.verdict.shown,
        "kept": depth(result.nodes, result.best),
        "profile": profile(world, trials, result.nodes, harnesses),
    }


def depth(nodes, name):
    parent = next(node.parent for node in nodes if node.id == name)
    return 1 + depth(nodes, parent) if parent else 0


def profile(world, trials, nodes, harnesses):
    """For the seed harness, each kind of edit and the select tasks: the count, and three bills.

    The bills are for all search tasks without replay, for the trials that ran without replay, and what was paid.
    """
    found = {kind: Counter() for kind in ("seed", "prompt", "code", "select")}
    for node in nodes:
        own = harnesses[node.id]
        kind = "seed" if not node.parent else "code" if own["prompt"] == harnesses[node.parent]["prompt"] else "prompt"
        ran = {task: trials.traces.get((node.harness, task)) for task in world.search + world.select}
        ran = {task: sum(call.cost.tokens for call in trace.calls) for task, trace in ran.items() if trace}
        found[kind].update(
            variants=1, full=sum(tokens for task in world.search for _, tokens in world.play(own, task)[1])
        )
        for side, tasks in ((kind, world.search), ("select", world.select)):
            found[side].update(trials=sum(task in ran for task in tasks), raced=sum(ran.get(task, 0) for task in tasks))
            found[side].update(paid=sum(trials.bill[node.harness, task] for task in tasks))
    return found
