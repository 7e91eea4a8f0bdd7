"""`task=check`."""

import logging
import shutil
from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from asrdata.config.assemble import build_pipeline
from asrdata.errors import ConfigError
from asrdata.manifest.splits import Splits
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.runtime.console import typed
from asrdata.runtime.engines import open_engine
from asrdata.runtime.job import Failed, Job
from asrdata.runtime.run_directory import enter_run_directory, find_job_directory
from asrdata.tasks.check.corpus import check_corpus
from asrdata.tasks.check.dry_run import Rebuild
from asrdata.tasks.check.rows import CheckedRow, Problem
from asrdata.tasks.review.command import offer_scores

log = logging.getLogger(__name__)

_PRINTED_PER_KIND = 50


@dataclass(frozen=True)
class Check:
    def run(self, job: Job) -> dict[str, Any]:
        enter_run_directory(job, find_job_directory(job, "exclude.txt"))
        engine, parts = open_engine(job), job.folder / ".check-parts"
        pipeline = build_pipeline(job.settings)
        if not isinstance(pipeline, SpeechPipeline):
            raise ConfigError("task=check is for data=speech. For other data, task=prepare reads every item.")
        problems, rows = check_corpus(pipeline, cast(Rebuild, partial(build_pipeline, job.settings)), engine, parts)
        # They are only for a kill, as a file may be unreadable for a reason that its stamp does not show.
        shutil.rmtree(parts, ignore_errors=True)
        problems.sort(key=lambda problem: (problem.severity, problem.file, problem.id))
        kinds: Counter[str] = Counter()
        for problem in problems:
            kinds[problem.kind] += 1
            if kinds[problem.kind] <= _PRINTED_PER_KIND:
                log.info("%s", problem)
        for kind, count in kinds.items():
            if count > _PRINTED_PER_KIND:
                log.info("... and %d more of the kind %s, all in result.json", count - _PRINTED_PER_KIND, kind)

        errors = [problem for problem in problems if problem.severity == "error"]
        exclude = job.folder / "exclude.txt"
        pipeline.splits.exclusions.write(exclude, *_to_exclude(errors, rows, pipeline.splits))
        counts = {"utterances": len(rows), "errors": len(errors), "warnings": len(problems) - len(errors)}
        log.info("Checked %(utterances)d utterances: %(errors)d error(s), %(warnings)d warning(s).", counts)
        result = {"objective": len(errors), **counts, "problems": [asdict(problem) for problem in problems]}
        if any(problem.id for problem in problems):
            offer_scores(job, job.folder / "result.json")
        if errors:
            raise Failed(f"The corpus has {len(errors)} error(s). {_advice(errors, rows, exclude)}", result)
        return result


def _to_exclude(errors: list[Problem], rows: list[CheckedRow], splits: Splits) -> tuple[set[str], list[str]]:
    """Return the ids to leave out everywhere, and out of training only, as a sound scored row may have the same id."""
    scored = set(map(splits.name, splits.distinct(("dev", "test"))))
    scored_ids = {row.utterance.id for row in rows if row.split in scored}
    everywhere = set()
    for problem in errors:
        if splits.held_out():
            is_training_only = problem.kind == "shared_audio"  # the other rows cannot even be listed
        else:
            is_training_only = problem.id in scored_ids and (
                problem.split not in scored or problem.kind == "shared_audio"
            )
        everywhere |= set() if is_training_only else {problem.id}
    return everywhere - {""}, sorted({problem.id for problem in errors} - everywhere - {""})


def _advice(errors: list[Problem], rows: list[CheckedRow], exclude: Path) -> str:
    """Offer the exclusion list only if a run would accept it."""
    ids = {problem.id for problem in errors}
    left = {row.split for row in rows if row.utterance.id not in ids}
    if lost := {problem.split or "the corpus" for problem in errors if not problem.id or problem.split not in left}:
        return f"Leaving rows out cannot fix {', '.join(sorted(lost))}: correct what is listed above."
    return f"To continue without them: {typed('corpus.exclude', exclude)}"
