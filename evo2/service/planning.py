"""What the evolver is asked before an edit: which faults are the same, and what a cycle should do."""

import contextlib
import difflib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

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
MIN_SIMILARITY = 0.8
CHOICES = [
    json.dumps({"action": "revise", "directive": "Adopt a strategy for the failures."}),
    json.dumps({"action": "keep", "directive": "No strategy would help."}),
]


@dataclass(frozen=True)
class ServiceFacts:
    """What a prompt template is given as `service`."""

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


def service_facts(regression: RegressionRun, cycle: Cycle) -> ServiceFacts:
    """Return the facts of a cycle, and give them to the evolver's prompts from now on."""
    lineage, ledger = regression.lineage, regression.lineage.ledger
    fault = FaultTracker(ledger.entries())[cycle.fault] if cycle.fault else None
    notes = [ledger.get(Note, number) for number in (fault.notes if fault else [])]
    works = sorted({*(fault.works if fault else []), *(note.work for note in notes if note.work)})
    latest = [ledger.get(Work, number) for number in works[::-1][:MAX_CASES]]
    service = ServiceFacts(
        constitution=constitution(lineage),
        protected=[] if lineage.config.mode == "pro" else lineage.config.protected,
        max_cost_ratio=lineage.config.max_cost_ratio,
        fault=fault,
        notes=[note.text for note in notes[-MAX_NOTES:]],
        cases=[case for work in latest for case in _work_examples(regression, work)],
        must_fix=[task.id for task in regression.sets["work"] if task.group in {f"work-{number}" for number in works}],
        blocked=[each for each in ledger.all(GateAttempt) if each.cycle == cycle.number and each.state == "blocked"],
    )
    regression.context.prompt_builder.facts["service"] = service
    return service


def plan(regression: RegressionRun, cycle: Cycle) -> Cycle:
    """Ask the evolver for a plan. Return the cycle with its directive, or closed if there is no usable plan."""
    context, ledger = regression.context, regression.lineage.ledger
    service, closed = service_facts(regression, cycle), [each for each in ledger.all(Cycle) if each.outcome != "open"]
    values = {
        **context.prompt_builder.facts,
        "node": regression.live,
        "evaluation": context.evidence.evaluation(regression.live, context.rng("plan", cycle.number)),
        "closed": [each for each in closed[::-1] if each.objective],
        "register": FaultTracker(ledger.entries()).faults,
    }
    focus = " ".join([*service.notes, *(case.output for case in service.cases)])
    is_choice, last_reply, problem = context.config.edits == "adopt", "", ""
    for number in range(context.config.recoveries + 1):
        prompt = EvolverPrompt(
            cycle.number,
            "reflect",
            regression.live.id,
            lambda room: context.prompts.fit("plan", room, regression.harness, focus, values),
            CHOICES if is_choice else (),
            key=f"plan/{cycle.number}/{number}",
        )
        follow_up = problem and f"That cannot be used: {problem}. Reply again."
        call = context.evolver_model.ask(prompt, 0, last_reply, follow_up)
        last_reply, decision, reply = call.text, read_decision(call), read_object(call, "action")
        if isinstance(decision, Refusal) or decision.action == "crossover":
            problem = decision.detail if isinstance(decision, Refusal) else "`action` must be revise or keep"
            continue
        directive = decision.directive
        objective = "" if decision.action == "keep" else single_line(str(reply.get("objective") or directive), 200)
        diagnosis = {
            "objective": service.fault.name if service.fault else objective,
            "cause": single_line(str(reply.get("cause") or ""), 2000),
        }
        if decision.action == "keep":
            return ledger.write(cycle, **diagnosis, outcome="declined", why=directive.strip() or "no reason was given")
        similar = [old for old in closed if _similar(old.objective, objective) or _similar(old.directive, directive)]
        if service.fault or is_choice or not similar:
            return ledger.write(cycle, **diagnosis, directive=directive)
        problem = f"that objective was {similar[0].outcome} in cycle {similar[0].number}, and is closed"
    return ledger.write(cycle, outcome="abandoned", why=f"the evolver gave no plan: {problem}")


def needs_triage(ledger: Ledger) -> bool:
    """Return whether new notes may belong to a known fault. People word one complaint in many ways."""
    triaged = max((each.notes for each in ledger.all(Triage)), default=0)
    faults = FaultTracker(ledger.entries()).faults
    return len(faults) > 1 and any(not fault.works and fault.notes[0] > triaged for fault in faults)


def triage(regression: RegressionRun) -> None:
    """Ask the evolver which faults are the same, and record its answer."""
    context, ledger = regression.context, regression.lineage.ledger
    notes, faults = ledger.all(Note), FaultTracker(ledger.entries()).faults
    listed = [(fault, [notes[number - 1].text for number in fault.notes[-2:]]) for fault in faults]
    prompt = EvolverPrompt(
        0,
        "reflect",
        regression.live.id,
        lambda room: context.prompts.fit("triage", room, regression.harness, "", {"register": listed}),
        key=f"triage/{len(notes)}",
    )
    reply = None
    if context.config.edits != "adopt":
        reply = read_object(context.evolver_model.ask(prompt), "same").get("same")
    known, movable = {str(f.number) for f in faults}, {str(f.number) for f in faults if not f.works}
    pairs = reply.items() if isinstance(reply, dict) else ()
    same = {int(one): int(str(other)) for one, other in pairs if one in movable and str(other) in known}
    ledger.write(Triage(notes=len(notes), same=same))


def _work_examples(regression: RegressionRun, work: Work) -> Iterator[TrialExample]:
    """Yield the trials of a real task as prompt examples, unless the user has removed its run folder."""
    with contextlib.suppress(BadInput), RunStore(work_folder(regression.lineage, work.number)) as run:
        for trial in run.trials(run.nodes()[0].harness):
            is_live = trial.harness == regression.harness.digest
            title = f"Real work, by version {work.version}" + " (the live one)" * is_live
            yield TrialExample.of(title, work_task(trial.task, work, {}, ""), trial, run.trace(trial))


def _similar(one: str, other: str) -> bool:
    words = [re.findall(r"\w+", text.casefold()) for text in (one, other)]
    return all(words) and difflib.SequenceMatcher(None, sorted(words[0]), sorted(words[1])).ratio() >= MIN_SIMILARITY
