"""How soon `evo2 stop` has ended eight tasks and a cycle that will not end. Usage: stop_speed.py [IMAGE]"""

import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.busy_service import busy, containers, sleepers
from support.fake_openai import FakeOpenAI
from support.service_repo import ServiceRepo

MARK, TASKS = "98765", 8


def seconds(image, frozen):
    """From starting the command until no process or container is left. A frozen job answers no signal."""
    with tempfile.TemporaryDirectory() as scratch:
        service_repo, before = ServiceRepo(Path(scratch), FakeOpenAI()), containers() if image else set()
        sets = ["sandbox.backend=docker", f"sandbox.image={image}"] if image else []
        jobs = busy(service_repo, sets, MARK, TASKS)
        for job in jobs if frozen else ():
            job.send_signal(signal.SIGSTOP)
        began = time.monotonic()
        service_repo.command("stop", service_repo.config).communicate()
        while sleepers(MARK) or any(job.poll() is None for job in jobs) or (image and containers() - before):
            time.sleep(0.02)
        return time.monotonic() - began


if __name__ == "__main__":
    for image in ["", *sys.argv[1:2]]:
        times = [max(seconds(image, frozen) for _ in range(3)) for frozen in (False, True)]
        print(f"{'Docker' if image else 'bubblewrap'}, the worst of 3: {times[0]:.1f} s; all frozen: {times[1]:.1f} s")
