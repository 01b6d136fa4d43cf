"""Rewards and groups, from scripted replies and real trials. No weights are trained."""

import contextlib
import json
from collections import Counter

import pytest

from evo2.config.training import RewardConfig
from evo2.core.errors import Outage
from evo2.core.files import File
from evo2.core.harness import Harness
from evo2.search.context import SearchContext
from evo2.search.inputs import SearchInputs
from evo2.search.prompting.evolver_model import Policy
from evo2.search.seed import score_seed
from evo2.train.evolver.parents import add_parent
from evo2.train.evolver.rewards import EditOutcome, RewardScorer, proposer_reward, reflector_reward
from evo2.train.evolver.rollouts import GroupSampler, most_trials, parent_weight
from evo2.train.records import RolloutGroup, ScoredReply, TrainStep
from support.campaign import block, by_role, chatty
from support.fake_openai import chat_reply, error
from support.fake_vllm import FakeVllm
from support.tiny_model import GOOD, HARMLESS, KEPT, REVISE, UNAPPLIED

POLICY, FROZEN = Policy(name="policy"), Policy(name="frozen")


@contextlib.contextmanager
def rollouts(toy, group, *sets, tasks=4):
    toy.tasks(tasks)
    sets = ["tasks.split={search: 2}", f"train.grpo={{group: {group}, resample: 0}}", "train.reward.tasks=2", *sets]
    with SearchContext.open(SearchInputs.load(toy.campaign(*sets)), toy.out, "train", None) as context:
        score_seed(context)
        yield context, lambda step: GroupSampler(context, RewardScorer(context), step, POLICY, FROZEN).groups()


def script(toy, executor=chatty, **replies):
    """`replies` are by model and role, as in `frozen_proposer`. Each is a list whose last item repeats."""

    def answer(request):
        if request.role == "executor":
            return executor(request)
        return by_role(**{request.role: replies[f"{request.body['model']}_{request.role}"]})(request)

    toy.server.script = FakeVllm(answer)


def outcomes(group):
    return sorted(((sample.fault or "", sample.reward) for sample in group.samples), key=str)


def test_each_fault_of_an_edit_has_its_penalty(toy):
    edits = {
        ("", 1): GOOD,
        ("", -0.1): HARMLESS,
        ("malformed", -0.5): "```diff\n-code = reply\n+code = reply[1:]\n```",
        ("unapplied", -0.4): UNAPPLIED,
        ("unstartable", -0.3): block("task = load_task()", "task = load_task("),
        ("no_op", -0.1): block("code = reply", "code = reply  # the reply"),
        ("truncated", -0.5): chat_reply(GOOD, "length"),
        ("forbidden", -0.5): block("", "x", "../grader.py"),
    }
    script(toy, policy_proposer=list(edits.values()), policy_reflector=[KEPT])
    evolver = {"model": "e", "base_url": toy.server.url, "params": {"top_p": 0.5, "seed": 7}}
    with rollouts(toy, len(edits), f"evolver={json.dumps(evolver)}") as (context, step):
        proposer, reflector = step(1)
        assert 1 in [node.score for node in context.tree.nodes()]
    assert outcomes(proposer) == sorted(edits, key=str)
    assert [sample.fault for sample in proposer.samples if not sample.is_trainable] == ["truncated"]
    assert (proposer.flat, reflector.flat, outcomes(reflector)) == (False, True, [("", 0)] * 8)
    asked = toy.server.asked("proposer")
    assert [each.body.get("seed") for each in asked] == [None] * 8
    assert {(each.prompt, each.body["top_p"], each.body["repetition_penalty"]) for each in asked} == {
        (asked[0].prompt, 1, 1)
    }


def test_the_frozen_copy_plays_the_other_role_and_the_modes_alternate(toy):
    unlisted = json.dumps({"action": "crossover", "donor": "nobody"})
    script(
        toy,
        policy_proposer=[HARMLESS] * 4 + [GOOD],
        policy_reflector=[REVISE, KEPT, unlisted, "Hm.", KEPT],
        frozen_proposer=[GOOD.replace("[1]", "[-2]")],
        frozen_reflector=[REVISE],
    )
    pool = "search.pool={root_chance: 0.5, floor: 10}"
    with rollouts(toy, 4, toy.library(), pool) as (context, step):
        first = step(1)
        context.tree.save(context.tree.nodes()[-1].model_copy(update={"score": None}))  # one parent is left for Type B
        steps = [first, *map(step, (2, 3, 4))]
        asked = len(toy.server.requests)
        assert (step(4), len(toy.server.requests)) == (steps[-1], asked)
    assert [(proposer.kind, reflector.donors) for proposer, reflector in steps] == [
        ("a", True),
        ("b", False),
        ("a", False),
        ("b", True),
    ]
    assert outcomes(first[1]) == [("", 0), ("", 1), ("invalid_crossover", -0.2), ("malformed", -0.5)]
    assert outcomes(steps[1][0]) == [("", 1.02)] * 4
    assert "Take the code out of its fence" in toy.server.asked("proposer")[5].prompt


def test_a_flat_group_is_replaced_by_one_on_another_parent_and_a_step_is_paid_once(toy):
    script(toy, policy_proposer=[UNAPPLIED] * 5 + [HARMLESS])
    sets = "tasks.split={search: 1}", "train.reward.tasks=1", "search.reflector=false", "search.pool.root_chance=1"
    with rollouts(toy, 2, *sets, "train.grpo.batch=2", "train.grpo.resample=2") as (context, step):
        seed = context.inputs.harness
        for name in ("second", "third"):
            other = Harness.from_files({**seed.files, f"{name}.txt": File(b"")})
            add_parent(context, name, other)
        groups = step(2)
        assert [(group.kind, group.index) for group in groups] == [("a", index) for index in range(5)]
        assert (sum(not group.flat for group in groups), groups[0].base != groups[1].base) == (1, True)
        assert {node.id for node in context.tree.scored()} == {"seed", *(group.base for group in groups)}
        assert (step(2), len(toy.server.asked("proposer"))) == (groups, 10)
        assert sum(len(context.run.trials(node.harness)) for node in context.tree.nodes()) <= most_trials(
            context.campaign, 1
        )


def test_parents_weigh_more_with_more_to_gain_and_if_their_last_edits_differed_in_gain():
    def group(*samples):
        return RolloutGroup(step=1, kind="a", base="seed", samples=list(samples))

    refused = ScoredReply(reward=-0.5, fault="malformed")
    mixed, alike = group(refused, ScoredReply(reward=1, gain=1)), group(refused, ScoredReply(reward=0, gain=0))
    weights = [parent_weight(0.4, groups) for groups in ([alike, mixed], [], [mixed, alike], [alike, alike])]
    assert weights == sorted(set(weights), reverse=True)
    assert parent_weight(None, []) > parent_weight(0.4, []) > parent_weight(1, [alike] * 9999) > 0


@pytest.mark.parametrize(
    ("gain", "fails_all", "reward"), [(0, False, 0.02), (0, True, -0.1), (-0.05, True, -0.1), (-0.5, True, -0.5)]
)
def test_breaking_a_weak_harness_never_earns_more_than_leaving_it(gain, fails_all, reward):
    outcome = EditOutcome(gain=gain, touched=["agent.py"], fails_all=fails_all)
    assert proposer_reward(RewardConfig(), outcome, "Fix agent.py", ["agent.py"]) == reward


def test_reward_tasks_that_edits_change_are_drawn_more_often(toy):
    toy.tasks(6)
    campaign = toy.campaign("tasks.split={search: 1}", "train.reward.tasks=1")
    with SearchContext.open(SearchInputs.load(campaign), toy.out, "train", None) as context:
        scorer = RewardScorer(context)
        before = Counter(scorer.tasks(step)[0].id for step in range(1, 101))
        first, telling = scorer.tasks(1), min(before, key=before.get)
        samples = [ScoredReply(reward=1, changed_tasks=[telling])]
        group = RolloutGroup(step=1, kind="a", base="seed", tasks=list(before), samples=samples)
        step = TrainStep(number=1, round=1, policy="", frozen="", adapter=None, groups=[group] * 20)
        context.run.save_record("step/1", step)
        after = Counter(scorer.tasks(step)[0].id for step in range(2, 102))
        assert (len(before), scorer.tasks(1)) == (5, first)
        assert before[telling] <= 20 < 80 < after[telling] < 100


def test_an_unscored_edit_leaves_its_group_and_a_general_outage_pauses(toy):
    def executor(request):
        return error(429, "slow down", retry_after=0) if "Please" in request.prompt else chatty(request)

    polite = block('task["instruction"]}])', 'task["instruction"] + " Please."}])')
    script(toy, executor, policy_proposer=[GOOD, polite], policy_reflector=[KEPT])
    with rollouts(toy, 2) as (_, step):
        proposer, _ = step(1)
        assert (outcomes(proposer), proposer.flat) == ([("", 1), ("", None)], True)
        with pytest.raises(Outage):
            step(3)


def test_with_no_spare_tasks_rewards_come_from_repeats_that_choose_no_parent(toy):
    script(toy, policy_proposer=[GOOD], policy_reflector=[KEPT])
    with rollouts(toy, 2, tasks=2) as (context, step):
        step(1)
        for node in context.tree.nodes():
            assert [trial.repeat for trial in context.run.trials(node.harness)] == [0, 1, 0, 1]
            assert [trial.repeat for trial in context.tree.trials(node)] == [0, 0]


@pytest.mark.parametrize(
    ("directive", "bonus"),
    [("Fix agent.py.", 0.02), ("Fix `tools.py`", -0.02), ("agent.py and lib/tools.py", 0), ("Fix my_agent.py", 0)],
)
def test_type_b_earns_a_bonus_for_the_files_that_were_named(directive, bonus):
    effect = EditOutcome(gain=0.25, touched=["agent.py"])
    assert proposer_reward(RewardConfig(), effect, directive, ["agent.py", "lib/tools.py"]) == 0.25 + bonus


@pytest.mark.parametrize(
    ("effect", "reward"),
    [
        (EditOutcome(gain=0.25, ran=True), 0.25),
        (EditOutcome(gain=0.25, ran=False), 0),
        (EditOutcome(gain=-0.25, ran=False), -0.25),
        (EditOutcome("unapplied"), 0),
        (EditOutcome(), None),
    ],
)
def test_a_reflector_gains_only_if_the_mechanism_ran(effect, reward):
    assert reflector_reward(effect) == reward
