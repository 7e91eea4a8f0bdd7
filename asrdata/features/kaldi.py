"""Kaldi's log spectrogram, filterbank and MFCC features, without dither."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from asrdata.errors import ConfigError, check_choice, check_positive, check_range

if TYPE_CHECKING:
    import torch

_FLOOR = float(np.finfo(np.float32).eps)
_BLOCK_FRAMES = 256  # the frames and their spectrum stay in the processor's cache between passes
_SCALES = {"int16": 32768.0, "unit": 1.0}
_WINDOWS: dict[str, Callable[[int], np.ndarray]] = {
    "povey": lambda size: np.hanning(size).clip(0) ** 0.85,
    "hanning": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "rectangular": np.ones,
}


@dataclass(frozen=True, kw_only=True)
class Spectrogram:
    """The log power of each FFT bin. With `use_energy`, the frame's log energy replaces bin 0.

    Audio shorter than one frame is padded with zeros, so that every utterance has a frame.
    """

    sample_rate: int = 16000
    frame_length_ms: float = 25.0
    frame_shift_ms: float = 10.0
    window: str = "povey"
    preemphasis: float = 0.97
    remove_dc_offset: bool = True
    round_to_power_of_two: bool = True
    snip_edges: bool = True
    use_energy: bool = False
    sample_scale: str = "int16"

    def __post_init__(self) -> None:
        check_positive("features.sample_rate", self.sample_rate)
        check_range("features.frame_length_ms", self.frame_length_ms, 2000 / self.sample_rate, 1000)
        check_range("features.frame_shift_ms", self.frame_shift_ms, 1000 / self.sample_rate, 1000)
        check_range("features.preemphasis", self.preemphasis, 0, 1)
        check_choice("features.window", self.window, _WINDOWS)
        check_choice("features.sample_scale", self.sample_scale, _SCALES)

    @property
    def size(self) -> int:
        return self._fft_size // 2 + 1

    def num_frames(self, samples: np.ndarray) -> np.ndarray:
        if self.snip_edges:
            return np.maximum(1 + (samples - self._size) // self._shift, 1)
        return np.maximum((samples + self._shift // 2) // self._shift, 1)

    def pad(self, wave: np.ndarray) -> np.ndarray:
        needed = (int(self.num_frames(np.array(len(wave)))) - 1) * self._shift + self._size
        if self.snip_edges:
            return wave[:needed] if len(wave) >= needed else np.pad(wave, (0, needed - len(wave)))
        before = self._size // 2 - self._shift // 2
        mirrored = np.pad(wave, (max(before, 0), self._size + self._shift), mode="symmetric")
        return mirrored[max(-before, 0) :][:needed]

    def __call__(self, wave: np.ndarray) -> np.ndarray:
        import torch

        from asrdata.features import kernels

        wave = np.ascontiguousarray(self.pad(wave), np.float32)
        count = 1 + (len(wave) - self._size) // self._shift
        powers = np.empty((count, len(self._banks)), np.float32)
        energies = np.empty(count if self.use_energy else 0, np.float32)
        block = np.zeros((min(count, _BLOCK_FRAMES), self._fft_size), np.float32)
        for first in range(0, count, _BLOCK_FRAMES):
            rows = slice(first, first + _BLOCK_FRAMES)
            frames = block[: count - first]
            kernels.window_frames(
                wave[first * self._shift :],
                self._shift,
                self._window,
                float(self.preemphasis),
                self.remove_dc_offset,
                frames,
                energies[rows],
                np.empty(self._size, np.float32),
            )
            spectrum = torch.fft.rfft(torch.from_numpy(frames)).numpy().view(np.float32)
            kernels.filter_power(spectrum, self._banks, self._spans, self._magnitude, _FLOOR, powers[rows])
        features = torch.from_numpy(np.log(powers, out=powers))
        return self._finish(features, torch.from_numpy(energies)).numpy()

    def batched(self, waves: torch.Tensor) -> torch.Tensor:
        import torch

        frames = waves.unfold(1, self._size, self._shift)
        if self.remove_dc_offset:
            frames = frames - frames.mean(-1, keepdim=True)
        earlier = torch.cat([frames[..., :1], frames[..., :-1]], -1)
        windowed = (frames - self.preemphasis * earlier) * waves.new_tensor(self._window)
        spectrum = torch.fft.rfft(windowed, self._fft_size).abs()
        powers = exact_product(spectrum if self._magnitude else spectrum.square(), self._banks.T)
        energies = frames.square().sum(-1) if self.use_energy else waves.new_empty(0)
        return self._finish(powers.clamp_min(_FLOOR).log(), energies)

    def _finish(self, features: torch.Tensor, energies: torch.Tensor) -> torch.Tensor:
        if self.use_energy:
            features[..., 0] = self._log_energy(energies)
        return features

    def _log_energy(self, energies: torch.Tensor) -> torch.Tensor:
        return (energies * _SCALES[self.sample_scale] ** 2).clamp_min(_FLOOR).log()

    @property
    def _magnitude(self) -> bool:
        return False

    @cached_property
    def _size(self) -> int:
        return int(self.sample_rate * self.frame_length_ms / 1000)

    @cached_property
    def _shift(self) -> int:
        return int(self.sample_rate * self.frame_shift_ms / 1000)

    @cached_property
    def _fft_size(self) -> int:
        return 1 << (self._size - 1).bit_length() if self.round_to_power_of_two else self._size

    @cached_property
    def _window(self) -> np.ndarray:
        return (_WINDOWS[self.window](self._size) * _SCALES[self.sample_scale]).astype(np.float32)

    @cached_property
    def _banks(self) -> np.ndarray:
        return np.eye(self._fft_size // 2 + 1, dtype=np.float32)

    @cached_property
    def _spans(self) -> np.ndarray:
        used = self._banks > 0
        first = used.argmax(axis=1)
        return np.stack([first, first + used.sum(axis=1)], axis=1)


@dataclass(frozen=True, kw_only=True)
class Fbank(Spectrogram):
    """Log mel filterbank energies. With `use_energy`, the frame's log energy comes before them."""

    num_bins: int = 80
    low_hz: float = 20.0
    high_hz: float = 0.0
    use_power: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("features.num_bins", self.num_bins, 3, self._fft_size)
        if not 0 <= self.low_hz < self._top_hz <= self.sample_rate / 2:
            raise ConfigError(
                f"features.low_hz={self.low_hz} and features.high_hz={self.high_hz} must give a band "
                f"between 0 and {self.sample_rate / 2:g} Hz."
            )

    @property
    def size(self) -> int:
        return self.num_bins + self.use_energy

    def _finish(self, features: torch.Tensor, energies: torch.Tensor) -> torch.Tensor:
        import torch

        if self.use_energy:
            return torch.cat([self._log_energy(energies)[..., None], features], -1)
        return features

    @property
    def _magnitude(self) -> bool:
        return not self.use_power

    @property
    def _top_hz(self) -> float:
        return self.high_hz if self.high_hz > 0 else self.sample_rate / 2 + self.high_hz

    @cached_property
    def _banks(self) -> np.ndarray:
        corners = np.linspace(_mel(self.low_hz), _mel(self._top_hz), self.num_bins + 2)
        bins = _mel(np.fft.rfftfreq(self._fft_size, 1 / self.sample_rate))
        distance = np.abs(bins - corners[1:-1, None]) / (corners[1] - corners[0])
        return np.maximum(1 - distance, 0).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Mfcc(Fbank):
    """Mel cepstra. With `use_energy`, as in Kaldi by default, the log energy replaces the first."""

    num_bins: int = 23
    num_ceps: int = 13
    cepstral_lifter: float = 22.0
    use_energy: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("features.num_ceps", self.num_ceps, 1, self.num_bins)
        check_range("features.cepstral_lifter", self.cepstral_lifter, 0)

    @property
    def size(self) -> int:
        return self.num_ceps

    def _finish(self, features: torch.Tensor, energies: torch.Tensor) -> torch.Tensor:
        return Spectrogram._finish(self, exact_product(features, self._dct), energies)

    @cached_property
    def _dct(self) -> np.ndarray:
        orders = np.arange(self.num_ceps)
        basis = np.cos(np.pi / self.num_bins * np.outer(np.arange(self.num_bins) + 0.5, orders))
        basis *= np.sqrt(np.where(orders == 0, 1, 2) / self.num_bins)
        if self.cepstral_lifter:
            basis *= 1 + self.cepstral_lifter / 2 * np.sin(np.pi * orders / self.cepstral_lifter)
        return basis


def exact_product(values: torch.Tensor, matrix: np.ndarray) -> torch.Tensor:
    """Multiply in float64, which neither TF32 nor the number of threads changes. MPS has no float64, and no TF32."""
    exact = values if values.is_mps else values.double()
    return (exact @ exact.new_tensor(matrix)).to(values.dtype)


def _mel(hertz: float | np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(np.asarray(hertz) / 700)
