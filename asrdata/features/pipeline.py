"""An extractor followed by deltas and CMVN."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from asrdata.core.custom_classes import code_digest, hidden_state, is_custom
from asrdata.core.fingerprints import settings_of
from asrdata.errors import ConfigError, check_choice, check_range
from asrdata.features.extractor import BatchedExtractor, Extractor, Precomputed, Waveform
from asrdata.features.kaldi import Fbank
from asrdata.features.modules import ModuleExtractor, as_extractor

if TYPE_CHECKING:
    import torch

_MIN_VARIANCE = 1e-10
_ADDED_VARIANCE = 1e-7  # to an utterance's samples, as in transformers


@dataclass(frozen=True)
class Cmvn:
    """Cepstral mean and variance normalisation (CMVN): each column's mean and 1 / standard deviation, in float32."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def from_moments(cls, sums: np.ndarray, squares: np.ndarray, count: int) -> Self:
        mean = sums / count
        variance = np.maximum(squares / count - mean**2, _MIN_VARIANCE)
        return cls(mean.astype(np.float32), (variance**-0.5).astype(np.float32))

    @classmethod
    def from_state(cls, state: dict[str, list[float]]) -> Self:
        return cls(np.array(state["mean"], np.float32), np.array(state["scale"], np.float32))

    def state(self) -> dict[str, list[float]]:
        return {"mean": self.mean.tolist(), "scale": self.scale.tolist()}


@dataclass(frozen=True, kw_only=True)
class FeaturePipeline:
    """Stores hold the extractor's output, so `deltas` and `normalize` can change without a new store.

    features = FeaturePipeline(extractor=Mfcc(), deltas=2, normalize="global")
    """

    extractor: Extractor | Precomputed = field(default_factory=Fbank)
    deltas: int = 0
    delta_window_frames: int = 2
    normalize: str = "utterance"
    compute_on: str = "cpu"
    digest: str | None = field(init=False, compare=False, repr=False)  # of an extractor that is not asrdata's
    state: str | None = field(init=False, compare=False, repr=False)  # the same, without its code
    extractor_settings: dict[str, Any] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        check_choice("features.deltas", self.deltas, (0, 1, 2))
        check_range("features.delta_window_frames", self.delta_window_frames, 1, 100)
        check_choice("features.normalize", self.normalize, ("utterance", "global", "stored", "none"))
        check_choice("features.compute_on", self.compute_on, ("cpu", "accelerator"))
        object.__setattr__(self, "extractor", as_extractor(self.extractor))
        # Taken now, since running an extractor may change what it holds.
        object.__setattr__(self, "digest", code_digest(self.built))
        object.__setattr__(self, "state", hidden_state(self.built))
        rate = {} if self.built is self.extractor else {"sample_rate": self.sample_rate}
        object.__setattr__(self, "extractor_settings", settings_of(self.built) | rate)
        name = self.name
        if not isinstance(self.extractor, Extractor | Precomputed):
            raise ConfigError(f"features: {name} needs sample_rate, num_frames(samples) and __call__(wave).")
        if self.compute_on == "accelerator" and not isinstance(self.extractor, BatchedExtractor):
            raise ConfigError(f"{name} features cannot run on the accelerator. Set features.compute_on=cpu.")

    @property
    def built(self) -> Any:
        """The extractor as it was given."""
        return self.extractor.module if isinstance(self.extractor, ModuleExtractor) else self.extractor

    @property
    def name(self) -> str:
        return type(self.built).__name__

    @property
    def needs_audio(self) -> bool:
        """False where the corpus holds the features. Then only `stored_seconds`, deltas and normalisation apply."""
        return not isinstance(self.extractor, Precomputed)

    @property
    def sample_rate(self) -> int:
        return cast(Extractor, self.extractor).sample_rate

    @property
    def unit(self) -> str:
        return "samples" if isinstance(self.extractor, Waveform) else "frames"

    @cached_property
    def padded_seconds(self) -> float | None:
        """The duration that every utterance is padded to, for extractors that have one."""
        return getattr(self.extractor, "padded_seconds", None)

    def num_frames(self, samples: np.ndarray) -> np.ndarray:
        return np.asarray(cast(Extractor, self.extractor).num_frames(samples))

    def stored_seconds(self, frames: np.ndarray) -> np.ndarray:
        return frames * cast(Precomputed, self.extractor).frame_shift_ms / 1000

    def pad(self, wave: np.ndarray) -> np.ndarray:
        return cast(BatchedExtractor, self.extractor).pad(wave)

    def extract(self, wave: np.ndarray) -> np.ndarray:
        return np.asarray(cast(Extractor, self.extractor)(wave), np.float32)

    def extractor_size(self) -> int:
        """A user's class is run, as a subclass may change the frames and `size` may mean anything to it."""
        if hasattr(self.extractor, "size") and not is_custom(type(self.extractor)):
            return self.extractor.size
        frames = self.extract(np.zeros(self.sample_rate, np.float32))
        if frames.ndim != 2:
            raise ConfigError(f"features: {self.name} must return (frames, size), not the shape {frames.shape}.")
        return frames.shape[1]

    def add_deltas(self, features: np.ndarray) -> np.ndarray:
        """Append Kaldi's deltas to float32 features. Frames beyond the edges repeat the edge."""
        if not self.deltas:
            return features
        reach = self.deltas * self.delta_window_frames
        extended = np.pad(features, ((reach, reach), (0, 0)), mode="edge")
        orders = [
            sum(weight * extended[reach + lag :][: len(features)] for lag, weight in taps)
            for taps in self._delta_taps()
        ]
        return np.hstack([features, *orders])

    def finish(self, features: np.ndarray, out: np.ndarray, cmvn: Cmvn | None) -> None:
        """Write one utterance's extracted features into `out`, with deltas and CMVN. `cmvn` is the corpus's."""
        if self.deltas:
            out[:] = self.add_deltas(as_float32(features))
        else:
            as_float32(features, out)
        if self.normalize == "utterance" and self._added_variance:  # samples, on which the kernels cannot vectorise
            out -= out.mean(0)
            out *= (np.square(out).mean(0) + self._added_variance) ** -0.5
        elif self.normalize == "utterance":
            sums, squares = _kernels().column_moments(out)
            cmvn = Cmvn.from_moments(sums, squares, len(out))
        if cmvn is not None:
            _kernels().standardize(out, cmvn.mean, cmvn.scale)

    def finish_batch(self, features: torch.Tensor, lengths: torch.Tensor, cmvn: Cmvn | None) -> torch.Tensor:
        """Do what `finish` does, for a padded batch on any device. The padding comes out as 0."""
        import torch

        times = torch.arange(features.shape[1], device=features.device)
        last = lengths[:, None] - 1
        if self.deltas:
            rows = torch.arange(len(features), device=features.device)[:, None]
            orders = [
                sum(weight * features[rows, (times + lag).clamp(min=0).minimum(last)] for lag, weight in taps)
                for taps in self._delta_taps()
            ]
            features = torch.cat([features, *map(torch.as_tensor, orders)], -1)
        padding = (times > last)[..., None]
        if self.normalize == "utterance":
            counts = lengths[:, None, None]
            # Measured from the first frame, so that a constant column comes out as exactly 0.
            features = (features - features[:, :1]).masked_fill(padding, 0)
            features = (features - features.sum(1, keepdim=True) / counts).masked_fill(padding, 0)
            variance = features.square().sum(1, keepdim=True) / counts + self._added_variance
            features = features * variance.clamp_min(_MIN_VARIANCE).rsqrt()
        elif cmvn is not None:
            mean, scale = features.new_tensor(cmvn.mean), features.new_tensor(cmvn.scale)
            features = (features - mean) * scale
        return features.masked_fill(padding, 0)

    @property
    def _added_variance(self) -> float:
        return _ADDED_VARIANCE if isinstance(self.extractor, Waveform) else 0.0

    def _delta_taps(self) -> list[list[tuple[int, float]]]:
        """For each order, the (lag, weight) pairs of its filter over the static features."""
        slope = np.arange(-self.delta_window_frames, self.delta_window_frames + 1)
        first = slope / np.square(slope).sum()
        filters = [first, np.convolve(first, first)][: self.deltas]
        return [[(i - len(taps) // 2, w) for i, w in enumerate(taps.tolist()) if w] for taps in filters]


def as_float32(features: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return features of any stored type as float32, in the contiguous `out` if given."""
    if out is None:
        if features.dtype == np.float32:
            return features
        out = np.empty(features.shape, np.float32)
    if features.dtype == np.float16:
        _kernels().widen_halves(features.reshape(-1).view(np.uint16), out.reshape(-1))
    else:
        out[:] = features
    return out


@cache
def _kernels() -> Any:
    """Imported on first use, and not by a statement that would run again for each utterance."""
    return import_module("asrdata.features.kernels")
