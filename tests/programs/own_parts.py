"""A user's own corpus, tokenizer, features, rule and transforms, each named by `_target_`."""

import os
import signal
from pathlib import Path

import numpy as np
from pytorch_lightning import Callback

from asrdata.batching import Batches
from asrdata.corpora import Utterance


class Folder:
    def __init__(self, root, text="HELLO"):
        self.root, self.text = Path(root), text

    def read(self, split):
        return (Utterance(id=path.stem, audio=path, text=self.text) for path in sorted(self.root.glob(f"{split}*.wav")))


class Bytes:
    vocab_size, pad_id, blank_id, eos_id = 128, 0, 0, None

    def encode(self, text):
        return list(text.encode())

    def decode(self, ids):
        return bytes(ids).decode()


class Loudness:
    sample_rate = 8000

    def num_frames(self, samples):
        return samples // 80

    def __call__(self, wave):
        return np.abs(wave[: len(wave) // 80 * 80]).reshape(-1, 80).mean(1, keepdims=True)


class Pairs:
    def train_batches(self, epoch):
        return Batches.of_size(epoch.stream.permutation(len(epoch.sizes)), 2)

    def eval_batches(self, sizes):
        return Batches.of_size(np.arange(len(sizes)), 2)


class Gain:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, values, rng):
        return values * self.factor


class Shorten:
    def __call__(self, values, rng):
        return values[1:]


class StopAfter(Callback):
    def __init__(self, steps):
        self.steps = steps

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = trainer.global_step >= self.steps


class SaveAfter(StopAfter):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.steps:
            trainer.save_checkpoint(Path(trainer.default_root_dir) / "midway.ckpt", weights_only=False)


class Terminate(Callback):
    def on_train_batch_end(self, *_):
        os.kill(os.getpid(), signal.SIGTERM)
