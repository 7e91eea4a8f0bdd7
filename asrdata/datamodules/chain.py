"""Kaldi's chain examples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.batching import Sizes
from asrdata.batching.grouped import ALONE
from asrdata.corpora.chain_egs import ChainEgs, Shape
from asrdata.datamodules.base import DataModule
from asrdata.errors import ConfigError
from asrdata.loading.chain import ChainPart, ChainSource
from asrdata.loading.source import Rows

_FRAME_SECONDS = 0.01


class ChainDataModule(DataModule[ChainPart]):
    """Gives `ChainBatch`es. A merged example is a batch; unmerged ones of one shape follow the rule."""

    item_name = "examples"

    def __init__(self, *, splice: bool = True, shift: bool = True, **common: Any) -> None:
        super().__init__(**common)
        if not isinstance(self.corpus, ChainEgs):
            raise ConfigError("data=chain reads only corpus=chain_egs.")
        if any(weight % 1 for weight in self.splits.weights or ()):
            raise ConfigError("data=chain takes only whole numbers as corpus.weights.")
        self.splice, self.shift = splice, shift

    @property
    def feature_dim(self) -> int:
        return self._one_value("feature_dim") * (3 if self.splice else 1) + self._one_value("ivector_dim")

    @property
    def label_dim(self) -> int:
        return self._one_value("label_dim")

    @property
    def found_den_fst(self) -> Path | None:
        return self.corpus.find_denominator(self._any_entry())

    def sizes(self, rows: Rows[ChainPart], training: bool) -> Sizes:
        numbers: dict[Shape, int] = {}
        columns = []
        for part in rows.parts:
            groups = [numbers.setdefault(s, len(numbers)) if s.sequences == 1 else ALONE for s in part.shapes]
            described = [(s.frames * s.subsampling, s.sequences, g) for s, g in zip(part.shapes, groups, strict=True)]
            columns.append(np.array(described)[part.table.array("shapes")])
        frames, sequences, groups = np.concatenate(columns).T
        return Sizes(lengths=frames * sequences * _FRAME_SECONDS, extents=frames, groups=groups)

    def source(self, rows: Rows[ChainPart], training: bool) -> ChainSource:
        return ChainSource(rows=rows, training=training, seed=self.seed, splice=self.splice, shift=self.shift)

    def facts(self, roles: Sequence[str]) -> dict[str, str]:
        shapes = [shape for part in self.parts(roles) for shape in part.shapes]
        described = {
            f"{s.sequences} x {s.frames} frames, subsampling {s.subsampling}, "
            f"context {s.left_context}+{s.right_context}"
            for s in shapes
        }
        return {"shapes": "; ".join(sorted(described)[:8]) + ("; ..." if len(described) > 8 else "")}

    def _open(self, entry: str) -> ChainPart:
        name = self.splits.name(entry)
        table = self.corpus.index(entry, name, self.splits.excluded_ids, self.cache)
        return ChainPart(name=name, fingerprint=table.meta["fingerprint"], excluded=table.meta["excluded"], table=table)

    def _one_value(self, field: str) -> int:
        self.any_part()
        values = {getattr(shape, field) for part in self._parts.values() for shape in part.shapes}
        if len(values) > 1:
            raise ConfigError(f"The egs differ in {field} ({sorted(values)}), so no one model fits them all.")
        return values.pop()
