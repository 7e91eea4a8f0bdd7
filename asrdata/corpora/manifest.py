"""A split's utterances as flat columns."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from asrdata.audio import Clip
from asrdata.corpora.corpus import Utterance
from asrdata.errors import DataError
from asrdata.seeding import hash_text
from asrdata.storage import Place, read_bytes
from asrdata.tables import Ragged, Table

STRING_COLUMNS = ("ids", "paths", "texts", "speakers", "intents", "slots", "keys")
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


class Manifest:
    """A view of a table, with no Python object per utterance. Stores keep one, so its columns are a format."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.ids, self.paths, self.texts, self.speakers, self.intents, self.slots, self.keys = map(
            table.ragged, STRING_COLUMNS
        )
        self.labels = table.ragged("labels")
        self.id_hashes = table.array("id_hashes")
        self.offsets = table.array("offsets")  # NaN for a whole file
        self.durations = table.array("durations")  # NaN for stored features
        self.frames = table.array("frames")  # 0 for audio
        self.channels = table.array("channels")  # -1 to mix them
        self.commands = table.array("commands")
        # The first release's stores lack these.
        self.languages, self.members, self.extras = map(self._texts_or_empty, ("languages", "members", "extras"))
        self.span_starts = self._array_or("span_starts", 0)
        self.span_sizes = self._array_or("span_sizes", -1)  # -1 for a whole file
        self.has_text = self._array_or("has_text", True)

    def __reduce__(self) -> tuple[type, tuple[Table]]:
        return type(self), (self.table,)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def fingerprint(self) -> str:
        """Covers ids, lengths and text but no path or file time, so a moved corpus is the same corpus."""
        return self.table.meta["fingerprint"]

    @property
    def slot_names(self) -> list[str]:
        return self.table.meta["slot_names"]

    @property
    def holds_features(self) -> bool:
        return bool(self.frames[0])

    @property
    def column_names(self) -> list[str]:
        """The further columns that any row has."""
        return self.table.meta.get("column_names", [])

    def columns(self, row: int) -> dict[str, Any]:
        return json.loads(self.extras.text(row) or "{}")

    def column(self, name: str) -> Iterator[Any]:
        """Yield each row's value in a further column, or None where it has none."""
        return (json.loads(text).get(name) if text else None for text in self.extras.texts())

    def require_transcripts(self) -> None:
        if fault := self.table.meta.get("untranscribed"):
            raise DataError(fault)

    def place(self, row: int) -> Place:
        size = int(self.span_sizes[row])
        span = None if size < 0 else (int(self.span_starts[row]), size)
        return Place(self.paths.text(row), span, self.members.text(row) if span else "", bool(self.commands[row]))

    def clip(self, row: int) -> Clip:
        place, offset, channel = self.place(row), float(self.offsets[row]), int(self.channels[row])
        return Clip(
            str(place),
            None if math.isnan(offset) else offset,
            float(self.durations[row]),
            None if channel < 0 else channel,
            read_bytes(place),
        )

    def transcript(self, row: int, with_slots: bool) -> str:
        return f"{self.texts.text(row)}\t{self.slots.text(row)}" if with_slots else self.texts.text(row)

    def files(self) -> list[str]:
        """Every file that the audio comes from, once each and in order."""
        if self.commands.any():
            return list(dict.fromkeys(file for row in range(len(self)) for file in self.place(row).files()))
        return list(dict.fromkeys(self.paths.texts()))

    def _array_or(self, name: str, default: int) -> np.ndarray:
        return self.table.array(name) if name in self.table else np.broadcast_to(default, len(self))

    def _texts_or_empty(self, name: str) -> Ragged:
        if name in self.table:
            return self.table.ragged(name)
        return Ragged(np.empty(0, np.uint8), np.broadcast_to(0, len(self) + 1))


def to_columns(utterances: Sequence[Utterance]) -> dict[str, np.ndarray | Ragged]:
    strings = (
        [u.id for u in utterances],
        [str(u.audio or "") for u in utterances],
        [u.text or "" for u in utterances],
        [u.speaker for u in utterances],
        [u.intent for u in utterances],
        [" ".join(u.slots) for u in utterances],
        [u.key for u in utterances],
    )
    return {
        **{name: Ragged.from_strings(rows) for name, rows in zip(STRING_COLUMNS, strings, strict=True)},
        "labels": Ragged.from_lists([u.labels for u in utterances], "i4"),
        "id_hashes": np.array([hash_text(u.id) for u in utterances], np.uint64),
        "offsets": np.array([u.offset for u in utterances], np.float64),
        "durations": np.array([u.duration for u in utterances], np.float64),
        "frames": np.array([u.frames for u in utterances], np.int32),
        "channels": np.array([-1 if u.channel is None else u.channel for u in utterances], np.int16),
        "commands": np.array([u.is_command for u in utterances], bool),
        "languages": Ragged.from_strings([u.language for u in utterances]),
        "members": Ragged.from_strings([u.member for u in utterances]),
        "extras": Ragged.from_strings([_to_json(dict(u.columns)) if u.columns else "" for u in utterances]),
        "span_starts": np.array([u.span[0] if u.span else 0 for u in utterances], np.int64),
        "span_sizes": np.array([u.span[1] if u.span else -1 for u in utterances], np.int64),
        "has_text": np.array([u.text is not None for u in utterances], bool),
    }
