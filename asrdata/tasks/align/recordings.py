"""A corpus's recordings with their transcripts, before and after aligning."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asrdata.aligning import Aligner, Alignment
from asrdata.aligning.retiming import Retiming, retime
from asrdata.core.cache import Cache
from asrdata.errors import DataError
from asrdata.formats.segments import Segment
from asrdata.formats.transcripts import Cue, Transcript, read_transcript
from asrdata.formats.transcripts.reading import Tiers
from asrdata.manifest.corpus import TRANSCRIPT_COLUMN
from asrdata.manifest.correcting import CORRECTED
from asrdata.manifest.manifest import Manifest
from asrdata.pipelines.speech.rows import SpeechSplit, subset_split
from asrdata.transcribing.transcription import Transcription


@dataclass(frozen=True, kw_only=True)
class AlignedRecording:
    name: str
    start: float
    end: float
    alignment: Alignment
    retiming: Retiming | None = None  # of a transcript that has times
    cues: Sequence[Cue] = ()  # the user's own, at the right times

    def counts(self) -> dict[str, float]:
        return {
            "recordings": 1,
            "utterances": len(self.alignment.segments),
            "words_in": self.alignment.words,
            "words_out": self.alignment.kept_words,
            "seconds_in": self.end - self.start,
            "seconds_out": sum(one.end - one.start for one in self.alignment.segments),
        }


def with_transcripts(splits: Sequence[SpeechSplit], cache: Cache, tier: Tiers) -> tuple[list[SpeechSplit], list[str]]:
    """Return the rows that have text, and the ids of the others. A file that cannot be read raises before decoding."""
    kept, others = [], []
    for split in splits:
        has_text = [bool(_transcript(split.manifest, row, tier).text.strip()) for row in range(len(split))]
        others += [split.id(row) for row, has in enumerate(has_text) if not has]
        if all(has_text):
            kept.append(split)
        elif rows := [row for row, has in enumerate(has_text) if has]:
            kept.append(subset_split(split.name, split.manifest.select(rows, cache), [split]))
    if not kept:
        raise DataError(
            f"No recording has a transcript to align, such as {others[0]}. Put a text file or subtitles with its stem "
            "beside each, or give the text in a manifest. task=transcribe needs none."
        )
    return kept, others


def align_recording(name: str, decoded: Transcription, aligner: Aligner, tier: Tiers) -> AlignedRecording:
    transcript = _transcript(decoded.split.manifest, decoded.row, tier)
    cues = [Segment(text=cue.speech, start=cue.start, end=cue.end, speaker=cue.speaker) for cue in transcript.cues]
    passages = cues or transcript.segments
    alignment = aligner.align(decoded.segments, passages or transcript.text, decoded.start, decoded.end)
    aligned = AlignedRecording(name=name, start=decoded.start, end=decoded.end, alignment=alignment)
    if not (passages and alignment.segments and alignment.spans):
        return aligned
    retiming = retime([(one.start, one.end) for one in passages], alignment.spans, decoded.start, decoded.end)
    moved = zip(transcript.cues, retiming.spans, strict=False)
    return replace(aligned, retiming=retiming, cues=[replace(cue, start=at[0], end=at[1]) for cue, at in moved if at])


def _transcript(manifest: Manifest, row: int, tier: Tiers) -> Transcript:
    if manifest.reviewed[row] != CORRECTED and (path := manifest.columns(row).get(TRANSCRIPT_COLUMN)):
        return read_transcript(path, recording=Path(manifest.paths.text(row)).stem, tier=tier, is_loose=True)
    return Transcript(format="txt", untimed=manifest.texts.text(row))
