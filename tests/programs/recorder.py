"""A user's own module and Trainer, which record every batch. As a program it takes its options as JSON."""

import functools
import inspect
import json
import os
import signal
import sys
from pathlib import Path

import pytorch_lightning as pl
import torch

import asrdata
from asrdata.config.assemble import build_data
from asrdata.config.compose import compose

sys.path.insert(0, str(Path(__file__).parent.parent))
from helpers import digest


class Recorder(pl.LightningModule):
    def __init__(self, log=None, schedule=False, save_in=None, kill_at=None, fail_at=None):
        super().__init__()
        self.layer, self.errors = torch.nn.Linear(1, 1), asrdata.ErrorRate()
        self.events, self.path, self.schedule = [], log, schedule
        self.save_in, self.kill_at, self.fail_at = save_in, kill_at, fail_at

    def note(self, **event):
        self.events.append(event := {"epoch": self.current_epoch, **event})
        if self.path:
            with Path(f"{self.path}.{self.global_rank}").open("a") as file:
                print(json.dumps(event), file=file)

    def save(self, name):
        if self.save_in:
            self.trainer.save_checkpoint(Path(self.save_in) / f"{self.current_epoch}-{name}.ckpt", weights_only=False)

    def training_step(self, batch, index):
        if [self.current_epoch, index] == self.kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if [self.current_epoch, index] == self.fail_at:
            raise ZeroDivisionError
        real = [name for name, is_filler in zip(batch.ids, batch.is_filler, strict=True) if not is_filler]
        self.note(kind="batch", index=index, ids=real, digest=digest(batch), total=self.trainer.num_training_batches)
        return self.layer(torch.ones(1, device=self.device)).square().sum()

    def on_train_batch_end(self, outputs, batch, index):
        self.save(index)

    def validation_step(self, batch, index):
        self.errors.update(batch, [text.rpartition(" ")[0] for text in batch.texts])

    def on_validation_epoch_end(self):
        scores = self.errors.compute()
        self.errors.reset()
        if not self.trainer.sanity_checking:
            self.note(kind="validation", **{name: int(scores[name]) for name in ("utterances", "words", "word_errors")})

    def on_validation_end(self):
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.save("validated")

    def on_train_epoch_end(self):
        self.note(kind="end")
        self.save("end")

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.01)
        if not self.schedule:
            return optimizer
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, 0.01, total_steps=self.trainer.estimated_stepping_batches
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def new_trainer(**options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return pl.Trainer(**{"accelerator": "cpu", "max_epochs": 3} | quiet | options)


composed = functools.cache(compose)  # composing takes longer than these runs do


def fit(overrides, resume=None, trainer=None, **module):
    recorder = Recorder(**module)
    can_ask = "weights_only" in inspect.signature(pl.Trainer.fit).parameters  # from Lightning 2.6
    safely = {"weights_only": True} if can_ask else {}
    new_trainer(**trainer or {}).fit(recorder, build_data(composed(*overrides)), ckpt_path=resume, **safely)
    return recorder.events


if __name__ == "__main__":
    fit(**json.loads(sys.argv[1]))
