from evo2.store.run import Run


def write_report(run: Run) -> None:
    pass
