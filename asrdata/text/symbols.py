"""Tokenizers that look each character or word up in a list."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, ClassVar

from asrdata.errors import DataError, check_range
from asrdata.formats.lines import raw_lines
from asrdata.parallel import chunks
from asrdata.text.tokenizer import UNKNOWN, Tokenizer

_DEEPSPEECH_SYMBOLS = "$abcdefghijklmnopqrstuvwxyz '"


class _SymbolTokenizer(Tokenizer):
    specials: ClassVar[tuple[str, ...]] = ("<pad>", "<eos>", UNKNOWN)
    separator: ClassVar[str] = ""

    def __init__(self, *, path: str | Path | None = None, case: str = "keep", strip_punctuation: bool = False) -> None:
        super().__init__(case=case, strip_punctuation=strip_punctuation)
        self._set_symbols([] if path is None else self._read(Path(path).expanduser()))

    @property
    def vocab_size(self) -> int:
        return len(self._table)

    @property
    def learning(self) -> dict[str, Any] | None:
        return None if self._symbols else self.state()

    def state(self) -> dict[str, Any]:
        return super().state() | {"symbols": self._symbols}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self._set_symbols(state["symbols"])

    def _split(self, text: str) -> Sequence[str]:
        return text.split() if self.separator else text

    def _encode(self, text: str) -> list[int]:
        return list(map(self._ids.get, self._split(text), repeat(self.unk_id or 0)))

    def _decode(self, ids: list[int]) -> str:
        return self.separator.join(self._table[number] for number in ids)

    def _set_symbols(self, symbols: Iterable[str]) -> None:
        self._symbols = list(symbols)
        self._table = [*self.specials, *self._symbols]
        self._ids = {symbol: number for number, symbol in enumerate(self._symbols, len(self.specials))}

    def _read(self, path: Path) -> list[str]:
        lines: dict[str, int] = {}
        for number, line in enumerate(raw_lines(path), 1):
            # A line of nothing but one space is the space. Other white space is not part of a symbol.
            symbol = " " if line.rstrip("\n") == " " and not self.separator else line.strip()
            if not symbol:
                continue
            if len(self._split(symbol)) > 1 or symbol in self.specials:
                unit = "word" if self.separator else "character"
                raise DataError(
                    f"{path}:{number}: expected one {unit} per line and no special token, not {symbol[:40]!r}."
                )
            if lines.setdefault(symbol, number) != number:
                raise DataError(f"{path}:{number}: {symbol!r} is already on line {lines[symbol]}.")
        if not lines:
            raise DataError(f"{path} holds no tokens.")
        return list(lines)


class CharacterTokenizer(_SymbolTokenizer):
    """One id per character: those of the file at `path`, or of the training text in code point order."""

    def learn(self, texts: Iterable[str]) -> None:
        seen = {" "}
        for chunk in chunks(texts, 4096):
            seen.update("".join(map(self.normalize, chunk)))
        self._set_symbols(sorted(seen))


class WordTokenizer(_SymbolTokenizer):
    """One id per word: those of the file at `path`, or the training text's, the most frequent first."""

    separator = " "

    def __init__(
        self,
        *,
        path: str | Path | None = None,
        vocab_size: int | None = None,
        case: str = "keep",
        strip_punctuation: bool = False,
    ) -> None:
        super().__init__(path=path, case=case, strip_punctuation=strip_punctuation)
        check_range("tokenizer.vocab_size", vocab_size, len(self.specials) + 1)
        self._most_words = None if vocab_size is None else vocab_size - len(self.specials)

    @property
    def learning(self) -> dict[str, Any] | None:
        return None if self._symbols else self.state() | {"words": self._most_words}

    def learn(self, texts: Iterable[str]) -> None:
        counts: Counter[str] = Counter()
        for chunk in chunks(texts, 4096):
            counts.update(self.normalize(" ".join(chunk)).split())
        words = sorted(counts.keys() - self.specials, key=lambda word: (-counts[word], word))
        self._set_symbols(words[: self._most_words])


class DictionaryTokenizer(_SymbolTokenizer):
    """deepspeech.torch's dictionary: line 0 is the blank, text is lower-cased, and there is no eos.

    There is no unknown token either, so a character outside the dictionary is an error.
    """

    specials = ()
    eos_id = None
    unk_id = None

    def __init__(self, *, path: str | Path | None = None, strip_punctuation: bool = False) -> None:
        super().__init__(path=path, case="lower", strip_punctuation=strip_punctuation)
        if path is None:
            self._set_symbols(_DEEPSPEECH_SYMBOLS)

    def _encode(self, text: str) -> list[int]:
        ids = super()._encode(text)
        if self.blank_id in ids:
            raise DataError(
                f"{text[ids.index(0)]!r} in {text[:60]!r} is not in the dictionary. Set tokenizer.path to "
                "a dictionary that has it, or use tokenizer=character."
            )
        return ids
