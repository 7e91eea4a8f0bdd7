"""SpecAugment's masks, speed perturbation and users' own transforms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from asrdata.errors import ConfigError, check_choice, check_range

Transform = Callable[[np.ndarray, np.random.Generator], np.ndarray]
Spans = list[tuple[int, int]]


@dataclass(frozen=True, kw_only=True)
class Augment:
    """A transform takes an array and the utterance's generator, and returns an array of the same shape.

    A speed is applied by resampling the waveform, which also shifts the pitch, or with
    `speed_method="stretch"` by interpolating frames, which also works on stored features.
    """

    use_masks: bool = False
    use_speed: bool = False
    freq_masks: int = 2
    freq_mask_bins: int = 15
    time_masks: int = 2
    time_mask_frames: int = 40
    time_mask_fraction: float = 0.1
    speeds: Sequence[float] = (0.9, 1.0, 1.1)
    speed_method: str = "resample"
    waveform_transforms: Sequence[Transform] = ()
    feature_transforms: Sequence[Transform] = ()

    def __post_init__(self) -> None:
        for key in ("freq_masks", "freq_mask_bins", "time_masks", "time_mask_frames"):
            check_range(f"augment.{key}", getattr(self, key), 0, 100_000)
        check_range("augment.time_mask_fraction", self.time_mask_fraction, 0, 1)
        check_choice("augment.speed_method", self.speed_method, ("resample", "stretch"))
        if not self.speeds:
            raise ConfigError("augment.speeds is empty. Give at least one factor.")
        for speed in self.speeds:
            check_range("augment.speeds", speed, 0.25, 4)
        if not all(map(callable, (*self.waveform_transforms, *self.feature_transforms))):
            raise ConfigError("augment: each transform must be a callable, named by its _target_.")

    @property
    def speed_factors(self) -> Sequence[float]:
        return self.speeds if self.use_speed else (1.0,)

    @property
    def draws(self) -> bool:
        """Whether loading an utterance needs random numbers. Speeds are drawn with the plan."""
        return bool(self.use_masks or self.waveform_transforms or self.feature_transforms)

    def masks(self, frames: int, bins: int, frame_size: int, rng: np.random.Generator) -> tuple[Spans, Spans]:
        """Draw the spans of time and of frequency to set to 0. `frame_size` is above 1 for waveforms."""
        if not self.use_masks:
            return [], []
        widest = min(self.time_mask_frames * frame_size, int(self.time_mask_fraction * frames))
        times = _spans(self.time_masks, widest, frames, rng)
        return times, _spans(self.freq_masks, min(self.freq_mask_bins, bins // 2), bins, rng)


def apply_transforms(transforms: Sequence[Transform], values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    for transform in transforms:
        changed = np.asarray(transform(values, rng), np.float32)
        if changed.shape != values.shape:
            raise ConfigError(
                f"augment: {transform!r} changed the shape {values.shape} to {changed.shape}. Batches are "
                "planned from the lengths, so only augment.speeds may change them."
            )
        values = changed
    return values


def perturbed_length(length: np.ndarray, speed: np.ndarray | float) -> np.ndarray:
    """Samples or frames after a change of speed, rounded down so that a planned batch never grows."""
    return np.maximum(length / speed, 1).astype(np.int64)


def stretch_points(frames: int, speed: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each new frame, the two old frames that it lies between and the weight of the second."""
    places = np.linspace(0, frames - 1, int(perturbed_length(np.array(frames), speed)))
    before = places.astype(np.int64)
    return before, np.minimum(before + 1, frames - 1), (places - before).astype(np.float32)


def stretch(features: np.ndarray, speed: float) -> np.ndarray:
    before, after, weight = stretch_points(len(features), speed)
    return features[before] + weight[:, None] * (features[after] - features[before])


def _spans(count: int, widest: int, size: int, rng: np.random.Generator) -> Spans:
    widths = rng.integers(0, widest + 1, count)
    starts = rng.integers(0, size - widths + 1)
    return list(zip(starts.tolist(), (starts + widths).tolist(), strict=True))
