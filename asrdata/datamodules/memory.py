"""Limits under which a trial step that needs too much memory raises an error, and harms nothing."""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from asrdata.core.machine import free_memory, kernel_figure
from asrdata.datamodules.ranks import gather
from asrdata.loading.cores import local_ranks

Limit = Callable[[], AbstractContextManager]
# Of the free memory. The rest is for fragmentation, and on a CPU also for the loader and the kernels' workspaces.
_GPU_SHARE, _CPU_SHARE = 0.85, 0.5
_M_MMAP_THRESHOLD, _MAPPED_BYTES = -3, 1 << 18  # glibc's number for that option, and its value


def return_freed_memory() -> None:
    """From now on, have glibc give tensors back to Linux. On batches of varying shapes, its heap otherwise grows to
    four times what is in use, and no budget could be trusted to fit.
    """
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _MAPPED_BYTES)


@contextmanager
def memory_limit(device: torch.device, world_size: int) -> Iterator[Limit]:
    """Give a context for each step, in which it has only its share of the memory that is free now."""
    if device.type == "cpu":
        yield _cpu_limit(free_memory() // local_ranks(world_size, device))
        return
    torch.cuda.empty_cache()
    margin = torch.empty(int((1 - _GPU_SHARE) * torch.cuda.mem_get_info(device)[0]), dtype=torch.uint8, device=device)
    yield nullcontext
    del margin
    torch.cuda.empty_cache()


def _cpu_limit(free: int) -> Limit:
    """Linux kills a process that takes too much, and oneDNN stays broken once one of its allocations has failed.

    So the tensors are counted. The resource limit only turns down a single one that is larger than all the rest.
    """
    import resource

    status = Path("/proc/self/status")
    for kind, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            free = min(free, most - kernel_figure(status, used))
    most, counter = kernel_figure(status, "VmData") + free, _TensorCounter(int(_CPU_SHARE * min(gather(free))))

    @contextmanager
    def limited() -> Iterator[None]:
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (most if soft == resource.RLIM_INFINITY else min(most, soft), hard))
        try:
            with counter:
                yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))

    return limited


class _TensorCounter(TorchDispatchMode):
    """Raises once the tensors that were made under it, and still live, take more than `left` bytes."""

    def __init__(self, left: int) -> None:
        super().__init__()
        self._left, self._counted = left, set[int]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        is_view = any(returned.alias_info for returned in func._schema.returns)
        for tensor in () if is_view else tree_leaves(result):
            is_dense = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
            if is_dense and id(storage := tensor.untyped_storage()) not in self._counted:
                self._counted.add(id(storage))
                self._left -= storage.nbytes()
                weakref.finalize(storage, self._release, id(storage), storage.nbytes())
        if self._left < 0:
            raise torch.OutOfMemoryError("out of memory")
        return result

    def _release(self, key: int, size: int) -> None:
        self._counted.discard(key)
        self._left += size
