"""One rank of a run under `lightning.pytorch`, Fabric or Accelerate, and then of its resume from mid-epoch."""

import json
import os
import sys
from pathlib import Path

import torch

import asrdata

KIND, FOLDER, OVERRIDES = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
EPOCHS, SAVED_AT = 3, (1, 1)


def loss_of(model, batch, log):
    log.append({"ids": batch.ids, "sum": batch.features.abs().sum().item(), "filler": bool(batch.is_filler.all())})
    return (model(batch.features) - 1).square().mean()


def with_trainer(resumes, log):
    import lightning.pytorch as lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.errors = torch.nn.Linear(20, 1), asrdata.ErrorRate()

        def training_step(self, batch):
            self.log("loss", loss := loss_of(self.layer, batch, log), on_epoch=True, sync_dist=True)
            return loss

        def on_train_batch_end(self, output, batch, index):
            if (self.current_epoch, index) == SAVED_AT and not resumes:
                self.trainer.save_checkpoint(FOLDER / "saved")

        def validation_step(self, batch):
            self.errors.update(batch, batch.texts)

        def on_validation_epoch_end(self):
            assert self.errors.compute()["utterances"] == 7
            self.errors.reset()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "num_sanity_val_steps"], False)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, **quiet)
    trainer.fit(model := Model(), asrdata.load(*OVERRIDES), ckpt_path=FOLDER / "saved" if resumes else None)
    return model


def loop(loader, model, optimizer, log, move, backward, save):
    for epoch in range(loader.epoch, EPOCHS):
        loader.set_epoch(epoch)
        for index, batch in enumerate(loader):
            optimizer.zero_grad()
            backward(loss_of(model, move(batch), log))
            optimizer.step()
            if (epoch, index) == SAVED_AT and save:
                save(FOLDER / "saved")
    return model


def with_fabric(resumes, log):
    from lightning.fabric import Fabric

    (fabric := Fabric(accelerator="cpu", devices=2, strategy="ddp")).launch()
    model = torch.nn.Linear(20, 1)
    model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters()))
    loader = asrdata.load(*OVERRIDES).train_dataloader()
    state = {"model": model, "optimizer": optimizer, "loader": loader}
    if resumes:
        fabric.load(FOLDER / "saved", state)
    save = None if resumes else lambda path: fabric.save(path, state)
    return loop(loader, model, optimizer, log, fabric.to_device, fabric.backward, save)


def with_accelerate(resumes, log):
    from accelerate import Accelerator
    from accelerate.utils import send_to_device

    accelerator = Accelerator(cpu=True)
    accelerator.wait_for_everyone()
    model, loader = torch.nn.Linear(20, 1), asrdata.load(*OVERRIDES).train_dataloader()
    model, optimizer, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters()), loader)
    accelerator.register_for_checkpointing(loader)
    if resumes:
        accelerator.load_state(FOLDER / "saved")
    save = None if resumes else accelerator.save_state
    return loop(
        loader,
        model,
        optimizer,
        log,
        lambda batch: send_to_device(batch, accelerator.device),
        accelerator.backward,
        save,
    )


runs = []
for resumes in (False, True):
    model = globals()[f"with_{KIND}"](resumes, log := [])
    runs.append({"batches": log, "weights": [weights.tolist() for weights in model.parameters()]})
(FOLDER / f"rank{os.environ['RANK']}.json").write_text(json.dumps(runs))
