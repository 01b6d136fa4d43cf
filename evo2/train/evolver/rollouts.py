"""One step's rollouts: groups of edits and groups of reviews, sampled, scored and added to the tree.

Every part finds its own result in the run folder if it has one, so an interrupted step is simply run again.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from evo2.config.campaign import Campaign
from evo2.core.episode import Task
from evo2.core.records import Decision, EvolverCall, Node, Record, Refusal
from evo2.core.threads import parallel_map
from evo2.search.context import SearchContext
from evo2.search.edits.actions import EditError
from evo2.search.evolver.reflector import check_donor, read_decision
from evo2.search.methods.parent_pool import draw_parent
from evo2.search.prompting.evolver_model import EvolverPrompt, Policy
from evo2.train.evolver.rewards import EditOutcome, RewardScorer, penalty, proposer_reward, reflector_reward
from evo2.train.evolver.sampling import answer_draft, sample_replies, sample_reply, stored_answer
from evo2.train.grpo import PLAIN_SAMPLING
from evo2.train.records import Role, RolloutGroup, ScoredReply

DIRECTIVE_TRIES = 4
POOL_DRAWS = 50
PARENT_CANDIDATES = 8
MIN_HEADROOM = 0.05
REVISIT = 3
"""A parent whose last edits differed in gain weighs this many times as much as a new one."""

Subject = tuple[Node, Decision | None]


def group_name(role: str, index: int) -> str:
    """Name the step's group number `index` of this role."""
    return f"{role}-{index}" if index else role


def reply_key(step: int, group: str, index: int) -> str:
    """Return where a sample of the named group is stored."""
    return f"reply/{step}/{group}/{index}"


def most_trials(campaign: Campaign, search_tasks: int) -> int:
    """Return the most trials that one step can run, before replay. A variant's score takes `search_tasks` tasks."""
    grpo, reviews = campaign.train.grpo, int(campaign.search.reflector)
    groups = 1 + grpo.resample + reviews
    rewards = groups * (grpo.group + 1) * campaign.train.reward.tasks
    variants = groups + reviews + (1 + grpo.resample) * bool(campaign.train.parents)
    tries = (groups + reviews) * grpo.group + reviews * (1 + grpo.resample) * DIRECTIVE_TRIES
    tries *= campaign.evolver_model.tries * bool(campaign.evolver_model.turns)
    return grpo.batch * (rewards + variants * search_tasks + tries) * campaign.tasks.repeats


def parent_weight(score: float | None, groups: Sequence[RolloutGroup]) -> float:
    """Weigh a parent by the score that it has left to gain, and by whether the edits in its `groups` differed in gain.

    Penalties alone keep a group from being flat, but they teach only the format.
    """
    factor = 1.0
    for group in groups[-20:]:
        factor = REVISIT if len({sample.gain or 0 for sample in group.samples}) > 1 else min(1, factor) / REVISIT
    return max(MIN_HEADROOM, 1 - (score or 0)) * factor


def score_edits(
    scorer: RewardScorer, base: Node, keys: Sequence[str], tasks: list[Task], directive: str = ""
) -> list[ScoredReply]:
    """Give each stored reply the Proposer's reward."""
    files = scorer.context.tree.harness(base).files
    return [
        _scored(proposer_reward(scorer.config, outcome, directive, files), outcome, key, fault=outcome.fault)
        for key, outcome in zip(keys, scorer.outcomes(base, keys, tasks), strict=True)
    ]


def _scored(reward: float | None, outcome: EditOutcome, key: str, **fields: object) -> ScoredReply:
    measured = {"gain": outcome.gain, "changed_tasks": list(outcome.changed_tasks)}
    return ScoredReply.model_validate({"reward": reward, "edit": key, **measured, **fields})


class GroupSubject(Record):
    """The variant that a group's prompt is about, and the decision to carry out on it, if any."""

    node: str
    decision: Decision | None


class GroupSampler:
    """Samples a step's groups from the `policy`. Where one role needs the other's reply, the `frozen` copy gives it."""

    def __init__(self, context: SearchContext, scorer: RewardScorer, step: int, policy: Policy, frozen: Policy) -> None:
        self._config = config = context.campaign.train.grpo
        self._context, self._scorer, self._step, self._frozen = context, scorer, step, frozen
        self._policy = replace(policy, settings={**PLAIN_SAMPLING, "temperature": config.temperature})
        self._tasks = scorer.tasks(step)

    def groups(self) -> list[RolloutGroup]:
        """Return all that were sampled. Of each role, at most `batch` are not flat."""
        proposers: list[RolloutGroup] = []
        for _ in range(1 + self._config.resample):
            lacking = self._config.batch - sum(not group.flat for group in proposers)
            proposers += self._proposer_groups(range(len(proposers), len(proposers) + lacking))
        reviewed = sorted(proposers, key=lambda group: group.flat)[: self._config.batch]
        found = [self._edit_to_review(*each) for each in enumerate(reviewed)] if self._context.config.reflector else []
        for group in proposers:
            self._add_best_variant(group)
        subjects = [(index, node) for index, node in enumerate(found) if node]
        reflectors = parallel_map(lambda each: self._stored_group("reflector", each[0], each[1], None), subjects)
        for group in reflectors:
            self._add_best_variant(group)
        return proposers + reflectors

    def _proposer_groups(self, indexes: range) -> list[RolloutGroup]:
        """Sample these groups all at once, on different parents where the pool has enough."""
        subjects: list[Subject] = []

        def choose() -> Subject:
            index, is_type_b = indexes[len(subjects)], self._step % 2 == 0 and self._context.config.reflector
            return (is_type_b and self._frozen_directive(index)) or (self._promising_parent(index, subjects), None)

        for index in indexes:
            subjects.append(self._stored_subject(group_name("proposer", index), choose))
        # Those of `train.parents` are scored only once they are drawn.
        parallel_map(self._context.scorer.score, {node.id: node for node, _ in subjects}.values())
        return parallel_map(lambda at: self._stored_group("proposer", indexes[at], *subjects[at]), range(len(indexes)))

    def _edit_to_review(self, index: int, group: RolloutGroup) -> Node | None:
        # The first valid edit is a fair draw, so flat and regressing edits reach the Reflector too.
        valid = [at for at, sample in enumerate(group.samples) if sample.gain is not None]
        first = self._add_variant(group, valid[0]) if valid else None
        if not (edited := first if first and first.parent else self._edited_parent(group_name("subject", index))):
            return None
        return self._stored_subject(group_name("reflector", index), lambda: (edited, None))[0]

    def _stored_group(self, role: Role, index: int, node: Node, decision: Decision | None) -> RolloutGroup:
        run, name, node = self._context.run, group_name(role, index), self._context.tree[node.id]
        if stored := run.record(RolloutGroup, key := f"group/{self._step}/{name}"):
            return stored
        keys = [reply_key(self._step, name, at) for at in range(self._config.group)]
        group = self._edits(keys, node, decision) if role == "proposer" else self._reviews(keys, node, index)
        # A prompt that the server refused is not the policy's doing.
        pairs = zip(group.samples, keys, strict=True)
        samples = [ScoredReply(reward=None) if stored_answer(run, each).refused else sample for sample, each in pairs]
        tasks = [task.id for task in self._tasks]
        group = group.model_copy(update={"index": index, "tasks": tasks, "samples": samples})
        run.save_record(key, group)
        return group

    def _stored_subject(self, name: str, choose: Callable[[], Subject]) -> Subject:
        """Choose and store a group's subject. The pool may change before a resume, but replies must keep their base."""
        run, key = self._context.run, f"subject/{self._step}/{name}"
        if not (subject := run.record(GroupSubject, key)):
            node, decision = choose()
            run.save_record(key, subject := GroupSubject(node=node.id, decision=decision))
        return self._context.tree[subject.node], subject.decision

    def _parent(self, *purpose: object) -> Node:
        context, rng = self._context, self._context.rng("train", self._step, *purpose)
        return draw_parent(context.tree.levels(), context.config.pool, context.objective.value, rng)

    def _promising_parent(self, index: int, taken: Sequence[Subject]) -> Node:
        """Of several draws from the pool, favour those on which edits are likely to earn different rewards."""
        groups = sorted(self._context.run.records(RolloutGroup, "group"), key=lambda group: group.step)
        drawn = [self._parent("parent", index, n) for n in range(PARENT_CANDIDATES)]
        drawn = [node for node in drawn if all(node.id != other.id for other, _ in taken)] or drawn
        own = [[group for group in groups if (group.kind, group.base) == ("a", node.id)] for node in drawn]
        weights = [parent_weight(node.score, each) for node, each in zip(drawn, own, strict=True)]
        return self._context.rng("train", self._step, "parent", index).choices(drawn, weights)[0]

    def _edited_parent(self, *purpose: object) -> Node | None:
        return next((node for n in range(POOL_DRAWS) if (node := self._parent(*purpose, n)).parent), None)

    def _edits(self, keys: list[str], base: Node, decision: Decision | None) -> RolloutGroup:
        context, step = self._context, self._step
        sample_replies(context, context.prompt_builder.proposer(step, base, decision), keys, self._policy)
        samples = score_edits(self._scorer, base, keys, self._tasks, decision.directive if decision else "")
        return RolloutGroup(step=step, kind="b" if decision else "a", base=base.id, decision=decision, samples=samples)

    def _frozen_directive(self, index: int) -> tuple[Node, Decision] | None:
        """Return a variant and the frozen copy's directive for it. With none, the group falls back to Type A."""
        context, name = self._context, group_name("frozen-reflector", index)
        for attempt in range(DIRECTIVE_TRIES):
            key = reply_key(self._step, name, attempt)
            begun = context.run.record(EvolverCall, f"investigation/{key}/0/0") or context.run.record(EvolverCall, key)
            purpose = group_name("directed", index), attempt
            if node := context.tree[begun.base] if begun else self._edited_parent(*purpose):
                sample_reply(context, prompt := context.prompt_builder.reflector(self._step, node), key, self._frozen)
                decision = self._read_decision(node, prompt, key)
                if isinstance(decision, Decision) and decision.action != "keep":
                    return node, decision
        return None

    def _read_decision(self, node: Node, prompt: EvolverPrompt, key: str) -> Decision | Refusal:
        try:
            call, _ = answer_draft(self._context, node, key)
        except EditError as error:
            return Refusal(step="reflect", fault=error.fault, detail=str(error))
        if call.truncated:
            return Refusal(step="reflect", fault="truncated", detail="the reply was cut off")
        decision = read_decision(call.model_copy(update={"reasoning": ""}))
        if isinstance(decision, Refusal) or decision.action != "crossover":
            return decision
        if decision.donor not in prompt.donors:
            return Refusal(step="reflect", fault="invalid_crossover", detail="the donor was not on offer")
        return check_donor(self._context, node, decision)

    def _reviews(self, keys: list[str], node: Node, index: int) -> RolloutGroup:
        context, step = self._context, self._step
        # Donors are offered for two steps at a time, so that they meet both Type A and Type B.
        prompt = context.prompt_builder.reflector(step, node, donors=step % 4 in (0, 1))
        sample_replies(context, prompt, keys, self._policy)
        results = [self._read_decision(node, prompt, key) for key in keys]
        # Equal directives are carried out once, or the frozen copy's luck would pass for a difference between them.
        edits = [reply_key(step, group_name("frozen-proposer", index), results.index(result)) for result in results]
        prompts = {
            key: context.prompt_builder.proposer(step, node, result)
            for key, result in dict(zip(edits, results, strict=True)).items()
            if isinstance(result, Decision) and result.action != "keep"
        }
        parallel_map(lambda key: sample_reply(context, prompts[key], key, self._frozen), prompts)
        outcomes = dict(zip(prompts, self._scorer.outcomes(node, prompts, self._tasks), strict=True))
        samples = []
        for key, result in zip(edits, results, strict=True):
            if isinstance(result, Refusal):
                samples.append(ScoredReply(reward=penalty(self._scorer.config, result.fault), fault=result.fault))
            elif outcome := outcomes.get(key):
                samples.append(_scored(reflector_reward(outcome), outcome, key, decision=result))
            else:
                samples.append(ScoredReply(reward=0.0, decision=result))
        return RolloutGroup(step=step, kind="reflect", base=node.id, donors=bool(prompt.donors), samples=samples)

    def _add_best_variant(self, group: RolloutGroup) -> None:
        gains = [sample.gain or 0 for sample in group.samples]
        if max(gains) > 0 and self._context.config.pool.root_chance < 1:
            self._add_variant(group, gains.index(max(gains)))

    def _add_variant(self, group: RolloutGroup, index: int) -> Node:
        """Add a sample's edit to the tree and give it a search score, which lets it become a parent."""
        context, sample = self._context, group.samples[index]
        base, step = context.tree[group.base], stored_answer(context.run, sample.edit).step
        draft = self._scorer.draft(base, sample.edit)
        node_id = f"t{group.step}{group.role[0]}{group.index * self._config.group + index}{step}"
        known = context.tree.holder_of(draft.harness)
        return context.scorer.score(known or draft.add_to_tree(node_id, base, sample.decision or group.decision))
