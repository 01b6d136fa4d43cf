"""A lineage with work in flight, for tests of `evo2 stop`."""

import subprocess
import time

import psutil

from support.campaign import LAST_LINE
from support.service_repo import FIXED, commit

STUCK = FIXED.replace(
    LAST_LINE,
    f"""{LAST_LINE}
import os, signal
if "forever" in task["instruction"]:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.system("setsid sleep 987 & sleep 987")""",
)


def sleepers(mark):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", mark]]


def busy(repo, sets, mark, tasks=1):
    """Work whose agent will not end, and a cycle whose evolver will not answer."""
    repo.harness(STUCK.replace("987", mark))
    commit(repo.folder)
    repo.complain()
    flags = [f"--set={each}" for each in sets]
    started = [
        repo.command("run", repo.config, f"add_{n} forever", "--repo", repo.project, *flags) for n in range(tasks)
    ]
    started.append(repo.command("evolve", repo.config, *flags, f"--set=evolver.command=trap '' INT TERM; sleep {mark}"))
    while len(sleepers(mark)) < 2 * tasks + 1:
        assert all(job.poll() is None for job in started), [
            job.communicate() for job in started if job.poll() is not None
        ]
        time.sleep(0.1)
    return started


def containers():
    return set(subprocess.run(["docker", "ps", "-aq", "--no-trunc"], capture_output=True, text=True).stdout.split())
