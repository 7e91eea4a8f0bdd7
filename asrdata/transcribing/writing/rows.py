"""The rows of a manifest that point at segments of a corpus's audio."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import regex

from asrdata.audio import MEDIA_SUFFIXES
from asrdata.core.cache import Cache
from asrdata.core.fingerprints import fingerprint
from asrdata.core.outputs import output_file
from asrdata.corpora.lists.columns import NAMES
from asrdata.formats.delimited import column_key
from asrdata.formats.segments import Segment, TimedWord
from asrdata.io import Location, bare, read_bytes
from asrdata.manifest.freshness import file_stamps
from asrdata.manifest.manifest import segment_ids
from asrdata.pipelines.speech.rows import SpeechSplit

_RESERVED_COLUMNS = frozenset(name for names in NAMES.values() for name in names) | {"reference", "words"}
# Labels that tell speakers apart only within one recording.
_ANONYMOUS = regex.compile(
    r"(?:speaker|spk|s|channel|voice|person|participant|sprecher|locuteur|hablante|说话人|发言人|話者|interviewe[er]"
    r"|respondent|moderator|host|guest|agent|operator|customer|caller|(?:wo)?man|unknown)(?:[ _#-]*\d{1,2}| [a-z])?"
    r"|\d{1,2}|[a-z]",
    regex.IGNORECASE,
)


class SegmentRows:
    """Makes the rows for segments of `splits`, with ids that none of their rows has.

    Audio that no manifest can name, or only with a secret, is copied into `audio_dir`.
    """

    def __init__(self, splits: Sequence[SpeechSplit], audio_dir: Path, cache: Cache) -> None:
        self._uses = Counter(name for split in splits for name in split.manifest.ids.texts())
        self._taken = {self.recording(split, row) for split in splits for row in range(len(split))}
        self._audio_dir, self._cache = audio_dir, cache

    def recording(self, split: SpeechSplit, row: int) -> str:
        """Return the row's id, after its split's name where several splits have it."""
        return name if self._uses[name := split.id(row)] == 1 else f"{split.name}/{name}"

    def rows(
        self, split: SpeechSplit, row: int, segments: Sequence[Segment], is_cut: bool, more: Mapping[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """Yield each segment's row, with the fields `more`. Unless `is_cut`, the one segment keeps the row's id."""
        manifest, recording = split.manifest, self.recording(split, row)
        audio = self._audio(manifest.location(row))
        extra = {key: value for key, value in manifest.columns(row).items() if column_key(key) not in _RESERVED_COLUMNS}
        ids = segment_ids(recording, len(segments), self._taken) if is_cut else [recording]
        # Another recording can come to the same ids only by those that had to have a dash added.
        self._taken.difference_update(name for name in ids if is_cut and "--" not in name)
        for name, segment in zip(ids, segments, strict=True):
            channel = manifest.channels.item(row) if segment.channel is None else segment.channel
            speaker = f"{recording} {segment.speaker}" if _ANONYMOUS.fullmatch(segment.speaker) else segment.speaker
            optional = {
                "channel": "" if channel == -1 else channel,
                "speaker": speaker or manifest.speakers.text(row),
                "language": manifest.languages.text(row) or segment.language,
            }
            fields = {
                "id": name,
                "recording": recording,
                "audio_filepath": audio,
                "offset": segment.start,
                "duration": round(segment.end - segment.start, 6) if is_cut else manifest.durations.item(row),
                "text": segment.text,
                "confidence": round(segment.confidence, 4),
                **more,
                **{key: value for key, value in optional.items() if value != ""},
                "words": [{"word": word, "start": start, "end": end} for word, start, end, _ in segment.words],
            }
            yield fields | {key: value for key, value in extra.items() if key not in fields}

    def _audio(self, place: Location) -> str:
        is_chunked = place.chunk and place.chunk.shard.is_chunked_at(place.path)
        if not (place.is_command or is_chunked or bare(place.path) != place.path):
            return f"{place.path}:{place.span[0]}:{place.span[1]}" if place.span else place.path
        suffix = Path(place.member or bare(place.path)).suffix.lower()
        stamps = None if place.chunk else file_stamps(place.files(), self._cache)  # a chunk has its shard's
        name = fingerprint([place.path, place.span, place.chunk], stamps)
        path = self._audio_dir.absolute() / (name + (suffix if suffix in MEDIA_SUFFIXES else ".wav"))
        if not path.exists():
            with output_file(path) as file:
                file.write(read_bytes(place) or b"")
        return str(path)


def segment_of(row: Mapping[str, Any], recording: str) -> Segment:
    """Return the segment of a row that `SegmentRows` made, and a person may have corrected."""
    start, confidence = float(row.get("offset") or 0), float(row.get("confidence", 1))
    return Segment(
        text=str(row.get("text") or ""),
        start=start,
        end=start + float(row["duration"]),
        words=[
            TimedWord(str(w["word"]), float(w["start"]), float(w["end"]), confidence) for w in row.get("words") or ()
        ],
        confidence=confidence,
        speaker=str(row.get("speaker") or "").removeprefix(f"{recording} "),
        channel=None if row.get("channel") is None else int(row["channel"]),
    )
