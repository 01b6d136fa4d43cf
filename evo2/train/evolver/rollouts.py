"""One step's rollouts: a Proposer group and a Reflector group, sampled, scored and added to the tree.

Every part finds its own result in the run folder if it has one, so an interrupted step is simply run again.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from evo2.core.episode import Task
from evo2.core.records import Decision, EvolverCall, Node, Record, Refusal
from evo2.core.threads import parallel_map
from evo2.search.context import SearchContext
from evo2.search.evolver.reflector import check_donor, read_decision
from evo2.search.methods.parent_pool import draw_parent
from evo2.search.prompting.evolver_model import EvolverPrompt, Policy
from evo2.train.evolver.rewards import RewardScorer, penalty, proposer_reward, reflector_reward
from evo2.train.grpo import PLAIN_SAMPLING
from evo2.train.records import Role, RolloutGroup, ScoredReply

DIRECTIVE_TRIES = 4
POOL_DRAWS = 50

Replies = dict[str, EvolverCall]
"""The evolver's calls, by the keys that they are stored under."""
Subject = tuple[Node, Decision | None]


def reply_key(step: int, role: str, index: int) -> str:
    return f"reply/{step}/{role}/{index}"


def sample_replies(context: SearchContext, prompt: EvolverPrompt, keys: list[str], policy: Policy) -> Replies:
    calls = parallel_map(lambda key: context.evolver_model.ask(replace(prompt, key=key), policy=policy), keys)
    return dict(zip(keys, calls, strict=True))


def score_edits(
    scorer: RewardScorer, base: Node, replies: Replies, tasks: list[Task], directive: str = ""
) -> list[ScoredReply]:
    samples, files = [], scorer.context.tree.harness(base).files
    for key, outcome in zip(replies, scorer.outcomes(base, list(replies.values()), tasks), strict=True):
        reward = proposer_reward(scorer.config, outcome, directive, files)
        samples.append(ScoredReply(reward=reward, fault=outcome.fault, gain=outcome.gain, edit=key))
    return samples


def _without_refused(samples: Sequence[ScoredReply], replies: Replies) -> list[ScoredReply]:
    """Take the reward away where the server refused the prompt, since that is not the policy's doing."""
    pairs = zip(samples, replies.values(), strict=True)
    return [ScoredReply(reward=None) if call.refused else sample for sample, call in pairs]


class GroupSubject(Record):
    """The variant that a group's prompt is about, and the decision to carry out on it, if any."""

    node: str
    decision: Decision | None


class GroupSampler:
    """Samples both groups from the `policy`. Where one role needs the other's reply, the `frozen` copy gives it."""

    def __init__(self, context: SearchContext, scorer: RewardScorer, step: int, policy: Policy, frozen: Policy) -> None:
        config = context.campaign.train.grpo
        self._context, self._scorer, self._step, self._frozen, self._size = context, scorer, step, frozen, config.group
        self._policy = replace(policy, settings={**PLAIN_SAMPLING, "temperature": config.temperature})
        self._tasks = scorer.tasks(step)

    def groups(self) -> list[RolloutGroup]:
        proposer = self._stored_group("proposer", self._proposer_group)
        # The first valid edit is a fair draw, so flat and regressing edits reach the Reflector too.
        valid = [index for index, sample in enumerate(proposer.samples) if sample.gain is not None]
        subject = self._add_variant(proposer, valid[0]) if valid else None
        self._add_best_variant(proposer)
        edited = subject if subject and subject.parent else self._edited_parent("subject")
        if not edited:
            return [proposer]
        subject, _ = self._stored_subject("reflector", lambda: (edited, None))
        reflector = self._stored_group("reflector", lambda: self._reflector_group(subject))
        self._add_best_variant(reflector)
        return [proposer, reflector]

    def _stored_group(self, role: Role, sample: Callable[[], RolloutGroup]) -> RolloutGroup:
        run, key = self._context.run, f"group/{self._step}/{role}"
        if not (group := run.record(RolloutGroup, key)):
            run.save_record(key, group := sample().model_copy(update={"tasks": [task.id for task in self._tasks]}))
        return group

    def _stored_subject(self, role: Role, choose: Callable[[], Subject]) -> Subject:
        """Choose and store a group's subject. The pool may change before a resume, but replies must keep their base."""
        run, key = self._context.run, f"subject/{self._step}/{role}"
        if not (subject := run.record(GroupSubject, key)):
            node, decision = choose()
            run.save_record(key, subject := GroupSubject(node=node.id, decision=decision))
        return self._context.tree[subject.node], subject.decision

    def _parent(self, *purpose: object) -> Node:
        context, rng = self._context, self._context.rng("train", self._step, *purpose)
        return draw_parent(context.tree.levels(), context.config.pool, context.objective.value, rng)

    def _edited_parent(self, *purpose: object) -> Node | None:
        return next((node for n in range(POOL_DRAWS) if (node := self._parent(*purpose, n)).parent), None)

    def _sample(self, prompt: EvolverPrompt, role: Role) -> Replies:
        keys = [reply_key(self._step, role, index) for index in range(self._size)]
        return sample_replies(self._context, prompt, keys, self._policy)

    def _proposer_group(self) -> RolloutGroup:
        context, step = self._context, self._step
        base, decision = self._stored_subject(
            "proposer", lambda: (step % 2 == 0 and self._frozen_directive()) or (self._parent("parent"), None)
        )
        replies = self._sample(context.prompt_builder.proposer(step, base, decision), "proposer")
        directive = decision.directive if decision else ""
        samples = _without_refused(score_edits(self._scorer, base, replies, self._tasks, directive), replies)
        return RolloutGroup(step=step, kind="b" if decision else "a", base=base.id, decision=decision, samples=samples)

    def _frozen_directive(self) -> tuple[Node, Decision] | None:
        """Return a variant and the frozen copy's directive for it. With none, the step falls back to Type A."""
        for attempt in range(DIRECTIVE_TRIES):
            stored = self._context.run.record(EvolverCall, key := reply_key(self._step, "frozen-reflector", attempt))
            if node := self._context.tree[stored.base] if stored else self._edited_parent("directed", attempt):
                prompt = self._context.prompt_builder.reflector(self._step, node)
                replies = sample_replies(self._context, prompt, [key], self._frozen)
                decision = self._read_decision(node, prompt, replies[key])
                if isinstance(decision, Decision) and decision.action != "keep":
                    return node, decision
        return None

    def _read_decision(self, node: Node, prompt: EvolverPrompt, call: EvolverCall) -> Decision | Refusal:
        if call.truncated:
            return Refusal(step="reflect", fault="truncated", detail="the reply was cut off")
        decision = read_decision(call.model_copy(update={"reasoning": ""}))
        if isinstance(decision, Refusal) or decision.action != "crossover":
            return decision
        if decision.donor not in prompt.donors:
            return Refusal(step="reflect", fault="invalid_crossover", detail="the donor was not on offer")
        return check_donor(self._context, node, decision)

    def _reflector_group(self, node: Node) -> RolloutGroup:
        context, step = self._context, self._step
        # Donors are offered for two steps at a time, so that they meet both Type A and Type B.
        prompt = context.prompt_builder.reflector(step, node, donors=step % 4 in (0, 1))
        replies = self._sample(prompt, "reflector")
        results = [self._read_decision(node, prompt, each) for each in replies.values()]
        # Equal directives are carried out once, or the frozen copy's luck would pass for a difference between them.
        keys = [reply_key(step, "frozen-proposer", results.index(result)) for result in results]
        edit_prompts = {
            key: replace(context.prompt_builder.proposer(step, node, result), key=key)
            for key, result in dict(zip(keys, results, strict=True)).items()
            if isinstance(result, Decision) and result.action != "keep"
        }
        edits = parallel_map(lambda each: context.evolver_model.ask(each, policy=self._frozen), edit_prompts.values())
        outcomes = dict(zip(edit_prompts, self._scorer.outcomes(node, edits, self._tasks), strict=True))
        samples = []
        for key, result in zip(keys, results, strict=True):
            if isinstance(result, Refusal):
                samples.append(ScoredReply(reward=penalty(self._scorer.config, result.fault), fault=result.fault))
            elif outcome := outcomes.get(key):
                reward = reflector_reward(outcome)
                samples.append(ScoredReply(reward=reward, gain=outcome.gain, decision=result, edit=key))
            else:
                samples.append(ScoredReply(reward=0.0, decision=result))
        samples = _without_refused(samples, replies)
        return RolloutGroup(step=step, kind="reflect", base=node.id, donors=bool(prompt.donors), samples=samples)

    def _add_best_variant(self, group: RolloutGroup) -> None:
        gains = [sample.gain or 0 for sample in group.samples]
        if max(gains) > 0:
            self._add_variant(group, gains.index(max(gains)))

    def _add_variant(self, group: RolloutGroup, index: int) -> Node:
        """Add a sample's edit to the tree and give it a search score, which lets it become a parent."""
        context, sample = self._context, group.samples[index]
        base, call = context.tree[group.base], context.run.record(EvolverCall, sample.edit)
        assert call
        draft, node_id = self._scorer.draft(base, call), f"t{group.step}{group.role[0]}{index}{call.step}"
        known = context.tree.holder_of(draft.harness)
        return context.scorer.score(known or draft.add_to_tree(node_id, base, sample.decision or group.decision))
