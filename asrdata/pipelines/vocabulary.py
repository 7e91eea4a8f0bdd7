"""The tokenizer of speech or text, which may have to be learned, and the checks on the labels that it gives."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

from asrdata.core.cache import Cache
from asrdata.core.custom_classes import hidden_state
from asrdata.corpora.mix import Mix
from asrdata.errors import ConfigError
from asrdata.loading.rows import Split
from asrdata.manifest.corpus import Corpus, spoken_language
from asrdata.manifest.manifest import Manifest
from asrdata.pipelines.opener import SplitOpener
from asrdata.pipelines.planning import Planning
from asrdata.pipelines.styles import SAMPLED_ROWS, Styles, cases_in
from asrdata.text import CharacterTokenizer, Style, Tokenizer
from asrdata.text.saved import to_saved
from asrdata.text.slots import SlotTokenizer
from asrdata.text.tokenized import Tokenized, learn
from asrdata.text.tokenizer import AdaptedTokenizer

_SHOWN_UNKNOWN = 8
_SAMPLED_TEXTS = 5000  # in which a pretrained vocabulary's unknown letters are counted
_MOST_UNKNOWN = 0.02  # of a training split's labels


class TextFile(NamedTuple):
    fingerprint: str
    lines: Iterable[str]  # read only if they are iterated


class Vocabulary:
    """`text_of` gives a split's text. With `for_speech`, that is transcripts, whose ids are a recogniser's labels.

    `text_settings` gives a corpus in a mix, by its name, its own `case` and `strip_punctuation`. `is_capped` says
    that the user limited the vocabulary's size, and so expects unknown words.
    """

    def __init__(
        self,
        opener: SplitOpener,
        cache: Cache,
        text_of: Callable[[str], Manifest | TextFile],
        tokenizer: Any,
        text_settings: Mapping[str, Mapping[str, Any]] | None,
        is_capped: bool,
        for_speech: bool = False,
    ) -> None:
        if not isinstance(corpus := opener.corpus, Corpus | Mix):
            raise ConfigError(
                f"corpus: {type(corpus).__name__} has no transcripts to read. Choose another corpus, or the "
                "matching data type, such as data=chain or data=paired."
            )
        self._opener, self._cache, self._text_of = opener, cache, text_of
        self._is_capped, self._for_speech = is_capped, for_speech
        tokenizer = CharacterTokenizer() if tokenizer is None else tokenizer
        self.given = tokenizer if isinstance(tokenizer, Tokenizer) else AdaptedTokenizer(tokenizer)
        self.styles = Styles(text_settings or {}, by_language=True)
        self.identity: dict[str, Any] = {}  # what a resume must find unchanged, besides the tokenizer's fingerprint
        if self.given is not tokenizer and (digest := hidden_state(tokenizer)):
            self.identity["settings of your tokenizer"] = digest
        if isinstance(corpus, Mix):
            self.identity["case and punctuation of the parts"] = dict(self.styles.parts)

    @property
    def has_tokenizer(self) -> bool:
        """Whether there is one, or text to learn it from."""
        return self.given.learning is None or bool(self._opener.entries("train"))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer, learned from the training text on first use unless it has a vocabulary."""
        entries = self._opener.entries("train")
        tokenizer = self.given.for_training(self._sample(entries))
        if isinstance(tokenizer, SlotTokenizer) and not tokenizer.slots:
            tokenizer.set_slots(self._slot_names())
        if tokenizer.learning is not None:
            if not entries:
                raise ConfigError("corpus.train is empty, so no tokenizer can be learned. Set tokenizer.path.")
            self._is_capped = True  # whatever it then lacks of the training text, its settings left out
            if tokenizer.normalizer.case == "keep" and len(set(self._cases(tokenizer).values())) > 1:
                tokenizer.normalizer = replace(tokenizer.normalizer, case="lower")
            keys, texts = self.keyed_texts(list(map(self._text_of, entries)))
            learn(tokenizer, texts, keys, self._cache)
        if tokenizer.prompt_format and not tokenizer.normalizer.language:
            return tokenizer.styled(Style(language=spoken_language(self._opener.corpus) or None))
        return tokenizer

    @cached_property
    def label_tokenizer(self) -> Tokenizer:
        """The tokenizer, fitted to its vocabulary's case and punctuation."""
        return self.tokenizer.for_labels() if self._for_speech else self.tokenizer.fitted()

    def saved(self) -> dict[str, Any]:
        return {"tokenizer": to_saved(self.tokenizer)}

    def texts(self, split: Manifest | TextFile) -> Iterable[str]:
        """Return a split's text, with its slots if the tokenizer takes them."""
        if not isinstance(self.given, SlotTokenizer):
            return split.texts.texts() if isinstance(split, Manifest) else split.lines
        if not isinstance(split, Manifest) or not split.slot_names:
            raise self.no_slots()
        return (split.transcript(row, with_slots=True) for row in range(len(split)))

    def keyed_texts(self, splits: Sequence[Manifest | TextFile]) -> tuple[tuple[Any, ...], Iterator[Any]]:
        """Return a cache key for each split, and all their text. If any row has a style, each comes with its own."""
        styles = [self.styles.key(split) if isinstance(split, Manifest) else [] for split in splits]
        keys: list[Any] = [split.fingerprint for split in splits]
        texts: list[Iterable[Any]] = list(map(self.texts, splits))
        for number, split in enumerate(splits) if any(styles) else ():
            if isinstance(split, Manifest):
                keys[number], texts[number] = [keys[number], *styles[number]], self.styles.attach(split, texts[number])
            else:
                texts[number] = ((text, Style()) for text in texts[number])
        return tuple(keys), chain.from_iterable(texts)

    def facts(self, splits: Sequence[Split], tokenized: Iterable[Tokenized]) -> dict[str, str]:
        rates, pieces, tokenizer = [], Counter[str](), self.tokenizer
        for split, some in zip(splits, tokenized, strict=True):
            spoken = len(some.tokens.values) - len(some) * tokenizer.appends_eos
            pieces += some.unknown_pieces
            rates.append(f"{some.unknown / max(spoken, 1):.2%} in {split.name}")
        size = f"{tokenizer.vocab_size:,} ids ({type(tokenizer).__name__})"
        facts = {"vocabulary": size, "unknown tokens": ", ".join(rates)}
        return facts | ({"commonest unknown": _commonest(pieces)} if pieces else {})

    def check_labels(self, planning: Planning) -> None:
        """Refuse training labels that are often the unknown token, or in capitals in only some splits."""
        if not self.tokenizer.vocab_size:
            return
        rows = planning.inputs.rows
        for split, span, tokenized in zip(rows.splits, rows.spans, planning.inputs.tokenized, strict=True):
            if tokenized.unknown and not self._is_capped:
                keep = planning.selection.keep[span.start : span.stop]
                labels = (tokenized.tokens.lengths()[keep] - self.tokenizer.appends_eos).sum()
                if (share := tokenized.lacking[keep].sum() / max(labels, 1)) > _MOST_UNKNOWN:
                    planning.allow.require(
                        "unknown_labels",
                        f"{share:.1%} of the labels of {split.name} are the unknown token, as the vocabulary lacks "
                        f"{_commonest(tokenized.unknown_pieces)}. Choose a model or a tokenizer.path for this text, "
                        "rewrite the transcripts, or learn a new vocabulary and output layer: tokenizer=character, "
                        "without tokenizer.path and init_from.",
                    )
        cases = self._cases(self.label_tokenizer)
        upper, others = ([name for name in cases if (cases[name] == "upper") is wanted] for wanted in (True, False))
        if upper and others:
            is_part = upper[0] in getattr(self._opener.corpus, "parts", ())
            key = f"+corpus.parts.{upper[0]}.case=lower, or " if is_part else ""
            planning.allow.require(
                "mixed_case",
                f"The transcripts of {' and '.join(upper)} are in capitals and those of {' and '.join(others)} are "
                f"not, so the model would have to guess the case from the audio. Set {key}tokenizer.case=lower.",
            )

    def no_slots(self) -> ConfigError:
        return ConfigError(
            f"{type(self.given).__name__} needs slot labels, but this corpus has no slots. Use "
            "corpus=snips, or a plain tokenizer such as tokenizer=character."
        )

    def _cases(self, tokenizer: Tokenizer) -> dict[str, str]:
        """Judge each training split by a sample. A corpus whose case the user has set is left out."""
        opener, cases = self._opener, dict[str, str]()
        for entry in opener.entries("train") if tokenizer.normalizer.case == "keep" else ():
            name = entry.partition("/")[0] if isinstance(opener.corpus, Mix) else opener.splits.name(entry)
            if "case" not in self.styles.parts.get(name, {}):
                texts = self.texts(split := self._text_of(entry))
                if isinstance(split, Manifest):
                    texts = map(split.texts.text, range(0, len(split), max(len(split) // SAMPLED_ROWS, 1)))
                cases |= self._cache.value("cases", [name, split.fingerprint], partial(cases_in, name, texts))
        return cases

    def _sample(self, entries: Sequence[str]) -> Iterator[str]:
        """Yield evenly spaced transcripts."""
        splits = [split for split in map(self._text_of, entries) if isinstance(split, Manifest)]
        step = max(sum(map(len, splits)) // _SAMPLED_TEXTS, 1)
        yield from (split.texts.text(row) for split in splits for row in range(0, len(split), step))

    def _slot_names(self) -> list[str]:
        opener = self._opener
        splits = map(self._text_of, [opener.any_entry()] if self._for_speech else opener.splits.all_entries())
        manifest = next((split for split in splits if isinstance(split, Manifest)), None)
        if manifest is None or not manifest.slot_names:
            raise self.no_slots()
        return manifest.slot_names


def _commonest(pieces: Counter[str]) -> str:
    return ", ".join(repr(piece) for piece, _ in pieces.most_common(_SHOWN_UNKNOWN))
