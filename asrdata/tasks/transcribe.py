"""`task=transcribe`."""

import json
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from asrdata.config.effects import IN_DECODING
from asrdata.errors import DataError
from asrdata.formats.segments import Segment
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.runtime.job import Job
from asrdata.runtime.recognition import PARTS, RecognitionJob, open_recordings
from asrdata.tasks.review.command import offer_manifest
from asrdata.transcribing.recognizer import Recognizer
from asrdata.transcribing.transcription import Transcription
from asrdata.transcribing.writing.corrections import check_mergeable, recording_of, write_keeping_corrections
from asrdata.transcribing.writing.files import check_formats, write_formats
from asrdata.transcribing.writing.reviewed import ReviewedOutput
from asrdata.transcribing.writing.rows import SegmentRows, segment_of

log = logging.getLogger(__name__)

_FILE_NAME = "transcripts.jsonl"


@dataclass(frozen=True, kw_only=True)
class Transcribe:
    """Transcribes with a checkpoint or a pretrained preset, into a manifest that can be trained on and subtitles."""

    format: str | Sequence[str] | None = None
    max_seconds: float | None = None
    vad: bool = True
    channels: str = "auto"

    unused_keys = IN_DECODING

    def __post_init__(self) -> None:
        check_formats(self.format)

    def run(self, job: Job) -> dict[str, Any]:
        recognition = RecognitionJob(job, "transcribe", _claim)
        recognizer = recognition.recognizer(self.max_seconds, vad=self.vad, channels=self.channels)
        splits = open_recordings(job.settings, recognizer, "transcribe", only_test=True)
        return recognition.run(recognizer, splits, partial(self._report, job, recognizer, splits))

    def _report(
        self, job: Job, recognizer: Recognizer, splits: list[SpeechSplit], transcriptions: Iterable[Transcription]
    ) -> dict[str, Any]:
        path, maker = job.folder / _FILE_NAME, SegmentRows(splits, job.folder / "audio", recognizer.pipeline.cache)
        totals, confidence, ends = Counter(utterances=0, cut=0, empty=0), 0.0, dict[str, float]()

        def model_rows() -> Iterator[dict[str, Any]]:
            nonlocal confidence
            for one in transcriptions:
                totals.update(utterances=len(one.segments) or 1, cut=int(one.is_cut), empty=int(not one.segments))
                confidence += sum(segment.confidence for segment in one.segments)
                ends[maker.recording(one.split, one.row)] = one.end
                more = {"model": recognizer.name, "model_labelled": True}
                if not one.is_cut and (reference := one.split.manifest.texts.text(one.row)):
                    more["reference"] = reference
                segments = one.segments or [Segment(text="", start=one.start, end=one.end, confidence=0.0)]
                yield from maker.rows(one.split, one.row, segments, one.is_cut, more)

        reviewed = ReviewedOutput(corrector := recognizer.pipeline.opener.corrector, path)
        corrected = write_keeping_corrections(path, model_rows())
        result = {
            "model": recognizer.name,
            "recordings": len(ends),
            **totals,
            "hours": sum(float(split.manifest.durations.sum()) for split in splits) / 3600,
            "mean_confidence": confidence / max(totals["utterances"] - totals["empty"], 1),
            "corrected": corrected,
            "transcripts": str(path),
        }
        log.info(
            "Transcribed %(recordings)d recording(s) into %(utterances)d rows; %(empty)d recording(s) have no words. "
            "The mean confidence is %(mean_confidence).2f.\nThe model-labelled manifest is %(transcripts)s",
            result,
        )
        write_formats(job.folder, check_formats(self.format), recordings := _recordings(path, ends, reviewed))
        deque(recordings if corrector else (), 0)  # without a format, they are still to be checked
        offer_manifest(job, path)
        reviewed.finish()
        return result


def _claim(folder: Path) -> None:
    """A run directory without a ledger is known by its folder of partial results, whose name was `heard` at first."""
    check_mergeable(folder / _FILE_NAME, is_ours=any((folder / name).is_dir() for name in (PARTS, "heard")))


def _recordings(
    path: Path, ends: dict[str, float], reviewed: ReviewedOutput
) -> Iterator[tuple[str, list[Segment], float]]:
    """Yield the segments as the manifest has them, so that corrections reach the subtitles."""
    runs, recording, position = defaultdict[str, list[range]](list), "", 0  # of bytes, as rows may have been moved
    with path.open("rb") as file:
        for line in file:
            row = json.loads(line)  # one that was added belongs with the row before it
            own = runs[recording := row.get("recording") or recording_of(ends, row["id"]) or recording]
            start = own.pop().start if own and own[-1].stop == position else position
            own.append(range(start, position := position + len(line)))
        for recording, end in ends.items():
            segments: list[Segment] = []
            for run in runs[recording]:
                file.seek(run.start)
                rows = list(map(json.loads, file.read(len(run)).splitlines()))
                try:
                    written = [segment_of(row, recording) for row in rows]
                except (KeyError, TypeError, ValueError):
                    raise DataError(
                        f"{path}: a row of {recording} has an offset, duration or words without numbers."
                    ) from None
                segments += reviewed.apply(rows, written)
            yield recording, segments, end
