"""From hypotheses to the scores in `result.json`, to `hypotheses.jsonl` and to `errors.html`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.core.outputs import write_json_lines
from asrdata.manifest.correcting import CORRECTED
from asrdata.manifest.values import Column
from asrdata.pipelines.pipeline import Pipeline
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.reports.errors import PAGE_NAME, write_errors_page
from asrdata.scoring import Scoring
from asrdata.scoring.hypotheses import (
    FILE_NAME,
    Hypotheses,
    ScoredRow,
    by_split,
    scored_texts,
    term_counts,
    totals,
    uncertainty,
)

SCORE_FILES = (FILE_NAME, PAGE_NAME)


@dataclass(frozen=True)
class ScoreReport:
    pipeline: SpeechPipeline  # has the references' rows
    scoring: Scoring
    model: str
    terms: Sequence[str] = ()

    def add(
        self, result: dict[str, Any], hypotheses: Hypotheses, roles: Sequence[str], folder: Path | None
    ) -> dict[str, Any]:
        """Return `result` with each split's scores, and write the files if there is a folder."""
        scoring, rows = self.scoring, self._rows(hypotheses, roles)
        result = result | {"model": self.model, "splits": dict(result["splits"])}
        for name, some in by_split(rows).items():
            terms = term_counts(some, self.terms, scoring) if self.terms else {}
            result["splits"][name] = result["splits"].get(name, {}) | totals(some) | uncertainty(some) | terms
        for split in self.pipeline.opened(roles) if self.pipeline.splits.corrections else ():
            marked = split.manifest.ids.take(np.flatnonzero(split.manifest.reviewed == CORRECTED)).texts()
            if scores := result["splits"].get(split.name):
                count = sum((split.name, name) in hypotheses for name in marked)
                result["splits"][split.name] = scores | {"corrected_references": count}
        dev = {split.name for split in self.pipeline.opened([role for role in roles if role == "dev"])}
        error_rate = totals([row for row in rows if row["split"] in dev])["error_rate"]
        if error_rate is not None and result["objective"] in (None, error_rate):
            result |= {"objective": error_rate, "objective_is_rate": True}
        if scoring.normalizer == "none" and scoring.case != "keep":
            result["case_folded"] = True
        result["scoring"] = {"normalizer": scoring.normalizer, "cer_spaces": scoring.cer_spaces}
        if folder:
            write_json_lines(folder / FILE_NAME, rows)
            words = {key: pair.words for key, pair in hypotheses.items() if pair.words}
            write_errors_page(folder, result, rows, self.pipeline, scoring, words)
        return result

    def _rows(self, hypotheses: Hypotheses, roles: Sequence[str]) -> list[ScoredRow]:
        """Return the rows of `hypotheses.jsonl`, in order of split and id."""
        pipeline, scoring = self.pipeline, self.scoring
        rows, degraded = [], {"degraded": pipeline.builder.degradation} if pipeline.builder.degradation else {}
        for split in pipeline.opened(roles):
            manifest = split.manifest
            columns = {name: Column.named(manifest, name) for name in pipeline.splits.columns}
            for number, name in enumerate(manifest.ids.texts()):
                if pair := hypotheses.get((split.name, name)):
                    language = pair.language or manifest.languages.text(number) or scoring.language
                    facts = {
                        "speaker": manifest.speakers.text(number) or None,
                        "language": language,
                        "duration": float(manifest.durations[number]),
                        "columns": {key: column[number] for key, column in columns.items()},
                    }
                    texts = scored_texts(pair.reference, pair.hypothesis, scoring, language)
                    rows.append({"split": split.name, "id": name} | texts | finite_or_null(facts) | degraded)
        return sorted(rows, key=lambda row: (row["split"], row["id"]))


def finite_or_null(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: finite_or_null(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(finite_or_null, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def with_left_out(result: dict[str, Any], pipeline: Pipeline, roles: Sequence[str]) -> dict[str, Any]:
    """Add to each split how many of its rows were not scored, and why."""
    splits = dict(result["splits"])
    for split in (split for split in pipeline.opened(roles) if split.name in splits):
        scores = splits[split.name]
        reasons = {"excluded": split.excluded, "trainer_limits": len(split) - scores.get("utterances", len(split))}
        if isinstance(split, SpeechSplit) and split.parents:
            reasons["model_labelled"] = split.manifest.meta["left_out"]
            # These were not read, so it is not known how many of them would have been held out.
            reasons["excluded_before_holding_out"] = sum(parent.excluded for parent in split.parents)
        reasons = {reason: int(count) for reason, count in reasons.items() if count > 0}
        counts = {"left_out": sum(reasons.values())} | ({"left_out_reasons": reasons} if reasons else {})
        splits[split.name] = scores | counts
    return result | {"splits": splits}
