"""Who this process is among the ranks, and whether they all see the same data."""

from collections.abc import Callable
from typing import Any

import torch.distributed as distributed
from pytorch_lightning import Trainer

from asrdata.errors import AsrDataError, DataError
from asrdata.loading.state import differences


def is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def rank_and_world_size(trainer: Trainer | None) -> tuple[int, int]:
    if trainer is not None:
        placement = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        return placement["rank"], placement["num_replicas"]
    return (distributed.get_rank(), distributed.get_world_size()) if is_distributed() else (0, 1)


def gather(value: Any) -> list[Any]:
    """Return every rank's value. All ranks must call it together."""
    if not is_distributed():
        return [value]
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def agree(identify: Callable[[], dict[str, Any]]) -> None:
    """Raise on every rank if any rank cannot open its data or sees other data, so that none is left waiting."""
    try:
        mine: dict[str, Any] | AsrDataError = identify()
    except AsrDataError as error:
        mine = error
    views = gather(mine)
    for rank, view in enumerate(views):
        if isinstance(view, AsrDataError):
            raise type(view)(f"On rank {rank}: {view}")
    for rank, view in enumerate(views):
        if changed := differences(views[0], view):
            raise DataError(
                f"The ranks see different data: on rank {rank}, {' and '.join(changed)} is not the same as on "
                "rank 0. Give every node the same files and overrides."
            )
