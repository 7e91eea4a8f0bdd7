"""Whisper's log-mel features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from asrdata.errors import DataError, check_range
from asrdata.features.kaldi import exact_product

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
        import torch

        waves = torch.from_numpy(self.pad(wave))[None].double()  # float64: the same on any thread count
        return self.batched(waves)[0].float().contiguous().numpy()

    def batched(self, waves: torch.Tensor) -> torch.Tensor:
        import torch

        window = torch.hann_window(_FFT_SIZE, dtype=waves.dtype, device=waves.device)
        spectrum = torch.stft(waves, _FFT_SIZE, _SHIFT, window=window, return_complex=True)[..., :-1]
        features = exact_product(spectrum.abs().square().mT, self._banks).clamp_min(1e-10).log10()
        floor = features.amax(dim=(1, 2), keepdim=True) - _DYNAMIC_RANGE
        return (torch.maximum(features, floor) + 4) / 4

    @cached_property
    def _banks(self) -> np.ndarray:
        return slaney_banks(_FFT_SIZE, self.num_bins, self.sample_rate)


def slaney_banks(fft_size: int, num_bins: int, sample_rate: int) -> np.ndarray:
    """Return librosa's mel filters, of shape (FFT bins, num_bins)."""
    # Imported here: torchaudio fails to import beside some builds of torch, and nothing else needs it.
    from torchaudio.functional import melscale_fbanks

    return melscale_fbanks(fft_size // 2 + 1, 0, sample_rate / 2, num_bins, sample_rate, "slaney", "slaney").numpy()
