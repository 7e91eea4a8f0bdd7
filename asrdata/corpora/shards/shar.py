"""lhotse's Shar: `cuts.000000.jsonl.gz` beside `recording.000000.tar`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar

from asrdata.corpora.shards.finding import find_shards
from asrdata.corpora.shards.index import Run
from asrdata.corpora.shards.sharded import Sharded
from asrdata.corpora.shards.tars import audio_rows, tar_runs
from asrdata.corpora.toolkits.lhotse import LhotseCuts
from asrdata.errors import DataError, ItemError
from asrdata.formats.lines import read_json_lines, read_lines
from asrdata.io import joined, name_of, parent_of
from asrdata.manifest.blocks import Block
from asrdata.manifest.corpus import Utterance, bad_row
from asrdata.manifest.listing import Findings, Listing


@dataclass(frozen=True, kw_only=True)
class Shar(Sharded):
    """A split is a folder, or its cuts or recording files. Cuts are read as with `corpus=lhotse`.

    Shar(root="s3://bucket/shar").read("train/cuts.{000000..000127}.jsonl.gz")
    """

    index_kind: ClassVar[str] = "members"

    def shards(self, split: str) -> list[str]:
        return [tar for _, tar in self._pairs(split)]

    def sources(self, split: str) -> list[str]:
        return [file for pair in self._pairs(split) for file in pair]

    def runs(self, file: BinaryIO, path: str) -> Iterator[Run]:
        return tar_runs(file, path, audio_rows)

    def read(self, split: str) -> Iterator[Utterance]:
        pairs = self._pairs(split)
        for (cuts, _), shard in zip(pairs, self.indexed([tar for _, tar in pairs]), strict=True):
            members = {row.member.rpartition(".")[0]: (row, chunk) for row, chunk in shard.rows()}
            made = []
            for number, cut in read_json_lines(cuts):
                made.append(utterance := LhotseCuts().utterance(_as_files(cut), f"{cuts}:{number}"))
                if utterance.id in members:
                    shard.attach(utterance, *members.pop(utterance.id))
                    utterance.offset = utterance.offset or None  # a member is its whole cut
                elif not utterance.fault:
                    fault = ItemError(f"{shard.path} has no audio for the cut {utterance.id}.", "missing_audio")
                    made[-1] = bad_row(fault, utterance.origin, utterance.id)
            yield from sorted(made, key=lambda utterance: utterance.span or ())

    def checked(self, listing: Listing, rows: Iterator[Block], findings: Findings) -> Iterator[Block]:
        yield from rows
        pairs = self._pairs(listing.split)
        for (cuts, _), shard in zip(pairs, self.indexed([tar for _, tar in pairs]), strict=True):
            if (unlisted := sum(1 for _ in shard.rows()) - sum(1 for _ in read_lines(cuts))) > 0:
                fault = f"{shard.path} holds {unlisted:,} recordings that {name_of(cuts)} does not list."
                remedy = "Copy that again, and leave rows out with corpus.exclude."
                findings.risks.append(("unread_audio", f"{fault} {remedy}"))
                return

    def _pairs(self, split: str) -> list[tuple[str, str]]:
        """Either file of a pair shows that the other must exist."""
        found = find_shards(self.root, split, (".jsonl.gz", ".jsonl", ".tar"))
        pairs: dict[tuple[str, str], str] = {}
        for file in found:
            field, _, rest = name_of(file).partition(".")
            key = parent_of(file), rest.partition("tar" if field == "recording" else "jsonl")[0]
            if field == "cuts":
                pairs[key] = file
            elif field == "recording":
                pairs.setdefault(key, joined(key[0], f"cuts.{key[1]}jsonl.gz"))
        if not pairs:
            raise DataError(f"{found[0]} is not of lhotse's Shar, whose files are like cuts.000000.jsonl.gz.")
        return [(cuts, joined(folder, f"recording.{number}tar")) for (folder, number), cuts in pairs.items()]


def _as_files(cut: dict[str, Any] | DataError) -> dict[str, Any] | DataError:
    """Make the cut's placeholder look like a file."""
    with suppress(KeyError, TypeError):
        for source in cut["recording"]["sources"]:  # type: ignore[index]
            if source["type"] == "shar":
                source["type"] = "file"
    return cut
