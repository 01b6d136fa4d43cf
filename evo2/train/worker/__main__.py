"""A trainer process. Its one argument is the folder that it shares with the campaign."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from evo2.core.errors import BadInput, one_line
from evo2.core.locks import lock_file
from evo2.core.paths import write_atomically
from evo2.train.jobs import ALIVE, JOB, PROGRESS, STOP, TrainBatch, TrainJob, batch_path
from evo2.train.trainer_process import POLL_S, REFUSED


def batches(folder: Path) -> Iterator[TrainBatch]:
    """Yield the batches as they come. Every process polls the disk, as rollouts can outlast a collective's timeout."""
    for number in count(1):
        while not (path := batch_path(folder, number)).exists():
            if (folder / STOP).exists():
                raise SystemExit
            time.sleep(POLL_S)
        yield TrainBatch.model_validate_json(path.read_bytes())


def exit_with_campaign(folder: Path) -> None:
    try:
        lock_file(folder / ALIVE, shared=True)
    finally:
        os._exit(1)


def main(folder: Path) -> None:
    threading.Thread(target=exit_with_campaign, args=(folder,), daemon=True).start()
    job = TrainJob.model_validate_json((folder / JOB).read_bytes())

    def progress(done: int) -> None:
        write_atomically(folder / PROGRESS, b"%d" % done)

    try:
        if job.stage == "sft":
            from evo2.train.worker.sft import train_sft

            train_sft(job, next(batches(folder)), progress)
        else:
            from evo2.train.worker.grpo import GrpoTrainer

            GrpoTrainer(job, batches(folder), progress).train()
    except BadInput as error:
        sys.exit(f"\n{REFUSED}{one_line(error, 1000)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
