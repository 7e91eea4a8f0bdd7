"""`task=train`."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from pytorch_lightning import LightningModule, Trainer, seed_everything

from asrdata.config.assemble import build_data, pipeline_class
from asrdata.config.effects import idle_keys
from asrdata.config.groups import with_class_defaults
from asrdata.config.inputs import with_model_bins
from asrdata.config.instantiate import parameters
from asrdata.config.restoring import Restored, check_same_job, for_init, for_resuming
from asrdata.config.settings import Settings
from asrdata.core.outputs import check_replaceable, lent, write_json_output
from asrdata.datamodules import DataModule, SpeechDataModule
from asrdata.datamodules.ranks import gather
from asrdata.errors import ConfigError
from asrdata.manifest import history
from asrdata.manifest.splits import ROLES
from asrdata.pipelines.checkpoint import INPUTS_KEY, Checkpoint
from asrdata.reports.results import SCORE_FILES
from asrdata.runtime.checkpoints import Checkpoints, claim_checkpoints, describe_run, latest_in
from asrdata.runtime.console import typed
from asrdata.runtime.guard import Guard
from asrdata.runtime.job import Job
from asrdata.runtime.launch import needs_ranks, run_ranks
from asrdata.runtime.loggers import start_loggers
from asrdata.runtime.model import Exportable, build_recipe, check_rows
from asrdata.runtime.run_directory import enter_run_directory, find_run_directory
from asrdata.runtime.scoring import score
from asrdata.runtime.signals import Signals
from asrdata.runtime.summary import announce, exclusions
from asrdata.runtime.trainer import build_trainer, checking_trainer_settings, new_run_id, requeue_signal

log = logging.getLogger(__name__)

_OUTPUTS = ("tokenizer.json", "metrics.csv", *SCORE_FILES)


@dataclass(frozen=True)
class Train:
    unused_keys = ("engine",)

    def run(self, job: Job) -> dict[str, Any]:
        settings = job.settings
        # Whatever can be refused is built before the stores and statistics, which may take hours.
        saves = settings.trainer["enable_checkpointing"] is not False
        if settings.resume.dir and not saves:
            raise ConfigError("resume.dir needs checkpoints. Leave out trainer.enable_checkpointing=false.")
        directory = find_run_directory(job, *_OUTPUTS)
        if job.is_recorder:
            claim_checkpoints(directory.folder)
        own = latest_in(directory.folder, is_quiet=not job.is_recorder) if directory.resumes else None
        resumed = own or (Checkpoint.read(settings.ckpt_path) if settings.ckpt_path else None)
        run_id = (own and own.run.get("id")) or new_run_id()
        checkpoints = Checkpoints(directory.folder / "checkpoints", settings.checkpoint.every_n_steps, saves)
        guard = Guard(checkpoints, settings.seed)
        trainer = build_trainer(replace(job, folder=directory.folder), guard, *[checkpoints] * saves, run_id=run_id)
        guard.signals = job.cleanups.enter_context(Signals(job, requeue_signal(trainer)))

        initial = Checkpoint.read(settings.init_from) if settings.init_from else None
        settings, ready = _restore(settings, initial, resumed)
        job.settings, data = settings, build_data(settings, for_recipe=True, **ready)
        pipeline = data.pipeline
        pipeline.rows("train")
        pipeline.opened(ROLES)
        seed_everything(settings.seed % 2**32, verbose=False)
        loaded = check_rows(settings, data, ROLES)
        recipe = build_recipe(settings, data)
        job.settings = settings = with_class_defaults(settings)
        if job.is_recorder and isinstance(recipe, Exportable):
            check_replaceable(directory.folder / "model")
        if own:
            check_same_job(own, settings, idle_keys(settings, pipeline, (), {"data", "features", "recipe", "augment"}))
        if resumed:
            _check_resumable(resumed, data, recipe, trainer)
        elif initial:
            initial.check_fits(recipe)
            recipe.load_state_dict(initial.contents["state_dict"])
            job.facts["weights"] = f"from {settings.init_from}"
        del initial
        enter_run_directory(job, directory)
        if resumed and job.is_recorder:
            log.info("Resuming from step %d, in %s.", resumed.step, resumed.path)

        pipeline.prepare(loaded)
        if pipeline.checks:
            pipeline.checks.early(ROLES)
        checkpoints.begin(describe_run(settings.public, data) | {"id": run_id}, recipe, resumed)
        if not job.is_rank:
            announce(job, pipeline, ROLES, trainer.num_devices * trainer.num_nodes)
        if needs_ranks(trainer):
            del own, resumed  # each rank reads its own copy
            return run_ranks(job, trainer, guard.signals)

        if job.is_first:
            if checkpoints.run["tokenizer"]:
                write_json_output(job.folder / "tokenizer.json", checkpoints.run["tokenizer"])
            if resumed:
                checkpoints.inherit_best(resumed)
            start_loggers(job, trainer, own.step if own else None)
        more = "" if settings.resume.dir else f" with {typed('resume.dir', job.folder)}"
        guard.how_to_resume = f"To resume, give the same command{more}."
        path = resumed.path if resumed else None
        del own, resumed
        with checking_trainer_settings():
            trainer.fit(recipe, datamodule=data, ckpt_path=path)
        return _finish(job, trainer, recipe, data, checkpoints)


def _check_resumable(resumed: Checkpoint, data: DataModule, recipe: LightningModule, trainer: Trainer) -> None:
    if data.pipeline.on_change == "error":
        data.pipeline.states.restore(state := resumed.contents.get(type(data).__qualname__, {}))
        if data.pipeline.checks:
            data.pipeline.checks.features(state.get(INPUTS_KEY, {}))
    resumed.check_fits(recipe)
    if 0 <= (trainer.max_epochs or -1) <= resumed.contents["epoch"] - 1:
        raise ConfigError(
            f"{resumed.path} is already in epoch {resumed.contents['epoch'] + 1}. Raise trainer.max_epochs."
        )


def _restore(settings: Settings, initial: Checkpoint | None, resumed: Checkpoint | None) -> Restored:
    settings, kept = for_resuming(resumed, settings) if resumed else (settings, {})
    if initial is None:
        return with_model_bins(settings) if "features" in parameters(pipeline_class(settings)) else settings, kept
    settings, ready = for_init(initial, settings, parameters(pipeline_class(settings)))
    return settings, ready | kept


def _finish(job: Job, trainer: Trainer, recipe: LightningModule, data: DataModule, kept: Checkpoints) -> dict[str, Any]:
    """Let the final weights compete with the best so far, then score and export the winner."""
    final = trainer.global_step
    skipped = {name: why for some in gather(data.skipped) for name, why in some.items()}
    has_dev = bool(data.pipeline.entries("dev") and trainer.limit_val_batches)
    if kept.is_on and has_dev and kept.validated_step != final:
        with checking_trainer_settings():
            trainer.validate(recipe, datamodule=data, verbose=False)
        if kept.keep_if_best(trainer):
            kept.save(trainer, kept.last)  # it names the best score, by which a resume knows the best checkpoint
    step = kept.load_best(trainer, recipe)
    if trainer.is_global_zero:
        which = "the final weights" if step == final else "the best on the dev data"
        log.info("Scoring step %d of %d: %s.", step, final, which)
    result = score(job, trainer, recipe, data, f"this run's {type(recipe).__name__} at step {step}")
    result |= {"scored_step": step, "final_step": final, "skipped": skipped}
    result |= exclusions(data.pipeline)
    if data.pipeline.found_budget:
        result["max_batch_seconds"] = data.pipeline.found_budget
    if result["objective"] is None and not has_dev:
        result["objective"] = kept.train_loss
    if trainer.is_global_zero and isinstance(recipe, Exportable):
        with lent(folder := job.folder / "model"):
            recipe.export(folder)
            if isinstance(data, SpeechDataModule) and folder.is_dir():
                (folder / history.FILE_NAME).write_bytes(data.history.saved)
    return result
