"""Users' classes as people write them: with dicts, private attributes, helper objects and defaults of their own."""

import threading

import numpy as np
import pytorch_lightning as pl
import torch


class _Band:
    def __init__(self, top):
        self.top = top


class Spectrum:
    """Holds `f_max` in the way that `held_as` names."""

    sample_rate = 16000

    def __init__(self, f_max=8000, held_as="dict"):
        self._lock = threading.Lock()
        self._kind = held_as
        if held_as == "dict":
            self.options = {"f_max": f_max}
        elif held_as == "object":
            self.band = _Band(f_max)
        elif held_as == "private":
            self._f_max = f_max
        elif held_as == "array":
            self.mask = np.arange(81) * 100 <= f_max
        else:
            self.cut = lambda: f_max

    def _top(self):
        ways = {
            "dict": lambda: self.options["f_max"],
            "object": lambda: self.band.top,
            "private": lambda: self._f_max,
            "array": lambda: (self.mask.sum() - 1) * 100,
            "closure": lambda: self.cut(),
        }
        return ways[self._kind]()

    def num_frames(self, samples):
        return samples // 160

    def __call__(self, wave):
        spectrum = np.abs(np.fft.rfft(wave[: len(wave) // 160 * 160].reshape(-1, 160)))
        return (spectrum * (np.arange(81) * 100 <= self._top())).astype(np.float32)


class Letters:
    """It has an eos, which `encode` does not append."""

    pad_id, blank_id, eos_id = 0, 0, 1

    def __init__(self, alphabet=" ABCDEFGHIJKLMNOPQRSTUVWXYZ'"):
        self._ids = {letter: number for number, letter in enumerate(alphabet, 2)}
        self.vocab_size = len(alphabet) + 2

    def encode(self, text):
        return [self._ids[letter] for letter in text.upper()]

    def decode(self, ids):
        letters = {number: letter for letter, number in self._ids.items()}
        return "".join(letters[number] for number in ids)


class Model(pl.LightningModule):
    def __init__(self, feature_dim, learning_rate=1e-4, sizes=(4, 4), dropout=0.5):
        super().__init__()
        self.given = {"learning_rate": learning_rate, "sizes": sizes, "dropout": dropout}
        self.layer = torch.nn.Linear(feature_dim, 1)

    def training_step(self, batch):
        self.log("loss", loss := self.layer(batch.features).square().mean(), on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.given["learning_rate"])
