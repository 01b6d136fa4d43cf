"""`evo2 study`."""

from pathlib import Path

from evo2.core.paths import write_atomically
from evo2.core.progress import ProgressCallback
from evo2.study import formats
from evo2.study.design import Study
from evo2.study.runner import StudyRunner
from evo2.study.tables import StudyResult, caveats, make_tables


def run_all_searches(study: Study, out: Path, on_progress: ProgressCallback | None) -> StudyResult:
    from evo2.study.plots import plot_progress, plot_table  # matplotlib takes half a second to import

    runner = StudyRunner(study, out, on_progress)
    runner.check()
    runner.search_all()
    tables = list(make_tables(runner))
    usage, warnings = runner.usage(), list(caveats(runner))
    result = StudyResult(out=str(out), seeds=study.seeds, tables=tables, usage=usage, warnings=warnings)
    texts = {"study.json": result.model_dump_json(indent=1), "README.md": formats.markdown(result, plots=True)}
    for table in tables:
        texts |= {f"{table.name}.csv": formats.as_csv(table), f"{table.name}.tex": formats.latex(table)}
        plot_table(table, out)
    plot_progress(runner, out)
    for name, text in texts.items():
        write_atomically(out / name, text.rstrip("\n").encode() + b"\n")
    return result
