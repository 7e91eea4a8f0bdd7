"""`task=audit`."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from asrdata.config.effects import IN_DECODING
from asrdata.config.presets import chosen_entries
from asrdata.core.outputs import write_json_lines
from asrdata.errors import DataError, check_range
from asrdata.manifest.splits import Splits
from asrdata.reports.listening import playable
from asrdata.reports.page import write_page
from asrdata.runtime.console import typed
from asrdata.runtime.job import Job, claim
from asrdata.runtime.recognition import RecognitionJob
from asrdata.runtime.scoring import build_scoring
from asrdata.scoring import Scoring
from asrdata.tasks.audit.suspects import Ranking, suspects
from asrdata.tasks.review.command import offer_scores
from asrdata.transcribing.recognizer import Recognizer
from asrdata.transcribing.transcription import Transcription

log = logging.getLogger(__name__)

_THRESHOLDS = (0.7, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)
_PRINTED = 5
_MAX_SECONDS = 60.0  # for a model that takes any length: a whole row is judged better than its segments


@dataclass(frozen=True, kw_only=True)
class Audit:
    """Ranks rows by how much a checkpoint or a pretrained preset disagrees with their transcripts."""

    threshold: float | None = None
    shown: int = 30
    max_seconds: float | None = None

    unused_keys = IN_DECODING

    def __post_init__(self) -> None:
        check_range("task.threshold", self.threshold, 0, 1)
        check_range("task.shown", self.shown, 0, 1000)

    def run(self, job: Job) -> dict[str, Any]:
        recognition = RecognitionJob(job, "audit", self._claim)
        recognizer = recognition.recognizer(self.max_seconds)
        pipeline = recognizer.pipeline
        if not (self.max_seconds or pipeline.features.padded_seconds or pipeline.vocabulary.given.prompt_format):
            recognizer = replace(recognizer, max_seconds=_MAX_SECONDS)
        entries = chain(*chosen_entries(job.settings, pipeline.splits).values())
        splits = list(map(pipeline.opener.parent, dict.fromkeys(entries)))
        for split in (split for split in splits if not split.manifest.has_text.any()):
            raise DataError(f"{split.name} has no transcripts to audit. {split.manifest.meta['untranscribed']}")
        return recognition.run(
            recognizer, splits, partial(self._report, job, recognizer, sum(map(len, splits))), with_texts=True
        )

    def _claim(self, folder: Path) -> None:
        claim(folder, "suspects.jsonl", "audit.html", *["exclude.txt"] * (self.threshold is not None))

    def _report(self, job: Job, recognizer: Recognizer, rows: int, decoded: Iterable[Transcription]) -> dict[str, Any]:
        pipeline = recognizer.pipeline
        scoring = build_scoring(job.settings, pipeline)
        # A model that writes no capitals or commas does not disagree with a transcript that has them.
        scoring = replace(scoring, normalizer="plain") if scoring.normalizer == "none" else scoring
        spool = job.cleanups.enter_context(TemporaryFile(dir=job.folder))  # noqa: SIM115
        ranked = Ranking(suspects(decoded, pipeline, scoring), spool)
        records = (one.record(scoring) | {"model": recognizer.name} for one in ranked)
        write_json_lines(job.folder / "suspects.jsonl", records)
        self._write_page(job.folder, recognizer, scoring, ranked)
        for one in islice(ranked, _PRINTED):
            log.info("%.3f  %s", one.score, one.split.id(one.row))
        log.info("Ranked %d rows in suspects.jsonl. Listen to the worst in %s", len(ranked), job.folder / "audit.html")
        offer_scores(job, job.folder / "suspects.jsonl", chosen_entries(job.settings, pipeline.splits))
        if untranscribed := rows - len(ranked):
            log.warning("%d rows have no transcript, and are not ranked.", untranscribed)
        result = {"model": recognizer.name, "utterances": len(ranked), "untranscribed": untranscribed}
        return result | self._exclude(job, pipeline.splits, ranked)

    def _exclude(self, job: Job, splits: Splits, ranked: Ranking) -> dict[str, Any]:
        path = job.folder / "exclude.txt"
        if self.threshold is None:
            log.info("task.threshold=SCORE lists the rows from that score up, for corpus.exclude.")
            return {}
        trained = set(map(splits.name, splits.entries("train")))
        scored = set(map(splits.name, splits.distinct(("dev", "test")))) - trained
        over = ranked.count(self.threshold)
        ids = [one.split.id(one.row) for one in islice(ranked, over) if one.split.name not in scored]
        splits.exclusions.write(path, training=ids)
        advice = f" To train without them: {typed('corpus.exclude', path)}" if 0 < len(ids) < len(ranked) else ""
        log.info("%d of the %d rows score %g or more.%s", over, len(ranked), self.threshold, advice)
        if over > len(ids):
            log.info("%d of them are dev or test rows, which exclude.txt spares: correct those.", over - len(ids))
        return {"threshold": self.threshold, "excluded": len(ids), "exclude": str(path)}

    def _write_page(self, folder: Path, recognizer: Recognizer, scoring: Scoring, ranked: Ranking) -> None:
        worst = []
        for one in (one for one in islice(ranked, self.shown) if one.score):
            steps = scoring.align(one.reference, one.hypothesis, one.language)
            sound = playable(recognizer.pipeline, one.split, one.row)
            worst.append(one.record(scoring) | {"steps": steps, "sound": sound})
        thresholds = sorted({*_THRESHOLDS, self.threshold or _THRESHOLDS[0]}, reverse=True)
        counts = {least: ranked.count(least) for least in thresholds}
        values = {"model": recognizer.name, "total": len(ranked), "threshold": self.threshold}
        write_page(folder / "audit.html", "tasks/audit/audit.html", worst=worst, counts=counts, **values)
