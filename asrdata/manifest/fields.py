"""A row's fields: as a reader yields them (`Utterance`), and as a manifest keeps them (`Fields`).

To add a field, give it one line in each of the two classes. Scanning, subsets, stores, exports and the settings
that name a column all follow `Fields`, and what was stored without the field keeps its fingerprint.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, TypedDict, cast, get_type_hints

import numpy as np

from asrdata.audio import Clip
from asrdata.core.fingerprints import fingerprint
from asrdata.core.seeding import hash_text
from asrdata.core.tables import Ragged, Table
from asrdata.errors import DataError
from asrdata.io import Chunk, Location, read_bytes, redacted_url
from asrdata.io.urls import without_secrets

Columns = dict[str, np.ndarray | Ragged]
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


@dataclass(slots=True, kw_only=True)
class Utterance:
    """One utterance on its way into a manifest. Times are in seconds.

    A reader yields a transcript without audio, or the reverse, with None for the missing one. That is an
    error only where the missing half is needed, and `task=check` lists all such cases at once.

        Utterance(id="a1", audio="clips/a1.wav", text="good morning", columns={"accent": "us"})
    """

    id: str
    audio: str | Path | None
    text: str | None
    speaker: str = ""
    offset: float | None = None  # with an offset, `duration` selects a segment of the file
    duration: float | None = None  # None: read from the file's header
    channel: int | None = None  # None: all channels mixed
    language: str = ""
    columns: Mapping[str, Any] = field(default_factory=dict)  # every extra column, as JSON values
    intent: str = ""
    slots: Sequence[str] = ()  # one label per word
    origin: str = ""  # the file and line, for messages
    id_is_file_name: bool = False  # so it may be prefixed with its folder where the name recurs
    span: tuple[int, int] | None = None  # the first byte and the size, where the audio is only part of `audio`
    member: str = ""  # what that file calls those bytes
    chunk: Chunk | None = None  # set where that file is a shard
    is_command: bool = False  # `audio` is a shell command that prints audio
    frames: int = 0  # above 0, `audio` holds features, which the corpus's `read_features` returns
    key: str = ""  # where in `audio` those features are
    labels: Sequence[int] = ()  # token ids stored with the corpus
    fault: DataError | None = None  # what is wrong with its row: raised unless it is excluded or being checked

    def location(self) -> Location:
        return Location(redacted_url(str(self.audio)), self.span, self.member, self.is_command, self.chunk)

    def clip(self) -> Clip:
        location = self.location()
        return Clip(str(location), self.offset, self.duration, self.channel, read_bytes(location), self.language)


@dataclass(frozen=True)
class RowField:
    """How one column of a manifest is made from utterances, and what it takes part in."""

    source: str  # the attribute of `Utterance`; "" for a column that is worked out while the rows are written
    dtype: str = "text"  # or a NumPy type, which is that of the items if `is_list`
    empty: Any = ""  # stands for None, and for every row of a table that is older than the column
    _: KW_ONLY
    is_list: bool = False
    encode: Callable[[Any], Any] | None = None  # applied to a value that is not None
    decode: Callable[[str], Any] = str  # from a text that is not empty to what users see
    compared_as: str = ""  # what messages call it, if a store or an export is stale once it changes
    names: tuple[str, ...] = ()  # by which settings such as `corpus.split_by` may name it
    is_exported: bool = False  # under the name `source`, if any row has it
    is_transcript: bool = False  # so a segment cannot inherit it from its recording

    def column(self, values: Sequence[Any]) -> np.ndarray | Ragged:
        encode, empty = self.encode, self.empty
        if not all(values) and None in values:  # the first test is the quicker
            values = [empty if value is None else encode(value) if encode else value for value in values]
        elif encode:
            values = list(map(encode, values))
        if self.dtype == "text":
            return Ragged.from_strings(values)
        return Ragged.from_lists(values, self.dtype) if self.is_list else np.array(values, self.dtype)

    def empty_column(self, rows: int) -> np.ndarray | Ragged:
        """Return a column of `empty` that takes no memory."""
        one = self.column([None])
        if isinstance(one, Ragged):
            return Ragged(one.values, np.broadcast_to(0, rows + 1))
        return np.broadcast_to(one, rows)


def _field(*args: Any, **options: Any) -> Any:
    """As with `dataclasses.field`, the annotation gives the type that instances have."""
    return RowField(*args, **options)


def _to_path(audio: str | Path) -> str:
    return redacted_url(path) if "@" in (path := str(audio)) or "?" in path else path


def _to_json(columns: Mapping[str, Any]) -> str:
    text = _encode_json(dict(columns)) if columns else ""
    return _encode_json(without_secrets(dict(columns))) if "://" in text else text


class ManifestMeta(TypedDict, total=False):
    """What a manifest records about its split as a whole. `Fields.meta` has every key."""

    fingerprint: str  # of ids, lengths and text but no path or file time, so a moved corpus is the same corpus
    excluded: int  # rows that `corpus.exclude` left out
    excluded_ids: list[str]
    slot_names: list[str]
    column_names: list[str]  # the extra columns that any row has
    untranscribed: str  # the error to raise where every row needs a transcript
    warnings: list[str]
    risks: list[tuple[str, str]]  # names from `allow.RISKS`, each with its cause and remedy
    training_risks: list[tuple[str, str]]  # those that matter only if the split is trained on
    is_provisional: bool  # some audio that was needed to find the risks could not be read
    shards: list[Any]  # the fields of each `Shard`
    is_chunked: bool  # where the shards are now, some rows can be had only by fetching their whole chunks
    lacks_durations: bool  # the list does, so they were read from the audio's headers
    has_urls: bool
    seals: list[str]  # what stands for the logins and queries of audio URLs
    speakers: int  # counted only in a subset
    left_out: int  # rows of a held-out division that are neither trained on nor scored
    contents: str  # of a store that is used without its audio


class Fields:
    """A table's columns as attributes, with no Python object per row. Stores keep them, so they are a format."""

    ids: Ragged = _field("id", names=("id",))
    id_hashes: np.ndarray = _field("id", "u8", 0, encode=hash_text)
    paths: Ragged = _field("audio", encode=_to_path)
    texts: Ragged = _field("text", compared_as="transcript", names=("text",), is_transcript=True)
    speakers: Ragged = _field(
        "speaker", compared_as="speaker", names=("speaker", "speaker_id", "spk_id", "client_id"), is_exported=True
    )
    languages: Ragged = _field(
        "language", compared_as="language", names=("language", "lang", "locale"), is_exported=True
    )
    extras: Ragged = _field("columns", encode=_to_json, decode=json.loads, compared_as="row of extra columns")
    intents: Ragged = _field("intent", compared_as="intent", names=("intent",), is_exported=True)
    slots: Ragged = _field("slots", encode=" ".join, compared_as="list of slots", is_exported=True)
    keys: Ragged = _field("key", compared_as="position in its archive")
    labels: Ragged = _field("labels", "i4", (), is_list=True)
    has_text: np.ndarray = _field("text", "?", False, encode=lambda _: True, compared_as="transcript")
    offsets: np.ndarray = _field("offset", "f8", np.nan, compared_as="offset")
    durations: np.ndarray = _field("duration", "f8", np.nan, names=("duration",))  # NaN for stored features
    channels: np.ndarray = _field("channel", "i2", -1, compared_as="channel")
    frames: np.ndarray = _field("frames", "i4", 0, compared_as="length")
    commands: np.ndarray = _field("is_command", "?", False)
    members: Ragged = _field("member")
    span_starts: np.ndarray = _field("span", "i8", 0, encode=itemgetter(0), compared_as="position in its file")
    span_sizes: np.ndarray = _field("span", "i8", -1, encode=itemgetter(1), compared_as="size")
    chunk_starts: np.ndarray = _field("chunk", "i8", 0, encode=itemgetter(1))
    chunk_sizes: np.ndarray = _field("chunk", "i8", 0, encode=itemgetter(2))
    chunk_unpacked: np.ndarray = _field("chunk", "i8", 0, encode=itemgetter(3))
    shards: np.ndarray = _field("", "i4", -1)  # indexes into `meta["shards"]`
    chunks: np.ndarray = _field("", "i4", -1)  # numbered from 0 along the rows
    assumed_languages: np.ndarray = _field("", "?", False)  # the language was filled in, so it chooses no audio track
    reviewed: np.ndarray = _field("", "i1", 0)  # 1 if `corpus.corrections` confirms the text, 2 if it changed it
    is_first_of_file: np.ndarray = _field("", "?", True)
    parents: np.ndarray = _field("", "i4", -1)  # in a subset, which manifest the row is from
    parent_rows: np.ndarray = _field("", "i8", -1)  # and which row of that it is

    def __init__(self, table: Table) -> None:
        self.table = table
        defaults = {key: kind() for key, kind in get_type_hints(ManifestMeta).items()}
        self.meta = cast(ManifestMeta, defaults | table.meta)
        stored = table.columns()
        stored.setdefault("has_text", np.broadcast_to(True, len(table)))  # the first release required transcripts
        for name, row_field in FIELDS.items():
            column = stored.get(name)
            setattr(self, name, row_field.empty_column(len(table)) if column is None else column)

    def __len__(self) -> int:
        return len(self.table)

    def has(self, name: str) -> bool:
        """Whether any row has a value in the field."""
        if isinstance(column := getattr(self, name), Ragged):
            return len(column.values) > 0
        return not np.array_equal(column, np.broadcast_to(FIELDS[name].empty, len(self)), equal_nan=True)

    def value(self, name: str, row: int) -> Any:
        """Return the row's value in the field as a JSON value, or None if it has none."""
        column, one = getattr(self, name), FIELDS[name]
        if one.dtype == "text":
            return one.decode(text) if (text := column.text(row)) else None
        value = column[row].tolist()
        return None if value in (one.empty, []) or value != value else value

    def compared_fields(self) -> list[str]:
        """Name the fields that go into the keys of stores and exports. A newer one counts once some row has it."""
        newer = (name for name, one in FIELDS.items() if one.compared_as and name not in _ALWAYS_COMPARED)
        return [*_ALWAYS_COMPARED, *(name for name in newer if self.has(name))]

    def arrays(self, names: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield the fields' arrays, for a fingerprint."""
        return _arrays(getattr(self, name) for name in names)


FIELDS = {name: one for name, one in vars(Fields).items() if isinstance(one, RowField)}
# Stored keys hash these in this order, so the list never changes.
_ALWAYS_COMPARED = (
    *("texts", "speakers", "languages", "extras", "intents", "slots", "keys"),
    *("has_text", "offsets", "channels", "frames", "span_starts", "span_sizes"),
)


def columns_digest(columns: Columns) -> str:
    return fingerprint(*_arrays(columns.values()))


def _arrays(columns: Iterable[np.ndarray | Ragged]) -> Iterator[np.ndarray]:
    for column in columns:
        yield from (column.values, column.offsets) if isinstance(column, Ragged) else (column,)
