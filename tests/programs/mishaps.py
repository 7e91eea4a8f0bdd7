"""Callbacks that do to a job what schedulers, disks and bad numbers do. Each acts once in a folder."""

import multiprocessing
import os
import signal
from pathlib import Path

import torch
from pytorch_lightning import Callback


class Mishap(Callback):
    def __init__(self, batch, what="SIGTERM", rank=0, hook="on_train_batch_start"):
        self.batch, self.what, self.rank = batch, what, rank
        setattr(self, hook, self.strike)

    def strike(self, trainer, module, *_):
        done = Path(trainer.default_root_dir, "struck")
        if trainer.global_rank != self.rank or trainer.fit_loop.total_batch_idx < self.batch or done.exists():
            return
        done.touch()
        if self.what == "spoil":
            next(module.parameters()).data.fill_(torch.nan)
        elif self.what == "full":
            Path(trainer.default_root_dir, "checkpoints/last.partial").symlink_to("/dev/full")
        elif self.what == "worker":
            multiprocessing.active_children()[0].kill()
        else:  # as SLURM does, to the workers too
            for process in (*multiprocessing.active_children(), multiprocessing.current_process()):
                os.kill(process.pid, signal.Signals[self.what])
