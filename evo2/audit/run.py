"""`evo2 audit`: stored trials measured again, and set out by model, harness and type of task."""

import contextlib
import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from evo2.audit.judge import QUESTIONS, AuditJudge, JudgeConfig, load_judge
from evo2.audit.pairs import Pair, open_pairs
from evo2.core.errors import BadInput, BudgetReached
from evo2.core.formatting import model_name
from evo2.core.paths import write_atomically
from evo2.core.records import Record, TaskCard, Trial
from evo2.core.text import Json, csv_cell, digest, valid_utf8
from evo2.models import open_model
from evo2.store.run import RunStore
from evo2.store.traces import MAX_TRACE_BYTES, read_part
from evo2.traces.failures import failure_kind, group_failures
from evo2.traces.metrics import METRICS, Measure, computed_metrics
from evo2.traces.timeline import timeline


class AuditCell(Record):
    """One pair of a model and a harness on some tasks. `failures` counts trials, and the rest are means over tasks."""

    model: str
    harness: str
    kind: str | None
    """The type of task. None for all types together."""
    tasks: int
    score: float
    metrics: dict[str, float | None]
    model_judged: dict[str, float | None]
    failures: dict[str, int]


class JudgeReport(Record):
    model: str
    tasks: int
    """How many tasks were judged for every pair. The model-judged means are over these."""
    agreement: float | None
    """How often its `correctness` matches the grader's pass or fail."""
    calls: int
    tokens: int
    usd: float


class AuditResult(Record):
    """What `audit_runs` found. The folder `out` holds the same as CSV.

    `pairs` has a cell for each pair over all its tasks, and `matrix` a cell for each pair and type of task. `judge`
    describes the judge and its bill, if there was one. `warnings` say which tasks were left out or flatter a harness.
    """

    out: str
    pairs: list[AuditCell]
    matrix: list[AuditCell]
    judge: JudgeReport | None
    warnings: list[str]


@dataclass
class AuditedTrial:
    pair: Pair
    run: RunStore
    trial: Trial
    card: TaskCard
    measures: dict[str, Measure]
    has_whole_trace: bool
    judged: dict[str, Measure] | None = None
    """Empty if the judge's reply could not be read."""


def audit(
    folders: Sequence[Path], out: Path | None, nodes: Sequence[str], side: str | None, file: Path | None
) -> AuditResult:
    config = load_judge(file) if file else None
    with (
        open_pairs(folders, nodes, side) as (pairs, cards),
        RunStore(out or folders[0] / "audit", writable=True) as store,
    ):
        if store.state.kind:
            raise BadInput(f"{store.folder} holds a campaign; choose another --out")
        shared, warnings = _shared_tasks(pairs, cards, side)
        rows = [row for pair in pairs for row in _measure(pair, cards, shared)]
        if lost := [row for row in rows if not row.has_whole_trace]:
            first = lost[0].run.trace_path(lost[0].trial)
            warnings.append(f"{len(lost)} traces cannot be read whole, so they are not measured, such as {first}")
        judging = _run_judge(rows, config, file.parent, store, warnings) if config and file else None
        overall, matrix = _cells(rows, _judged_tasks(rows))
        _write_csv(store.folder / "matrix.csv", map(_cell_columns, [*overall, *matrix]))
        _write_csv(store.folder / "trials.csv", map(_trial_columns, rows))
        return AuditResult(out=str(store.folder), pairs=overall, matrix=matrix, judge=judging, warnings=warnings)


def _shared_tasks(pairs: Sequence[Pair], cards: Mapping[str, TaskCard], side: str | None) -> tuple[set[str], list[str]]:
    """Return the tasks to compare on, and warnings. Of each type, these are the tasks common to the pairs that ran it.

    Tasks that chose a harness count only if their `side` of the split was asked for.
    """
    by_kind, ran = defaultdict[str, list[set[str]]](list), [pair.tasks for pair in pairs]
    for tasks in ran:
        for kind in {cards[task].kind for task in tasks}:
            by_kind[kind].append({task for task in tasks if cards[task].kind == kind})
    shared = {task for sets in by_kind.values() for task in set.intersection(*sets)}
    if not shared:
        raise BadInput("these pairs have run no task in common; audit them one at a time, or score them on the same")
    warnings = []
    if left_out := len(set().union(*ran) - shared):
        warnings.append(f"{left_out} tasks are left out, since not every pair has run them")
    if any(not shared <= tasks for tasks in ran):
        warnings.append("the pairs have not run the same types of task, so compare them only type by type")
    if not side and (chosen_on := shared & set().union(*(pair.chosen_on for pair in pairs))):
        if not (shared := shared - chosen_on):
            raise BadInput(
                "a harness was chosen on every task that these pairs share, which flatters it; finish the search, or "
                "give --split search to audit those tasks anyway"
            )
        warnings.append(f"{len(chosen_on)} tasks are left out, as a harness was chosen on them; --split shows them")
    for pair in pairs:
        if flattering := len(pair.chosen_on & shared & pair.tasks):
            warnings.append(f"{pair.name} was chosen on {flattering} of these tasks, which flatters it")
    return shared, warnings


def _measure(pair: Pair, cards: Mapping[str, TaskCard], tasks: set[str]) -> Iterator[AuditedTrial]:
    for run, trial in pair.trials.values():
        if trial.task in tasks:
            trace, problem = read_part(run.trace_path(trial), run.folder, MAX_TRACE_BYTES)
            measures = computed_metrics(trial, None if problem else timeline(trace), cards[trial.task].expected_tools)
            yield AuditedTrial(pair, run, trial, cards[trial.task], measures, not problem)


def _run_judge(
    rows: Sequence[AuditedTrial], config: JudgeConfig, folder: Path, store: RunStore, warnings: list[str]
) -> JudgeReport:
    """Judge the trials task by task in a random order, so that a budget which ends early leaves a fair sample."""
    readable = sorted((row for row in rows if row.has_whole_trace), key=lambda row: digest(row.card.id))
    caps = set()
    with contextlib.closing(open_model(config.judge, "judge", folder)) as model:
        judge, pool = AuditJudge(config, model, store), ThreadPoolExecutor(config.workers)

        def work(row: AuditedTrial) -> None:
            trace = row.run.trace(row.trial)
            try:
                row.judged = judge.measure(row.card.instruction, timeline(trace), trace)
            except BudgetReached as cap:
                caps.add(str(cap))

        try:
            list(pool.map(work, readable))
        finally:
            judge.stop.set()
            pool.shutdown(cancel_futures=True)
    if caps:
        done = sum(row.judged is not None for row in rows)
        warnings.append(f"the judge's {min(caps)} ran out after {done} of {len(rows)} trials; raise it to go on")
    if unread := sum(row.judged == {} for row in rows):
        warnings.append(f"{unread} of the judge's replies held no scores; raise judge.max_tokens, or change the judge")
    said = [(row.judged["correctness"].value, row.trial.score == 1) for row in rows if row.judged]
    usage = store.usage()
    return JudgeReport(
        model=model_name(config.judge.model or "command"),
        tasks=len(_judged_tasks(rows)),
        agreement=_mean(None if value is None else value == passed for value, passed in said),
        calls=usage.evolver_calls,
        tokens=usage.evolver_tokens,
        usd=usage.usd,
    )


def _judged_tasks(rows: Sequence[AuditedTrial]) -> set[str]:
    return {row.card.id for row in rows} - {row.card.id for row in rows if not row.judged}


def _cells(rows: Sequence[AuditedTrial], judged: set[str]) -> tuple[list[AuditCell], list[AuditCell]]:
    groups = defaultdict[tuple[str, str | None], list[AuditedTrial]](list)
    for row in rows:
        groups[row.pair.name, None].append(row)
        groups[row.pair.name, row.card.kind].append(row)
    cells = [_cell(group, kind, judged) for (_, kind), group in groups.items()]
    matrix = sorted((cell for cell in cells if cell.kind is not None), key=lambda cell: str(cell.kind))
    return [cell for cell in cells if cell.kind is None], matrix


def _cell(rows: Sequence[AuditedTrial], kind: str | None, judged: set[str]) -> AuditCell:
    tasks = defaultdict(list)
    for row in rows:
        tasks[row.card.id].append(row)
    judgements = [[row.judged or {} for row in repeats] for task, repeats in tasks.items() if task in judged]
    return AuditCell(
        model=rows[0].pair.model,
        harness=rows[0].pair.name,
        kind=kind,
        tasks=len(tasks),
        score=fmean(fmean(row.trial.score or 0 for row in repeats) for repeats in tasks.values()),
        metrics=_means([[row.measures for row in repeats] for repeats in tasks.values()]),
        model_judged=_means(judgements),
        failures={name: len(trials) for name, trials in group_failures(row.trial for row in rows).items()},
    )


def _means(tasks: Sequence[Sequence[Mapping[str, Measure]]]) -> dict[str, float | None]:
    names = [name for name in METRICS if tasks and name in tasks[0][0]]
    return {name: _mean(_mean(each[name].value for each in repeats) for repeats in tasks) for name in names}


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _cell_columns(cell: AuditCell) -> Json:
    columns = cell.model_dump(include={"model", "harness", "kind", "tasks", "score"})
    return columns | {_column(name): value for name, value in (cell.metrics | cell.model_judged).items()}


def _trial_columns(row: AuditedTrial) -> Json:
    columns: Json = {"model": row.pair.model, "harness": row.pair.name, "kind": row.card.kind}
    columns |= row.trial.model_dump(include={"task", "repeat", "score"})
    columns["failure"] = "" if row.trial.score == 1 else failure_kind(row.trial)
    for name, measure in (row.measures | (row.judged or {})).items():
        columns |= {_column(name): measure.value, f"{_column(name)}_note": measure.note}
    return columns


def _column(metric: str) -> str:
    return f"model_judged_{metric}" if metric in QUESTIONS else metric


def _write_csv(path: Path, rows: Iterable[Json]) -> None:
    safe = [{key: csv_cell(value) if isinstance(value, str) else value for key, value in row.items()} for row in rows]
    writer = csv.DictWriter(text := io.StringIO(), list(dict.fromkeys(key for row in safe for key in row)))
    writer.writeheader()
    writer.writerows(safe)
    write_atomically(path, valid_utf8(text.getvalue()).encode())
