"""Which model is behind a name. Replies say so, and a run must not mix the scores of two."""

import re
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from evo2.config.models import ModelConfig
from evo2.core.errors import Outage, one_line
from evo2.core.text import Json
from evo2.store.state import RunState

SAMPLES = 8
"""So many short requests show what a server answers with now, though it may rotate among several versions."""


class ModelVersion(NamedTuple):
    model: str
    fingerprint: str


def version_of(response: Json) -> ModelVersion:
    return ModelVersion(*(one_line(response.get(key) or "", 200) for key in ("model", "system_fingerprint")))


class PinnedModel:
    """A run is pinned to the model that its first reply names, whether that was paid for or replayed.

    Fingerprints are not pinned, as providers change them for one model. evaluate/same_model.py compares those.
    """

    def __init__(self, state: RunState, scope: str, section: str, config: ModelConfig) -> None:
        self._stored, self._scope, self._section, self._config = state.served_models, scope, section, config
        self._names = self._stored[scope]
        self._lock = threading.Lock()

    def accepts(self, response: Json) -> bool:
        name = version_of(response).model
        if name and not self._names:
            with self._lock:
                if not self._names:
                    self._add(name)
        return not name or name in self._names

    def confirm(self, response: Json, sample: Callable[[], Iterable[ModelVersion]]) -> None:
        """Accept the new model name in a paid reply, or raise Outage if that model has replaced the pinned one.

        The host's own requests decide, so a request that is routed elsewhere cannot stop the run.
        """
        name, seen = version_of(response).model, set()
        for version in sample():
            seen.add(version.model)
            if version.model in self._names:
                break
        else:
            if name in seen and not self._spells_out_echo(name):
                raise Outage(
                    f"the model behind {self._section}.model has changed: the scores so far are from {self._names[0]}, "
                    f"and the server now answers as {name}. Serve the old one again, or set {self._section}.model to "
                    "the exact name of either and choose a new --out",
                    lasting=True,
                )
        with self._lock:
            self._add(name)

    def _spells_out_echo(self, name: str) -> bool:
        """Whether this is the first full name of a model whose replies so far only repeated the name asked for.

        A server may do that in one protocol and not in another, as Azure does with a deployment's name in Responses.
        """
        asked = str(self._config.model)
        is_dated = self._config.protocols == ("messages",) and re.fullmatch(rf"{re.escape(asked)}-\d{{8}}", name)
        return self._names == [asked] and bool(self._config.is_azure or is_dated)

    def _add(self, name: str) -> None:
        self._stored[self._scope] = self._names = [*self._stored[self._scope], name]
