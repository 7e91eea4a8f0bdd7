"""A user's recipe, which hears all but the first word of each utterance."""

import torch
from pytorch_lightning import LightningModule

import asrdata


class Parrot(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.errors = torch.nn.Parameter(torch.ones(1)), asrdata.ErrorRate()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch):
        return self.weight.square().sum()

    def validation_step(self, batch):
        hypotheses = [text.partition(" ")[2] for text in batch.texts]
        self.errors.update(batch, hypotheses)
        self.log("my_figure", 0.25)
        return {"hypotheses": hypotheses}

    def on_validation_epoch_end(self):
        self.counts = self.errors.compute()
        self.errors.reset()

    test_step = validation_step
