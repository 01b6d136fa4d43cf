"""EvoHarness-RL's reward against worked examples, and an episode's tokens."""

import pytest

from evo2.config.training import AgentRewardConfig
from evo2.core.errors import BadInput
from evo2.core.records import ModelCall
from evo2.train.agent.episodes import AgentStep
from evo2.train.agent.grpo import reward, segments_of

WON = [
    "recall[mug]",
    "go to shelf 1",
    "take mug 1 from shelf 1",
    "go to desk 1",
    "GO  to desk 1",
    "note mugs",
    "put mug 1",
]


@pytest.mark.parametrize(
    ("solved", "actions", "invalid", "updates", "expected"),
    [
        # 10 + (1 - 7/70) + 0.5 * 5 verbs / 7 - 0.1 for a repeat - 0.1 for an invalid action
        (1, WON, 1, 0, 10 + 0.9 + 0.5 * 5 / 7 - 0.1 - 0.1),
        (1, WON, 1, 50, 10 + 0.9 + 0.375 * 5 / 7 - 0.2),
        (1, WON, 1, 75, 10 + 0.9 + 0.25 * 5 / 7 - 0.2),
        (1, WON, 1, 150, 10.7),
        (1, WON, 1, 300, 10.7),
        # A failure counts as long as the limit, so giving up at once earns nothing extra.
        (0, WON, 0, 0, 0.5 * 5 / 70 - 0.1),
        (0, WON[:1], 0, 0, 0.5 / 70),
        # 69 repeats cost as much as 10, and invalid actions have no cap.
        (0, ["look"] * 70, 0, 0, 0.5 / 70 - 1),
        (0, [""] * 70, 70, 0, -1 - 7),
        (1, ["look", "wait"] * 40, 0, 150, 10),
        (0, [], 0, 0, 0),
    ],
)
def test_the_reward_equals_its_worked_example(solved, actions, invalid, updates, expected):
    moves = [AgentStep(action, valid=at >= invalid) for at, action in enumerate(actions)]
    assert reward(AgentRewardConfig(), solved, moves, 70, updates) == pytest.approx(expected)


def call(prompt, reply):
    return ModelCall(key="", request={}, response={"prompt_token_ids": prompt, "choices": [{"token_ids": reply}]})


def test_turns_are_joined_only_where_the_model_saw_the_turn_before():
    refused = ModelCall(key="", request={}, response={"error": {}})
    calls = [call([1, 2], [5, 0]), refused, call([1, 2, 5, 0, 3, 3], [6]), call([1, 2, 4], [7, 0]), call([1] * 20, [8])]
    assert [(each.prompt_ids, each.completion_ids, each.loss_mask) for each in segments_of(calls, "m", 10)] == [
        ([1, 2], [5, 0, 3, 3, 6], [1, 1, 0, 0, 1]),
        ([1, 2, 4], [7, 0], [1, 1]),
    ]
    with pytest.raises(BadInput, match="no token ids"):
        segments_of([call(None, None)], "m", 10)
