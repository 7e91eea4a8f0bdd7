"""Batches of image pairs, from a store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch

from asrdata.augment.images import PairTransform
from asrdata.batching.plan import Request
from asrdata.corpora.paired_mat import FilePair
from asrdata.loading.batch import PairedBatch
from asrdata.loading.source import Part, Source
from asrdata.parallel import progress
from asrdata.stores.store import Store


@dataclass(kw_only=True)
class PairedPart(Part):
    files: list[FilePair]
    places: np.ndarray  # each row's file, and its image within that file
    store: Store | None = None

    def __len__(self) -> int:
        return len(self.places)

    def id(self, row: int) -> str:
        file, image = self.places[row]
        return f"{self.files[file].number}/{image}"

    def read_files(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield the pairs of ascending rows, with one pair of files in memory at a time."""
        by_file = groupby(progress(rows, f"Storing {self.name}"), key=lambda row: self.places[row, 0])
        for file, run in by_file:
            yield from self.files[file].read([self.places[row, 1] for row in run])


@dataclass(kw_only=True)
class PairedSource(Source[PairedPart]):
    transform: PairTransform

    def load(self, request: Request) -> PairedBatch:
        pairs = []
        for place, (part, row) in enumerate(map(self.rows.locate, request.rows)):
            assert part.store is not None
            if self.training:
                pairs.append(self.transform.for_training(part.store.read(row), self._generator(request, place)))
            else:
                pairs.append(self.transform.for_evaluation(part.store.read(row)))
        left, right = torch.stack(pairs, dim=1)
        return PairedBatch(**self._common(request), left=left, right=right)
