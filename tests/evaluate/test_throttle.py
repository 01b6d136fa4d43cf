import threading

import pytest

from evo2.evaluate.trial.throttle import Throttle, ThrottleSlot


def another(turns, stage):
    began = threading.Event()

    def trial():
        with ThrottleSlot(turns) as turn:
            turn.wait(stage)
            began.set()

    threading.Thread(target=trial, daemon=True).start()
    return began


def test_a_trial_waits_for_an_earlier_one_at_its_own_stage_only():
    turns = Throttle(2, longest_s=600)
    with ThrottleSlot(turns) as first, ThrottleSlot(turns) as second:
        first.wait("start")
        second.wait("start")
        third = another(turns, "start")
        assert another(turns, "grade").wait(60)
        assert not third.wait(0.2)
        first.wait("grade")
        assert third.wait(60)


def test_a_trial_that_fails_gives_up_its_turn():
    turns = Throttle(1, longest_s=600)

    def fail():
        with ThrottleSlot(turns) as turn:
            turn.wait("start")
            raise OSError("no image")

    with pytest.raises(OSError, match="no image"):
        fail()
    assert another(turns, "start").wait(60)


def test_slow_trials_hold_up_no_one_for_long():
    turns = Throttle(1, longest_s=0.01)
    for _ in range(3):
        ThrottleSlot(turns).wait("grade")
    assert another(turns, "grade").wait(60)
