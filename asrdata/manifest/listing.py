"""A split's utterances under their final ids."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Protocol, runtime_checkable

from asrdata.io import bare
from asrdata.manifest.blocks import Block, blocks_of
from asrdata.manifest.corpus import Corpus, Utterance

Callback = Callable[[str], object]


@dataclass
class Findings:
    """What is known of a split once all of it has been read."""

    risks: list[tuple[str, str]] = field(default_factory=list)  # names from `allow.RISKS`, with cause and remedy
    warnings: list[str] = field(default_factory=list)  # of files that were passed over, and may have been meant
    is_provisional: bool = False  # some audio that was needed to tell could not be read


@runtime_checkable
class ChecksRows(Protocol):
    """A corpus that can tell when a split may be misread."""

    def checked(self, listing: "Listing", rows: Iterator[Block], findings: Findings) -> Iterator[Block]:
        """Yield the listing's `rows` as they are. After the last, raise or add to `findings`."""


@dataclass(frozen=True, kw_only=True)
class Listing:
    """One split of one corpus, less the excluded ids."""

    corpus: Corpus
    split: str
    id_prefix: str = ""
    excluded_ids: Collection[str] = frozenset()

    def utterances(
        self, on_excluded: Callback = lambda _: None, on_warning: Callback = lambda _: None
    ) -> Iterator[Utterance]:
        """The warnings come after the last utterance, as does the error for rows that lack their times."""
        yield from chain.from_iterable(self.blocks(on_excluded, findings := Findings()))
        for warning in findings.warnings:
            on_warning(warning)

    def blocks(self, on_excluded: Callback, findings: Findings | None) -> Iterator[Block]:
        """Without `findings`, nobody asks whether the rows' audio is the right one."""
        rows = self._named(on_excluded)
        return self.corpus.checked(self, rows, findings) if findings and isinstance(self.corpus, ChecksRows) else rows

    def kept(self) -> Iterator[Utterance]:
        return chain.from_iterable(self.blocks(lambda _: None, None))

    def _named(self, on_excluded: Callback) -> Iterator[Block]:
        first_folder: dict[int, int] = {}
        for block in blocks_of(self.corpus.read(self.split)):
            _distinguish_file_names(block, first_folder)
            if self.id_prefix:
                block.values["id"] = [self.id_prefix + name for name in block["id"]]
            if self.excluded_ids:
                for name in filter(self.excluded_ids.__contains__, block["id"]):
                    on_excluded(name)
                block = block.take([row for row, name in enumerate(block["id"]) if name not in self.excluded_ids])
            if len(block):
                yield block


def _distinguish_file_names(block: Block, first_folder: dict[int, int]) -> None:
    """Where ids are file names and a name recurs in another folder, put that folder before it."""
    ids = block["id"]
    for row, audio in compress(enumerate(map(str, block["audio"])), block["id_is_file_name"]):
        folder = (bare(audio) if ":" in audio else audio).replace("\\", "/").rpartition("/")[0]
        if first_folder.setdefault(hash(ids[row]), own := hash(folder)) != own:
            folders = [step for step in folder.split("/") if step not in ("", ".")]
            names = ("/".join([*folders[-depth:], ids[row]]) for depth in range(1, len(folders) + 1))
            ids[row] = next((name for name in names if first_folder.setdefault(hash(name), own) == own), ids[row])
