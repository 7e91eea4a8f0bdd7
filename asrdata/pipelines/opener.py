"""Opening each of a corpus's splits once, on first use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

from asrdata.core.cache import Cache
from asrdata.corpora.mix import Mix
from asrdata.errors import ConfigError
from asrdata.loading.rows import Rows, S
from asrdata.manifest.correcting import Corrector
from asrdata.manifest.corrections import CorrectionFile
from asrdata.manifest.listing import Listing
from asrdata.manifest.manifest import Manifest
from asrdata.manifest.splits import Splits


@dataclass
class SplitOpener(Generic[S]):
    """An entry is a split as the config names it. `open` is the data type's way to open one.

    `hold_out` divides the training splits. It returns the parts under their entries, and words for its method.
    A data type whose splits are manifests gives its `cache`, and passes each manifest through `corrected`.
    """

    corpus: Any
    splits: Splits
    open: Callable[[str], S]
    hold_out: Callable[[list[S]], tuple[dict[str, S], str]] | None = None
    cache: Cache | None = None
    parents: dict[str, S] = field(default_factory=dict)  # those that are open

    def __post_init__(self) -> None:
        if self.splits.held_out() and not self.hold_out:
            raise ConfigError("corpus.dev_fraction and corpus.test_fraction are for data=speech. Name the splits.")
        if self.splits.corrections and not self.cache:
            raise ConfigError("corpus.corrections is for data=speech and data=text. Use corpus.exclude.")

    def entries(self, role: str) -> list[str]:
        return self.splits.entries("test" if role == "predict" else role)

    def split(self, entry: str) -> S:
        is_divided = self.splits.held_out() and entry in (*self.entries("train"), *self.splits.held_out())
        return self.held_out[0][entry] if is_divided else self.parent(entry)

    def parent(self, entry: str) -> S:
        """Return one of the corpus's own splits, with any rows that are held out of it."""
        if entry not in self.parents:
            self.parents[entry] = self.open(entry)
        return self.parents[entry]

    def rows(self, role: str) -> Rows[S]:
        if role == "train" and not self.entries(role):
            raise ConfigError("corpus.train is empty. Name the splits to train on: 'corpus.train=[...]'.")
        return Rows([self.split(entry) for entry in self.entries(role)])

    def opened(self, roles: Sequence[str]) -> list[S]:
        """Return each split that has one of the roles, once."""
        return list(map(self.split, dict.fromkeys(entry for role in roles for entry in self.entries(role))))

    def any_entry(self) -> str:
        """Return a split that is open already or else the first that is named, to take sizes from."""
        return next(iter(self.parents or self.splits.all_entries()))

    def listing(self, entry: str) -> Listing:
        listing = self.uncorrected(entry)
        return self.corrector.listing(listing) if self.corrector else listing

    def corrected(self, listing: Listing, manifest: Manifest) -> Manifest:
        return self.corrector.manifest(listing, manifest) if self.corrector else manifest

    @cached_property
    def corrector(self) -> Corrector | None:
        if not (self.splits.corrections and self.cache):
            return None
        return Corrector(CorrectionFile(Path(self.splits.corrections).expanduser()), self._all_uncorrected, self.cache)

    def _all_uncorrected(self) -> list[Listing]:
        return list(map(self.uncorrected, self.splits.all_entries()))

    def uncorrected(self, entry: str) -> Listing:
        """Return the listing without looking at any of its rows."""
        excluded = self.splits.excluded_from(entry)
        if isinstance(self.corpus, Mix):
            name, corpus, split = self.corpus.route(entry)
            return Listing(corpus=corpus, split=split, id_prefix=f"{name}/", excluded_ids=excluded)
        return Listing(corpus=self.corpus, split=entry, excluded_ids=excluded)

    @cached_property
    def held_out(self) -> tuple[dict[str, S], str]:
        assert self.hold_out
        return self.hold_out(list(map(self.parent, self.entries("train"))))
