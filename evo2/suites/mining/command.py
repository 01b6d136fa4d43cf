"""`evo2 tasks mine`: lends the miner its sandboxes, and a model if it wants one."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, BudgetReached, RequestRejected
from evo2.core.files import Files
from evo2.core.progress import Progress, ProgressCallback
from evo2.core.records import Usage
from evo2.models import open_model
from evo2.models.base import ModelRequest, read_reply
from evo2.models.budget import Budget
from evo2.models.metered import Meter
from evo2.models.prices import check_priced
from evo2.sandboxes import open_backend
from evo2.sandboxes.base import SandboxBackend, SandboxSpec
from evo2.sandboxes.dependencies import CERTIFICATES, INSTALL_LIMITS, download_tools, download_variables
from evo2.sandboxes.sandbox import Sandbox
from evo2.store.run import RunStore
from evo2.suites.mining.options import MineOptions, MineResult
from evo2.suites.mining.run import mine

INSTRUCTION_TOKENS = 4000


def mine_tasks(
    repo: Path, to: Path, options: MineOptions, campaign: Campaign | None, on_progress: ProgressCallback | None
) -> MineResult:
    began, count = time.monotonic(), 0

    def report(done: int, message: str) -> None:
        nonlocal count
        count, usage = done, Usage(evolver_tokens=writer.tokens if writer else 0, seconds=time.monotonic() - began)
        if on_progress:
            on_progress(Progress("mine", done, options.count, None, usage, None, message))

    with contextlib.ExitStack() as stack:
        writer = _Writer(campaign, repo.resolve(), stack) if options.instructions == "model" else None
        config = campaign.sandbox if campaign else SandboxConfig()
        sandboxes = _Sandboxes(options, config, [repo, to.parent], lambda news: report(count, news))
        stack.callback(sandboxes.close)
        result = mine(repo, to, options, sandboxes, report, writer.write if writer else None)
        return result.model_copy(update={"tokens": writer.tokens if writer else 0})


class _Writer:
    """The campaign's evolver, asked once for each task that is kept."""

    def __init__(self, campaign: Campaign | None, repo: Path, stack: contextlib.ExitStack) -> None:
        if not (campaign and campaign.evolver_section == "evolver"):
            raise BadInput("--instructions model asks a campaign's `evolver`; name a file that has one with --config")
        self._config = config = campaign.evolver_model
        check_priced(campaign.budget, config, "evolver")
        hidden = [] if Path("/") in config.allow_paths else _all_but(campaign.folder.resolve(), repo)
        self._model = open_model(config, "evolver", campaign.folder, lambda: hidden)
        stack.callback(self._model.close)
        self._model.check()
        # Mining has no run folder, so its bill lasts for one command.
        self._bill = stack.enter_context(RunStore(stack.enter_context(tempfile.TemporaryDirectory()), writable=True))
        self._meter = Meter(config, "evolver", self._bill, Budget(campaign.budget, self._bill.usage, threading.Event()))

    @property
    def tokens(self) -> int:
        return self._bill.usage().tokens

    def write(self, prompt: str) -> str:
        body = {"max_tokens": self._config.max_tokens or INSTRUCTION_TOKENS, **self._config.params}
        request = ModelRequest({**body, "messages": [{"role": "user", "content": prompt}]}, "miner")
        try:
            reply = read_reply(self._meter.complete(self._model, request)[0])
        except RequestRejected:
            return ""
        except BudgetReached as cap:
            raise BadInput(f"{cap} was reached; the tasks so far are kept, and the same command goes on") from None
        return "" if reply.truncated else reply.text


def _all_but(folder: Path, repo: Path) -> list[Path]:
    """A command must not read the fixes in the repository. It does need the campaign's folder, which may lie there."""
    if not folder.is_relative_to(repo):
        return [repo]
    return [path for path in repo.iterdir() if not (path.is_symlink() or folder.is_relative_to(path))]


class _Sandboxes:
    def __init__(
        self, options: MineOptions, limits: SandboxConfig, private: list[Path], log: Callable[[str], None]
    ) -> None:
        self._options, self.limits, self._private, self._log = options, limits, private, log
        self._backends: dict[tuple[str, ...], SandboxBackend] = {}
        self._stop = threading.Event()

    def open(self, workspace: Files, hide: Sequence[str]) -> contextlib.AbstractContextManager[Sandbox]:
        return self._open(workspace, tuple(hide), self.limits, network=False)

    @contextlib.contextmanager
    def open_online(self, workspace: Files) -> Iterator[tuple[Sandbox, Mapping[str, str]]]:
        limits = {key: max(value, getattr(self.limits, key)) for key, value in INSTALL_LIMITS.items()}
        with self._open(workspace, (), self.limits.model_copy(update=limits), network=True) as box:
            box.put({CERTIFICATES: download_tools()[CERTIFICATES]})
            yield box, download_variables()

    def stop(self) -> None:
        self._stop.set()

    def close(self) -> None:
        for backend in self._backends.values():
            backend.close()

    @contextlib.contextmanager
    def _open(self, workspace: Files, hide: tuple[str, ...], limits: SandboxConfig, network: bool) -> Iterator[Sandbox]:
        options = self._options
        # The first test run opens the last backend, before there is a second thread.
        if hide not in self._backends:
            private = [*self._private, *map(Path, hide)]
            self._backends[hide] = open_backend(self.limits, private, needs_images=bool(options.image))
            self._backends[hide].attach(self._log, self._stop)
        spec = SandboxSpec(options.workdir, options.image, network=network)
        with Sandbox(self._backends[hide], spec, limits, self._stop) as box:
            box.set_up(workspace)
            yield box
