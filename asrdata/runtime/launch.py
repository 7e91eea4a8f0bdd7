"""Starting one process per device for a job.

Lightning's own launcher runs the whole command line again in each rank, which in a sweep repeats every
job and makes a folder for each. These ranks get the one job's settings instead, and end with it.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from lightning_fabric.plugins.environments.lightning import find_free_network_port
from pytorch_lightning import Trainer

from asrdata.core.machine import available_cores
from asrdata.errors import AsrDataError
from asrdata.runtime.job import Job, read_result
from asrdata.runtime.signals import Signals

_KILLED = -9
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 5  # for the rank with the real cause to report it, once another has failed


def needs_ranks(trainer: Trainer) -> bool:
    """Whether the Trainer wants several processes and no launcher, such as torchrun, has started them."""
    environment = getattr(trainer.strategy, "cluster_environment", None)
    wants_several = trainer.num_devices * trainer.num_nodes > 1
    return wants_several and environment is not None and not environment.creates_processes_externally


def run_ranks(job: Job, trainer: Trainer, signals: Signals | None = None) -> dict[str, Any]:
    """With `signals`, they are passed on, so that the ranks can save before the job ends."""
    devices, node = trainer.num_devices, int(os.environ.get("NODE_RANK", 0))
    defaults = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_network_port()),
        "OMP_NUM_THREADS": str(max(available_cores() // devices, 1)),
    }
    shared = defaults | os.environ | {"NODE_RANK": str(node), "WORLD_SIZE": str(devices * trainer.num_nodes)}
    shared["LOCAL_WORLD_SIZE"] = str(devices)
    shared["PYTHONPATH"] = os.pathsep.join(path or "." for path in sys.path)
    with tempfile.TemporaryDirectory() as scratch:
        settings = [job.settings.as_dict(), job.settings.given, sorted(job.settings.chosen), job.settings.secrets]
        order = {"settings": settings, "folder": str(job.folder), "resumes": job.resumes}
        ranks = [
            subprocess.Popen(
                [sys.executable, "-m", "asrdata.runtime.rank", scratch],
                env=shared | {"LOCAL_RANK": str(rank), "RANK": str(node * devices + rank)},
                stdin=subprocess.PIPE,
            )
            for rank in range(devices)
        ]
        try:
            for process in ranks:  # not in a file, as the settings may hold secrets
                assert process.stdin
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps(order).encode() + b"\n")
                    process.stdin.flush()
            if signals:
                signals.defer(partial(_forward, ranks))
            statuses = _wait(ranks)
        finally:
            for process in ranks:
                process.kill()
                process.communicate()
        for rank in range(devices):
            if failure := read_result(Path(scratch, str(rank))):
                raise AsrDataError(failure["error"])
    if signals and any(statuses):
        stopped = {number for number in signals.numbers if {128 + number, -number} & set(statuses)}
        if signals.ends_job(signals.received) or stopped:
            signals.end_job(signals.received | stopped)
    if _KILLED in statuses:
        raise AsrDataError(
            f"Rank {node * devices + statuses.index(_KILLED)} was killed. The usual cause is too little "
            "memory: lower the batch size or loader.num_workers."
        )
    if any(statuses):
        raise AsrDataError(f"A rank failed; the ranks ended with the statuses {statuses}. Its output is above.")
    return read_result(job.folder) or {}


def _forward(ranks: list[subprocess.Popen], number: int) -> None:
    for process in ranks:
        process.send_signal(number)


def _wait(ranks: list[subprocess.Popen]) -> list[int | None]:
    deadline = float("inf")
    while None in (statuses := [process.poll() for process in ranks]) and time.monotonic() < deadline:
        if any(statuses):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        time.sleep(_POLL_SECONDS)
    return statuses
