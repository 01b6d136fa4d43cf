"""Keeping a run on the backend that began it, whatever `sandbox.backend: auto` would find today."""

import contextlib
import dataclasses
from pathlib import Path

from evo2.core.errors import Evo2Error
from evo2.evaluate.inputs import RunInputs
from evo2.sandboxes.backends import FOR_IMAGES
from evo2.store.run import RunStore


def on_stored_backend(inputs: RunInputs, out: Path) -> RunInputs:
    """Return the inputs with `auto` replaced by the engine of the run in `out`, if that run has results to lose.

    So an engine that is down pauses the run, and one that has been installed since does not end it.
    """
    campaign, name = inputs.campaign, None
    if campaign.sandbox.backend != "auto":
        return inputs
    with contextlib.suppress(Evo2Error), RunStore(out) as run:  # opening it to write reports any fault
        scores = (trial.score for node in run.nodes() for trial in run.trials(node.harness))
        if run.has_paid() or any(score is not None for score in scores):
            name = (run.state.identity or {}).get("sandbox.backend")
    if name not in FOR_IMAGES:
        return inputs
    sandbox = campaign.sandbox.model_copy(update={"backend": name})
    return dataclasses.replace(inputs, campaign=campaign.model_copy(update={"sandbox": sandbox}))
