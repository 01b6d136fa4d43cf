"""`doctor` runs the seed harness twice, and starts the evolver's agent."""

import evo2
from support.campaign import AGENT


def second_call(text):
    again = f'import os, random, time, uuid\nchat([{{"role": "user", "content": f"Result:\\n{text}"}}])\ncode = reply'
    return AGENT.replace("code = reply", again)


def doctor(toy, *sets):
    checkup = evo2.check_campaign(toy.campaign(*sets))
    assert not toy.server.requests
    return {check.name: check for check in checkup.checks}, "\n".join(checkup.warnings)


def test_the_first_line_that_still_differs_is_shown(toy):
    toy.harness(second_call("ran in {random.random():.3f}s as {uuid.uuid4()}\\nlucky number {random.random()}"))
    checks, warnings = doctor(toy)
    assert checks["replay"].detail == "two runs differ in model call 2"
    assert (warnings.count("`lucky number 0."), "ran in" in warnings) == (2, False)


def test_an_agent_with_tools_is_followed_past_its_first_call(toy):
    checks, warnings = doctor(toy, "harness=library:tools", "evolver={harness: ./agent}")
    assert (checks["replay"].detail, "two runs" in warnings) == ("two runs agree up to model call 3", False)
    assert checks["evolver.harness"].ok


def test_an_evolver_s_agent_that_does_not_start_is_named(toy):
    toy.harness(command="no-such-agent")
    check = doctor(toy, "harness=library:raw", "evolver={harness: ./agent}")[0]["evolver.harness"]
    assert (check.ok, "no-such-agent" in check.detail) == (False, True)
