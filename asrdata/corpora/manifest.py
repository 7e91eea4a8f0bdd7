"""A split's utterances as flat columns."""

import math
from collections.abc import Sequence

import numpy as np

from asrdata.audio import Clip
from asrdata.corpora.corpus import Utterance
from asrdata.seeding import hash_text
from asrdata.tables import Ragged, Table

STRING_COLUMNS = ("ids", "paths", "texts", "speakers", "intents", "slots", "keys")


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

    def clip(self, row: int) -> Clip:
        offset, channel = float(self.offsets[row]), int(self.channels[row])
        return Clip(
            self.paths.text(row),
            None if math.isnan(offset) else offset,
            float(self.durations[row]),
            None if channel < 0 else channel,
            bool(self.commands[row]),
        )

    def transcript(self, row: int, with_slots: bool) -> str:
        return f"{self.texts.text(row)}\t{self.slots.text(row)}" if with_slots else self.texts.text(row)

    def files(self) -> list[str]:
        """Every file that the audio comes from, once each and in order."""
        if self.commands.any():
            return list(dict.fromkeys(file for row in range(len(self)) for file in self.clip(row).files()))
        return list(dict.fromkeys(self.paths.texts()))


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
    }
