"""Transcribing whole splits: audio in blocks -> regions of speech -> windows -> timed words -> segments."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

import numpy as np

from asrdata.core.engine import Engine
from asrdata.core.runner import PartFiles, run_rows
from asrdata.formats.segments import Segment
from asrdata.manifest.freshness import some_files
from asrdata.manifest.manifest import Span
from asrdata.pipelines.speech.rows import SpeechSplit, subset_split
from asrdata.transcribing.decoding import decode_splits
from asrdata.transcribing.sentences import joined, sentences, trimmed
from asrdata.transcribing.transcriber import Hypothesis
from asrdata.transcribing.transcription import Regions, Transcription
from asrdata.transcribing.vad.job import Activity, VadJob
from asrdata.transcribing.vad.silero import FRAME_SECONDS
from asrdata.transcribing.vad.windows import windows

if TYPE_CHECKING:
    from asrdata.transcribing.recognizer import Recognizer

_Windows = dict[int, list[Span]]  # of each row that is not decoded whole


@dataclass(frozen=True)
class CorpusTranscriber:
    """The work of one call to `Recognizer.transcribe_splits`."""

    recognizer: "Recognizer"
    splits: Sequence[SpeechSplit]
    with_texts: bool

    def run(self, folder: Path, engine: Engine) -> Iterator[Transcription]:
        """Do all decoding now. The first rank gets the results, which are read as it asks for them."""
        recognizer, parts = self.recognizer, PartFiles(folder / "vad")
        rows = [(split.manifest, self._vad_rows(split)) for split in self.splits]
        vad = VadJob(rows, recognizer.pipeline.cache, recognizer.vad, recognizer.channels)
        run_rows(vad, parts, engine, "Finding speech", inputs=some_files(manifest for manifest, _ in rows))
        with ExitStack() as stack:
            regions = stack.enter_context(TemporaryFile("w+"))
            planned = engine.from_first(lambda: self._plan(vad.activities(parts), regions))
            windowed = [self._windowed(split, some) for split, some in zip(self.splits, planned, strict=True)]
            filled = [recognizer.pipeline.languages.filled(one, "predict", detect=False) for one in windowed if one]
            decoded = decode_splits(recognizer, filled, PartFiles(folder / (recognizer.digest or "model")), engine)
            if not engine.is_first:
                return iter(())
            stack.pop_all()
        return self._transcriptions(planned, regions, decoded)

    def _windowed(self, split: SpeechSplit, spans: Mapping[int, Sequence[Span]]) -> SpeechSplit | None:
        """Return the rows to decode, with those in `spans` replaced by their windows, or None if there are none."""
        rows = [row for row in self._rows(split).tolist() if row not in spans or spans[row]]
        if not rows:
            return None
        manifest = split.manifest.segment(spans, self.recognizer.pipeline.cache, rows=rows, keep_texts=self.with_texts)
        return subset_split(split.name, manifest, [split])

    def _rows(self, split: SpeechSplit) -> np.ndarray:
        return np.flatnonzero(split.manifest.has_text) if self.with_texts else np.arange(len(split))

    def _vad_rows(self, split: SpeechSplit) -> np.ndarray:
        """Return the rows in which to look for speech. The others are decoded whole."""
        rows, recognizer = self._rows(split), self.recognizer
        if split.copied_store or split.manifest.holds_features:
            return rows[:0]
        if self.with_texts or (not recognizer.vad and recognizer.channels == "mix"):
            return rows[split.manifest.durations[rows] > recognizer.window_seconds]
        return rows

    def _plan(self, activities: Iterator[dict[int | None, Activity]], regions: IO[str]) -> list[_Windows]:
        """Return the windows, and write a line with the regions of speech for each row that is transcribed."""
        planned = []
        for split in self.splits:
            planned.append(some := _Windows())
            rows = self._rows(split)
            for row, has_vad in zip(rows.tolist(), np.isin(rows, self._vad_rows(split)), strict=True):
                seconds = split.manifest.durations.item(row)
                found: dict[int | None, np.ndarray] = {None: np.array([[0, seconds]])}
                if has_vad:
                    own = next(activities)
                    found = {channel: one.regions * FRAME_SECONDS for channel, one in own.items()}
                    if (spans := self._windows(own, seconds)) != [Span(0, seconds)]:
                        some[row] = spans
                start = split.manifest.start_seconds(row)
                times = [(channel, (start + at.clip(max=seconds)).round(3).tolist()) for channel, at in found.items()]
                regions.write(json.dumps(times) + "\n")
        return planned

    def _windows(self, activity: dict[int | None, Activity], seconds: float) -> list[Span]:
        longest, recognizer = self.recognizer.window_seconds, self.recognizer
        if seconds > longest and not recognizer.max_seconds:  # a model may be faster on shorter windows
            longest = min(longest, getattr(recognizer.model, "window_seconds", longest))
        return windows(activity, seconds, longest, bool(recognizer.pipeline.features.padded_seconds))

    def _transcriptions(
        self,
        planned: Sequence[_Windows],
        regions: IO[str],
        decoded: Iterator[tuple[SpeechSplit, int, Hypothesis]],
    ) -> Iterator[Transcription]:
        longest, speeches = self.recognizer.window_seconds, _speeches(regions)
        for split, spans in zip(self.splits, planned, strict=True):
            for row in self._rows(split).tolist():
                results = list(islice(decoded, len(spans[row]) if row in spans else 1))
                start, seconds = split.manifest.start_seconds(row), split.manifest.durations[row]
                speech = next(speeches)
                by_channel = None not in speech  # each channel was decoded alone
                spoken = [trimmed(_segment(*result, by_channel), speech) for result in results if result[2].text]
                if is_cut := bool(spoken and (by_channel or (row in spans and seconds > longest))):
                    segments = sentences(spoken, longest)
                else:
                    segments = [joined(spoken, start, round(float(start + seconds), 6))] if spoken else []
                gap = None if row in spans else results[0][2].loss_gap
                yield Transcription(split=split, row=row, segments=segments, speech=speech, is_cut=is_cut, loss_gap=gap)


def _speeches(regions: IO[str]) -> Iterator[dict[int | None, Regions]]:
    with regions:
        regions.seek(0)
        for line in regions:
            yield {channel: list(map(tuple, times)) for channel, times in json.loads(line)}


def _segment(split: SpeechSplit, row: int, hypothesis: Hypothesis, by_channel: bool) -> Segment:
    """Return a window's hypothesis, with its times in the audio file."""
    start, manifest = split.manifest.start_seconds(row), split.manifest
    end, channel = round(start + manifest.durations.item(row), 6), manifest.channels.item(row)
    return Segment(
        text=hypothesis.text,
        start=start,
        end=end,
        words=[
            word._replace(start=min(round(start + word.start, 3), end), end=min(round(start + word.end, 3), end))
            for word in hypothesis.words
        ],
        confidence=hypothesis.confidence,
        language=manifest.languages.text(row) or hypothesis.language,
        speaker=f"channel {channel + 1}" if by_channel else "",
        channel=channel if by_channel else None,
    )
