"""What the evolver is asked before an edit: which faults are one, and what a cycle should do."""

import contextlib
import difflib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from evo2.config.campaign import seeded_rng
from evo2.core.errors import BadInput
from evo2.core.records import Refusal
from evo2.core.text import single_line
from evo2.search.evolver.reflector import read_decision, read_object
from evo2.search.prompting.evidence import TrialExample
from evo2.search.prompting.evolver_model import EvolverPrompt
from evo2.service.fault_tracker import FaultTracker
from evo2.service.gate import constitution
from evo2.service.ledger import Ledger
from evo2.service.records import Cycle, GateAttempt, Note, TrackedFault, Triage, Work
from evo2.service.regression_run import RegressionRun
from evo2.service.spending import work_folder
from evo2.service.work_tasks import work_task
from evo2.store.run import RunStore

MAX_CASES = 4
MAX_NOTES = 8
ALIKE = 0.8
CHOICES = [
    json.dumps({"action": "revise", "directive": "Adopt a strategy for the failures."}),
    json.dumps({"action": "keep", "directive": "No strategy would help."}),
]


@dataclass(frozen=True)
class ServiceFacts:
    """What a prompt holds about an agent in service."""

    constitution: str
    protected: list[str]
    max_cost_ratio: float
    fault: TrackedFault | None
    notes: list[str]
    cases: list[TrialExample]
    must_fix: list[str]
    """The regression tasks that have this fault."""
    blocked: list[GateAttempt]
    """This cycle's earlier attempts."""


def service_facts(bench: RegressionRun, cycle: Cycle) -> ServiceFacts:
    """From now on the prompts hold this."""
    lineage, ledger = bench.lineage, bench.lineage.ledger
    fault = FaultTracker(ledger.entries())[cycle.fault] if cycle.fault else None
    notes = [ledger.get(Note, number) for number in (fault.notes if fault else [])]
    works = sorted({*(fault.works if fault else []), *(note.work for note in notes if note.work)})
    service = ServiceFacts(
        constitution=constitution(lineage),
        protected=[] if lineage.config.mode == "pro" else lineage.config.protected,
        max_cost_ratio=lineage.config.max_cost_ratio,
        fault=fault,
        notes=[note.text for note in notes[-MAX_NOTES:]],
        cases=[case for number in works[::-1][:MAX_CASES] for case in _case(bench, ledger.get(Work, number))],
        must_fix=[task.id for task in bench.sets["work"] if task.group in {f"work-{number}" for number in works}],
        blocked=[each for each in ledger.all(GateAttempt) if each.cycle == cycle.number and each.state == "blocked"],
    )
    bench.context.prompt_builder.facts["service"] = service
    return service


def plan(bench: RegressionRun, cycle: Cycle) -> Cycle:
    """The cycle with its directive, or closed."""
    context, ledger = bench.context, bench.lineage.ledger
    service, closed = service_facts(bench, cycle), [each for each in ledger.all(Cycle) if each.outcome != "open"]
    values = {
        **context.prompt_builder.facts,
        "node": bench.live,
        "evaluation": context.evidence.evaluation(bench.live, seeded_rng(bench.context.campaign, "plan", cycle.number)),
        "closed": [each for each in closed[::-1] if each.objective],
        "register": FaultTracker(ledger.entries()).faults,
    }
    focus = " ".join([*service.notes, *(case.output for case in service.cases)])
    is_choice, so_far, problem = context.config.edits == "adopt", "", ""
    for number in range(context.config.recoveries + 1):
        question = EvolverPrompt(
            cycle.number,
            "reflect",
            bench.live.id,
            lambda room: context.prompts.fit("plan", room, bench.harness, focus, values),
            CHOICES if is_choice else (),
            key=f"plan/{cycle.number}/{number}",
        )
        exchange = context.evolver_model.ask(
            question, 0, so_far, problem and f"That cannot be used: {problem}. Reply again."
        )
        so_far, decision, said = exchange.text, read_decision(exchange), read_object(exchange, "action")
        if isinstance(decision, Refusal) or decision.action == "crossover":
            problem = decision.detail if isinstance(decision, Refusal) else "`action` must be revise or keep"
            continue
        own = "" if decision.action == "keep" else single_line(str(said.get("objective") or decision.directive), 200)
        told = {
            "objective": service.fault.name if service.fault else own,
            "cause": single_line(str(said.get("cause") or ""), 2000),
        }
        if decision.action == "keep":
            return ledger.write(
                cycle, **told, outcome="declined", why=decision.directive.strip() or "no reason was given"
            )
        twin = next(
            (each for each in closed if _alike(each.objective, own) or _alike(each.directive, decision.directive)), None
        )
        if service.fault or is_choice or not twin:
            return ledger.write(cycle, **told, directive=decision.directive)
        problem = f"that objective was {twin.outcome} in cycle {twin.number}, and is closed"
    return ledger.write(cycle, outcome="abandoned", why=f"the evolver gave no plan: {problem}")


def needs_triage(ledger: Ledger) -> bool:
    """People word one complaint in many ways, so new notes may belong to a fault that is known."""
    sorted_ = max((each.notes for each in ledger.all(Triage)), default=0)
    faults = FaultTracker(ledger.entries()).faults
    return len(faults) > 1 and any(not fault.works and fault.notes[0] > sorted_ for fault in faults)


def triage(bench: RegressionRun) -> None:
    context, ledger = bench.context, bench.lineage.ledger
    notes, faults = ledger.all(Note), FaultTracker(ledger.entries()).faults
    listed = [(fault, [notes[number - 1].text for number in fault.notes[-2:]]) for fault in faults]
    question = EvolverPrompt(
        0,
        "reflect",
        bench.live.id,
        lambda room: context.prompts.fit("triage", room, bench.harness, "", {"register": listed}),
        key=f"triage/{len(notes)}",
    )
    said = (
        None
        if context.config.edits == "adopt"
        else read_object(context.evolver_model.ask(question), "same").get("same")
    )
    known, movable = {str(f.number) for f in faults}, {str(f.number) for f in faults if not f.works}
    pairs = said.items() if isinstance(said, dict) else ()
    same = {int(one): int(str(other)) for one, other in pairs if one in movable and str(other) in known}
    ledger.write(Triage(notes=len(notes), same=same))


def _case(bench: RegressionRun, work: Work) -> Iterator[TrialExample]:
    """None if the user has removed its run folder."""
    with contextlib.suppress(BadInput), RunStore(work_folder(bench.lineage, work.number)) as run:
        for trial in run.trials(run.nodes()[0].harness):
            title = f"Real work, by version {work.version}" + " (the live one)" * (
                trial.harness == bench.harness.digest
            )
            yield TrialExample.of(title, work_task(trial.task, work, {}, ""), trial, run.trace(trial))


def _alike(one: str, other: str) -> bool:
    words = [re.findall(r"\w+", text.casefold()) for text in (one, other)]
    return all(words) and difflib.SequenceMatcher(None, sorted(words[0]), sorted(words[1])).ratio() >= ALIKE
