"""Mining from start to end: set up, check the tests, then try candidates until there are enough tasks."""

import contextlib
import itertools
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.config.sandbox import SandboxConfig
from evo2.core.errors import BadInput, SandboxLost
from evo2.core.progress import Progress, ProgressCallback
from evo2.core.records import Usage
from evo2.core.text import digest
from evo2.suites.mining import setup
from evo2.suites.mining.context import CandidateDropped, MiningContext, TaskCandidate, TaskDraft
from evo2.suites.mining.history import HistoryMiner
from evo2.suites.mining.mutation import MutationMiner
from evo2.suites.mining.options import MineOptions, MineResult
from evo2.suites.mining.soundness import check_sound
from evo2.suites.mining.task_file import TaskFile
from evo2.suites.mining.test_runs import run_baseline
from evo2.suites.mining.writer import InstructionWriter
from evo2.suites.repository.content import TaskSources

OPTIONS_WITHOUT_RETRY = {"count", "source", "max_commits", "instructions", "revision"}
"""A candidate that was dropped is tried again once any other option has changed."""


def mine_tasks(
    repo: Path, to: Path, options: MineOptions, campaign: Campaign | None, on_progress: ProgressCallback | None
) -> MineResult:
    began = time.monotonic()

    def log(message: str) -> None:
        if on_progress:
            usage = Usage(evolver_tokens=writer.tokens if writer else 0, seconds=time.monotonic() - began)
            on_progress(Progress("mine", len(file.rows), options.count, None, usage, None, message))

    with contextlib.ExitStack() as stack:
        writer = InstructionWriter(campaign, repo.resolve(), stack) if options.instructions == "model" else None
        config, to = campaign.sandbox if campaign else SandboxConfig(), to.parent.resolve() / to.name
        name, sources = os.path.relpath(repo.resolve(), to.parent), TaskSources(to.parent)
        repository = sources.repository(name)
        commit = repository.commit(options.revision)
        options = setup.with_defaults(options, repository, commit)
        limits = config.model_dump(include={"memory_mb", "disk_mb", "processes"})
        file = TaskFile(to, name, digest(name, options.model_dump(exclude=OPTIONS_WITHOUT_RETRY), limits)[:12])
        context = stack.enter_context(contextlib.closing(MiningContext(options, config, sources, name, commit, log)))
        setup.check_repository(context)
        if (before := len(file.rows)) < options.count:
            _add_tasks(context, file, to, writer)
        tokens = writer.tokens if writer else 0
    if not file.rows:
        reasons = "; ".join(f"{count} since {reason}" for reason, count in file.rejections.items())
        raise BadInput(
            f"no task could be made from {repo}. Candidates dropped: {reasons or 'there were none'}. Check that --test "
            "runs the tests of this repository's own source, or raise --max-commits or --max-lines"
        )
    return MineResult(
        path=str(to),
        tasks=len(file.rows),
        new=len(file.rows) - before,
        groups=len({row.group or row.id for row in file.rows}),
        kinds=Counter(row.kind for row in file.rows),
        rejected=file.rejections,
        tokens=tokens,
    )


def _add_tasks(context: MiningContext, file: TaskFile, to: Path, writer: InstructionWriter | None) -> None:
    """Try new candidates until the file has enough tasks or no candidate is left."""
    candidates = ((name, make) for name, make in _candidates(context, to) if not file.has_tried(name))
    with file.locked(), contextlib.closing(_try_all(context, candidates)) as results:
        for name, result in results:
            if isinstance(result, TaskDraft) and len(file.groups_of(result.subjects)) > 1:
                # Joining the two would soon chain most tasks into one group, which no split can divide.
                result = "it is related to tasks of two groups"
            if isinstance(result, str):
                file.reject(name, result)
                context.log(f"{name}: dropped, since {result}")
                continue
            file.add(writer.reword(result, context.log) if writer and result.prompt else result.row, result.subjects)
            context.log(f"{name}: task {len(file.rows)} of {context.options.count}")
            if len(file.rows) >= context.options.count:
                return


def _candidates(context: MiningContext, to: Path) -> Iterator[TaskCandidate]:
    source = context.options.source
    try:
        if context.options.image:
            setup.check_workdir_is_free(context)
        if context.options.setup:
            context.environment = setup.save_environment(context, to)
        context.hide = setup.find_copies(context)
        baseline = run_baseline(context, trace=source != "history")
    except SandboxLost as lost:
        raise BadInput(f"the setup command or the tests broke their sandbox: {lost}") from None
    if source != "mutation":
        yield from HistoryMiner(context, baseline).candidates()
    if source != "history":
        yield from MutationMiner(context, baseline).candidates()


def _try_all(context: MiningContext, candidates: Iterator[TaskCandidate]) -> Generator[tuple[str, TaskDraft | str]]:
    """Try several candidates at once. Results come in order, so that the same options give the same file."""
    workers = min(context.limits.workers, os.cpu_count() or 1)
    running: deque[tuple[str, Future[TaskDraft | str]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        try:
            while True:
                for name, make in itertools.islice(candidates, 2 * workers - len(running)):
                    running.append((name, pool.submit(_try, context, make)))
                if not running:
                    return
                name, future = running.popleft()
                yield name, future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            context.stop.set()


def _try(context: MiningContext, make: Callable[[], TaskDraft]) -> TaskDraft | str:
    """Return a task that passes every check, or the reason that the candidate was dropped."""
    try:
        check_sound(context, draft := make())
    except CandidateDropped as reason:
        return str(reason)
    except SandboxLost:
        return "the tests broke their sandbox"
    return draft
