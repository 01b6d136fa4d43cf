"""Mining from start to end: set up, check the tests, then try candidates until there are enough tasks."""

import contextlib
import itertools
import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from evo2.core.errors import BadInput, SandboxLost
from evo2.core.text import digest
from evo2.suites.mining import instructions
from evo2.suites.mining.baseline import run_baseline
from evo2.suites.mining.context import Candidate, CandidateDropped, MiningContext, Sandboxes, TaskDraft
from evo2.suites.mining.history import HistoryMiner
from evo2.suites.mining.mutation import MutationMiner
from evo2.suites.mining.options import MineOptions, MineResult
from evo2.suites.mining.preflight import check_repository, with_defaults
from evo2.suites.mining.setup import check_workdir_is_free, find_copies, save_environment
from evo2.suites.mining.soundness import check_sound
from evo2.suites.mining.task_file import TaskFile
from evo2.suites.repository.content import Sources
from evo2.suites.repository.row import TaskRow

Reporter = Callable[[int, str], None]
"""Takes the number of tasks so far, and a message."""
Writer = Callable[[str], str]
"""Gives a model's reply to a prompt."""
NOT_IN_A_REJECTION = {"count", "source", "max_commits", "instructions", "revision"}
"""A candidate that was dropped is tried again once any other option has changed."""


def mine(
    repo: Path, to: Path, options: MineOptions, sandboxes: Sandboxes, report: Reporter, write: Writer | None
) -> MineResult:
    to = to.parent.resolve() / to.name
    name, sources = os.path.relpath(repo.resolve(), to.parent), Sources(to.parent)
    repository = sources.repository(name)
    commit = repository.commit(options.revision)
    options = with_defaults(options, repository, commit)
    limits = sandboxes.limits.model_dump(include={"memory_mb", "disk_mb", "processes"})
    file = TaskFile(to, name, digest(name, options.model_dump(exclude=NOT_IN_A_REJECTION), limits)[:12])
    context = MiningContext(options, sandboxes, sources, name, commit, lambda message: report(len(file.rows), message))
    check_repository(context)
    before = len(file.rows)
    if before < options.count:
        with file.locked():
            candidates = (each for each in _candidates(context, to) if not file.has_tried(each.id))
            with contextlib.closing(_tried(context, candidates)) as results:
                for candidate, result in results:
                    _keep(context, file, candidate, result, write)
                    if len(file.rows) >= options.count:
                        break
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
    )


def _candidates(context: MiningContext, to: Path) -> Iterator[Candidate]:
    source = context.options.source
    try:
        if context.options.image:
            check_workdir_is_free(context)
        if context.options.setup:
            context.environment = save_environment(context, to)
        context.hide = find_copies(context)
        baseline = run_baseline(context, trace=source != "history")
    except SandboxLost as lost:
        raise BadInput(f"the setup command or the tests broke their sandbox: {lost}") from None
    if source != "mutation":
        yield from HistoryMiner(context, baseline).candidates()
    if source != "history":
        yield from MutationMiner(context, baseline).candidates()


def _tried(context: MiningContext, candidates: Iterator[Candidate]) -> Generator[tuple[Candidate, TaskDraft | str]]:
    """Several at once, and in their order, so that the same options give the same file."""
    workers = min(context.sandboxes.limits.workers, os.cpu_count() or 1)
    running: deque[tuple[Candidate, Future[TaskDraft | str]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        try:
            while True:
                for candidate in itertools.islice(candidates, 2 * workers - len(running)):
                    running.append((candidate, pool.submit(_try, context, candidate)))
                if not running:
                    return
                candidate, future = running.popleft()
                yield candidate, future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            context.sandboxes.stop()


def _try(context: MiningContext, candidate: Candidate) -> TaskDraft | str:
    """A sound task, or the reason that there is none."""
    try:
        draft = candidate.make()
        check_sound(context, draft.row, draft.checks)
    except CandidateDropped as reason:
        return str(reason)
    except SandboxLost:
        return "the tests broke their sandbox"
    return draft


def _keep(
    context: MiningContext, file: TaskFile, candidate: Candidate, result: TaskDraft | str, write: Writer | None
) -> None:
    if isinstance(result, TaskDraft) and len(file.groups_of(result.subjects)) > 1:
        # Joining the two would soon chain most tasks into one group, which no split can divide.
        result = "it is related to tasks of two groups"
    if isinstance(result, str):
        file.reject(candidate.id, result)
        context.log(f"{candidate.id}: dropped, since {result}")
    else:
        file.add(_reworded(context, result, write), result.subjects)
        context.log(f"{candidate.id}: task {len(file.rows)} of {context.options.count}")


def _reworded(context: MiningContext, draft: TaskDraft, write: Writer | None) -> TaskRow:
    if not (write and draft.prompt):
        return draft.row
    if text := write(draft.prompt).strip():
        return draft.row.model_copy(update={"instruction": instructions.from_model(text)})
    context.log(f"{draft.row.id}: the model wrote nothing usable, so the instruction comes from the commit")
    return draft.row
