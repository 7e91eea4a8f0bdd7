"""Batches of tokenised sentences."""

from dataclasses import dataclass

from asrdata.batching.plan import Request
from asrdata.corpora.manifest import Manifest
from asrdata.loading.batch import TextBatch, pad_tokens
from asrdata.loading.source import Part, Source
from asrdata.text.tokenized import Tokenized


@dataclass(kw_only=True)
class TextPart(Part):
    tokenized: Tokenized
    manifest: Manifest | None  # None for a text file, whose ids are its name and a line number

    def __len__(self) -> int:
        return len(self.tokenized)

    def id(self, row: int) -> str:
        return self.manifest.ids.text(row) if self.manifest else f"{self.name}:{self.tokenized.numbers[row]}"


@dataclass(kw_only=True)
class TextSource(Source[TextPart]):
    def load(self, request: Request) -> TextBatch:
        rows = [part.tokenized.tokens[row] for part, row in map(self.rows.locate, request.rows)]
        order = sorted(range(len(rows)), key=lambda place: -len(rows[place]))
        tokens, lengths = pad_tokens([rows[place] for place in order])
        return TextBatch(**self._common(request.only(order)), tokens=tokens, token_lengths=lengths)
