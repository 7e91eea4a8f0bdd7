"""Whisper's log-mel features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asrdata.errors import DataError, check_range
from asrdata.features.kaldi import Fbank, exact_product

if TYPE_CHECKING:
    import torch

_FFT_SIZE = 400
_SHIFT = 160
_DYNAMIC_RANGE = 8.0  # powers of ten below the loudest bin


@dataclass(frozen=True, kw_only=True)
class Whisper:
    """Always 3,000 frames: the audio is padded to 30 s first. Longer audio is refused, never cut."""

    num_bins: int = 80
    sample_rate: ClassVar[int] = 16000
    padded_seconds: ClassVar[int] = 30

    def __post_init__(self) -> None:
        check_range("features.num_bins", self.num_bins, 3, 128)

    @property
    def size(self) -> int:
        return self.num_bins

    def num_frames(self, samples: np.ndarray) -> np.ndarray:
        """The frames that hold speech, as in Whisper's attention mask."""
        return -(-samples // _SHIFT)

    def pad(self, wave: np.ndarray) -> np.ndarray:
        missing = self.padded_seconds * self.sample_rate - len(wave)
        if missing < 0:
            raise DataError(
                f"it lasts {len(wave) / self.sample_rate:.2f} s, and features=whisper takes at most "
                f"{self.padded_seconds} s. Cut it into segments, or list it in corpus.exclude."
            )
        return np.pad(wave, (0, missing))

    def __call__(self, wave: np.ndarray) -> np.ndarray:
        """Only the frames that reach the audio are computed. The others are at the floor."""
        centred, frames = np.pad(self.pad(wave), _FFT_SIZE // 2, "reflect"), self.padded_seconds * 100
        count = min((len(wave) + _FFT_SIZE // 2) // _SHIFT + 1, frames)
        logs = self._fbank(centred[: (count - 1) * _SHIFT + _FFT_SIZE]) * np.float32(1 / np.log(10))
        logs -= np.float32(np.log10(32768**2))
        features = np.full((frames, self.num_bins), (max(logs.max() - _DYNAMIC_RANGE, -10) + 4) / 4, np.float32)
        np.maximum(features[:count], (logs + 4) / 4, out=features[:count])
        return features

    def batched(self, waves: torch.Tensor) -> torch.Tensor:
        import torch

        window = torch.hann_window(_FFT_SIZE, dtype=waves.dtype, device=waves.device)
        spectrum = torch.stft(waves, _FFT_SIZE, _SHIFT, window=window, return_complex=True)[..., :-1]
        features = exact_product(spectrum.abs().square().mT, self._fbank._banks.T).clamp_min(1e-10).log10()
        floor = features.amax(dim=(1, 2), keepdim=True) - _DYNAMIC_RANGE
        return (torch.maximum(features, floor) + 4) / 4

    @cached_property
    def _fbank(self) -> Fbank:
        return _PeriodicFbank(num_bins=self.num_bins, round_to_power_of_two=False)


@dataclass(frozen=True, kw_only=True)
class SlaneyFbank(Fbank):
    """librosa's mel filters and a Hann window on Kaldi's frames, whose samples are on the scale of int16."""

    window: str = "hanning"
    preemphasis: float = 0.0
    remove_dc_offset: bool = False

    @cached_property
    def _banks(self) -> np.ndarray:
        """Triangles of equal area, on a scale that is linear up to 15 mels at 1 kHz and logarithmic above."""
        top, step = self.sample_rate / 2000, np.log(6.4) / 27
        mels = np.linspace(0, 15 * top if top < 1 else 15 + np.log(top) / step, self.num_bins + 2)
        corners = 1000 * np.where(mels < 15, mels / 15, np.exp((mels - 15) * step))
        hz, triples = np.fft.rfftfreq(self._fft_size, 1 / self.sample_rate), sliding_window_view(corners, 3)
        return np.array([np.interp(hz, at, [0, 2 / (at[2] - at[0]), 0]) for at in triples], np.float32)


class _PeriodicFbank(SlaneyFbank):
    @cached_property
    def _window(self) -> np.ndarray:
        return (np.hanning(self._size + 1)[:-1] * 32768).astype(np.float32)
