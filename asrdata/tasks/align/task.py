"""`task=align`."""

import json
import logging
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from asrdata.aligning import Aligner
from asrdata.config.effects import IN_DECODING
from asrdata.core.outputs import output_file, remove_output
from asrdata.errors import DataError, check_range
from asrdata.formats.segments import Segment
from asrdata.formats.transcripts import Cue
from asrdata.formats.transcripts.writing import render, render_cues
from asrdata.manifest.corpus import TRANSCRIPT_COLUMN
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.runtime.job import Job, claim
from asrdata.runtime.recognition import RecognitionJob, open_recordings
from asrdata.tasks.align.page import Page
from asrdata.tasks.align.recordings import align_recording, with_transcripts
from asrdata.tasks.review.command import offer_manifest
from asrdata.transcribing.recognizer import Recognizer
from asrdata.transcribing.transcription import Transcription
from asrdata.transcribing.writing.files import check_formats, write_formats
from asrdata.transcribing.writing.reviewed import ReviewedOutput
from asrdata.transcribing.writing.rows import SegmentRows

log = logging.getLogger(__name__)

_MANIFEST, _PAGE = "segments.jsonl", "align.html"
_NAMED = 10  # recordings in one message


@dataclass(frozen=True, kw_only=True)
class Align:
    """Cuts recordings into segments in the words of their loose transcripts, and realigns subtitles."""

    format: str | Sequence[str] | None = None
    max_seconds: float = Aligner.max_seconds
    tolerance: float = Aligner.tolerance
    min_confidence: float = Aligner.min_confidence
    shown: int = 20
    vad: bool = True
    channels: str = "auto"

    unused_keys = IN_DECODING

    def __post_init__(self) -> None:
        check_formats(self.format)
        check_range("task.shown", self.shown, 0, 1000)
        Aligner(max_seconds=self.max_seconds, tolerance=self.tolerance, min_confidence=self.min_confidence)

    def run(self, job: Job) -> dict[str, Any]:
        recognition = RecognitionJob(job, "align", lambda folder: claim(folder, _MANIFEST, _PAGE))
        recognizer = recognition.recognizer(vad=self.vad, channels=self.channels)
        every = open_recordings(job.settings, recognizer, "align", with_files=True)
        splits, untranscribed = with_transcripts(every, recognizer.pipeline.cache, _tier(job))
        if untranscribed:
            log.warning("%d recording(s) have no transcript: %s", len(untranscribed), _some(untranscribed))
        result = recognition.run(recognizer, splits, partial(self._report, job, recognizer, splits))
        return result and result | {"untranscribed": len(untranscribed)}

    def _report(
        self, job: Job, recognizer: Recognizer, splits: list[SpeechSplit], transcriptions: Iterable[Transcription]
    ) -> dict[str, Any]:
        aligner = recognizer.aligner(
            max_seconds=self.max_seconds, tolerance=self.tolerance, min_confidence=self.min_confidence
        )
        maker = SegmentRows(splits, job.folder / "audio", recognizer.pipeline.cache)
        page, totals, formats = Page(self.shown), Counter[str](), check_formats(self.format)
        unaligned, subtitles, cues = list[str](), dict[str, Any](), list[Cue]()
        reviewed = ReviewedOutput(recognizer.pipeline.opener.corrector, job.folder / _MANIFEST)

        def aligned(file: BinaryIO) -> Iterator[tuple[str, Sequence[Segment], float]]:
            """Write each recording's rows, and yield it for the other formats."""
            for decoded in transcriptions:
                one = align_recording(maker.recording(decoded.split, decoded.row), decoded, aligner, _tier(job))
                page.add(one, decoded)
                totals.update(one.counts())
                if one.retiming:
                    subtitles[one.name] = {key: getattr(one.retiming, key) for key in ("offset", "drift", "jumps")}
                if not (segments := one.alignment.segments):
                    unaligned.append(one.name)
                    continue
                is_cut = [(each.start, each.end) for each in segments] != [(one.start, one.end)]
                more = {"split": decoded.split.name} if splits[1:] else {}
                for row in (rows := list(maker.rows(decoded.split, decoded.row, segments, is_cut, more))):
                    row.pop(TRANSCRIPT_COLUMN, None)
                    file.write(json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
                cues[:] = one.cues
                yield one.name, reviewed.apply(rows, segments), one.end

        def rendered(format: str, name: str, segments: Sequence[Segment], end: float) -> str:
            return (
                render_cues(format, cues) if cues and format in ("srt", "vtt") else render(format, name, segments, end)
            )

        remove_output(*(job.folder / name for name in formats))  # an earlier run's recording may no longer align
        with output_file(path := job.folder / _MANIFEST) as file:
            write_formats(job.folder, formats, recordings := aligned(file), rendered)
            deque(recordings, 0)
        result = {
            "model": recognizer.name,
            **{key: totals[key] for key in ("recordings", "utterances", "words_in", "words_out")},
            "hours_in": totals["seconds_in"] / 3600,
            "hours_out": totals["seconds_out"] / 3600,
            "unaligned": unaligned,
            "subtitles": subtitles,
            "segments": str(path),
        }
        page.write(job.folder / _PAGE, recognizer.pipeline, result)
        if not totals["utterances"]:
            remove_output(path)
            raise DataError(
                f"Nothing aligned: what {recognizer.name} recognised in {_some(unaligned)} does not match the text. "
                "Check that each transcript is that of its recording, and that the model knows the language. "
                f"{job.folder / _PAGE} shows the two side by side."
            )
        _summarise(result, job.folder / _PAGE)
        offer_manifest(job, path)
        reviewed.finish()
        return result


def _tier(job: Job) -> Any:
    return job.settings.corpus.get("tier")


def _summarise(result: dict[str, Any], page: Path) -> None:
    for name, one in list(result["subtitles"].items())[:_NAMED]:
        timing = f"offset {one['offset']:+.2f} s, drift {one['drift']:+.2%}, {len(one['jumps'])} jump(s)"
        log.info("The subtitles of %s: %s.", name, timing)
    if names := result["unaligned"]:
        cause = "gave no segments, as their transcripts do not match what was recognised"
        log.warning("%d recording(s) %s: %s", len(names), cause, _some(names))
    log.info(
        "Kept %(hours_out).3g of %(hours_in).3g hours and %(words_out)d of %(words_in)d words, in %(utterances)d "
        "segments from %(recordings)d recording(s).\nThe manifest is %(segments)s",
        result,
    )
    log.info("What was left out, and why, is in %s", page)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else "")
