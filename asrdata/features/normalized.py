"""The features of Parakeet and w2v-BERT. Each has a CMVN of its own, so `features.normalize` is `none` with them."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from asrdata.errors import check_positive, check_range
from asrdata.features.kaldi import Fbank
from asrdata.features.whisper import SlaneyFbank

_LOG_GUARD = 2.0**-24 * 32768**2  # NeMo's, for the power of samples on the scale of int16


@dataclass(frozen=True, kw_only=True)
class _NormalizedFbank:
    sample_rate: int = 16000
    num_bins: int = 80

    def __post_init__(self) -> None:
        check_positive("features.sample_rate", self.sample_rate)
        check_range("features.num_bins", self.num_bins, 3, 256)


@dataclass(frozen=True, kw_only=True)
class Parakeet(_NormalizedFbank):
    """NeMo's log-mel features: centred frames of 25 ms, one for each whole 10 ms."""

    @property
    def size(self) -> int:
        return self.num_bins

    def num_frames(self, samples: np.ndarray) -> np.ndarray:
        return np.maximum(samples // self._fbank._shift, 1)

    def __call__(self, wave: np.ndarray) -> np.ndarray:
        size, shift = self._fbank._size, self._fbank._shift
        padded = np.zeros(len(wave) + size, np.float32)
        emphasised = padded[size // 2 :][: len(wave)]
        np.multiply(wave[:-1], np.float32(-0.97), out=emphasised[1:])
        emphasised += wave
        features = self._fbank(padded[: (int(self.num_frames(np.array(len(wave)))) - 1) * shift + size])
        np.exp(features, out=features)  # Kaldi floors the power, and NeMo adds to it
        features += np.float32(_LOG_GUARD)
        return _standardized(np.log(features, out=features), added_deviation=1e-5)

    @cached_property
    def _fbank(self) -> Fbank:
        return SlaneyFbank(sample_rate=self.sample_rate, num_bins=self.num_bins)


@dataclass(frozen=True, kw_only=True)
class W2vBert(_NormalizedFbank):
    """Kaldi's filterbank, with each two frames joined into one of 20 ms. An odd last frame is left out."""

    stacked_frames: ClassVar[int] = 2

    @property
    def size(self) -> int:
        return self.stacked_frames * self.num_bins

    def num_frames(self, samples: np.ndarray) -> np.ndarray:
        return np.maximum(self._fbank.num_frames(samples) // self.stacked_frames, 1)

    def __call__(self, wave: np.ndarray) -> np.ndarray:
        features = _standardized(self._fbank(wave), added_variance=1e-7)
        if len(features) < self.stacked_frames:
            return np.zeros((1, self.size), np.float32)
        return features[: len(features) - len(features) % self.stacked_frames].reshape(-1, self.size)

    @cached_property
    def _fbank(self) -> Fbank:
        return Fbank(sample_rate=self.sample_rate, num_bins=self.num_bins)


def _standardized(features: np.ndarray, added_variance: float = 0.0, added_deviation: float = 0.0) -> np.ndarray:
    """CMVN in place, with the unbiased variance."""
    from asrdata.features import kernels

    sums, squares = kernels.column_moments(features)
    mean = sums / len(features)
    variance = np.maximum(squares - sums * mean, 0) / max(len(features) - 1, 1)
    scale = 1 / (np.sqrt(variance + added_variance) + added_deviation)
    kernels.standardize(features, mean.astype(np.float32), scale.astype(np.float32))
    return features
