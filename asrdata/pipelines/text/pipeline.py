"""From transcripts and text files to batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.batching import Budget, Sizes
from asrdata.core.cache import Cache
from asrdata.core.fingerprints import fingerprint
from asrdata.corpora.paths import find_entry
from asrdata.errors import DataError
from asrdata.formats.lines import read_keyed_lines, read_lines
from asrdata.loading.rows import Rows, Split
from asrdata.manifest.corpus import HasRoot, NamesSources
from asrdata.manifest.manifest import Manifest
from asrdata.manifest.scan import scan
from asrdata.pipelines.opener import SplitOpener
from asrdata.pipelines.pipeline import Pipeline
from asrdata.pipelines.planning import PlanInputs
from asrdata.pipelines.vocabulary import TextFile, Vocabulary
from asrdata.text.tokenized import Tokenized, tokenize

if TYPE_CHECKING:
    from asrdata.pipelines.text.batch import TextSource

_LISTING_SUFFIXES = {".json", ".jsonl", ".csv", ".tsv", ".manifest"}


@dataclass(kw_only=True)
class TextSplit(Split):
    tokenized: Tokenized
    manifest: Manifest | None  # None for a text file, whose ids are its name and a line number

    def __len__(self) -> int:
        return len(self.tokenized)

    def id(self, row: int) -> str:
        return self.manifest.ids.text(row) if self.manifest else f"{self.name}:{self.tokenized.numbers[row]}"


@dataclass
class TextBuilder:
    opener: SplitOpener[TextSplit]
    vocabulary: Vocabulary
    seed: int

    def plan_inputs(self, rows: Rows[TextSplit], role: str) -> PlanInputs:
        lengths = np.concatenate([split.tokenized.tokens.lengths().astype(np.int32) for split in rows.splits])
        sizes = Sizes(lengths=lengths, extents=lengths, tokens=lengths, unit="tokens")
        return PlanInputs(rows=rows, sizes_of=sizes.take, tokenized=[split.tokenized for split in rows.splits])

    def source(self, rows: Rows[TextSplit], role: str) -> "TextSource":
        from asrdata.pipelines.text.batch import TextSource

        return TextSource(rows=rows, training=role == "train", seed=self.seed, pad_id=self.vocabulary.tokenizer.pad_id)

    def facts(self, roles: Sequence[str]) -> dict[str, str]:
        splits = self.opener.opened(roles)
        return self.vocabulary.facts(splits, [split.tokenized for split in splits])


class TextPipeline(Pipeline[TextSplit]):
    """Gives `TextBatch`es. A split is one of the corpus's, or a file with one sentence per line."""

    item_name = "sentences"
    vocabulary: Vocabulary

    def __init__(
        self,
        *,
        tokenizer: Any = None,
        text_settings: Mapping[str, Mapping[str, Any]] | None = None,
        is_capped: bool = False,
        first_word_is_id: bool = False,
        batching: Any = None,
        **common: Any,
    ) -> None:
        super().__init__(batching=batching or Budget(max_batch_tokens=2000), **common)
        self.opener = SplitOpener(self.corpus, self.splits, self._open, cache=self.cache)
        self._reader = _TextReader(self.opener, self.cache, first_word_is_id)
        self.inputs = self.vocabulary = Vocabulary(
            self.opener, self.cache, self._reader.text_of, tokenizer, text_settings, is_capped
        )
        self.builder = TextBuilder(self.opener, self.vocabulary, self.seed)

    def _open(self, entry: str) -> TextSplit:
        return self._reader.open(entry, self.vocabulary)


@dataclass
class _TextReader:
    opener: SplitOpener[TextSplit]
    cache: Cache
    first_word_is_id: bool
    _manifests: dict[str, Manifest] = field(default_factory=dict)

    def open(self, entry: str, vocabulary: Vocabulary) -> TextSplit:
        name, path, text = self.opener.splits.name(entry), self._text_file(entry), self.text_of(entry)
        (key,), texts = vocabulary.keyed_texts([text])
        numbered: Iterable[tuple[int, Any]] = self._lines(path, name) if path else enumerate(texts, 1)
        tokenized = tokenize(name, numbered, key, vocabulary.label_tokenizer, self.cache)
        if not len(tokenized):
            raise DataError(f"The split {name!r} is empty: {path} has no sentences.")
        manifest = text if isinstance(text, Manifest) else None
        excluded = manifest.meta["excluded"] if manifest else len(self._excluded_lines(name))
        return TextSplit(
            name=name, fingerprint=text.fingerprint, excluded=excluded, tokenized=tokenized, manifest=manifest
        )

    def text_of(self, entry: str) -> Manifest | TextFile:
        if (path := self._text_file(entry)) is None:
            if entry not in self._manifests:
                listing = self.opener.listing(entry)
                self._manifests[entry] = self.opener.corrected(listing, scan(listing, self.cache, text_only=True))
            return self._manifests[entry]
        name = self.opener.splits.name(entry)
        key = fingerprint(self.cache.contents_digest([path]), self.first_word_is_id, sorted(self._excluded_lines(name)))
        return TextFile(key, (text for _, text in self._lines(path, name)))

    def _text_file(self, entry: str) -> Path | None:
        root = corpus.root if isinstance(corpus := self.opener.corpus, HasRoot) else None
        suffixes = {suffix.lower() for suffix in Path(entry).suffixes}
        if suffixes & _LISTING_SUFFIXES and isinstance(self.opener.listing(entry).corpus, NamesSources):
            return None
        for path in (Path(root or ".").expanduser() / entry, Path(entry).expanduser()):
            if path.is_file():
                return path.absolute()
        return find_entry(None, entry) if suffixes & {".txt", ".gz"} else None

    def _excluded_lines(self, name: str) -> set[int]:
        prefix, ids = f"{name}:", self.opener.splits.exclusions.everywhere
        numbers = (text.removeprefix(prefix) for text in ids if text.startswith(prefix))
        return {int(number) for number in numbers if number.isdecimal()}

    def _lines(self, path: Path, name: str) -> Iterator[tuple[int, str]]:
        excluded = self._excluded_lines(name)
        lines = read_lines(path)
        if self.first_word_is_id:
            lines = ((number, text) for number, _, text in read_keyed_lines(path))
        return ((number, text) for number, text in lines if number not in excluded)
