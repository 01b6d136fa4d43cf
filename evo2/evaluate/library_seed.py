"""A run that began from a shipped harness goes on with its own copy, though an upgrade has changed the library's."""

import dataclasses

from evo2.core.harness import LIBRARY, load_harness
from evo2.evaluate.inputs import RunInputs
from evo2.store.run import RunStore


def with_stored_seed(inputs: RunInputs, run: RunStore) -> RunInputs:
    source, stored = inputs.campaign.harness, run.state.identity.get("harness")
    if not source.startswith(LIBRARY) or stored in (None, inputs.harness.digest) or not run.has_paid():
        return inputs
    # Some commands put another harness in the place of the one that the campaign names.
    if run.state.config.harness != source or load_harness(source).digest != inputs.harness.digest:
        return inputs
    return dataclasses.replace(inputs, harness=run.harnesses.load(run.nodes()[0].commit))
