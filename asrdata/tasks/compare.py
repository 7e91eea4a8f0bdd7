"""`task=compare`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from asrdata.errors import ConfigError, DataError
from asrdata.reports.scores import shown
from asrdata.runtime.job import Job
from asrdata.scoring.alignment import count, rate
from asrdata.scoring.runs import ScoredRun
from asrdata.scoring.uncertainty import LEVEL, Units, paired_test

log = logging.getLogger(__name__)

_COLUMNS = ("wer_a", "wer_b", "difference", "interval", "p_value")


@dataclass(frozen=True)
class Compare:
    """Tests the difference in WER between two runs, on each split that both scored. It opens no corpus."""

    runs: Sequence[str] = ()

    def run(self, job: Job) -> dict[str, Any]:
        if len(self.runs) != 2:
            raise ConfigError(f"task=compare needs two jobs' folders, not {len(self.runs)}: 'task.runs=[A,B]'.")
        a, b = map(ScoredRun.read, self.runs)
        if a.normalizer and b.normalizer and a.normalizer != b.normalizer:
            raise DataError(
                f"A was scored with scoring.normalizer={a.normalizer} and B with {b.normalizer}, so their references "
                "differ. Score both with the same one, by task=eval."
            )
        if not (names := [name for name in a.splits if name in b.splits]):
            raise DataError(
                f"The runs share no split, so their references differ: A has {', '.join(a.splits)}, and B has "
                f"{', '.join(b.splits)}. Score both on the same one, by task=eval."
            )
        splits = {name: _compared(a, b, name) for name in names}
        notes = _notes(a, b)
        if unused := [key for key in job.settings.given if key not in ("task", "task.runs") and "hydra" not in key]:
            notes.append(f"No effect: {', '.join(unused)}. The runs are compared as they were scored.")
        rows = [[name, *(shown(figures[column]) for column in _COLUMNS)] for name, figures in splits.items()]
        table = tabulate(rows, ["split", "wer A", "wer B", "B - A", "95% interval", "p-value"], disable_numparse=True)
        verdicts = [f"{name}: {figures['verdict']}" for name, figures in splits.items()]
        log.info("%s", "\n".join([f"A is {a.folder}", f"B is {b.folder}", table, *verdicts, *notes]))
        return {"runs": [str(a.folder), str(b.folder)], "splits": splits, "notes": notes}


def _compared(a: ScoredRun, b: ScoredRun, split: str) -> dict[str, Any]:
    _check_same_references(a, b, split)
    names = list(a.splits[split])
    # Counted again from the texts, which are all that the first release kept.
    first, second = (
        [count(run.words(split, name, "reference"), run.words(split, name, "hypothesis")) for name in names]
        for run in (a, b)
    )
    words = [counts.words for counts in first]
    speakers = [str(a.splits[split][n].get("speaker") or b.splits[split][n].get("speaker") or "") for n in names]
    units = Units.of([y.word_errors - x.word_errors for x, y in zip(first, second, strict=True)], words, speakers)
    interval, p_value = paired_test(units)
    return {
        "wer_a": rate(sum(counts.word_errors for counts in first), sum(words)),
        "wer_b": rate(sum(counts.word_errors for counts in second), sum(words)),
        "difference": units.rate,
        "interval": interval,
        "p_value": p_value,
        "resampled": units.name,
        "words": sum(words),
        "utterances": len(names),
        "verdict": _verdict(units, interval, p_value),
    }


def _check_same_references(a: ScoredRun, b: ScoredRun, split: str) -> None:
    ours, theirs = a.splits[split], b.splits[split]
    if odd := sorted(ours.keys() ^ theirs.keys()):
        raise DataError(
            f"The runs have other references in {split}: only one of them scored {len(odd):,} of the utterances, such "
            f"as {odd[0]}. Score both on the same rows, by task=eval."
        )
    if odd := [name for name in ours if a.words(split, name, "reference") != b.words(split, name, "reference")]:
        raise DataError(
            f"The runs have other references in {split}, for {len(odd):,} of the utterances. {odd[0]} is "
            f"{ours[odd[0]]['reference'][:200]!r} in A and {theirs[odd[0]]['reference'][:200]!r} in B. If only case "
            "or punctuation differs, score both by task=eval with scoring.normalizer=plain."
        )


def _verdict(units: Units, interval: list[float] | None, p_value: float | None) -> str:
    if units.rate is None or p_value is None:
        return "The references have no words, so this test set cannot tell A and B apart."
    evidence = f"{'p < 0.001' if p_value < 0.001 else f'p = {p_value:.3f}'}, over {len(units):,} {units.name}"
    if p_value < LEVEL:
        better, worse = "BA" if units.rate < 0 else "AB"
        return (
            f"{better} is better than {worse}, by {100 * abs(units.rate):.2f} WER points. This test set can tell them "
            f"apart ({evidence})."
        )
    if not units.kinds[:, 0].any():
        return f"This test set cannot tell A and B apart: they make as many errors on each of its {units.name}."
    reach = f"B - A may be from {100 * interval[0]:+.2f} to {100 * interval[1]:+.2f} WER points." if interval else ""
    return f"This test set cannot tell A and B apart ({evidence}). {reach or 'It is too small to show any difference.'}"


def _notes(a: ScoredRun, b: ScoredRun) -> list[str]:
    notes = [f"Only one run scored {name}, so it is left out." for name in sorted(a.splits.keys() ^ b.splits.keys())]
    heard = [run.result.get("degraded") for run in (a, b)]
    if heard[0] != heard[1]:
        first, second = (f"degraded audio ({some})" if some else "clean audio" for some in heard)
        notes.append(f"Warning: the runs heard different audio. A heard {first}, and B {second}.")
    elif heard[0]:
        notes.append(f"Both runs heard the same degraded audio: {heard[0]}.")
    return notes
