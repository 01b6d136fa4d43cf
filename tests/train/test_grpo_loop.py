"""The loop that both trainers share: when it promotes an adapter, and when it gives up."""

from unittest.mock import Mock

import pytest

from evo2.config.training import GrpoConfig
from evo2.train.common import ZeroAdvantageError
from evo2.train.grpo import GrpoLoop


class ScriptedLoop(GrpoLoop):
    def __init__(self, finished, to_come):
        super().__init__(GrpoConfig(steps=2, flat_steps=3), Mock(), finished)
        self.to_come = to_come

    def step(self, number):
        return self.to_come.pop(0)

    def explain_flat_steps(self):
        return "all flat"

    def promotions(self):
        return [call.args[0] for call in self.checkpoints.promote.call_args_list]


def test_a_resumed_loop_takes_only_the_missing_steps_and_promotes_no_past_round():
    loop = ScriptedLoop(["1", "2", "3"], [None, "5", "6"])
    for number in (1, 2, 3):
        loop.run_round(number)
    assert (loop.promotions(), loop.to_come) == (["3", "6"], [])


def test_flat_steps_count_across_rounds_and_stop_a_resumed_loop_too():
    loop = ScriptedLoop([], ["1", None, None, None, "5"])
    loop.run_round(1)
    with pytest.raises(ZeroAdvantageError, match="all flat"):
        loop.run_round(2)
    assert (loop.promotions(), loop.to_come) == (["1"], ["5"])
    with pytest.raises(ZeroAdvantageError):
        ScriptedLoop(loop.adapters, []).run_round(3)
