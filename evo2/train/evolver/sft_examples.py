"""Examples for the warm start: the replies that helped in a search, with prompts rebuilt for the student."""

import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.episode import Task
from evo2.core.errors import BadInput
from evo2.core.files import File, changes_between
from evo2.core.records import Decision, EvolverCall, Iteration, Node
from evo2.search.edits.apply import plain_text
from evo2.search.evolver.investigation.conversation import stored_turns
from evo2.search.evolver.investigation.transcript import TurnResult
from evo2.search.prompting.evidence import Evidence
from evo2.search.prompting.evolver_model import EvolverPrompt
from evo2.search.prompting.prompt_builder import PromptBuilder
from evo2.search.prompting.templates import PromptTemplates, PromptTooLong
from evo2.search.strategies.library import StrategyLibrary, load_strategies
from evo2.search.strategies.strategy import Strategy
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from evo2.train.evolver.edit_text import reply_makes, write_reply
from evo2.train.evolver.sft_turns import SftTurn, TooManyTurns, rebuild_turns
from evo2.train.records import ExampleKind

DID_NOT_HELP = "later evaluation did not bear it out"
TOO_LONG = "its prompt does not fit"
TOO_MANY_TURNS = "it investigated more than the student may"

TemplateLoader = Callable[[Path | None], PromptTemplates]


@dataclass(frozen=True)
class SftExample:
    """One answer to learn, after any turns of investigation that led to it."""

    kind: ExampleKind
    turns: list[SftTurn]
    node: str
    teacher: str
    """The model that wrote it, or `library` for an adopted patch."""
    recovery: list[str] = field(default_factory=list)

    @property
    def prompt(self) -> str:
        """The first message of the request that is answered."""
        return str(self.turns[-1].request["messages"][0]["content"])

    @property
    def reply(self) -> str:
        """The answer."""
        return self.turns[-1].reply


@dataclass
class SftExamples:
    examples: list[SftExample] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    tasks: set[str] = field(default_factory=set)
    harnesses: set[str] = field(default_factory=set)
    _load_templates: TemplateLoader = field(default_factory=lambda: functools.cache(PromptTemplates))
    """Compiling the templates takes longer than reading a short run, so it is done once for all runs."""

    def read(self, run: RunStore, student: Campaign | None, barred: Collection[str] = ()) -> None:
        """Add a run's examples. With no `student`, prompts are as that run's own settings make them."""
        self.tasks |= check_source(run, barred)
        self.harnesses |= {node.harness for node in run.nodes()}
        reader = _ExampleReader(run, student, self.left_out, self._load_templates)
        self.examples += [example for iteration in run.iterations() for example in reader.examples(iteration)]


def check_source(run: RunStore, barred: Collection[str]) -> set[str]:
    """Return the tasks that shaped a search. Raises BadInput if the run is no search, or if any of them is `barred`."""
    if run.state.kind != "search":
        raise BadInput(f"{run.folder} holds no search; give the --out of `evo2 search` or `evo2 coevolve`")
    seen = set(run.state.tasks_seen)
    if leaked := sorted(seen.intersection(barred)):
        raise BadInput(
            f"{run.folder} searched on {len(leaked)} tasks that this campaign holds out, such as {leaked[0]}; "
            "leave that run out, or use its tasks.split and seed"
        )
    return seen


class _ExampleReader:
    def __init__(self, run: RunStore, student: Campaign | None, left_out: Counter[str], load: TemplateLoader) -> None:
        self._run, self._tree, self._left_out = run, Tree(run), left_out
        source = run.state.config
        self._strategies = _strategies(source, set(run.state.tasks_seen))
        self._only_adopted = source.search.edits == "adopt"
        if not student and self._only_adopted:
            search = source.search.model_copy(update={"edits": "write"})
            student = source.model_copy(update={"search": search, "evolver": None})
        student = student or source
        self._campaign = source.model_copy(update={"search": student.search})
        self._templates, self._student = load(student.search.prompts), student.evolver_model
        self._tasks = [
            Task(**{**shown, "workspace": dict.fromkeys(shown["workspace"], File(b""))}, group="")
            for shown in run.state.shown_tasks
        ]
        self._last_calls = {f"{call.iteration}{call.step}": call for call in run.exchanges()}

    def examples(self, iteration: Iteration) -> Iterator[SftExample]:
        number, decision = iteration.number, iteration.decision
        first, second = self._scored(f"{number}a"), self._scored(f"{number}b")
        if not first:
            self._left_out["it made no variant that was scored"] += 1
            return
        if self._lacks_traces(first) or self._lacks_traces(self._tree[iteration.parent]):
            self._left_out["its traces were cleaned away"] += 1
            return
        second_helped = second is not None and self._gain(second) > 0
        # An edit that changes no score may be the half that the second edit needed.
        if self._gain(first) > 0 or (self._gain(first) == 0 and second_helped and first.ran != "no"):
            yield from self._edit(number, first, None)
        else:
            self._left_out[DID_NOT_HELP] += 1
        if not decision:
            return
        # An evolver that only chooses gives no directive of its own when it revises.
        is_directed = not (self._only_adopted and decision.action == "revise")
        if second and second_helped:
            yield from self._edit(number, second, decision if is_directed else None)
        elif decision.action != "keep":
            self._left_out[DID_NOT_HELP] += 1
        was_beaten = any(node.parent == first.id and self._gain(node) > 0 for node in self._tree.scored())
        kept_well = decision.action == "keep" and self._gain(first) > 0 and not was_beaten
        if kept_well or (second and second_helped and second.ran == "yes" and is_directed):
            yield from self._reflections(number, first, decision)
        else:
            self._left_out[DID_NOT_HELP] += 1

    def _lacks_traces(self, node: Node) -> bool:
        return not all(self._run.trace_path(trial).exists() for trial in self._tree.trials(node))

    def _scored(self, node_id: str) -> Node | None:
        return self._tree[node_id] if node_id in self._tree and self._tree[node_id].score is not None else None

    def _gain(self, node: Node) -> float:
        return self._tree.gain(self._tree[str(node.parent)], node)

    def _prompt_builder(self, number: int, newest: Node, *, including: bool) -> PromptBuilder:
        """Return a prompt builder for the run as it stood then, or a prompt would list its own answer as tried."""
        nodes = self._tree.nodes()
        tree = Tree(self._run, nodes[: nodes.index(newest) + including])
        evidence = Evidence(self._run, tree, self._tasks, number)
        library = StrategyLibrary(self._strategies, tree, self._run, grows=self._campaign.search.shares_edits)
        return PromptBuilder(self._campaign, self._templates, tree, evidence, library, self._run.state.protocol)

    def _investigated(self, step: str) -> list[tuple[EvolverCall, TurnResult]]:
        """Return the teacher's turns in a step such as `3a`, if the student is to take turns too."""
        return stored_turns(self._run, step) if self._student.turns else []

    def _turns(
        self, prompt: EvolverPrompt, investigated: Sequence[tuple[EvolverCall, TurnResult]], reply: str, reasoning: str
    ) -> list[SftTurn]:
        """Return the turns to learn, or else none, and count why."""
        base = self._tree.harness(self._tree[prompt.base])
        try:
            return rebuild_turns(self._student, self._templates, prompt, base, investigated, (reply, reasoning))
        except (PromptTooLong, TooManyTurns) as error:
            self._left_out[TOO_LONG if isinstance(error, PromptTooLong) else TOO_MANY_TURNS] += 1
            return []

    def _edit(self, number: int, node: Node, decision: Decision | None) -> Iterator[SftExample]:
        parent, call = self._tree[str(node.parent)], self._last_calls.get(node.id)
        before, after, investigated = self._tree.harness(parent), self._tree.harness(node), self._investigated(node.id)
        # The answer makes only what the turns have not made already.
        before = investigated[-1][1].harness(before) if investigated else before
        is_clean = call is not None and not node.recovery and reply_makes(call.text, before, after)
        reply = call.text.strip() if call and is_clean else write_reply(node.reason, before, after)
        if not reply:
            self._left_out["its change cannot be written as actions"] += 1
            return
        cause = "" if decision else self._run.iteration(number).cause
        prompt = self._prompt_builder(number, node, including=False).proposer(number, parent, decision, cause)
        if not (turns := self._turns(prompt, investigated, reply, call.reasoning if call and is_clean else "")):
            return
        teacher = call.model if call and node.origin == "written" else "library"
        example = SftExample("b" if decision else "a", turns, node.id, teacher, node.recovery)
        edited = [before.files[path] for path in changes_between(before.files, after.files) if path in before.files]
        # An evolver that investigates reads for itself what its briefing leaves out.
        if investigated or all(plain_text(file).strip() in example.prompt for file in edited):
            yield example
        else:
            self._left_out[TOO_LONG] += 1

    def _reflections(self, number: int, node: Node, decision: Decision) -> Iterator[SftExample]:
        call = self._last_calls[f"{number}reflect"]
        prompt_builder = self._prompt_builder(number, node, including=True)
        prompts = [prompt_builder.reflector(number, node, including=decision.donor)]
        words = set(re.findall(r"[\w-]+", f"{decision.directive} {call.reasoning}"))
        if not decision.donor and words.isdisjoint(prompts[0].donors):
            prompts.append(prompt_builder.reflector(number, node, donors=False))
        if decision.donor and decision.donor not in prompts[0].donors:
            self._left_out["its donor is no longer in the library"] += 1
            return
        reply = json.dumps(decision.model_dump(), ensure_ascii=False)
        investigated = self._investigated(f"{number}reflect")
        found = filter(None, (self._turns(prompt, investigated, reply, call.reasoning) for prompt in prompts))
        examples = (SftExample("reflect", turns, node.id, call.model) for turns in found)
        yield from {example.prompt: example for example in examples}.values()


def _strategies(source: Campaign, seen: set[str]) -> list[Strategy]:
    """Return the run's strategies, without those that are gone or that other tasks have shaped since."""
    search = source.search.model_copy(update={"library": [path for path in source.search.library if path.exists()]})
    return [strategy for strategy in load_strategies(search) if seen.issuperset(strategy.about.tasks)]
