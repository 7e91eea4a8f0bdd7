"""A row under check, what decoding shows of its audio, and the problems that are reported."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from asrdata.allow import RISKS
from asrdata.audio.blocks import decode_blocks
from asrdata.audio.decode import excess_seconds, to_mono
from asrdata.audio.fingerprint import Fingerprinter
from asrdata.core.fingerprints import fingerprint
from asrdata.errors import DataError, ItemError
from asrdata.io import redacted
from asrdata.manifest.corpus import Corpus, HoldsFeatures, Utterance

_SILENT_PEAK = 1e-4  # -80 dB, or three steps of 16-bit audio
_FULL_SCALE = 0.999
_CLIPPED_SHARE = 0.001
# An error would stop a run or falsify a score. Anything else is a warning.
_ERRORS = frozenset(
    {
        "unreadable_split",
        "unreadable_row",
        "missing_audio",
        "missing_transcript",
        "unreadable_audio",
        "truncated_audio",
        "empty_audio",
        "silent_audio",
        "wrong_duration",
        "unencodable_text",
        "duplicate_id",
        "too_long",
        "stops_training",
        *RISKS,
    }
)


@dataclass(kw_only=True)
class Problem:
    kind: str
    severity: str = field(init=False)
    split: str
    id: str = ""
    file: str = ""
    message: str

    def __post_init__(self) -> None:
        self.severity = "error" if self.kind in _ERRORS else "warning"
        self.file, self.message = redacted(self.file), redacted(self.message)

    def __str__(self) -> str:
        location = "" if self.file in self.message else f"{self.file}: "
        row = f"{self.split} {self.id}".strip()
        return f"{self.severity}: {self.kind}: {location}{self.message}" + f" [{row}]" * bool(row)


@dataclass(slots=True)
class CheckedRow:
    split: str
    is_training: bool
    corpus: Corpus
    utterance: Utterance
    length: int = 0  # once decoded: in samples at `rate`, or in frames where `rate` is 0
    rate: int = 0
    digest: str = ""
    acoustic_fingerprint: np.ndarray | None = None  # only in the worker's copy; `decode_rows` maps those of all rows

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker needs the corpus only to read features, and a user's need not pickle."""
        return type(self), (self.split, self.is_training, self.utterance.frames and self.corpus, self.utterance)

    def problem(self, kind: str, message: str) -> Problem:
        file = str(self.utterance.location() if self.utterance.audio else self.utterance.origin)
        return Problem(kind=kind, split=self.split, id=self.utterance.id, file=file, message=message)

    def check(self) -> list[Problem]:
        """Decode the row in full, and return one problem of each kind that it has by itself."""
        utterance, faults = self.utterance, {}
        if utterance.fault:
            faults[_kind_of(utterance.fault, "unreadable_row")] = str(utterance.fault)
        elif utterance.audio is None:
            faults["missing_audio"] = f"{utterance.origin}: {utterance.id} has no audio file."
        try:
            faults |= self._decode() if utterance.audio is not None else ()
        except DataError as error:
            faults[_kind_of(error, "unreadable_audio")] = str(error)
        return [self.problem(*fault) for fault in faults.items()]

    def _decode(self) -> Iterator[tuple[str, str]]:
        utterance = self.utterance
        if utterance.frames and isinstance(self.corpus, HoldsFeatures):
            features = self.corpus.read_features(str(utterance.audio), utterance.key)
            self.length, self.digest = len(features), fingerprint(features)
            if not np.isfinite(features).all():
                yield "unreadable_audio", "its features are not all finite"
            return
        clip, digest, length, low, high, loud = utterance.clip(), xxhash.xxh3_64(), 0, np.inf, -np.inf, 0
        fingerprinter: Fingerprinter | None = None
        for block, block_rate in decode_blocks(clip):
            samples, rate = np.ascontiguousarray(to_mono(block, clip)), block_rate
            digest.update(samples.data)
            (fingerprinter := fingerprinter or Fingerprinter(rate)).add(samples)
            length, low, high = length + len(samples), min(low, samples.min()), max(high, samples.max())
            loud += int(np.count_nonzero(np.abs(samples) >= _FULL_SCALE)) if max(high, -low) >= _FULL_SCALE else 0
        self.length, self.rate, self.digest = length, rate, digest.hexdigest()
        self.acoustic_fingerprint = fingerprinter.finish() if fingerprinter else None
        if excess_seconds(clip, seconds := length / rate):
            yield "wrong_duration", f"it lasts {seconds:.2f} s, not the declared {utterance.duration:.2f} s"
        if high - low < 2 * _SILENT_PEAK:
            self.digest, self.acoustic_fingerprint = "", None  # two silences are not the same recording
            yield "silent_audio", "it is silent"
        elif (clipped := loud / length) > _CLIPPED_SHARE:
            yield "clipping", f"{clipped:.1%} of its samples are clipped"


def _kind_of(error: DataError, default: str) -> str:
    return error.kind if isinstance(error, ItemError) else default
