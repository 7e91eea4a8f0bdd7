"""An opened split of speech, which may be some rows of parent splits."""

from collections.abc import Sequence
from dataclasses import dataclass

from asrdata.loading.rows import Split
from asrdata.manifest.holdout import hold_out
from asrdata.manifest.listing import Listing
from asrdata.manifest.manifest import Manifest
from asrdata.pipelines.pipeline import Pipeline
from asrdata.stores.store import Store


@dataclass(kw_only=True)
class SpeechSplit(Split):
    listing: Listing
    manifest: Manifest
    uncorrected: Manifest | None = None  # the same rows with the corpus's own texts, by which their store is known
    copied_store: Store | None = None  # used without its audio, which is not here
    parents: tuple["SpeechSplit", ...] = ()  # the splits that its rows were taken from, where it is a subset
    has_languages: bool = False  # whether `Languages.filled` is done with it

    def __len__(self) -> int:
        return len(self.manifest)

    def id(self, row: int) -> str:
        return self.manifest.ids.text(row)


def held_out_splits(pipeline: Pipeline, parents: Sequence[SpeechSplit]) -> tuple[dict[str, SpeechSplit], str]:
    """Return the training splits, then `dev` and `test`, under their entries, and words for how they were divided."""
    splits, manifests = pipeline.splits, [parent.manifest for parent in parents]
    subsets, method = hold_out(manifests, splits, pipeline.cache, pipeline.history, pipeline.allow.names)
    opened = {entry: subset_split(splits.name(entry), manifest, parents) for entry, manifest in subsets.items()}
    for entry, parent in zip(splits.entries("train"), parents, strict=True):
        if entry in opened:
            opened[entry].excluded = parent.excluded + subsets[entry].meta["left_out"]
    return opened, method


def subset_split(name: str, manifest: Manifest, parents: Sequence[SpeechSplit]) -> SpeechSplit:
    first = parents[manifest.parents[0]]
    return SpeechSplit(
        name=name,
        fingerprint=manifest.fingerprint,
        listing=first.listing,
        manifest=manifest,
        copied_store=first.copied_store,
        parents=tuple(parents),
    )
