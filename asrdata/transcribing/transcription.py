"""The result of transcribing one row of a corpus."""

from dataclasses import dataclass

from asrdata.formats.segments import Segment, TimedWord, join_words
from asrdata.pipelines.speech.rows import SpeechSplit

Regions = list[tuple[float, float]]


@dataclass(frozen=True, kw_only=True)
class Transcription:
    """What was recognised in one row of a corpus. All times are in seconds from the start of the audio file."""

    split: SpeechSplit
    row: int
    segments: list[Segment]  # in order of time; none where there are no words
    speech: dict[int | None, Regions]  # under None, or under each channel where they were transcribed apart
    is_cut: bool = False  # if not, its one segment spans the row
    loss_gap: float | None = None  # where it was decoded whole, with its transcript

    @property
    def id(self) -> str:
        return self.split.id(self.row)

    @property
    def start(self) -> float:
        return self.split.manifest.start_seconds(self.row)

    @property
    def end(self) -> float:
        return round(self.start + float(self.split.manifest.durations[self.row]), 6)

    @property
    def text(self) -> str:
        return join_words(segment.text for segment in self.segments)

    @property
    def words(self) -> list[TimedWord]:
        return [word for segment in self.segments for word in segment.words]
