"""A frozen store was built with this class, whose source is part of its name. Do not change it."""

import numpy as np


class Bands:
    sample_rate = 16000

    def __init__(self, gain=1.0):
        self.options = {"gain": gain}

    def num_frames(self, samples):
        return samples // 800

    def __call__(self, wave):
        frames = np.abs(wave[: len(wave) // 800 * 800]).reshape(-1, 4, 200)
        return frames.mean(axis=2) * self.options["gain"]
