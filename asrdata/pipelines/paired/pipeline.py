"""From MATLAB files of image pairs to batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.batching import Random, Sizes
from asrdata.core.cache import Cache
from asrdata.core.fingerprints import fingerprint
from asrdata.corpora.toolkits.paired_mat import FilePair, PairedMat
from asrdata.errors import ConfigError
from asrdata.loading.rows import Rows, Split
from asrdata.pipelines.opener import SplitOpener
from asrdata.pipelines.paired.images import PairTransform
from asrdata.pipelines.pipeline import Pipeline
from asrdata.pipelines.planning import PlanInputs
from asrdata.stores import LmdbStore
from asrdata.stores.build import StoreSpec, finished_store

if TYPE_CHECKING:
    from asrdata.pipelines.paired.batch import PairedSource


@dataclass(kw_only=True)
class PairedSplit(Split):
    files: list[FilePair]
    images: np.ndarray  # each row's file, and its image within that file

    def __len__(self) -> int:
        return len(self.images)

    def id(self, row: int) -> str:
        file, image = self.images[row]
        return f"{self.files[file].number}/{image}"

    def read_files(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield the pairs of ascending rows, with one pair of files in memory at a time."""
        by_file = groupby(rows, key=lambda row: self.images[row, 0])
        for file, run in by_file:
            yield from self.files[file].read([self.images[row, 1] for row in run])


@dataclass
class PairedBuilder:
    opener: SplitOpener[PairedSplit]
    transform: PairTransform
    settings: LmdbStore
    cache: Cache
    seed: int

    def plan_inputs(self, rows: Rows[PairedSplit], role: str) -> PlanInputs:
        ones = np.ones(len(rows), np.int64)
        # Training crops all have one size. Evaluation keeps each image's aspect, so sizes cannot mix.
        shapes = [
            np.array([f.height << 32 | f.width for f in split.files])[split.images[:, 0]] for split in rows.splits
        ]
        groups = None if role == "train" else np.concatenate(shapes)
        return PlanInputs(rows=rows, sizes_of=Sizes(lengths=ones, extents=ones, unit="items", groups=groups).take)

    def source(self, rows: Rows[PairedSplit], role: str) -> "PairedSource":
        from asrdata.pipelines.paired.batch import PairedSource

        stores = [finished_store(self.spec(split), self.settings, self.cache) for split in rows.splits]
        return PairedSource(
            rows=rows, training=role == "train", seed=self.seed, transform=self.transform, stores=stores
        )

    def facts(self, roles: Sequence[str]) -> dict[str, str]:
        files = (f"{len(split.files)} in {split.name}" for split in self.opener.opened(roles))
        return {"pairs of files": ", ".join(files), "crop": f"{self.transform.height} x {self.transform.width} pixels"}

    def spec(self, split: PairedSplit) -> StoreSpec:
        settings = {"features": {"kind": "ImagePairs"}, "dtype": "uint8", "compress": self.settings.compress}
        contents = self.cache.contents_digest([path for file in split.files for path in (file.left, file.right)])
        key = fingerprint(settings, contents, split.fingerprint)
        return StoreSpec(
            split=split.name, key=key, rows=len(split), description={"settings": settings}, produce=split.read_files
        )


class PairedPipeline(Pipeline[PairedSplit]):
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
        self.opener = SplitOpener(self.corpus, self.splits, self._open)
        transform = PairTransform(height=height_pixels, width=width_pixels, jitter=jitter, lighting=lighting)
        self.builder = self.stores = PairedBuilder(self.opener, transform, store or LmdbStore(), self.cache, self.seed)

    def _open(self, entry: str) -> PairedSplit:
        files, excluded = self.corpus.files(entry), self.splits.excluded_from(entry)
        images = np.array(
            [
                (n, image)
                for n, file in enumerate(files)
                for image in range(file.count)
                if f"{file.number}/{image}" not in excluded
            ],
            np.int64,
        )
        content = fingerprint([(file.number, file.height, file.width) for file in files], images)
        left_out = sum(file.count for file in files) - len(images)
        return PairedSplit(
            name=entry, fingerprint=content, excluded=left_out, files=files, images=images.reshape(-1, 2)
        )
