"""Scoring the dev and test splits, and writing their hypotheses."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

from pytorch_lightning import Callback, LightningModule, Trainer

from asrdata.config.instantiate import call
from asrdata.config.settings import Settings
from asrdata.core.outputs import check_replaceable
from asrdata.datamodules import DataModule
from asrdata.datamodules.ranks import gather
from asrdata.errors import ConfigError
from asrdata.metrics.error_rate import slot_tags
from asrdata.pipelines.pipeline import Pipeline
from asrdata.pipelines.speech.batch import SpeechBatch
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.pipelines.speech.references import clips_and_recordings, is_recording, reference_text
from asrdata.reports.results import SCORE_FILES, ScoreReport, finite_or_null, with_left_out
from asrdata.reports.scores import score_table
from asrdata.runtime.failures import check_result
from asrdata.runtime.job import Job
from asrdata.runtime.trainer import checking_trainer_settings, connect
from asrdata.scoring import Scoring
from asrdata.scoring.hypotheses import Hypotheses, TextPair
from asrdata.scoring.settings import only_case
from asrdata.text.slots import SlotTokenizer
from asrdata.transcribing import Transcriber
from asrdata.transcribing.recognizer import Recognizer

log = logging.getLogger(__name__)

_ROLES = ("dev", "test")


@runtime_checkable
class KeepsScores(Protocol):
    """A recipe that has each split's figures after an evaluation, as asrdata's do."""

    scores: dict[str, dict[str, float]]
    dev_objective: float | None


def build_scoring(settings: Settings, pipeline: Pipeline) -> Scoring:
    return fitted_scoring(call(Scoring, settings.scoring, "scoring"), pipeline)


def fitted_scoring(scoring: Scoring, pipeline: Pipeline) -> Scoring:
    """Add what the tokenizer tells: its slot tags, its case and its language."""
    if not isinstance(pipeline, SpeechPipeline) or not pipeline.has_tokenizer:
        return scoring
    tokenizer = pipeline.tokenizer
    tags = slot_tags(tokenizer.slots if isinstance(tokenizer, SlotTokenizer) else ())
    pieces = (tokenizer.decode([number]) for number in range(tokenizer.vocab_size) if number != tokenizer.unk_id)
    # Case cannot be wrong where the model has only one, or where the references have lost theirs.
    cases = (scoring.case, only_case(piece for piece in pieces if piece not in tags), tokenizer.normalizer.case)
    case = next((case for case in cases if case != "keep"), "keep")
    return replace(scoring, tags=tags, case=case, language=scoring.language or tokenizer.normalizer.language)


def has_recordings(pipeline: Pipeline, recipe: object, role: str) -> bool:
    """Whether the role has rows too long to score whole, and the recipe, or its class, can transcribe them."""
    if not isinstance(pipeline, SpeechPipeline) or not isinstance(recipe, Transcriber):
        return False
    return any(is_recording(pipeline, split).any() for split in pipeline.rows(role).splits)


def score(job: Job, trainer: Trainer, recipe: LightningModule, data: DataModule, model: str) -> dict[str, Any]:
    """Return `splits` and `objective`, the latter from the dev splits together and never from a test split.

    A recipe of a user's own is reported by what it logs, and by the hypotheses that its steps return.
    """
    check_replaceable(*(job.folder / name for name in SCORE_FILES))
    pipeline, hypotheses = data.pipeline, Hypotheses()
    result: dict[str, Any] = {"objective": None, "splits": {}}
    for role in filter(pipeline.entries, _ROLES):
        if has_recordings(pipeline, recipe, role):
            assert isinstance(pipeline, SpeechPipeline)
            _evaluate_any_length(trainer, recipe, pipeline, role, hypotheses)
            continue
        evaluate = partial(trainer.validate if role == "dev" else trainer.test, recipe, datamodule=data)
        logged = _collect(trainer, evaluate, hypotheses)
        if isinstance(recipe, KeepsScores):
            splits, objective = recipe.scores if logged is not None else {}, recipe.dev_objective
        else:
            names = [split.name for split in pipeline.opened([role])]
            # What is logged covers all of a role's splits, so it must not pass for the scores of one of several.
            key = "+".join(names) if hypotheses else role
            splits, objective = {key: logged} if logged else {}, (logged or {}).get("dev/objective")
        for name, scores in splits.items():
            result["splits"][name] = result["splits"].get(name, {}) | scores
        if role == "dev":
            result["objective"] = objective
    if isinstance(pipeline, SpeechPipeline) and pipeline.builder.degradation:
        result["degraded"] = pipeline.builder.degradation
    if hypotheses and isinstance(pipeline, SpeechPipeline):
        report = ScoreReport(pipeline, build_scoring(job.settings, pipeline), model, getattr(recipe, "terms", ()))
        result = report.add(result, hypotheses, _ROLES, job.folder if trainer.is_global_zero else None)
    if "degraded" in result:
        result["splits"] = {name: scores | {"degraded": True} for name, scores in result["splits"].items()}
    check_result({"splits": result["splits"]})  # a loss that is not finite must not pass for a rate over nothing
    result = with_left_out(finite_or_null(result), pipeline, _ROLES)
    if trainer.is_global_zero and result["splits"]:
        log.info("%s", score_table(result))
    return result


def _collect(trainer: Trainer, evaluate: Callable[..., Any], hypotheses: Hypotheses) -> dict[str, float] | None:
    """Add every rank's hypotheses to `hypotheses`, and return what was logged, or None if nothing ran."""
    trainer.callbacks.append(collector := _Collector())  # type: ignore[attr-defined]
    try:
        with checking_trainer_settings():
            logged = evaluate(verbose=False)
    finally:
        trainer.callbacks.remove(collector)  # type: ignore[attr-defined]
    for some in gather(collector.hypotheses):
        hypotheses |= some
    return dict(logged[0]) if logged else None


def _evaluate_any_length(
    trainer: Trainer, recipe: LightningModule, pipeline: SpeechPipeline, role: str, hypotheses: Hypotheses
) -> None:
    """Decode clips by the recipe's own step, as in any split, and recordings as `task=transcribe` does."""
    assert isinstance(recipe, Transcriber)
    clips, recordings = clips_and_recordings(pipeline, role)
    if clips:
        loader = pipeline.over(clips).eval_loader("test", lambda: (trainer.global_rank, trainer.world_size))
        _collect(trainer, partial(trainer.test, recipe, loader), hypotheses)
    recognizer = Recognizer(recipe, pipeline, device=trainer.strategy.root_device, precision=trainer.precision_plugin)
    found = Hypotheses()
    for one in recognizer.transcribe_splits(recordings, None, connect(trainer), with_texts=True):
        languages = Counter(segment.language for segment in one.segments) or {"": 1}
        language = max(languages, key=languages.__getitem__)
        reference = reference_text(pipeline, one.split, one.row)
        found[one.split.name, one.id] = TextPair(reference, one.text, language, one.words)
    hypotheses |= gather(found)[0]


class _Collector(Callback):
    """Keeps this rank's hypotheses, which a validation or test step returns as `{"hypotheses": [text, ...]}`."""

    def __init__(self) -> None:
        self.hypotheses: Hypotheses = {}

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not (isinstance(outputs, Mapping) and "hypotheses" in outputs and isinstance(batch, SpeechBatch)):
            return
        texts = outputs["hypotheses"]
        is_list = isinstance(texts, list | tuple) and len(texts) == len(batch.ids)
        if not is_list or not all(isinstance(text, str) for text in texts):
            raise ConfigError(
                f"{type(pl_module).__name__} must return as its hypotheses a list of one text for each of the batch's "
                f"{len(batch.ids)} rows, fillers included."
            )
        rows = zip(batch.ids, batch.texts, texts, batch.languages, batch.is_filler, strict=True)
        for name, reference, text, language, is_filler in rows:
            if not is_filler:
                self.hypotheses[batch.split, name] = TextPair(reference, text, language)

    on_test_batch_end = on_validation_batch_end
