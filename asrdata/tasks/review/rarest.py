"""The rarest characters and words, which is where typing errors and stray symbols are."""

import heapq
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import regex

from asrdata.core.cache import Cache
from asrdata.core.parallel import chunks
from asrdata.formats.segments import UNSPACED
from asrdata.tasks.review.decisions import STATUSES, Decisions
from asrdata.tasks.review.index import RowIndex, folded

_SHOWN = 60
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
_WORD = regex.compile(rf"{_LETTER}+(?:['’\u200c]{_LETTER}+)*", regex.V1)

Frequencies = dict[str, Counter[str]]  # of the characters, and of the words


def words_in(text: str) -> list[str]:
    """A script without spaces has only characters.

    >>> words_in("“It's 5 o'clock,” 他说")
    ["it's", '5', "o'clock"]
    """
    return _WORD.findall(folded(text))


def corpus_frequencies(index: RowIndex, cache: Cache) -> Frequencies:
    def count() -> Frequencies:
        marks = np.zeros(len(index.rows), bool)
        marks[index.row_numbers] = True
        texts = (text for split in index.rows.splits for text in split.manifest.texts.texts())
        return _frequencies(text for text, is_shown in zip(texts, marks.tolist(), strict=True) if is_shown)

    return {kind: Counter(some) for kind, some in cache.value("review", [index.table.folder], count).items()}


def rarest(corpus: Frequencies, index: RowIndex, decisions: Decisions) -> dict[str, list[dict[str, Any]]]:
    """Count the texts as they are after the corrections, without the excluded rows."""
    replaced = [*decisions.texts, *np.flatnonzero(decisions.statuses == STATUSES.index("excluded")).tolist()]
    old = _frequencies(split.manifest.texts.text(row) for split, row in map(index.locate, replaced))
    new, found = _frequencies(decisions.texts.values()), {}
    for kind, counts in corpus.items():
        least = heapq.nsmallest(_SHOWN, (counts + new[kind] - old[kind]).items(), key=lambda item: item[::-1])
        found[kind] = [{"value": value, "count": count, "name": _name(value)} for value, count in least]
    return found


def _frequencies(texts: Iterable[str]) -> Frequencies:
    tokens, characters, words = Counter[str](), Counter[str](), Counter[str]()
    for some in chunks(texts, 4096):
        tokens.update(" ".join(some).split(" "))
    for token, count in tokens.items():
        for counts, items in ((characters, token), (words, words_in(token))):
            for item in items:
                counts[item] += count
    return {"character": characters, "word": words}


def _name(value: str) -> str:
    return f"U+{ord(value):04X} {unicodedata.name(value, '')}".strip() if len(value) == 1 else ""
