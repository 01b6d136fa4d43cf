"""The tests at the newest commit. If they do not work there, nothing can be mined."""

import time
from dataclasses import dataclass

from evo2.core.errors import BadInput, one_line
from evo2.suites.mining.context import MiningContext
from evo2.suites.mining.test_runs import Outcome, SuiteRun, run_tests

NOT_FOUND = 127


@dataclass(frozen=True)
class Baseline:
    passing: dict[str, Outcome]
    """The tests that passed twice, with the lines that they ran. Empty if the runner is not pytest."""
    unusable: list[str]
    """The tests that failed at least once, and the files that cannot be collected."""
    paths: list[str]
    seconds: float


def run_baseline(context: MiningContext, trace: bool) -> Baseline:
    context.log(f"Running the tests at {context.commit[:10]}, twice")
    with context.open(context.commit) as box:
        began = time.monotonic()
        first = _checked(context, run_tests(context, box, context.options.test))
        seconds = time.monotonic() - began
        # Tracing slows them, which is no reason to refuse the repository.
        second = run_tests(context, box, context.options.test, trace=trace, timeout_s=5 * context.options.timeout_s)
    if first.passed and not second.passed and not second.tests:
        raise BadInput("the tests passed once and then failed, with no change; leave the flaky ones out of --test")
    passing = {
        name: first.tests[name].model_copy(update={"lines": second.tests[name].lines})
        for name in second.named("passed")
        if name in first.tests and first.tests[name].outcome == "passed"
    }
    unusable = sorted({*first.named("failed", "error"), *second.named("failed", "error")})
    if unusable:
        context.log(f"Leaving out {len(unusable)} tests that fail already or are flaky, such as {unusable[0]}")
    return Baseline(passing, unusable, first.paths, seconds)


def _checked(context: MiningContext, run: SuiteRun) -> SuiteRun:
    options, ran, place = context.options, run.ran, f"at {context.commit[:10]}"
    said = f"It last printed: {one_line(ran.output[-500:], 500) or 'nothing'}"
    if ran.end == "timed_out":
        raise BadInput(
            f"the tests hang {place}, or take over {options.timeout_s:g} s; "
            f"leave the slow ones out of --test, or raise --timeout. {said}"
        )
    if ran.end == "over_limit":
        raise BadInput(f"the tests {ran.note} {place}; raise that limit under `sandbox` in a --config file")
    if ran.exit_code == NOT_FOUND or "No module named pytest" in ran.output:
        raise BadInput(
            f"the test command `{options.test}` cannot start in the sandbox; name yours with --test, and install "
            f"its runner with --setup (such as 'pip install pytest') or --image. {said}"
        )
    if not run.passed and not run.named("passed"):
        raise BadInput(
            f"the tests fail already {place}; check --test, install what they need with --setup or --image, "
            f"or name a commit that passes with --revision. They run with no network and no uncommitted files. {said}"
        )
    return run
