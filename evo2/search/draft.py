"""A draft collects the edits in a reply, checks them, and adds the result to the tree as a variant."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evo2.core.harness import Harness
from evo2.core.records import Decision, EvolverCall, Node
from evo2.core.text import clip
from evo2.search.context import SearchContext
from evo2.search.edits.actions import Action, Adopt, EditError, Replace
from evo2.search.edits.apply import apply_action, plain_text
from evo2.search.edits.lost_code import check_definitions
from evo2.search.edits.parse import extract_edits, parse_edits

START_TASKS = 2


@dataclass
class Draft:
    """The edits that have applied so far. They become a variant together or not at all."""

    context: SearchContext
    before: Harness
    harness: Harness
    text: str = ""
    """The model's replies, as far as their actions have applied. A recovery continues from here."""
    stated_reason: str = ""
    """The reason that came with the first edit. Until there is an edit, it is the latest reply's."""
    has_tried_edit: bool = False
    adopted: list[str] = field(default_factory=list)
    written: bool = False
    """Whether it holds code that the model wrote, and not only adopted strategies."""
    recovery: list[str] = field(default_factory=list)
    """The kinds of help that the edit has needed: `extraction`, `continuation` or `retry`."""
    aims: list[str] = field(default_factory=list)
    has_working_edit: bool = False
    """Whether the evolver changed it while investigating, so that its answer needs no action."""

    @classmethod
    def on(cls, context: SearchContext, harness: Harness) -> "Draft":
        return cls(context, harness, harness)

    def take(self, reply: EvolverCall, *, extract: bool = True) -> None:
        """Apply a reply's actions in order. If one fails, those before it stay in the draft."""
        before = self.text
        may_be_reasoning = reply.truncated and not reply.reasoning
        parsed = parse_edits(reply.text, self.harness.files, may_be_reasoning=may_be_reasoning)
        actions = parsed.actions
        reason, aims = split_aims(parsed.reason, self.context.evidence_files.task_ids)
        if reason and not (self.stated_reason and self.has_tried_edit):
            self.stated_reason = reason
        self.aims = aims or self.aims
        self.has_tried_edit |= bool(actions) or self.has_working_edit or reply.truncated
        if self.has_working_edit and reply.text.strip() and not reply.truncated:
            if not actions or self._restates(actions):
                return
            self.has_working_edit = False
        # Cut-off reasoning holds drafts that the model never stood by.
        if extract and not actions and not reply.truncated:
            actions = extract_edits(parsed, reply.reasoning, self.harness.files)
            self.recovery += ["extraction"] if actions else []
        if not actions:
            self.text = f"{before}\n{reply.text}".strip()
        try:
            for action in actions:
                self.apply(action)
                self.text = f"{before}\n{reply.text[: action.end] if parsed.actions else reply.text}".strip()
        except EditError as error:
            if not (reply.truncated and error.fault == "malformed"):
                raise
        if reply.truncated:
            raise EditError("truncated", reply.problem or "the reply was cut off at the length limit")
        if not actions:
            raise EditError("malformed", reply.problem or "the reply holds no edit")

    def _restates(self, actions: Sequence[Action]) -> bool:
        """Tell whether these actions only repeat what the working copy already holds."""
        again = Draft.on(self.context, self.before)
        with contextlib.suppress(EditError):
            for action in actions:
                again.apply(action)
            return again.harness.digest == self.harness.digest
        return False

    def apply(self, action: Action) -> None:
        edits = self.context.config.edits
        if edits == ("write" if isinstance(action, Adopt) else "adopt"):
            raise EditError("forbidden", "`adopt` is switched off" if edits == "write" else "only `adopt` is allowed")
        if isinstance(action, Adopt):
            self.adopt(action.name)
        elif not (isinstance(action, Replace) and self._is_applied(action)):
            self.harness, self.written = apply_action(self.harness, action, self.context.library.adopt), True

    def _is_applied(self, action: Replace) -> bool:
        """Tell whether an earlier reply made this same change. An insertion would apply again and double its lines."""
        was, now = (f"\n{plain_text(each.files.get(action.path or ''))}\n" for each in (self.before, self.harness))
        old, new = f"\n{action.old}", f"\n{action.new}"
        is_used_up = now.count(old) == 1 if old in new else old in was and old not in now
        return is_used_up and new in now and new not in was

    def adopt(self, name: str) -> None:
        self.harness = apply_action(self.harness, Adopt(name), self.context.library.adopt)
        self.adopted.append(name)

    def check(self) -> None:
        """Raise EditError unless the draft changes something, loses no code, leaks nothing, and starts."""
        context = self.context
        if self.harness.digest == self.before.digest:
            raise EditError("no_op", "the edit changes nothing")
        check_definitions(self.before.files, self.harness.files)
        if leak := context.guard.find(self.before.files, self.harness.files):
            raise EditError("leak", leak)
        starts = (context.evaluator.dry_runs(self.harness, [task])[0] for task in context.split.search[:START_TASKS])
        if not (first := next(starts)).started and first.trial and not any(start.started for start in starts):
            said = clip(first.output.strip(), 1500)
            raise EditError("unstartable", f"the edited harness does not start: {first.trial.note}\n{said}")

    def reason(self, decision: Decision | None) -> str:
        strategies = filter(None, map(self.context.library.find, self.adopted))
        fallback = [strategy.about.description for strategy in strategies]
        fallback = fallback or ([decision.directive] if decision else [])
        return clip(self.stated_reason or "\n".join(fallback), 4000)

    def admit(self, node_id: str, base: Node, decision: Decision | None) -> Node:
        """Check the draft and add it to the tree. A duplicate raises EditError, or with `allows_repeats` is reused."""
        self._check_new(base)
        self.check()
        with self.context.tree.lock:
            self._check_new(base)
            self.context.check_variant_limit()
            return self.context.tree.holder_of(self.harness) or self.add_to_tree(node_id, base, decision)

    def _check_new(self, base: Node) -> None:
        twin = self.context.tree.holder_of(self.harness)
        if twin and twin.id != base.id and not self.context.allows_repeats:
            raise EditError("duplicate", f"the edit gives the same harness as {twin.id}, which has been tried")

    def add_to_tree(self, node_id: str, base: Node, decision: Decision | None) -> Node:
        return self.context.tree.add(
            node_id,
            base,
            self.harness,
            reason=self.reason(decision),
            donor=decision and decision.donor,
            origin="written" if self.written else "adopted",
            adopted=self.adopted,
            aims=self.aims,
            recovery=list(dict.fromkeys(self.recovery)),
        )


AIMS_LINE = re.compile(r"^[ *_`-]{0,4}aims?[*_`]{0,2}:(.*)\n?", re.IGNORECASE | re.MULTILINE)


def split_aims(reason: str, ids: Mapping[str, str]) -> tuple[str, list[str]]:
    """Split a line `Aims: ...` from the reason, and return both. `ids` has the task for each name it may use."""
    named = " ".join(AIMS_LINE.findall(reason))
    names = [name for name in ids if name in named]
    names = [name for name in names if re.search(rf"(?<![\w/-]){re.escape(name)}(?![\w/-]|\.\w)", named)]
    aims = list(dict.fromkeys(ids[name] for name in names))
    return (AIMS_LINE.sub("", reason).strip() if aims else reason), aims
