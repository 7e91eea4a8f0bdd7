"""What rows have in common: audio, sentences and speakers, within a role and between training and evaluation."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import regex
from rapidfuzz.fuzz import partial_ratio

from asrdata.audio.copies import Copy, find_copies
from asrdata.audio.likeness import are_coherent
from asrdata.core.machine import free_memory
from asrdata.core.parallel import map_threads
from asrdata.core.tables import Ragged
from asrdata.errors import DataError
from asrdata.tasks.check.rows import CheckedRow, Problem

_LEAST_INDEX_BYTES = 1 << 28
_WHOLE_SHARE = 0.9  # of a row's sound. With less in common, it overlaps one end of the other row.
_LEAST_OVERLAP_SECONDS = 1.0
_LETTERS_PER_SECOND, _SYLLABLES_PER_SECOND, _MOST_LETTERS, _LEAST_SIMILARITY = 8, 3, 200, 80
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Ethiopic}]")  # written as one letter
_EXCERPT_SECONDS = 2.0  # on each side of a hit
_UNSPOKEN = regex.compile(r"\[[^\[\]]*\]|<[^<>]*>|[^\p{L}\p{M}\p{N}]")  # with tags such as [music]


class _Match(NamedTuple):
    row: int
    copy: Copy | None = None  # None where the samples are the same


def audio_problems(rows: list[CheckedRow], fingerprints: Ragged, evaluated: Sequence[bool]) -> Iterator[Problem]:
    """`shared_audio` is reported on the training side, so that excluding it leaves the evaluation whole."""
    matches: dict[tuple[int, str], list[_Match]] = {}
    is_used = np.logical_or(evaluated, [row.is_training for row in rows])

    def add(later: int, earlier: int, copy: Copy | None = None) -> None:
        for row, other in ((later, earlier), (earlier, later)):
            if rows[row].is_training and evaluated[other]:
                matches.setdefault((row, "shared_audio"), []).append(_Match(other, copy))
                return
        if is_used[later] and is_used[earlier] and rows[later].utterance.id != rows[earlier].utterance.id:
            matches.setdefault((later, "duplicate_audio"), []).append(_Match(earlier, copy))

    order = np.argsort(np.logical_not(evaluated), kind="stable")
    order = order[is_used[order]]
    first: dict[str, int] = {}
    for row in (row for row in order.tolist() if rows[row].digest):
        add(row, first.setdefault(rows[row].digest, row))
    for copy in find_copies(fingerprints, order, max(free_memory() // 3, _LEAST_INDEX_BYTES)):
        row, other = rows[copy.row], rows[copy.other]
        if row.digest != other.digest and not _are_segments_of_one_file(row, other) and _is_speech(copy, row, other):
            add(max(copy.row, copy.other), min(copy.row, copy.other), copy)

    def confirmed(found: list[_Match]) -> _Match | None:
        return next((match for match in found if not match.copy or _is_confirmed(match.copy, rows)), None)

    for (row, kind), match in zip(matches, map_threads(confirmed, list(matches.values())), strict=True):
        if match:
            yield rows[row].problem(kind, _message(kind, row, match, rows[match.row]))


def shared_sentences(rows: list[CheckedRow], evaluated: Sequence[bool]) -> Iterator[Problem]:
    """Case, spaces and punctuation do not count."""
    sentences: dict[str, list[str]] = {}
    for row in (row for row, is_evaluated in zip(rows, evaluated, strict=True) if is_evaluated):
        sentences.setdefault(row.split, []).extend(filter(None, [_letters(row)]))
    wanted = set().union(*sentences.values())
    trained = wanted.intersection(_letters(row) for row in rows if wanted and row.is_training)
    for split, some in sentences.items():
        if count := sum(sentence in trained for sentence in some):
            share = f"{count / len(some):.1%} of its sentences ({count:,} of {len(some):,})"
            yield Problem(kind="shared_text", split=split, message=f"{share} are also trained on")


def shared_speakers(rows: list[CheckedRow], evaluated: Sequence[bool]) -> Iterator[Problem]:
    pairs = zip(rows, evaluated, strict=True)
    speakers = {(id(row.corpus), row.utterance.speaker): row for row, marked in pairs if marked}
    for row in (row for row in rows if row.is_training and row.utterance.speaker):
        if other := speakers.pop((id(row.corpus), row.utterance.speaker), None):
            yield row.problem("shared_speaker", f"the speaker {row.utterance.speaker} is also in {other.split}")


def _letters(row: CheckedRow) -> str:
    return _UNSPOKEN.sub("", unicodedata.normalize("NFKC", row.utterance.text or "").casefold())


def _are_segments_of_one_file(row: CheckedRow, other: CheckedRow) -> bool:
    """They overlap where two people speak at once. Across roles, a run's own check compares their times."""
    one, two = row.utterance, other.utterance
    if one.location() != two.location() or one.channel != two.channel:
        return False
    return -other.length / other.rate < (two.offset or 0) - (one.offset or 0) < row.length / row.rate


def _is_speech(copy: Copy, row: CheckedRow, other: CheckedRow) -> bool:
    """The transcripts tell speech from hold music, which may be all of a row, or end one and start another."""
    if copy.share >= _WHOLE_SHARE:
        return row.utterance.text is None or bool(_letters(row))
    if copy.seconds < _LEAST_OVERLAP_SECONDS or None in (row.utterance.text, other.utterance.text):
        return copy.seconds >= _LEAST_OVERLAP_SECONDS and copy.share >= 0.5
    letters = _letters(row)
    rate = _SYLLABLES_PER_SECOND if 2 * len(_SYLLABLE.findall(letters)) > len(letters) else _LETTERS_PER_SECOND
    count = min(round(rate * copy.seconds), _MOST_LETTERS)
    overlap = letters[-count:] if copy.start < 0 else letters[:count]
    return bool(overlap) and partial_ratio(overlap, _letters(other)) >= _LEAST_SIMILARITY


def _is_confirmed(copy: Copy, rows: list[CheckedRow]) -> bool:
    """Compare the waveforms too, as among billions of frames a short fingerprint will match by chance."""
    row, other = rows[copy.row], rows[copy.other]
    start = max(copy.at - _EXCERPT_SECONDS, -copy.start, 0)
    end = min(copy.at + _EXCERPT_SECONDS, row.length / row.rate, other.length / other.rate - copy.start)
    with suppress(DataError):  # if the audio cannot be read again, the fingerprint decides
        clips = ((row.utterance.clip(), start), (other.utterance.clip(), start + copy.start))
        return are_coherent(*(replace(one, offset=(one.offset or 0) + at, duration=end - start) for one, at in clips))
    return True


def _message(kind: str, row: int, match: _Match, other: CheckedRow) -> str:
    name = f"{other.utterance.id} ({other.utterance.location()}) in {other.split}"
    if not (copy := match.copy):
        return f"the same audio is {'evaluated' if kind == 'shared_audio' else 'also listed'} as {name}"
    own, others = (max(0, lag) for lag in ((-copy.start, copy.start) if row == copy.row else (copy.start, -copy.start)))
    evaluated = ", which is evaluated" * (kind == "shared_audio")
    return f"from {own:.1f} s on, it is a copy of {name} from {others:.1f} s on{evaluated}"
