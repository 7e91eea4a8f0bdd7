"""One row as the page shows it: its words with their times, and where a hypothesis differs."""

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
_NOT_FACTS = ("id", "text", "hypothesis", "reference", "duration", "rate")


def describe_row(index: RowIndex, decisions: Decisions, position: int) -> dict[str, Any]:
    (split, row), record = index.locate(position), index.record(position)
    text = decisions.texts.get(position, record["text"]) or ""
    words, offset = _pieces(text), split.manifest.value("offsets", row) or 0.0
    # A manifest from task=transcribe has the model's words as its text, and the corpus's as `reference`.
    source = next((name for name in ("hypothesis", "reference") if isinstance(record.get(name), str)), None)
    others = _pieces(record[source]) if source else words
    steps = _steps(words, others)
    seconds = record.get("duration", 0.0)
    facts = {name: cell for name, cell in record.items() if name not in _NOT_FACTS and cell not in (None, "")}
    return {
        "row": position,
        "id": record["id"],
        "status": STATUSES[decisions.statuses[position]],
        "decision": decisions.of(position),
        "original": record["text"],
        "text": text,
        "words": _marked(words, (step for step in steps if step.reference)),
        "starts": _starts(words, record.get(WORDS), offset, seconds),
        "other": source
        and {
            "name": source,
            "text": _in_case_of(record[source], text),
            "words": _marked(others, (step for step in steps if step.hypothesis)),
        },
        "duration": seconds,
        "audio": f"{split.manifest.location(row)}" + f" from {offset:g} s" * bool(offset),
        "facts": {name: cell for name, cell in facts.items() if not isinstance(cell, list | dict)},
    }


def _pieces(text: str) -> list[str]:
    """Split into words, or the characters of a script without spaces. Each keeps the space that follows it."""
    runs = map(split_words, text.split())
    return [piece for *glued, last in runs for piece in (*glued, f"{last} ")]


def _steps(words: list[str], others: list[str]) -> list[Step]:
    return align(*([folded(_PUNCTUATION.sub("", word)) or word for word in side] for side in (words, others)))


def _marked(words: list[str], steps: Any) -> list[tuple[str, bool]]:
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


def _in_case_of(hypothesis: str, text: str) -> str:
    """Many models write only capitals, and many corpora do.

    >>> _in_case_of("GOOD DAY", "Good bay."), _in_case_of("Good day.", "GOOD BAY")
    ('good day', 'GOOD DAY.')
    """
    wanted = only_case([text])
    if wanted == "upper":
        return hypothesis.upper()
    return hypothesis.lower() if wanted == "lower" or (text and only_case([hypothesis]) == "upper") else hypothesis
