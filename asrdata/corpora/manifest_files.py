"""Users' own lists of audio: NeMo-style JSON Lines, CSV and TSV."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrdata.audio import AUDIO_SUFFIXES
from asrdata.corpora.corpus import Utterance, bad_row, find_entry
from asrdata.errors import DataError, ItemError
from asrdata.formats.delimited import column_key, read_delimited
from asrdata.formats.lines import read_json_lines, read_lines

# The names that NeMo, Common Voice, SpeechBrain and spreadsheets use, the preferred first.
_NAMES = {
    "audio": (
        *("audio_filepath", "path", "wav", "audio", "audio_path", "audio_file", "wav_filename", "wav_path"),
        *("file", "filename", "file_name", "filepath", "file_path"),
    ),
    "text": ("text", "sentence", "wrd", "words", "transcript", "transcription"),
    "id": ("id", "utt_id", "utterance_id"),
    "speaker": ("speaker", "speaker_id", "spk_id", "client_id"),
    "duration": ("duration", "duration_s", "duration_seconds"),
    "offset": ("offset",),
    "start": ("start",),
    "stop": ("stop", "end"),
}
_SWALLOWED_ROW = re.compile(rf"({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)
_SAMPLE_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)
_DATA_ROOT = re.compile(r"^(\$data_root|\{data_root\})[/\\]")  # SpeechBrain's placeholder


@dataclass(frozen=True, kw_only=True)
class ManifestFiles:
    """Each split is a file, found from `root` or the working directory.

    Relative audio paths start from `audio_dir`. By default that is the file's own folder, or the `clips`
    folder beside a Common Voice list. A `*_column` left at None is found by its usual names.
    """

    root: str | Path | None = None
    audio_dir: str | Path | None = None
    audio_column: str | None = None
    text_column: str | None = None
    id_column: str | None = None
    speaker_column: str | None = None
    duration_column: str | None = None
    offset_column: str | None = None
    use_durations: bool = True

    def sources(self, split: str) -> list[Path]:
        return [find_entry(self.root, split)]

    def read(self, split: str) -> Iterator[Utterance]:
        path = find_entry(self.root, split)
        chosen = {field: name for field in _NAMES if (name := getattr(self, f"{field}_column", None))}
        names = _NAMES | {field: (column_key(name),) for field, name in chosen.items()}
        kinds = {suffix.lower() for suffix in path.suffixes}
        records: Iterator[tuple[int, Mapping[str, Any] | DataError]]
        if kinds & {".json", ".jsonl"} or next(read_lines(path), (0, "{"))[1].startswith("{"):
            records = read_json_lines(path)
        else:
            required = {f"corpus.{field}_column": names[field] for field in ("audio", "text", *chosen)}
            records = read_delimited(path, required)
        layouts: dict[tuple[str, ...], tuple[dict[str, str], str]] = {}
        for number, record in records:
            origin = f"{path}:{number}"
            if isinstance(record, DataError):
                yield bad_row(record, origin)
                continue
            if (keys := tuple(record)) not in layouts:
                layouts[keys] = _columns(keys, names), self._audio_dir(path, keys)
            columns, folder = layouts[keys]
            row = {field: record[key] for field, key in columns.items() if record[key] is not None}
            fault = _fault(row, columns, names, origin)
            yield bad_row(fault, origin) if fault else self._utterance(row, folder, origin)

    def _audio_dir(self, path: Path, keys: tuple[str, ...]) -> str:
        if self.audio_dir is not None:
            return str(Path(self.audio_dir).expanduser().absolute())
        is_common_voice = {"path", "sentence"} <= set(map(column_key, keys)) and (path.parent / "clips").is_dir()
        return str(path.parent / "clips" if is_common_voice else path.parent)

    def _utterance(self, row: dict[str, Any], folder: str, origin: str) -> Utterance:
        # os.path, because pathlib would take most of the time on a manifest of millions of rows.
        written = _DATA_ROOT.sub("", row["audio"].strip()).replace("\\", "/")
        if folder.endswith("clips"):
            written = written.removeprefix("clips/")
        offset = duration = fault = None
        try:
            offset, duration = _times(row, origin)
        except DataError as error:
            fault = ItemError(str(error), "wrong_duration")
        stem = os.path.splitext(written.rpartition("/")[2])[0]  # noqa: PTH122
        name = str(row.get("id", "")).strip()
        return Utterance(
            id=name or (f"{stem}@{offset:.10g}" if offset else stem),
            id_is_file_name=not name,
            audio=os.path.join(folder, os.path.expanduser(written)),  # noqa: PTH111, PTH118
            text=row["text"],
            speaker=str(row.get("speaker", "")).strip(),
            offset=offset,
            duration=duration if self.use_durations or offset is not None else None,
            origin=origin,
            fault=fault,
        )


def _columns(keys: tuple[str, ...], names: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    present = {column_key(key): key for key in keys}
    found = {field: [present[name] for name in known if name in present] for field, known in names.items()}
    return {field: matches[0] for field, matches in found.items() if matches}


def _fault(
    row: Mapping[str, Any], columns: Mapping[str, str], names: Mapping[str, tuple[str, ...]], origin: str
) -> DataError | None:
    """Return why a row has no audio and text to give."""
    for field, kind in (("audio", "missing_audio"), ("text", "missing_transcript")):
        if not isinstance(row.get(field), str) or (field == "audio" and not row[field].strip()):
            name, remedy = columns.get(field, names[field][0]), f"If it has another name, set corpus.{field}_column."
            return ItemError(f"{origin}: {name!r} is missing or is not text. {remedy}", kind)
    if not row["text"].strip() and "." not in row["audio"]:
        return DataError(f"{origin}: {row['audio'][:40]!r} is no audio file and has no text. Is it a total row?")
    if "\n" in row["text"] and _SWALLOWED_ROW.search(row["text"]):
        return DataError(f'{origin}: the text seems to swallow the rows below it. Look for a stray ".')
    return None


def _times(row: Mapping[str, Any], origin: str) -> tuple[float | None, float | None]:
    offset, duration = _seconds(row, "offset", origin), _seconds(row, "duration", origin)
    if duration == 0:
        raise DataError(f"{origin}: the duration is 0. Correct it, or leave it empty.")
    return _segment(row, duration, origin) if offset is None else (offset, duration)


def _segment(row: Mapping[str, Any], duration: float | None, origin: str) -> tuple[float | None, float | None]:
    """Return the offset and duration for `start` and `stop`, which SpeechBrain gives in samples or seconds."""
    start, stop = _seconds(row, "start", origin), _seconds(row, "stop", origin)
    if start is None or stop is None:
        return None, duration
    if duration is not None:
        for rate in (1, *_SAMPLE_RATES):
            if math.isclose((stop - start) / rate, duration, rel_tol=0.01, abs_tol=0.006):
                return start / rate, (stop - start) / rate
    raise DataError(
        f"{origin}: without a duration that agrees, start and stop could be seconds or samples. Give an offset "
        "and a duration, in seconds."
    )


def _seconds(row: Mapping[str, Any], field: str, origin: str) -> float | None:
    if not (written := str(row.get(field, "")).strip()):
        return None
    try:
        # No utterance lasts thousands of seconds, so a lone comma is a decimal comma.
        seconds = float(written.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise DataError(f"{origin}: the {field} {written[:40]!r} is not a number of seconds.")
    if field == "offset" and re.fullmatch(r"[1-9]\d{0,2},\d{3}", written):
        raise DataError(f"{origin}: the offset {written!r} is ambiguous. Write it with a decimal point.")
    return seconds
