"""Cells that hold objects. An inner field is named with dots, as in `meta.start`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from operator import contains
from typing import Any

from asrdata.corpora.lists.columns import NAMES, TIME_FIELDS, ColumnOptions, Layout
from asrdata.formats.delimited import column_key
from asrdata.formats.json_records import are_flat
from asrdata.manifest.words import WORDS, literal

_MAX_DEPTH = 4
_SELECTING = {name for field in (*TIME_FIELDS, "channel") for name in NAMES[field]}
_DESCRIBING = {"file", "path", "file_name", "bytes", "array", "sampling_rate", "sample_rate"}
_SPOKEN = {*NAMES["text"], "word", "token", "symbol", "phone", "phoneme", "char"}


def inner_fields(columns: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the fields of each object, which may be written as text or be alone in a list.

    A list of timed words or sentences describes the audio, and selects none of it.
    """
    for name, cell in columns.items():
        if isinstance(cell, str) and cell[:1] in ("{", "["):
            cell = literal(cell)
        if isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], dict) and _SPOKEN.isdisjoint(cell[0]):
            cell = cell[0]
        if isinstance(cell, dict) and prefix.count(".") < _MAX_DEPTH:
            fields = {str(key): value for key, value in cell.items()}
            yield from ((f"{prefix}{name}.{key}", value) for key, value in fields.items())
            yield from inner_fields(fields, f"{prefix}{name}.")


def audio_fields(name: str, audio: Mapping[str, Any]) -> dict[str, Any]:
    """Return an audio object's times and channel as columns, and its other fields under dotted names."""
    fields = {key: value for key, value in audio.items() if key not in _DESCRIBING}
    return {key if column_key(key) in _SELECTING else f"{name}.{key}": value for key, value in fields.items()}


def audio_path(audio: Mapping[str, Any]) -> Any:
    return next((audio[key] for key in ("file", "path", "file_name") if key in audio), None)


def are_plain(records: Sequence[Any]) -> bool:
    """A quick test for most records that `unnested` leaves as they are."""
    return are_flat(records) and not any(map(contains, records, repeat("length")))


def unnested(record: Mapping[str, Any], layout: Layout, options: ColumnOptions) -> list[Mapping[str, Any]]:
    """Spell out an audio cell that is an object, SpeechBrain's `length`, and a recording's list of `segments`."""
    key = layout.fields.get("audio", "")
    if isinstance(audio := record.get(key), dict):
        inner = audio_fields(key, audio)
        if "file" in audio and ("start" in audio or "stop" in audio) and "end" not in audio:
            start, stop = inner.pop("start", 0), inner.pop("stop", None)  # SpeechBrain's: equal ends mean all the rest
            inner |= {"start_samples": start, "stop_samples": None if stop == start else stop}
        record = {**record, key: audio_path(audio), **inner}
    elif isinstance(audio, list) and len(audio) == 1 and isinstance(audio[0], str):  # AudioFolder's `file_names`
        record = {**record, key: audio[0]}
    if key == "wav" and isinstance(record.get("length"), float) and "duration" not in layout.fields:
        record = {"duration" if name == "length" else name: value for name, value in record.items()}
    segments, text = record.get("segments"), layout.fields.get("text")
    if not segments or not isinstance(segments, list) or (text and not isinstance(record[text], list)):
        return [record]
    if not all(isinstance(segment, dict) and "offset" in options.layout(segment).fields for segment in segments):
        return [record]
    own = {"segments", WORDS, *(layout.fields.get(field) for field in ("id", "duration"))}
    return [{name: value for name, value in record.items() if name not in own} | segment for segment in segments]
