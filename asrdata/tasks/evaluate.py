"""`task=eval`."""

from dataclasses import dataclass
from typing import Any

from asrdata.config.effects import WITHOUT_TRAINING
from asrdata.errors import ConfigError
from asrdata.reports.results import SCORE_FILES
from asrdata.runtime.job import Job, claim
from asrdata.runtime.launch import needs_ranks, run_ranks
from asrdata.runtime.model import check_model_choice, check_rows, load_model
from asrdata.runtime.scoring import score
from asrdata.runtime.summary import announce
from asrdata.runtime.trainer import build_trainer
from asrdata.scoring.hypotheses import FILE_NAME
from asrdata.tasks.review.command import offer_scores

_ROLES = ("dev", "test")


@dataclass(frozen=True)
class Evaluate:
    """Scores a checkpoint or a pretrained preset on the dev and test splits."""

    unused_keys = WITHOUT_TRAINING | {"resume", "engine"}

    def run(self, job: Job) -> dict[str, Any]:
        if job.is_recorder:
            claim(job.folder, *SCORE_FILES)
        check_model_choice(job.settings, "eval")
        trainer = build_trainer(job)
        model = load_model(job, _ROLES, "eval")
        pipeline = model.data.pipeline
        if not any(map(pipeline.entries, _ROLES)):
            raise ConfigError("There is nothing to score. Name splits in corpus.dev or corpus.test.")
        pipeline.prepare(check_rows(job.settings, model.data, _ROLES))
        if pipeline.checks:
            pipeline.checks.early(_ROLES)
        if not job.is_rank:
            announce(job, pipeline, _ROLES, trainer.num_devices * trainer.num_nodes)
        if needs_ranks(trainer):
            return run_ranks(job, trainer)
        result = score(job, trainer, model.recipe, model.data, model.name)
        if trainer.is_global_zero and (path := job.folder / FILE_NAME).exists():
            offer_scores(job, path, _ROLES)
        return result
