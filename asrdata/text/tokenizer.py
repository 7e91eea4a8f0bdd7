"""What every tokenizer offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby, takewhile
from typing import Any, ClassVar, Self

from asrdata.core.fingerprints import fingerprint, settings_of
from asrdata.errors import ConfigError
from asrdata.models.family import PromptFormat
from asrdata.text.fitting import Spellings, fit_text, vocabulary_case
from asrdata.text.normalizer import Normalizer, Style

UNKNOWN = "<unk>"


class Tokenizer(ABC):
    """Text to ids and back. `decode(encode(text))` is `normalize(text)` wherever the vocabulary covers it.

    By default id 0 is both padding and the CTC blank, 1 is the eos and 2 is the unknown token.

    >>> from asrdata.text import CharacterTokenizer
    >>> tokenizer = CharacterTokenizer(case="lower")
    >>> tokenizer.learn(["a b"])
    >>> tokenizer.encode("B a!")
    [5, 3, 4, 2, 1]
    """

    pad_id: int | None = 0
    blank_id: int | None = 0
    eos_id: int | None = 1
    unk_id: int | None = 2
    prompt_format: PromptFormat | None = None  # of a pretrained model whose labels begin with a prompt
    separator: ClassVar[str] = ""  # a space where the units that may be unknown are words, and not characters
    _spellings: Spellings | None = None  # only a fitted tokenizer has them

    def __init__(
        self,
        *,
        case: str = "keep",
        strip_punctuation: bool = False,
        language: str | None = None,
        keep_tags: bool = False,
    ) -> None:
        self.normalizer = Normalizer(
            case=case, strip_punctuation=strip_punctuation, language=language, keep_tags=keep_tags
        )

    @property
    @abstractmethod
    def vocab_size(self) -> int:
        """The number of ids, the special ones included."""

    @abstractmethod
    def _encode(self, text: str) -> list[int]:
        """Encode normalised text, without the eos."""

    @abstractmethod
    def _decode(self, ids: list[int]) -> str:
        """Decode ids that hold no padding, blank or eos."""

    @property
    def appends_eos(self) -> bool:
        return self.eos_id is not None

    def styled(self, style: Style) -> Self:
        """Return a tokenizer with the same ids, for rows that have a language, case or punctuation of their own."""
        if not (changes := style.changes()):
            return self
        twin = copy(self)
        twin.normalizer = replace(self.normalizer, **changes)
        return twin

    def fitted(self) -> Self:
        """Return a tokenizer with the same ids that respells text to fit the vocabulary.

        Text gets the case of a vocabulary that has only one. A word that is still unknown is tried in the other cases,
        and without the punctuation that the vocabulary lacks; that changes its labels, and not `normalize`.
        """
        if self.unk_id is None:
            return self
        case = vocabulary_case(self)
        twin = copy(self.styled(Style(case=None if case == "keep" else case)))
        twin._spellings = {}
        return twin

    def for_training(self, texts: Iterable[str]) -> "Tokenizer":
        """Return the tokenizer to use, given a sample of the training text, which is read only if it matters."""
        return self

    def for_labels(self) -> Self:
        """Return the tokenizer whose ids are cached for speech, and planned with."""
        return self.fitted()

    def normalize(self, text: str) -> str:
        return self.normalizer(text)

    def encode(self, text: str) -> list[int]:
        """Normalise the text and return its ids, followed by the eos if there is one."""
        ids = self._encode(text := self.normalize(text))
        if self._spellings is not None and self.unk_id in ids:
            ids = self._encode(fit_text(self, text))
        return ids if self.eos_id is None else [*ids, self.eos_id]

    def decode(self, ids: Iterable[int], collapse_repeats: bool = False) -> str:
        """Skip padding and stop at the eos. With `collapse_repeats`, `ids` is a CTC path."""
        numbers: Iterable[int] = map(int, ids.tolist() if hasattr(ids, "tolist") else ids)
        if collapse_repeats:
            numbers = (number for number, _ in groupby(numbers))
        before_eos = takewhile(lambda number: number != self.eos_id, numbers)
        return self._decode([number for number in before_eos if number not in (self.pad_id, self.blank_id)])

    def unknown_in(self, text: str) -> list[str]:
        """Return the pieces of the text that the vocabulary lacks, in order."""
        pieces = self.normalizer.split(fit_text(self, self.normalize(text)), self.separator)
        unknown = {piece for piece in set(pieces) if self.unk_id in self._encode(piece)}
        return [piece for piece in pieces if piece in unknown]

    @property
    def learning(self) -> dict[str, Any] | None:
        """The settings to learn a vocabulary with, or None if the tokenizer has one."""
        return None

    def learn(self, texts: Iterable[str]) -> None:
        """Learn the vocabulary, in one pass over the training text."""
        raise ConfigError(f"{type(self).__name__} cannot be learned. Set tokenizer.path.")

    def state(self) -> dict[str, Any]:
        """Return everything that decides the ids, as JSON values."""
        return {"kind": type(self).__name__, "normalizer": self.normalizer.state()}

    def load_state(self, state: dict[str, Any]) -> None:
        self.normalizer = Normalizer(**state["normalizer"])

    def fingerprint(self) -> str:
        return fingerprint(self.state())


class AdaptedTokenizer(Tokenizer):
    """Wraps a user's object that has only `encode`, `decode`, `vocab_size` and the special ids."""

    separator = " "  # nothing says that its units are characters

    def __init__(self, wrapped: Any) -> None:
        if missing := [name for name in ("encode", "decode", "vocab_size") if not hasattr(wrapped, name)]:
            raise ConfigError(f"tokenizer: {type(wrapped).__name__} has no {' and no '.join(missing)}.")
        super().__init__()
        self.wrapped = wrapped
        for name in ("pad_id", "blank_id", "eos_id", "unk_id"):
            setattr(self, name, getattr(wrapped, name, None))

    @property
    def vocab_size(self) -> int:
        return self.wrapped.vocab_size

    @cached_property
    def appends_eos(self) -> bool:
        """Having an `eos_id` does not say so. A tokenizer that appends it does that to any text that it takes."""
        if self.eos_id is None:
            return False
        labels = (n for n in range(self.vocab_size) if n not in (self.pad_id, self.blank_id, self.eos_id, self.unk_id))
        for text in chain([""], (self._decode([number]) for number in labels)):
            with suppress(LookupError, ValueError):
                return self._encode(text)[-1:] == [self.eos_id]
        return False

    def fitted(self) -> Self:
        """A custom tokenizer's text is left as it is."""
        return self

    def encode(self, text: str) -> list[int]:
        return self._encode(self.normalize(text))

    def _encode(self, text: str) -> list[int]:
        return list(self.wrapped.encode(text))

    def _decode(self, ids: list[int]) -> str:
        return self.wrapped.decode(ids)

    def state(self) -> dict[str, Any]:
        symbols = [self.decode([number]) for number in range(self.vocab_size)]
        return super().state() | {"wrapped": settings_of(self.wrapped), "symbols": fingerprint(symbols)}
