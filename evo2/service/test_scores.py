"""Scoring the live version on the fixed test tasks, so that progress is a curve and not a claim."""

from collections.abc import Sequence
from pathlib import Path

from evo2.core.errors import BadInput, BudgetReached, Outage
from evo2.core.progress import ProgressCallback
from evo2.service.jobs import RunningJob
from evo2.service.lineage import Lineage
from evo2.service.records import Version, VersionScore
from evo2.service.regression_run import open_regression_run


def score_live(
    lineage: Lineage,
    job: RunningJob,
    on_progress: ProgressCallback | None,
    replay: Sequence[Path] = (),
    *,
    unasked: bool = False,
) -> VersionScore:
    """A curve that would begin after the gate's work begins with the version that the gate began from."""
    with open_regression_run(lineage, job, on_progress, replay) as bench:
        if not bench.context.split.test:
            raise BadInput("the split has no test tasks to score on; raise tasks.split.test")
        if unasked:
            bench.keep_reserve()
        start = lineage.baseline(bench.version)
        try:
            if all(score.bench != bench.context.run.folder.name for score in lineage.ledger.all(VersionScore)):
                bench.score(start, lineage.harness(start))
            return bench.score(bench.version, bench.harness)
        except BudgetReached as cap:
            raise BadInput(f"too little is left of {cap}; raise it, and run `evo2 lineage score`") from None


def score_if_due(
    lineage: Lineage, job: RunningJob, on_progress: ProgressCallback | None, replay: Sequence[Path] = ()
) -> list[str]:
    """Gives warnings: the version has landed, whatever becomes of its score."""
    scored = max((score.version for score in lineage.ledger.all(VersionScore)), default=0)
    since = sum(each.cause == "gate" and each.number > scored for each in lineage.ledger.all(Version))
    try:
        if 0 < lineage.config.score_every <= since:
            score_live(lineage, job, on_progress, replay, unasked=True)
    except (BadInput, Outage) as error:
        return [f"the live version is not scored: {error}"]
    return []
