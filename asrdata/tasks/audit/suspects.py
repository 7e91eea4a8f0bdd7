"""How much a model disagrees with each row's transcript."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from asrdata.io import redacted
from asrdata.manifest.manifest import Manifest
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.pipelines.speech.references import reference_text
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.scoring import Scoring
from asrdata.scoring.alignment import rate
from asrdata.transcribing.transcription import Transcription

_NATS_PER_CHARACTER = 4.0  # about what a wrong character costs a good CTC model
_SHORT_CHARACTERS = 30  # added to each length, or one misrecognised word would put a short row first


@dataclass(frozen=True, slots=True)
class Suspect:
    split: SpeechSplit
    row: int
    score: float  # from 0, where the model agrees, towards 1
    reference: str  # as the tokenizer normalises it
    hypothesis: str
    confidence: float
    language: str

    def record(self, scoring: Scoring) -> dict[str, Any]:
        """Return its line of `suspects.jsonl`."""
        manifest, row = self.split.manifest, self.row
        counts = scoring.count(self.reference, self.hypothesis, self.language)
        times = {"offset": float(manifest.offsets[row]), "duration": float(manifest.durations[row])}
        return {
            "id": self.split.id(row),
            "score": self.score,
            "split": self.split.name,
            "reference": manifest.texts.text(row),
            "hypothesis": self.hypothesis,
            "error_rate": rate(counts.unit_errors, counts.units),
            "wer": rate(counts.word_errors, counts.words),
            "cer": rate(counts.character_errors, counts.characters),
            "confidence": round(self.confidence, 4),
            "speaker": manifest.speakers.text(row),
            "audio": redacted(str(manifest.location(row))),
            **{name: value for name, value in times.items() if value >= 0},  # NaN where the row has none
            **_as_manifest_row(manifest, row),
        }


class Ranking:
    """Suspects from the worst down. Their texts wait in `spool`, a temporary file."""

    def __init__(self, found: Iterable[Suspect], spool: IO[bytes]) -> None:
        self._spool, self._splits = spool, dict[str, SpeechSplit]()
        entries = np.fromiter(map(self._put, found), [("score", "f8"), ("split", "i4"), ("position", "i8")])
        by_name = np.argsort(np.argsort(list(self._splits)))
        self._entries = entries[np.lexsort((entries["position"], by_name[entries["split"]], -entries["score"]))]

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Suspect]:
        for position in self._entries["position"]:
            self._spool.seek(position)
            name, *values = json.loads(self._spool.readline())
            yield Suspect(self._splits[name], *values)

    def count(self, least: float) -> int:
        """Return how many have this score or more."""
        return int(np.count_nonzero(self._entries["score"] >= least))

    def _put(self, one: Suspect) -> tuple[float, int, int]:
        self._splits[one.split.name], position = one.split, self._spool.tell()
        values = [one.split.name, one.row, one.score, one.reference, one.hypothesis, one.confidence, one.language]
        self._spool.write(json.dumps(values).encode() + b"\n")
        return one.score, list(self._splits).index(one.split.name), position


def _as_manifest_row(manifest: Manifest, row: int) -> dict[str, Any]:
    """With these, `corpus=manifest` reads the file, unless its audio is within Parquet or a compressed tar."""
    place = manifest.location(row)
    is_range = place.span and (not place.chunk or place.chunk.shard.kind == "plain")
    cells = {"channel": manifest.value("channels", row), "language": manifest.value("languages", row)}
    cells["audio_filepath"] = f"{place.path}:{place.span[0]}:{place.span[1]}" if place.span and is_range else None
    return {"text": manifest.texts.text(row)} | {name: cell for name, cell in cells.items() if cell is not None}


def suspects(decoded: Iterable[Transcription], pipeline: SpeechPipeline, scoring: Scoring) -> Iterator[Suspect]:
    for one in decoded:
        reference, language = reference_text(pipeline, one.split, one.row), one.split.manifest.languages.text(one.row)
        score = disagreement(reference, one.text, one.loss_gap, scoring, language)
        confidence = min((segment.confidence for segment in one.segments), default=0.0)
        yield Suspect(one.split, one.row, score, reference, one.text, confidence, language)


def disagreement(reference: str, hypothesis: str, gap: float | None, scoring: Scoring, language: str = "") -> float:
    """The loss gap forgives what the model was unsure of. Without it, the characters are compared.

    Then a difference in length counts thrice: a model substitutes letters, but seldom inserts or deletes whole words.
    """
    errors = scoring.count(reference, hypothesis, language).character_errors
    lengths = list(map(len, scoring.normalize_pair(reference, hypothesis, language)))
    if gap is None or not errors:
        wrong = errors + 2.0 * abs(lengths[0] - lengths[1]) * bool(errors)
    else:
        wrong = gap / _NATS_PER_CHARACTER
    return round(wrong / (wrong + max(lengths) + _SHORT_CHARACTERS), 6)
