"""`task=score`."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from asrdata.config.assemble import build_pipeline
from asrdata.config.effects import WITHOUT_MODEL, WITHOUT_TRAINING
from asrdata.config.instantiate import call
from asrdata.config.presets import with_whole_corpus_scored
from asrdata.errors import ConfigError, DataError
from asrdata.formats.terms import read_terms
from asrdata.pipelines.speech.leaks import SCORED, check_references, check_transcribed
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.reports.results import SCORE_FILES, ScoreReport, with_left_out
from asrdata.reports.scores import score_table
from asrdata.runtime.job import Job, claim
from asrdata.scoring import Scoring
from asrdata.scoring.hypotheses import FILE_NAME
from asrdata.tasks.review.command import offer_scores
from asrdata.tasks.score.matching import match, references_of
from asrdata.tasks.score.reading import read_hypotheses
from asrdata.text.none import NoTokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Score:
    """Scores any system's transcripts against the dev and test splits, with no model."""

    hypotheses: str | None = None

    unused_keys = WITHOUT_MODEL | WITHOUT_TRAINING | {"tokenizer", "features", "augment", "batching", "store"}

    def run(self, job: Job) -> dict[str, Any]:
        if not self.hypotheses:
            raise ConfigError("task=score needs task.hypotheses: a manifest, or a file or folder of transcripts.")
        claim(job.folder, *SCORE_FILES)
        job.settings = settings = with_whole_corpus_scored(job.settings)
        pipeline = build_pipeline(settings, tokenizer=NoTokenizer(), store=None)
        if not isinstance(pipeline, SpeechPipeline) or not any(map(pipeline.entries, SCORED)):
            raise ConfigError("There is no speech to score. Name splits in corpus.dev or corpus.test.")
        named = [role for role in SCORED if f"corpus.{role}" in settings.given and pipeline.entries(role)]
        splits = pipeline.opened(roles := named or SCORED)
        for split in splits:
            split.manifest.require_transcripts()
        for role in filter(pipeline.entries, roles):
            check_transcribed(pipeline, role, is_scored=True)
            check_references(pipeline, role)
        if idle := job.keys_without_effect(pipeline):
            log.warning("No effect on scoring: %s.", ", ".join(idle))
        job.record({"splits": {split.name: split.fingerprint for split in splits}, "tokenizer": None})

        path, references = Path(self.hypotheses).expanduser(), references_of(splits)
        hypotheses = read_hypotheses(path, {one.id for one in references})
        matches = match(references, hypotheses)
        missing = Counter(one.split for one in matches.missing)
        for split in (split for split in splits if missing[split.name] == len(split)):
            found = "".join(f" It has {one.name or one.audio!r}, for example." for one in hypotheses[:1])
            raise DataError(
                f"{path} has no hypothesis for any row of {split.name}, such as {split.id(0)!r}.{found} Name each by "
                "its row's id or audio file, or choose other splits with corpus.test."
            )
        scoring = call(Scoring, settings.scoring, "scoring")
        scoring = replace(
            scoring,
            normalizer=scoring.normalizer if settings.is_set("scoring.normalizer") else "plain",
            language=scoring.language or settings.tokenizer.get("language"),
        )
        result: dict[str, Any] = {
            "objective": None,
            "splits": {split.name: {"missing": missing[split.name]} for split in splits},
            "missing": [one.id for one in matches.missing],
            "unused_hypotheses": matches.unused,
            "words_outside_references": matches.words_outside,
        }
        report = ScoreReport(pipeline, scoring, str(path), read_terms(settings.recipe.get("terms")))
        result = with_left_out(report.add(result, matches.pairs, roles, job.folder), pipeline, roles)
        log.info("%s", score_table(result))
        offer_scores(job, job.folder / FILE_NAME, roles)
        return result
