"""Asks the campaign's evolver to write the instruction of a mined task."""

import contextlib
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.core.errors import BadInput, BudgetReached, RequestRejected
from evo2.core.text import valid_utf8
from evo2.models import open_model
from evo2.models.base import ModelRequest, read_reply
from evo2.models.budget import Budget
from evo2.models.metered import Meter
from evo2.models.prices import check_priced
from evo2.store.run import RunStore
from evo2.suites.mining.context import TaskDraft
from evo2.suites.mining.instructions import HIDDEN_TESTS
from evo2.suites.repository.row import TaskRow

INSTRUCTION_TOKENS = 4000


class InstructionWriter:
    """The campaign's evolver, asked once for each task that is kept."""

    def __init__(self, campaign: Campaign | None, repo: Path, stack: contextlib.ExitStack) -> None:
        if not (campaign and campaign.evolver_section == "evolver"):
            raise BadInput("--instructions model asks a campaign's `evolver`; name a file that has one with --config")
        self._config = config = campaign.evolver_model
        check_priced(campaign.budget, config, "evolver")
        hidden = [] if Path("/") in config.allow_paths else _hidden_paths(campaign.folder.resolve(), repo)
        self._model = open_model(config, "evolver", campaign.folder, lambda: hidden)
        stack.callback(self._model.close)
        self._model.check()
        # Mining has no run folder, so its bill lasts for one command.
        self._bill = stack.enter_context(RunStore(stack.enter_context(tempfile.TemporaryDirectory()), writable=True))
        self._meter = Meter(config, "evolver", self._bill, Budget(campaign.budget, self._bill.usage, threading.Event()))

    @property
    def tokens(self) -> int:
        return self._bill.usage().tokens

    def reword(self, draft: TaskDraft, log: Callable[[str], None]) -> TaskRow:
        """Return the draft's row with the model's instruction, or unchanged if the model wrote nothing usable."""
        body = {"max_tokens": self._config.max_tokens or INSTRUCTION_TOKENS, **self._config.params}
        request = ModelRequest({**body, "messages": [{"role": "user", "content": draft.prompt}]}, "miner")
        try:
            reply = read_reply(self._meter.complete(self._model, request)[0])
        except RequestRejected:
            reply = None
        except BudgetReached as cap:
            raise BadInput(f"{cap} was reached; the tasks so far are kept, so run the command again for more") from None
        if reply and not reply.truncated and (text := valid_utf8(reply.text).strip()):
            return draft.row.model_copy(update={"instruction": f"{text}\n\n{HIDDEN_TESTS}"})
        log(f"{draft.row.id}: the model wrote nothing usable, so the instruction comes from the commit")
        return draft.row


def _hidden_paths(folder: Path, repo: Path) -> list[Path]:
    """Return what to hide from a model's command: the repository, except the campaign's folder if that is inside."""
    if not folder.is_relative_to(repo):
        return [repo]
    return [path for path in repo.iterdir() if not (path.is_symlink() or folder.is_relative_to(path))]
