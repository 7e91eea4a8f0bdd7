"""The fewest edits that turn a reference into a hypothesis."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

_KINDS = {"equal": "correct", "replace": "substitution", "delete": "deletion", "insert": "insertion"}


class Step(NamedTuple):
    kind: str  # correct, substitution, deletion or insertion
    reference: str  # empty for an insertion
    hypothesis: str  # empty for a deletion


class Counts(NamedTuple):
    word_errors: int
    words: int
    substitutions: int
    deletions: int
    insertions: int
    character_errors: int
    characters: int


def align(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Step]:
    """Pair up two lists of words. Among equally short alignments it takes the one that jiwer does.

    >>> [step.kind for step in align(["a", "b"], ["a"])]
    ['correct', 'deletion']
    """
    return [
        Step(_KINDS[kind], *pair)
        for kind, start, stop, said_start, said_stop in Levenshtein.opcodes(*_numbered(reference, hypothesis)).as_list()
        for pair in zip_longest(reference[start:stop], hypothesis[said_start:said_stop], fillvalue="")
    ]


def count(reference: Sequence[str], hypothesis: Sequence[str], space: str = " ") -> Counts:
    """`space` stands between the words when characters are compared."""
    edits = Counter(edit.tag for edit in Levenshtein.editops(*_numbered(reference, hypothesis)))
    characters = space.join(reference)
    return Counts(
        edits.total(),
        len(reference),
        edits["replace"],
        edits["delete"],
        edits["insert"],
        Levenshtein.distance(characters, space.join(hypothesis)),
        len(characters),
    )


def rate(errors: float, whole: float) -> float | None:
    return errors / whole if whole else None


def _numbered(*sides: Sequence[str]) -> list[list[int]]:
    """rapidfuzz would compare the words by their hashes."""
    numbers: dict[str, int] = {}
    return [[numbers.setdefault(word, len(numbers)) for word in side] for side in sides]
