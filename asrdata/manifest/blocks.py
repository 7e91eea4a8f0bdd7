"""Some thousands of utterances as one list for each attribute, so that listing a corpus needs no object per row."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, Self

from asrdata.core.parallel import chunks
from asrdata.io import Shard, redacted_url
from asrdata.manifest.fields import FIELDS, Columns, Utterance

READ_ROWS = 4000
_BLANK = dataclasses.asdict(Utterance(id="", audio=None, text=None))


class Block:
    """`values` has some attributes of `Utterance`, always with `id`. In the others, every row has the default.

    >>> [row.text for row in Block({"id": ["a", "b"], "text": ["yes", "no"]}).take([1])]
    ['no']
    """

    def __init__(self, values: dict[str, list[Any]]) -> None:
        self.values = values

    @classmethod
    def of(cls, utterances: Sequence[Utterance]) -> Self:
        values = {name: list(map(attrgetter(name), utterances)) for name in _BLANK}
        is_used = (name == "id" or any(one is not blank for one in values[name]) for name, blank in _BLANK.items())
        return cls({name: some for (name, some), used in zip(values.items(), is_used, strict=True) if used})

    def __len__(self) -> int:
        return len(self.values["id"])

    def __getitem__(self, name: str) -> list[Any]:
        return self.values[name] if name in self.values else [_BLANK[name]] * len(self)

    def __iter__(self) -> Iterator[Utterance]:
        return map(self.row, range(len(self)))

    def row(self, index: int) -> Utterance:
        own: dict[str, Any] = {"audio": None, "text": None} | {name: some[index] for name, some in self.values.items()}
        return Utterance(**own)

    def put(self, index: int, utterance: Utterance) -> None:
        for name, blank in _BLANK.items():
            if (value := getattr(utterance, name)) is not blank or name in self.values:
                if name not in self.values:
                    self.values[name] = self[name]
                self.values[name][index] = value

    def take(self, indexes: Sequence[int]) -> Self:
        return type(self)({name: [some[index] for index in indexes] for name, some in self.values.items()})

    def columns(self, shards: dict[tuple[str, Shard], int]) -> Columns:
        """Return a manifest's columns. `shards` numbers the split's shards by their paths, and gains the new ones."""
        columns = {
            name: field.column(self[field.source]) if field.source in self.values else field.empty_column(len(self))
            for name, field in FIELDS.items()
            if field.source
        }
        numbers: list[int | None] = []
        for (audio, chunk), rows in groupby(zip(self["audio"], self.values.get("chunk", ()), strict=False)):
            number = chunk and shards.setdefault((redacted_url(str(audio)), chunk.shard), len(shards))
            numbers += [number] * len(list(rows))
        field = FIELDS["shards"]
        return columns | {"shards": field.column(numbers) if numbers else field.empty_column(len(self))}


class Utterances(Iterator[Utterance]):
    """What a corpus's `read` returns if it reads in bulk. To all but a `Listing` it is an ordinary iterator."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks = blocks
        self._rows = (row for block in blocks for row in block)

    def __next__(self) -> Utterance:
        return next(self._rows)


def blocks_of(utterances: Iterable[Utterance]) -> Iterable[Block]:
    return utterances.blocks if isinstance(utterances, Utterances) else map(Block.of, chunks(utterances, READ_ROWS))
