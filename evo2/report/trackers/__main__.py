"""`python -m evo2.report.trackers NAME RUN` logs a run until standard input is closed, and then its result."""

import select
import sys
import traceback
from importlib.util import find_spec

from evo2.report.trackers.run_log import RunLog
from evo2.store.run import RunStore

POLL_S = 10

name, folder = sys.argv[1:]
if not find_spec(name):
    sys.exit(f"it is not installed; run: pip install {name}")
with RunStore(folder) as run:
    log = RunLog(run, name)
    while not select.select([sys.stdin], [], [], POLL_S)[0]:
        try:
            log.update()
        except Exception:  # noqa: BLE001 - whatever the client raised, the next poll tries again
            traceback.print_exc()
    log.finish()
