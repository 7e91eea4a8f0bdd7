"""Reading and setting the counters of Lightning's fit loop.

Left alone, Lightning resumes each kind of checkpoint differently. It skips the rest of an epoch that
`max_steps` cut short, and the validation and epoch-end hooks after an epoch's last batch. So the data
module records the position when a checkpoint is saved, and on a resume sets the counters in the loaded
checkpoint to one of two plain states: before an epoch, or within one.

This file is the only one that touches Lightning's private state.
"""

from pytorch_lightning import Trainer

from asrdata.loading.position import Position

_STAGES = ("ready", "started", "processed", "completed")


def epoch_and_step(trainer: Trainer, start: Position) -> tuple[int, int]:
    """Return the epoch in progress, and how many of its batches the model has finished with."""
    epochs = trainer.fit_loop.epoch_progress.state_dict()["current"]
    batches = trainer.fit_loop.epoch_loop.batch_progress.state_dict()
    started, step = epochs["started"], batches["current"]["processed"]
    if started == start.epoch:
        return start.epoch, start.step
    if step == 0 or (epochs["processed"] == started and batches["is_last_batch"]):
        return epochs["processed"], 0
    return started - 1, step


def is_validation_pending(trainer: Trainer) -> bool:
    """Whether a validation that follows the last batch, if one is due, has yet to finish."""
    loop = trainer.fit_loop.epoch_loop
    batches, validation = loop.batch_progress.current, loop.val_loop.batch_progress
    has_validated = validation.is_last_batch and validation.current.completed == validation.current.ready
    return batches.completed < batches.processed or (trainer.validating and not has_validated)  # type: ignore[attr-defined]


def set_loaded_counters(trainer: Trainer, position: Position, validation_pending: bool) -> None:
    """Call while a checkpoint is being restored, before Lightning loads its loops."""
    loops = trainer._checkpoint_connector._loaded_checkpoint.get("loops", {}).get("fit_loop")
    if loops is None:
        return
    epochs, batches = loops["epoch_progress"], loops["epoch_loop.batch_progress"]
    # "Ready but not started" makes Lightning run the epoch-start hooks, which give the progress bar its total.
    epochs["total"] = _counters(position.epoch) | {"ready": position.epoch + bool(position.step)}
    epochs["current"] = dict(epochs["total"])
    batches["is_last_batch"] &= 0 < position.step == batches["current"]["ready"]
    batches["total"], batches["current"] = _counters(batches["total"]["processed"]), _counters(position.step)
    # Lightning runs a due validation on a resume only if it looks interrupted. This one starts from its top.
    interrupted = int(validation_pending and position.step > 0)
    validation = loops["epoch_loop.val_loop.batch_progress"]
    validation["total"] = _counters(0) | {"ready": interrupted, "started": interrupted}
    validation["current"], validation["is_last_batch"] = _counters(0), False


def _counters(count: int) -> dict[str, int]:
    return dict.fromkeys(_STAGES, count)
