"""One row as the page shows it: its words with their times, and where a hypothesis differs."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np
import regex

from asrdata.formats.segments import split_words
from asrdata.manifest.words import WORDS
from asrdata.scoring.alignment import Step, align
from asrdata.scoring.settings import only_case
from asrdata.tasks.review.decisions import STATUSES, Decisions
from asrdata.tasks.review.index import RowIndex, folded

_PUNCTUATION = regex.compile(r"[\p{P}\s]")
_PROBLEMS = ("message", "unreadable")
_NOT_FACTS = ("id", "text", "hypothesis", "reference", "duration", "rate", "audio", *_PROBLEMS)


def describe_row(index: RowIndex, decisions: Decisions, position: int) -> dict[str, Any]:
    (split, row), record = index.locate(position), index.record(position)
    text = decisions.texts.get(position, record["text"]) or ""
    words, offset = _pieces(text), split.manifest.value("offsets", row) or 0.0
    # A manifest from task=transcribe has the model's words as its text, and the corpus's as `reference`.
    source = next((name for name in ("hypothesis", "reference") if isinstance(record.get(name), str)), None)
    others = _pieces(record[source]) if source else words
    steps = _steps(words, others)
    seconds = record.get("duration", 0.0)
    starts = _starts(words, record.get(WORDS), offset, seconds)
    facts = {name: cell for name, cell in record.items() if name not in _NOT_FACTS and cell not in (None, "")}
    return {
        "row": position,
        "id": record["id"],
        "status": STATUSES[decisions.statuses[position]],
        "decision": decisions.of(position),
        "original": record["text"],
        "text": text,
        "words": _marked(words, (step for step in steps if step.reference)),
        "starts": starts,
        "shares": None if starts else _starts(words, _evenly_timed(others or words), 0, 1),
        "other": source
        and {
            "name": source,
            "text": _in_style_of(others, words),
            "words": _marked(others, (step for step in steps if step.hypothesis)),
        },
        "duration": seconds,
        "audio": f"{split.manifest.location(row)}" + f" from {offset:g} s" * bool(offset),
        "problem": next((str(record[name]) for name in _PROBLEMS if record.get(name)), ""),
        "facts": {name: cell for name, cell in facts.items() if not isinstance(cell, list | dict)},
    }


def _pieces(text: str) -> list[str]:
    """Split into words, or the characters of a script without spaces. Each keeps the space that follows it."""
    runs = map(split_words, text.split())
    return [piece for *glued, last in runs for piece in (*glued, f"{last} ")]


def _steps(words: list[str], others: list[str]) -> list[Step]:
    return align(*([folded(_PUNCTUATION.sub("", word)) or word for word in side] for side in (words, others)))


def _marked(words: list[str], steps: Iterable[Step]) -> list[tuple[str, bool]]:
    return [(word, step.kind != "correct") for word, step in zip(words, steps, strict=True)]


def _starts(words: list[str], timed: object, offset: float, seconds: float) -> list[float] | None:
    """Return when each word starts in the row. One that has no time shares the gap between its neighbours."""
    entries = [one for one in timed if isinstance(one, dict) and one.get("word")] if isinstance(timed, list) else []
    entries = [one for one in entries if isinstance(one.get("start"), int | float)]
    letters, anchors = list(accumulate(map(len, words), initial=0)), {0: 0.0}
    own, other = iter(letters), iter(entries)
    for step in _steps(words, [str(one["word"]) for one in entries]):
        at, entry = next(own) if step.reference else None, next(other) if step.hypothesis else None
        if at is not None and entry:
            anchors[at] = entry["start"] - offset
    anchors[letters[-1]] = seconds
    return np.interp(letters[:-1], list(anchors), list(anchors.values())).tolist() if entries else None


def _evenly_timed(words: list[str]) -> list[dict[str, Any]]:
    """Give each word, as its start, the share of the letters that come before it."""
    letters = list(accumulate(map(len, words), initial=0))
    return [{"word": word, "start": before / letters[-1]} for word, before in zip(words, letters, strict=False)]


def _in_style_of(hypothesis: list[str], words: list[str]) -> str:
    """Many models write only capitals, and many corpora do. Neither should change the transcript's style.

    >>> _in_style_of(["GOOD ", "DAY ", "ADA "], ["Wood ", "bay, ", "Ada. "]), _in_style_of(["Good ", "day "], ["BAY "])
    ('Good day Ada.', 'GOOD DAY')
    """
    own, wanted = only_case(hypothesis), only_case(words)
    if own == wanted or not words:
        return "".join(hypothesis).strip()
    fitted = str.upper if wanted == "upper" else str.lower
    mine, theirs, pieces = iter(words), iter(hypothesis), []
    for step in _steps(words, hypothesis):
        old, new = next(mine) if step.reference else "", next(theirs) if step.hypothesis else ""
        pieces.append(old.rstrip() + " " * new.endswith(" ") if step.kind == "correct" else fitted(new))
    text = "".join(pieces).strip()
    return text[:1].upper() + text[1:] if words[0][0].isupper() else text
