import threading

import pytest

from evo2.evaluate.trial.throttle import Throttle, ThrottleSlot


def start_trial(throttle, stage):
    began = threading.Event()

    def trial():
        with ThrottleSlot(throttle) as slot:
            slot.wait(stage)
            began.set()

    threading.Thread(target=trial, daemon=True).start()
    return began


def test_a_trial_waits_for_an_earlier_one_at_its_own_stage_only():
    throttle = Throttle(2, longest_s=600)
    with ThrottleSlot(throttle) as first, ThrottleSlot(throttle) as second:
        first.wait("start")
        second.wait("start")
        third = start_trial(throttle, "start")
        assert start_trial(throttle, "grade").wait(60)
        assert not third.wait(0.2)
        first.wait("grade")
        assert third.wait(60)


def test_a_trial_that_fails_gives_up_its_slot():
    throttle = Throttle(1, longest_s=600)

    def fail():
        with ThrottleSlot(throttle) as slot:
            slot.wait("start")
            raise OSError("no image")

    with pytest.raises(OSError, match="no image"):
        fail()
    assert start_trial(throttle, "start").wait(60)


def test_slow_trials_hold_up_no_one_for_long():
    throttle = Throttle(1, longest_s=0.01)
    for _ in range(3):
        ThrottleSlot(throttle).wait("grade")
    assert start_trial(throttle, "grade").wait(60)
