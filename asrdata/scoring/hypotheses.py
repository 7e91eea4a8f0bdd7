"""The rows of `hypotheses.jsonl`, and the scores that they add up to."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from asrdata.scoring.alignment import Counts, rate
from asrdata.scoring.settings import Scoring
from asrdata.scoring.uncertainty import Units, interval

FILE_NAME = "hypotheses.jsonl"
Row = dict[str, Any]


def scored_texts(reference: str, hypothesis: str, scoring: Scoring, language: str | None) -> Row:
    """Return both texts as they are scored, their counts, and any text that the normaliser changed."""
    raw = {"reference": reference, "hypothesis": hypothesis}
    texts = {name: scoring.normalize(text, language) for name, text in raw.items()}
    changed = {f"raw_{name}": text for name, text in raw.items() if " ".join(text.split()) != texts[name]}
    return texts | scoring.count_normalized(*texts.values())._asdict() | changed


def totals(rows: Sequence[Row]) -> dict[str, Any]:
    sums = {name: sum(row[name] for row in rows) for name in Counts._fields}
    rates = {"wer": rate(sums["word_errors"], sums["words"]), "cer": rate(sums["character_errors"], sums["characters"])}
    return rates | sums | {"utterances": len(rows)}


def uncertainty(rows: Sequence[Row]) -> dict[str, Any]:
    units = Units.of(*([row[name] for row in rows] for name in ("word_errors", "words", "speaker")))
    return {"wer_interval": interval(units), "resampled": units.name}


def by_split(rows: Iterable[Row]) -> dict[str, list[Row]]:
    splits: dict[str, list[Row]] = {}
    for row in rows:
        splits.setdefault(row["split"], []).append(row)
    return splits


def write_rows(folder: Path, rows: Iterable[Row]) -> None:
    with (folder / FILE_NAME).open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
