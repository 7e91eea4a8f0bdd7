"""The table of scores that a run ends with."""

from typing import Any

from tabulate import tabulate

# The heading of each figure that asrdata's metrics give, in order. Whatever else a recipe logs follows them.
_HEADINGS = {name: name for name in ("slot_type_f1", "slot_value_cer", "wer")} | {
    "wer_interval": "95% interval",
    "cer": "cer",
    "word_errors": "word_errors",
    "substitutions": "sub",
    "deletions": "del",
    "insertions": "ins",
    "words": "words",
    "perplexity": "perplexity",
    "loss": "loss",
    "utterances": "utterances",
}
_HIDDEN = ("character_errors", "characters", "tokens", "resampled", "degraded")


def score_table(result: dict[str, Any]) -> str:
    splits = result["splits"]
    found = dict.fromkeys(name for scores in splits.values() for name in scores if name not in _HIDDEN)
    columns = [name for name in _HEADINGS | found if name in found]
    rows = [[split, *(shown(scores.get(name, "")) for name in columns)] for split, scores in splits.items()]
    headings = ["split", *(_HEADINGS.get(name, name) for name in columns)]
    table = tabulate(rows, headings, disable_numparse=True, colalign=["left"] + ["right"] * len(columns))
    return "\n".join([table, *conditions(result)])


def conditions(result: dict[str, Any]) -> list[str]:
    """Say whatever makes these scores unlike plain ones."""
    scoring, notes = result.get("scoring", {}), []
    if scoring.get("normalizer", "none") != "none":
        notes.append(f"References and hypotheses went through scoring.normalizer={scoring['normalizer']}.")
    if not scoring.get("cer_spaces", True):
        notes.append("CER leaves the spaces out.")
    if degraded := result.get("degraded"):
        notes.append(f"The audio was degraded (augment.on_eval): {degraded}.")
    return notes


def shown(value: Any) -> str:
    if isinstance(value, list):
        return " to ".join(map(shown, value))
    return "null" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
