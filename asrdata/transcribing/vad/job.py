"""Where the speech is in each row of a corpus, as a job for `core.runner`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from asrdata.audio import mix_channels, read_blocks
from asrdata.core.cache import Cache
from asrdata.core.fingerprints import fingerprint
from asrdata.core.parallel import map_threads
from asrdata.core.runner import PartFiles, as_keys, cut_by_seconds
from asrdata.manifest.manifest import Manifest
from asrdata.transcribing.keys import row_keys
from asrdata.transcribing.vad.channels import crosstalk, may_differ, speaker_channels
from asrdata.transcribing.vad.silero import SAMPLE_RATE, frame_levels, silero, speech_regions

CHANNELS = ("auto", "mix", "split")
_RESULT_VERSION = 2  # raise it when what is saved of a block changes
_STEP_SECONDS = 16  # held in memory at once
_BLOCK_SECONDS = 320  # saved under one key
_CHUNK_SECONDS = 1280  # saved in one part file
_MOST_THREADS = 4
_QUIETEST_DECIBELS = -100


@dataclass(frozen=True)
class Activity:
    """One channel of a row, or their mix, frame by frame."""

    probabilities: np.ndarray  # of speech
    levels: np.ndarray  # in decibels
    regions: np.ndarray  # (regions, 2): the first frame and the end of each region of speech
    crosstalk: np.ndarray | None = None  # marks the frames with another channel's speech


class VadJob:
    """Its rows are blocks of a few minutes, so a long recording is shared by the workers and resumes within itself.

    `rows` gives for each manifest the rows to look at.
    """

    def __init__(self, rows: Sequence[tuple[Manifest, np.ndarray]], cache: Cache, vad: bool, channels: str) -> None:
        self._rows, self._vad, self._channels = rows, vad, channels
        blocks, keys = [], []
        for number, (manifest, some) in enumerate(rows):
            for row, key in zip(some.tolist(), row_keys(manifest, some, cache, with_texts=False), strict=True):
                for start in (starts := _block_starts(seconds := manifest.durations.item(row))):
                    blocks.append((number, row, start, seconds - start if start == starts[-1] else _BLOCK_SECONDS))
                    keys.append(fingerprint(_RESULT_VERSION, key, start, vad, channels == "mix"))
        self._blocks = np.array(blocks, "i4,i8,i4,f4")  # its manifest, its row, and its start and length in seconds
        self.keys, self.seconds = as_keys(keys), self._blocks["f3"].astype(float)

    def chunks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((some, some) for some in cut_by_seconds(rows, self.seconds, _CHUNK_SECONDS))

    def work(self) -> Callable[[Sequence[np.ndarray]], Iterator[list[Any]]]:
        return self._measure_all

    def name(self, row: int) -> str:
        number, own, *_ = self._blocks.item(row)
        return str(self._rows[number][0].location(own))

    def activities(self, parts: PartFiles) -> Iterator[dict[int | None, Activity]]:
        """Yield for each row its channels' mix under None, or else each channel that is to be transcribed apart."""
        results = parts.read(self.keys)
        for seconds in (manifest.durations[row] for manifest, rows in self._rows for row in rows):
            blocks = [values.reshape(2, waves, -1) for waves, values in islice(results, len(_block_starts(seconds)))]
            yield self._activity(*np.concatenate(blocks, axis=2))

    def _measure_all(self, chunks: Sequence[np.ndarray]) -> Iterator[list[Any]]:
        blocks = np.concatenate(chunks).tolist()
        with closing(map_threads(self._measure, blocks, chunk_size=1, most=_MOST_THREADS)) as results:
            for chunk in chunks:
                yield list(islice(results, len(chunk)))

    def _measure(self, number: int) -> tuple[int, np.ndarray]:
        """Return the probabilities and levels of the mix and, where there are several, of each channel."""
        which, row, start, _ = self._blocks.item(number)
        manifest = self._rows[which][0]
        is_last = start == _block_starts(manifest.durations[row])[-1]
        steps = read_blocks(manifest.clip(row), SAMPLE_RATE, start=start, block_seconds=_STEP_SECONDS)
        measured, mix_state, state = [], None, None
        for waves in islice(steps, None if is_last else _BLOCK_SECONDS // _STEP_SECONDS):
            mix = mix_channels(waves)[None]
            levels = frame_levels(mix if len(waves) == 1 or self._channels == "mix" else np.concatenate([mix, waves]))
            probabilities = np.ones_like(levels)
            if self._vad:
                probabilities[:], mix_state = silero()(mix, mix_state)
                if may_differ(levels[1:]):
                    probabilities[1:], state = silero()(waves, state)
            measured.append([255 * probabilities, 2 * (levels - _QUIETEST_DECIBELS)])
        values = np.concatenate(measured, axis=2).round().clip(0, 255).astype(np.uint8)
        return values.shape[1], values.ravel()

    def _activity(self, probabilities: np.ndarray, levels: np.ndarray) -> dict[int | None, Activity]:
        probabilities, levels = probabilities / np.float32(255), levels / np.float32(2) + _QUIETEST_DECIBELS
        channels = list(range(len(levels) - 1))
        if channels and self._channels == "auto":
            channels = speaker_channels(probabilities[1:] > 0.5, levels[1:])
        if not channels:
            return {None: Activity(probabilities[0], levels[0], speech_regions(probabilities[0], levels[0]))}
        found: dict[int | None, Activity] = {}
        for channel, is_copy in zip(channels, crosstalk(levels[1:][channels]), strict=True):
            detected, level = probabilities[1 + channel], levels[1 + channel]
            own = np.where(is_copy, 0, detected)
            found[channel] = Activity(own, level, speech_regions(own, level), is_copy & (detected > 0.5))
        return found


def _block_starts(seconds: float) -> range:
    """The last block takes any short rest, which a duration that was rounded up may not have."""
    return range(0, max(int(seconds) - _STEP_SECONDS, 1), _BLOCK_SECONDS)
