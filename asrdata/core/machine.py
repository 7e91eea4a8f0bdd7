"""The cores and memory that this process may use. In a container or a cluster job, that is less than the machine's."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

_share: ContextVar[int] = ContextVar("cores")


def available_cores(root: Path = Path("/")) -> int:
    """Return the cores of the affinity mask, or fewer under a cgroup's CPU quota or in an engine's worker."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups("cpu", root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no quota is "max" in cgroup v2, and -1 in v1
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return min(cores, _share.get(cores))


def asked_cores(default: int = 1) -> int:
    """The cores of each worker, which are named as they are for torchrun."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(asked), 1) if asked.isdecimal() else default


@contextmanager
def limited_to(cores: int) -> Iterator[None]:
    """Keep `available_cores`, and torch if it has been imported, to a worker's share of the machine."""
    token, torch = _share.set(cores), sys.modules.get("torch")
    if (before := torch.get_num_threads() if torch else 0) > cores and torch:
        torch.set_num_threads(cores)
    try:
        yield
    finally:
        _share.reset(token)
        if torch and before > cores:
            torch.set_num_threads(before)


def free_memory(root: Path = Path("/")) -> int:
    """Return the bytes that can be taken before Linux kills a process. The file cache counts as free."""
    free = kernel_figure(root / "proc/meminfo", "MemAvailable")
    for folder in _cgroups("memory", root):
        for limit, used, prefix in (("max", "current", ""), ("limit_in_bytes", "usage_in_bytes", "total_")):
            with suppress(OSError, ValueError):
                left = int((folder / f"memory.{limit}").read_text()) - int((folder / f"memory.{used}").read_text())
                cached = (kernel_figure(folder / "memory.stat", f"{prefix}{s}_file") for s in ("active", "inactive"))
                free = min(free, left + sum(cached))
    return free


def kernel_figure(path: Path, name: str) -> int:
    """Return in bytes a line's figure from a file such as /proc/meminfo."""
    if not (found := re.search(rf"^{name}:?\s+(\d+)( kB)?", path.read_text(), re.MULTILINE)):
        raise ValueError(f"{path} has no {name}.")
    return int(found[1]) * (1024 if found[2] else 1)


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """Yield the folders of this process's cgroups and their ancestors, whose limits apply too. Some may not exist."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / folder for folder in (own, *own.parents))
