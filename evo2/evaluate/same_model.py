"""Making sure that harnesses are compared on the same model, even if some of their trials or replies are older."""

from collections import Counter
from collections.abc import Sequence

from evo2.core.records import Trial
from evo2.core.text import digest
from evo2.evaluate.trial.run import save_unscored
from evo2.models.replay import CachedModel
from evo2.models.versions import ModelVersion, version_of
from evo2.store.replies import StoredReplies
from evo2.store.run import RunStore

TOLERANCE = 0.1
"""How far the harnesses may differ in their share of replies from a version that is no longer served."""
OUTDATED_NOTE = "the server's version of the model has changed, so both sides of a comparison run again"


def discard_outdated(run: RunStore, executor: CachedModel, sides: Sequence[Sequence[Trial]], since: float) -> bool:
    """Discard every side's trials and replies if one side rests on an outdated version. Return whether it does.

    Fingerprints also change while the weights do not, so this is never a reason to stop: the trials run again side by
    side, once. Replies that were paid for `since` that time count as current, so a harness cannot bring this about.
    """
    marker = digest([[(trial.harness, trial.task, trial.repeat) for trial in side] for side in sides])
    if len(sides) < 2 or not executor.is_pinned or run.state.compared[marker]:
        return False
    older, current, keys = list[Counter[ModelVersion | None]](), set[ModelVersion](), list[str]()
    for side in sides:
        older.append(counts := Counter[ModelVersion | None]())
        for trace in map(run.trace, side):
            for call in (call for call in trace.calls if "choices" in call.response and not call.model):
                version = version_of(call.response)
                is_old = call.replayed or call.key in executor.borrowed or trace.began < since
                counts[version if is_old else None] += 1
                current |= set() if is_old else {version}
                keys.append(call.key)
    if not _differ(older, current):
        return False
    if is_outdated := _differ(older, current | executor.versions_now()):
        StoredReplies(run).withdraw(keys)
        for trial in (trial for side in sides for trial in side):
            save_unscored(run, trial.harness, trial.task, trial.repeat, OUTDATED_NOTE)
    run.state.compared[marker] = True
    return is_outdated


def _differ(sides: Sequence[Counter[ModelVersion | None]], current: set[ModelVersion]) -> bool:
    """Whether some side has more of an outdated version than another, summed over those versions."""
    outdated = {version for side in sides for version in side if version and version not in current}
    shares = [{version: side[version] / side.total() for version in outdated} for side in sides if side]
    return any(sum(max(0, one[key] - other[key]) for key in outdated) > TOLERANCE for one in shares for other in shares)
