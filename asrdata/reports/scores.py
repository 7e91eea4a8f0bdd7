"""The table of scores that a run ends with, and how a figure is shown."""

import math
from collections.abc import Iterable
from typing import Any

from tabulate import tabulate

from asrdata.scoring.alignment import RATES, Counts

_PERCENTAGES = {
    *RATES,
    "slot_type_f1",
    "slot_value_cer",
    "term_recall",
    "difference",
    "padding",
    "step_efficiency",
    "repeated_mates",
}
# The heading of each figure that asrdata's metrics give, in order. Whatever else a recipe logs follows them.
_HEADINGS = {name: name for name in ("slot_type_f1", "slot_value_cer", "error_rate")} | {
    "error_rate_interval": "95% interval",
    "unit": "unit",
    "cer": "cer",
    "term_recall": "term_recall",
    "unit_errors": "errors",
    "unit_substitutions": "sub",
    "unit_deletions": "del",
    "unit_insertions": "ins",
    "units": "units",
    "perplexity": "perplexity",
    "loss": "loss",
    "utterances": "utterances",
}
_IN_WORDS = {"error_rate": "wer", "unit_errors": "word_errors", "units": "words"}
_HIDDEN = {
    *Counts._fields,
    "wer_interval",
    "tokens",
    "resampled",
    "degraded",
    "missing",
    "corrected_references",
    "terms",
    "false_terms",
} - _HEADINGS.keys()


def score_table(result: dict[str, Any]) -> str:
    splits = result["splits"]
    found = dict.fromkeys(name for scores in splits.values() for name in scores)
    in_words = counts_words(splits.values())
    hidden = _HIDDEN | ({"wer"} if "error_rate" in found else set()) | ({"unit"} if in_words else set())
    columns = [name for name in _HEADINGS | found if name in found and name not in hidden]
    rows = [[split, *(shown(scores.get(name, ""), name) for name in columns)] for split, scores in splits.items()]
    names = _HEADINGS | _IN_WORDS if in_words else _HEADINGS
    headings = ["split", *(names.get(name, name) for name in columns)]
    table = tabulate(rows, headings, disable_numparse=True, colalign=["left"] + ["right"] * len(columns))
    return "\n".join([table, *conditions(result)])


def counts_words(splits: Iterable[dict[str, Any]]) -> bool:
    """Whether every split's error rate is its WER, and goes by that name."""
    return all(scores.get("unit", "words") == "words" for scores in splits)


def conditions(result: dict[str, Any]) -> list[str]:
    """Say whatever makes these scores unlike plain ones."""
    scoring, notes = result.get("scoring", {}), []
    if scoring.get("normalizer", "none") != "none":
        notes.append(f"References and hypotheses went through scoring.normalizer={scoring['normalizer']}.")
    if scoring.get("normalizer") == "whisper_english":
        notes.append("Rows in other languages than English go through plain instead.")
    if not counts_words(result["splits"].values()):
        notes.append("The error rate counts characters in scripts without spaces, and words elsewhere.")
    if not scoring.get("cer_spaces", True):
        notes.append("CER leaves the spaces out.")
    for name, scores in result["splits"].items():
        if count := scores.get("corrected_references"):
            notes.append(f"{count:,} reference(s) of {name} were corrected by corpus.corrections.")
    if degraded := result.get("degraded"):
        notes.append(f"The audio was degraded (augment.on_eval): {degraded}.")
    if missing := result.get("missing"):
        notes.append(f"{len(missing):,} row(s) have no hypothesis, such as {missing[0]}. Their words count as deleted.")
    if unused := result.get("unused_hypotheses"):
        notes.append(f"{unused:,} hypotheses belong to no row of these splits.")
    if outside := result.get("words_outside_references"):
        notes.append(f"{outside:,} word(s) are in parts of the recordings that have no reference, and are not scored.")
    return notes


def is_rate(name: str) -> bool:
    """A name may start with a split's, as `dev/wer` and `dev wer` do."""
    return name.replace("/", " ").rpartition(" ")[2].removesuffix("_interval") in _PERCENTAGES


def shown(value: Any, name: str = "") -> str:
    """Rates are fractions in files, and percentages wherever people read them.

    >>> shown(0.125, "wer"), shown({"excluded": 2})
    ('12.50%', '2 excluded')
    """
    if isinstance(value, list):
        return " to ".join(shown(item, name) for item in value)
    if isinstance(value, dict):
        return ", ".join(f"{count} {reason}" for reason, count in value.items())
    if not isinstance(value, float):
        return "null" if value is None else str(value)
    return "null" if math.isnan(value) else f"{value:.2%}" if is_rate(name) else f"{value:.4f}"
