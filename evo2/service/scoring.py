"""Scoring each live version on the same test tasks, which gives a curve of progress."""

from collections.abc import Sequence
from pathlib import Path

from evo2.core.errors import BadInput, BudgetReached, Outage
from evo2.service.jobs import RunningJob
from evo2.service.lineage import Lineage
from evo2.service.records import Version, VersionScore
from evo2.service.regression_run import open_regression_run


def score_live(
    lineage: Lineage, job: RunningJob, replay: Sequence[Path] = (), *, keep_reserve: bool = False
) -> VersionScore:
    """Score the live version. If nothing has a score yet, first score the version that the gate began from."""
    with open_regression_run(lineage, job, replay) as regression:
        if not regression.context.split.test:
            raise BadInput("the split has no test tasks to score on; raise tasks.split.test")
        if keep_reserve:
            regression.keep_reserve()
        start = lineage.baseline(regression.version)
        try:
            if all(score.bench != regression.context.run.folder.name for score in lineage.ledger.all(VersionScore)):
                regression.score(start, lineage.harness(start))
            return regression.score(regression.version, regression.harness)
        except BudgetReached as cap:
            raise BadInput(f"too little is left of {cap}; raise it, and run `evo2 lineage score`") from None


def score_if_due(lineage: Lineage, job: RunningJob, replay: Sequence[Path] = ()) -> list[str]:
    """Score the live version if it is due, and return any failure as a warning, since the version has landed."""
    scored = max((score.version for score in lineage.ledger.all(VersionScore)), default=0)
    since = sum(each.cause == "gate" and each.number > scored for each in lineage.ledger.all(Version))
    try:
        if 0 < lineage.config.score_every <= since:
            score_live(lineage, job, replay, keep_reserve=True)
    except (BadInput, Outage) as error:
        return [f"the live version is not scored: {error}"]
    return []
