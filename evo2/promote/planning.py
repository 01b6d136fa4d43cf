"""What the evolver is asked before an edit: which faults are one, and what a cycle should do."""

import contextlib
import difflib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from evo2.core.errors import BadInput
from evo2.core.lineage import Attempt, Cycle, Fault, Note, Triage, Work
from evo2.core.records import Refusal
from evo2.core.text import one_space
from evo2.promote.bench import Bench
from evo2.promote.bill import work_folder
from evo2.promote.gate import constitution
from evo2.promote.register import Register
from evo2.promote.work_tasks import work_task
from evo2.search.briefing import seeded
from evo2.search.evidence import Example
from evo2.search.evolver import Question
from evo2.search.reflector import read_decision, read_object
from evo2.store.ledger import Ledger
from evo2.store.run import Run

MAX_CASES = 4
MAX_NOTES = 8
ALIKE = 0.8
CHOICES = [
    json.dumps({"action": "revise", "directive": "Adopt a strategy for the failures."}),
    json.dumps({"action": "keep", "directive": "No strategy would help."}),
]


@dataclass(frozen=True)
class Brief:
    """What a prompt holds about an agent in service."""

    constitution: str
    protected: list[str]
    max_cost_ratio: float
    fault: Fault | None
    notes: list[str]
    cases: list[Example]
    must_fix: list[str]
    """The regression tasks that have this fault."""
    blocked: list[Attempt]
    """This cycle's earlier attempts."""


def brief(bench: Bench, cycle: Cycle) -> Brief:
    """From now on the prompts hold this."""
    lineage, ledger = bench.lineage, bench.lineage.ledger
    fault = Register(ledger.entries())[cycle.fault] if cycle.fault else None
    notes = [ledger.get(Note, number) for number in (fault.notes if fault else [])]
    works = sorted({*(fault.works if fault else []), *(note.work for note in notes if note.work)})
    service = Brief(
        constitution=constitution(lineage),
        protected=[] if lineage.config.mode == "pro" else lineage.config.protected,
        max_cost_ratio=lineage.config.max_cost_ratio,
        fault=fault,
        notes=[note.text for note in notes[-MAX_NOTES:]],
        cases=[case for number in works[::-1][:MAX_CASES] for case in _case(bench, ledger.get(Work, number))],
        must_fix=[task.id for task in bench.sets["work"] if task.group in {f"work-{number}" for number in works}],
        blocked=[each for each in ledger.all(Attempt) if each.cycle == cycle.number and each.state == "blocked"],
    )
    bench.context.briefing.facts["service"] = service
    return service


def plan(bench: Bench, cycle: Cycle) -> Cycle:
    """The cycle with its directive, or closed."""
    context, ledger = bench.context, bench.lineage.ledger
    service, closed = brief(bench, cycle), [each for each in ledger.all(Cycle) if each.outcome != "open"]
    values = {
        **context.briefing.facts,
        "node": bench.live,
        "evaluation": context.evidence.evaluation(bench.live, seeded(bench.session.campaign, "plan", cycle.number)),
        "closed": [each for each in closed[::-1] if each.objective],
        "register": Register(ledger.entries()).faults,
    }
    focus = " ".join([*service.notes, *(case.output for case in service.cases)])
    is_choice, so_far, problem = context.config.edits == "adopt", "", ""
    for number in range(context.config.recoveries + 1):
        question = Question(
            cycle.number,
            "reflect",
            bench.live.id,
            lambda room: context.prompts.fit("plan", room, bench.harness, focus, values),
            CHOICES if is_choice else (),
            key=f"plan/{cycle.number}/{number}",
        )
        exchange = context.evolver.ask(question, 0, so_far, problem and f"That cannot be used: {problem}. Reply again.")
        so_far, decision, said = exchange.text, read_decision(exchange), read_object(exchange, "action")
        if isinstance(decision, Refusal) or decision.action == "crossover":
            problem = decision.detail if isinstance(decision, Refusal) else "`action` must be revise or keep"
            continue
        own = "" if decision.action == "keep" else one_space(str(said.get("objective") or decision.directive), 200)
        told = {
            "objective": service.fault.name if service.fault else own,
            "cause": one_space(str(said.get("cause") or ""), 2000),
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
    faults = Register(ledger.entries()).faults
    return len(faults) > 1 and any(not fault.works and fault.notes[0] > sorted_ for fault in faults)


def triage(bench: Bench) -> None:
    context, ledger = bench.context, bench.lineage.ledger
    notes, faults = ledger.all(Note), Register(ledger.entries()).faults
    listed = [(fault, [notes[number - 1].text for number in fault.notes[-2:]]) for fault in faults]
    question = Question(
        0,
        "reflect",
        bench.live.id,
        lambda room: context.prompts.fit("triage", room, bench.harness, "", {"register": listed}),
        key=f"triage/{len(notes)}",
    )
    said = None if context.config.edits == "adopt" else read_object(context.evolver.ask(question), "same").get("same")
    known, movable = {str(f.number) for f in faults}, {str(f.number) for f in faults if not f.works}
    pairs = said.items() if isinstance(said, dict) else ()
    same = {int(one): int(str(other)) for one, other in pairs if one in movable and str(other) in known}
    ledger.write(Triage(notes=len(notes), same=same))


def _case(bench: Bench, work: Work) -> Iterator[Example]:
    """None if the user has removed its run folder."""
    with contextlib.suppress(BadInput), Run(work_folder(bench.lineage, work.number)) as run:
        for trial in run.trials(run.nodes()[0].harness):
            title = f"Real work, by version {work.version}" + " (the live one)" * (
                trial.harness == bench.harness.digest
            )
            yield Example.of(title, work_task(trial.task, work, {}, ""), trial, run.trace(trial))


def _alike(one: str, other: str) -> bool:
    words = [re.findall(r"\w+", text.casefold()) for text in (one, other)]
    return all(words) and difflib.SequenceMatcher(None, sorted(words[0]), sorted(words[1])).ratio() >= ALIKE
