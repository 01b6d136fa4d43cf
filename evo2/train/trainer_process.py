"""The campaign's handle on its trainer processes, which take token ids and write an adapter's folder.

They hold their own copy of the base model, so nothing that they do can reach the executor's weights.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Self

from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.locks import lock_file
from evo2.core.paths import own_python_env, write_atomically
from evo2.evaluate.tracker_processes import tracker_defaults
from evo2.train.jobs import ALIVE, JOB, PROGRESS, STOP, TrainBatch, TrainJob, batch_path

KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(2 << 30)}
"""Without these, glibc hands each row's activations back to the kernel, and faults them in again for the next."""
POLL_S = 0.1
SHUTDOWN_S = 60
"""How long an experiment tracker gets to send what it still holds."""
REFUSED = "Refused: "


class TrainerProcess:
    def __init__(self, job: TrainJob) -> None:
        job.logs.mkdir(parents=True, exist_ok=True)
        self._folder, self._log = Path(tempfile.mkdtemp(prefix=".work-", dir=job.logs)), job.logs / "trainer.log"
        self._alive = lock_file(self._folder / ALIVE)
        (self._folder / JOB).write_text(job.model_dump_json(), encoding="utf-8")
        self._batches_sent = 0
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                [sys.executable, "-P", *_launcher(job.config.processes), "-m", "evo2.train.worker", self._folder],
                env=_environment(job),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            (self._folder / STOP).touch()
            self._process.wait(0 if failure or not self._batches_sent else SHUTDOWN_S)
        self._alive.close()
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def train(self, batch: TrainBatch, check: Callable[[], None]) -> None:
        """Send a batch, and return once its adapter exists. `check` is called meanwhile, and may raise."""
        self._batches_sent += 1
        write_atomically(path := batch_path(self._folder, self._batches_sent), batch.model_dump_json().encode())
        while not batch.to.exists():
            check()
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = self._process.wait(POLL_S)
                if not batch.to.exists():
                    raise self._failure(status)
        path.unlink()
        (self._folder / PROGRESS).unlink(missing_ok=True)

    def progress(self) -> int:
        """Return how much of the current batch is done, in steps for SFT and in segments for GRPO."""
        try:
            return int((self._folder / PROGRESS).read_text())
        except (OSError, ValueError):
            return 0

    def _failure(self, status: int) -> BadInput | Outage:
        lines = self._log.read_bytes()[self._log_start :].decode(errors="replace").splitlines()
        if refusals := [line.partition(REFUSED)[2] for line in lines if REFUSED in line]:
            return BadInput(refusals[0])
        errors = [line for line in lines if re.search(r"^(\[rank\d+\]: )?[\w.]*Error: ", line)]
        cause = errors[0] if errors else "it was killed, perhaps for memory" if status < 0 else f"status {status}"
        return Outage(f"the trainer failed ({one_line(cause, 200)}); its output is in {self._log}")


def _launcher(processes: int) -> list[str]:
    if processes == 1:
        return []
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = f"--multi_gpu --num_machines 1 --num_processes {processes} --main_process_port {port}"
    return ["-m", "accelerate.commands.launch", *flags.split()]


def _environment(job: TrainJob) -> dict[str, str]:
    env = {**tracker_defaults(job.logs), **KEEP_FREED_MEMORY, **own_python_env(), "PYTHONUNBUFFERED": "1"}
    if job.config.processes == 1:
        # A lone process that sees several GPUs would multiply its batch by their number.
        env["CUDA_VISIBLE_DEVICES"] = env.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    return env
