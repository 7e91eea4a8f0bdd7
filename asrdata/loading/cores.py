"""A rank's share of the machine's cores, and how many workers `loader.num_workers=auto` makes of it."""

import multiprocessing
import os
import shutil
from pathlib import Path

import torch

from asrdata.core.machine import available_cores
from asrdata.loading.settings import LoaderSettings

_MOST_WORKERS = 8
_ROWS_PER_WORKER = 100  # fewer are loaded before a worker has started
_SHARED_BYTES_PER_WORKER = 128e6  # for its prefetched batches; Docker's default is 64 MB in all
_SHARED_MEMORY = Path("/dev/shm")


def local_ranks(world_size: int, device: torch.device) -> int:
    """Return how many ranks share this machine. Where the launcher does not say, there is one for each device."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        return int(os.environ["LOCAL_WORLD_SIZE"])
    return world_size if device.type == "cpu" else max(min(world_size, torch.accelerator.device_count()), 1)


def cores_per_rank(world_size: int, device: torch.device) -> int:
    is_slurm_task = int(os.environ.get("SLURM_NTASKS", 1)) > 1 and "LOCAL_WORLD_SIZE" not in os.environ
    if is_slurm_task and "SLURM_CPUS_PER_TASK" in os.environ:  # its affinity mask may hold only its own cores
        return min(available_cores(), int(os.environ["SLURM_CPUS_PER_TASK"]))
    return max(available_cores() // local_ranks(world_size, device), 1)


def count_workers(settings: LoaderSettings, device: torch.device, world_size: int, rows: int, training: bool) -> int:
    """With `auto`, workers get the rank's cores but one. On a CPU they get only some that the model leaves idle."""
    if not isinstance(settings.num_workers, str):
        return settings.num_workers
    # Other start methods run the user's script again, which needs a `__main__` guard that it may lack.
    if multiprocessing.current_process().daemon or not (
        settings.start_method or settings.worker_start_method() == "fork"
    ):
        return 0
    cores = cores_per_rank(world_size, device)
    spare = min(cores - torch.get_num_threads(), cores // 4) * training if device.type == "cpu" else cores - 1
    if _SHARED_MEMORY.is_dir():
        shared = shutil.disk_usage(_SHARED_MEMORY).free / local_ranks(world_size, device)
        spare = min(spare, int(shared / _SHARED_BYTES_PER_WORKER))
    return max(min(spare, rows // _ROWS_PER_WORKER, _MOST_WORKERS), 0)
