"""Stereo image pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from asrdata.augment.images import PairTransform
from asrdata.batching import Random, Sizes
from asrdata.corpora.paired_mat import PairedMat
from asrdata.datamodules.base import DataModule
from asrdata.errors import ConfigError
from asrdata.fingerprints import fingerprint
from asrdata.loading.paired import PairedPart, PairedSource
from asrdata.loading.source import Rows
from asrdata.stores import LmdbStore
from asrdata.stores.build import Blueprint, finished_store


class PairedDataModule(DataModule[PairedPart]):
    """Gives `PairedBatch`es, always from a store: a MATLAB file can only be read whole."""

    item_name = "pairs"

    def __init__(
        self,
        *,
        height_pixels: int = 128,
        width_pixels: int = 308,
        jitter: float = 0.4,
        lighting: float = 0.1,
        store: LmdbStore | None = None,
        batching: Any = None,
        **common: Any,
    ) -> None:
        super().__init__(batching=batching or Random(), **common)
        if not isinstance(self.corpus, PairedMat):
            raise ConfigError("data=paired reads only corpus=paired_mat.")
        self.transform = PairTransform(height=height_pixels, width=width_pixels, jitter=jitter, lighting=lighting)
        self.store = store or LmdbStore()

    def sizes(self, rows: Rows[PairedPart], training: bool) -> Sizes:
        ones = np.ones(len(rows), np.int64)
        # Training crops all have one size. Evaluation keeps each image's aspect, so sizes cannot mix.
        shapes = [np.array([f.height << 32 | f.width for f in part.files])[part.places[:, 0]] for part in rows.parts]
        return Sizes(lengths=ones, extents=ones, unit="items", groups=None if training else np.concatenate(shapes))

    def source(self, rows: Rows[PairedPart], training: bool) -> PairedSource:
        for part in rows.parts:
            part.store = part.store or finished_store(self.blueprint(part), self.store, self.cache)
        return PairedSource(rows=rows, training=training, seed=self.seed, transform=self.transform)

    def facts(self, roles: Sequence[str]) -> dict[str, str]:
        files = (f"{len(part.files)} in {part.name}" for part in self.parts(roles))
        return {"pairs of files": ", ".join(files), "crop": f"{self.transform.height} x {self.transform.width} pixels"}

    def blueprint(self, part: PairedPart) -> Blueprint:
        settings = {"features": {"kind": "ImagePairs"}, "dtype": "uint8", "compress": self.store.compress}
        contents = self.cache.contents_digest([path for file in part.files for path in (file.left, file.right)])
        key = fingerprint(settings, contents, part.fingerprint)
        return Blueprint(
            split=part.name, key=key, rows=len(part), description={"settings": settings}, produce=part.read_files
        )

    def _open(self, entry: str) -> PairedPart:
        files, excluded = self.corpus.files(entry), self.splits.excluded_ids
        places = np.array(
            [
                (n, image)
                for n, file in enumerate(files)
                for image in range(file.count)
                if f"{file.number}/{image}" not in excluded
            ],
            np.int64,
        )
        content = fingerprint([(file.number, file.height, file.width) for file in files], places)
        left_out = sum(file.count for file in files) - len(places)
        return PairedPart(name=entry, fingerprint=content, excluded=left_out, files=files, places=places.reshape(-1, 2))
