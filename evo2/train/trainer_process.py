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
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.locks import lock_file
from evo2.core.paths import own_python_env, write_atomically
from evo2.evaluate.tracker_processes import tracker_defaults
from evo2.models.gpus import TRAINER, Gpu, GpuLease, gpu_environment
from evo2.train.jobs import ALIVE, JOB, PROGRESS, STOP, Strategy, TrainBatch, TrainJob, batch_path
from evo2.train.memory import plan_training, usable_gpus

KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(2 << 30)}
"""Without these, glibc hands each row's activations back to the kernel, and faults them in again for the next."""
POLL_S = 0.1
SHUTDOWN_S = 60
"""How long an experiment tracker gets to send what it still holds."""
REFUSED = "Refused: "


class TrainerProcess:
    """Starts the trainer with the first batch, on the cards that the model needs, and ends it on leaving the block."""

    def __init__(self, job: TrainJob) -> None:
        """Raises BadInput if the model fits no cards here."""
        strategy = Strategy.as_configured(job.config)
        self._gpus: Sequence[Gpu] = usable_gpus(job.config)
        if self._gpus:
            plan = plan_training(job.model, job.config, job.row_tokens or job.max_tokens, self._gpus)
            strategy, self._gpus = plan.strategy, plan.gpus
        job.logs.mkdir(parents=True, exist_ok=True)
        self._job, self._log = job.model_copy(update={"strategy": strategy}), job.logs / "trainer.log"
        self._folder = Path(tempfile.mkdtemp(prefix=".work-", dir=job.logs))
        self._process: subprocess.Popen[bytes] | None = None
        self._lease = GpuLease(TRAINER, self._gpus, self._stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._stop(0 if failure else SHUTDOWN_S)
        self._lease.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def train(self, batch: TrainBatch, check: Callable[[], None]) -> None:
        """Send a batch, and return once its adapter exists. `check` is called meanwhile, and may raise."""
        with self._lease.turn(check):
            process = self._process or self._start()
            self._batches_sent += 1
            write_atomically(path := batch_path(self._folder, self._batches_sent), batch.model_dump_json().encode())
            while not batch.to.exists():
                check()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = process.wait(POLL_S)
                    if not batch.to.exists():
                        raise self._failure(status)
            path.unlink()
            (self._folder / PROGRESS).unlink(missing_ok=True)
            self._job = self._job.model_copy(update={"start": batch.to, "resumes": True})

    def progress(self) -> int:
        """Return how much of the current batch is done, in steps for SFT and in segments for GRPO."""
        try:
            return int((self._folder / PROGRESS).read_text())
        except (OSError, ValueError):
            return 0

    def _start(self) -> subprocess.Popen[bytes]:
        job, self._batches_sent = self._job, 0
        self._alive = lock_file(self._folder / ALIVE)
        (self._folder / STOP).unlink(missing_ok=True)
        (self._folder / JOB).write_text(job.model_dump_json(), encoding="utf-8")
        with self._log.open("ab", buffering=0) as log:
            log.write(f"Starting {job.stage} with {job.strategy}\n".encode())
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                [sys.executable, "-P", *_launcher(job.strategy.processes), "-m", "evo2.train.worker", self._folder],
                env=_environment(job, self._gpus),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self._process

    def _stop(self, grace_s: float = SHUTDOWN_S) -> None:
        """End the processes. A server that needs their card calls this too, and the next batch then resumes."""
        process, self._process = self._process, None
        if not process:
            return
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            (self._folder / STOP).touch()
            process.wait(grace_s)
        self._alive.close()
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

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


def _environment(job: TrainJob, gpus: Sequence[Gpu]) -> dict[str, str]:
    env = {**tracker_defaults(job.logs), **KEEP_FREED_MEMORY, **own_python_env(), "PYTHONUNBUFFERED": "1"}
    if gpus:
        # Rows differ in length, which would leave a card's memory in pieces too small to use.
        env = {"PYTORCH_ALLOC_CONF": "expandable_segments:True", **env, **gpu_environment(gpus)}
    if job.strategy.processes > 1:
        env = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", **env}
    else:
        # A lone process that sees several GPUs would multiply its batch by their number.
        env["CUDA_VISIBLE_DEVICES"] = env.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    return env
