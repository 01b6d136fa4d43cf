"""One interleaved step's data: a Proposer group and a Reflector group, sampled, scored and added to the tree.

Every part finds its own result in the run folder if it has one, so an interrupted step is simply run again.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

from evo2.core.episode import Task
from evo2.core.records import Decision, EvolverCall, Node, Record, Refusal
from evo2.core.threads import parallel_map
from evo2.search.context import SearchContext
from evo2.search.evolver.reflector import check_donor, read_decision
from evo2.search.methods.parent_pool import draw_parent
from evo2.search.prompting.evolver_model import EvolverPrompt, Policy
from evo2.train.common import UNSHAPED
from evo2.train.evolver.rewards import RewardScorer, penalty, proposer_reward, reflector_reward
from evo2.train.records import RolloutGroup, ScoredReply

DIRECTIVE_TRIES = 4
POOL_DRAWS = 50


def reply_key(step: int, role: str, index: int) -> str:
    return f"reply/{step}/{role}/{index}"


def draw_replies(
    context: SearchContext, question: EvolverPrompt, keys: Sequence[str], policy: Policy
) -> list[EvolverCall]:
    return parallel_map(
        lambda key: context.evolver_model.ask(dataclasses.replace(question, key=key), policy=policy), keys
    )


def score_edits(
    judge: RewardScorer,
    base: Node,
    replies: dict[str, EvolverCall],
    tasks: Sequence[Task],
    directive: str,
    files: Sequence[str],
) -> list[ScoredReply]:
    effects = judge.effects(base, list(replies.values()), tasks)
    return [
        ScoredReply(
            reward=proposer_reward(judge.config, each, directive, files), fault=each.fault, gain=each.gain, edit=key
        )
        for key, each in zip(replies, effects, strict=True)
    ]


def _without_refused(samples: Sequence[ScoredReply], replies: Iterable[EvolverCall]) -> list[ScoredReply]:
    """A prompt that the server would not take is not the policy's doing."""
    return [
        ScoredReply(reward=None) if reply.refused else sample for sample, reply in zip(samples, replies, strict=True)
    ]


class Subject(Record):
    """What a group is asked about."""

    node: str
    decision: Decision | None


class Rollout:
    def __init__(self, context: SearchContext, judge: RewardScorer, step: int, policy: Policy, frozen: Policy) -> None:
        config = context.campaign.train.grpo
        self._context, self._judge, self._step, self._frozen, self._size = context, judge, step, frozen, config.group
        self._policy = dataclasses.replace(policy, settings={**UNSHAPED, "temperature": config.temperature})
        self._tasks = judge.tasks(step)

    def groups(self) -> list[RolloutGroup]:
        run = self._context.run
        proposer = run.record(RolloutGroup, self._key("proposer")) or self._keep(self._proposer_group())
        # The first valid edit is a fair draw, so flat and regressing edits reach the Reflector too.
        valid = [index for index, sample in enumerate(proposer.samples) if sample.gain is not None]
        subject = self._grow(proposer, valid[0]) if valid else None
        self._grow_best(proposer)
        edited = subject if subject and subject.parent else self._edited_parent("subject")
        if not edited:
            return [proposer]
        subject, _ = self._settled("reflector", lambda: (edited, None))
        reflector = run.record(RolloutGroup, self._key("reflector")) or self._keep(self._reflector_group(subject))
        self._grow_best(reflector)
        return [proposer, reflector]

    def _key(self, role: str) -> str:
        return f"group/{self._step}/{role}"

    def _keep(self, group: RolloutGroup) -> RolloutGroup:
        group = group.model_copy(update={"tasks": [task.id for task in self._tasks]})
        self._context.run.save_record(self._key(group.role), group)
        return group

    def _settled(self, name: str, choose: Callable[[], tuple[Node, Decision | None]]) -> tuple[Node, Decision | None]:
        """Stored before sampling: by a resume the pool may have changed, and replies must keep their base."""
        run, key = self._context.run, f"subject/{self._step}/{name}"
        if not (subject := run.record(Subject, key)):
            node, decision = choose()
            run.save_record(key, subject := Subject(node=node.id, decision=decision))
        return self._context.tree[subject.node], subject.decision

    def _parent(self, *purpose: object) -> Node:
        context = self._context
        return draw_parent(
            context.tree.levels(),
            context.config.pool,
            context.objective.value,
            context.rng("train", self._step, *purpose),
        )

    def _edited_parent(self, *purpose: object) -> Node | None:
        return next((node for n in range(POOL_DRAWS) if (node := self._parent(*purpose, n)).parent), None)

    def _sample(self, question: EvolverPrompt, role: str) -> dict[str, EvolverCall]:
        keys = [reply_key(self._step, role, index) for index in range(self._size)]
        return dict(zip(keys, draw_replies(self._context, question, keys, self._policy), strict=True))

    def _proposer_group(self) -> RolloutGroup:
        context = self._context
        base, decision = self._settled(
            "proposer", lambda: (self._step % 2 == 0 and self._directed()) or (self._parent("parent"), None)
        )
        replies = self._sample(context.prompt_builder.proposer(self._step, base, decision), "proposer")
        directive, files = decision.directive if decision else "", list(context.tree.harness(base).files)
        samples = score_edits(self._judge, base, replies, self._tasks, directive, files)
        samples = _without_refused(samples, replies.values())
        return RolloutGroup(
            step=self._step, kind="b" if decision else "a", base=base.id, decision=decision, samples=samples
        )

    def _directed(self) -> tuple[Node, Decision] | None:
        """A variant, and the frozen copy's directive for it. With none, the step falls back to Type A."""
        for attempt in range(DIRECTIVE_TRIES):
            keys = [reply_key(self._step, "frozen-reflector", attempt)]
            stored = self._context.run.record(EvolverCall, keys[0])
            if node := self._context.tree[stored.base] if stored else self._edited_parent("directed", attempt):
                question = self._context.prompt_builder.reflector(self._step, node)
                decision = self._read(node, question, draw_replies(self._context, question, keys, self._frozen)[0])
                if isinstance(decision, Decision) and decision.action != "keep":
                    return node, decision
        return None

    def _read(self, node: Node, question: EvolverPrompt, exchange: EvolverCall) -> Decision | Refusal:
        if exchange.truncated:
            return Refusal(step="reflect", fault="truncated", detail="the reply was cut off")
        decision = read_decision(exchange.model_copy(update={"reasoning": ""}))
        if isinstance(decision, Refusal) or decision.action != "crossover":
            return decision
        if decision.donor not in question.donors:
            return Refusal(step="reflect", fault="invalid_crossover", detail="the donor was not on offer")
        return check_donor(self._context, node, decision)

    def _reflector_group(self, node: Node) -> RolloutGroup:
        context, step = self._context, self._step
        # In pairs of steps, so that donors meet both Type A and Type B.
        question = context.prompt_builder.reflector(step, node, donors=step % 4 in (0, 1))
        replies = self._sample(question, "reflector").values()
        results = [self._read(node, question, each) for each in replies]
        # Equal directives are carried out once, or the frozen copy's luck would pass for a difference between them.
        keys = [reply_key(step, "frozen-proposer", results.index(result)) for result in results]
        orders = {
            key: dataclasses.replace(context.prompt_builder.proposer(step, node, result), key=key)
            for key, result in dict(zip(keys, results, strict=True)).items()
            if isinstance(result, Decision) and result.action != "keep"
        }
        edits = parallel_map(lambda order: context.evolver_model.ask(order, policy=self._frozen), orders.values())
        effects = dict(zip(orders, self._judge.effects(node, edits, self._tasks), strict=True))
        samples = []
        for key, result in zip(keys, results, strict=True):
            if isinstance(result, Refusal):
                samples.append(ScoredReply(reward=penalty(self._judge.config, result.fault), fault=result.fault))
            elif effect := effects.get(key):
                samples.append(
                    ScoredReply(reward=reflector_reward(effect), gain=effect.gain, decision=result, edit=key)
                )
            else:
                samples.append(ScoredReply(reward=0.0, decision=result))
        samples = _without_refused(samples, replies)
        return RolloutGroup(step=step, kind="reflect", base=node.id, donors=bool(question.donors), samples=samples)

    def _grow_best(self, group: RolloutGroup) -> None:
        gains = [sample.gain or 0 for sample in group.samples]
        if max(gains) > 0:
            self._grow(group, gains.index(max(gains)))

    def _grow(self, group: RolloutGroup, index: int) -> Node:
        """The sample's edit as a variant with a search score, which lets it become a parent."""
        context, sample = self._context, group.samples[index]
        base, exchange = context.tree[group.base], context.run.record(EvolverCall, sample.edit)
        assert exchange
        draft, node_id = self._judge.draft(base, exchange), f"t{group.step}{group.role[0]}{index}{exchange.step}"
        known = context.tree.holder_of(draft.harness)
        return context.scorer.score(known or draft.add_to_tree(node_id, base, sample.decision or group.decision))
