"""A user's own transformers model with asrdata's data: whether they fit, and the scores of a split."""

from collections.abc import Callable
from typing import Any

import torch

from asrdata.datamodules.ranks import gather
from asrdata.errors import ConfigError
from asrdata.loading.loader import EvalLoader
from asrdata.metrics import ErrorRate
from asrdata.metrics.totals import MeanLoss
from asrdata.models.ctc import CtcFamily
from asrdata.models.whisper import WhisperPrompts
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.pretrained.forward import family_of, hypotheses, keep_norm_statistics, row_losses, unwrapped
from asrdata.pretrained.saving import fit_ctc_outputs
from asrdata.pretrained.whisper_generation import generate_as_labelled, record_tuning, stop_suppressing
from asrdata.scoring import Scoring
from asrdata.text import HuggingFaceTokenizer

_METRICS = ("error_rate", "wer", "cer", "word_errors", "words", "utterances")


def fit_to_data(model: Any, pipeline: SpeechPipeline, role: str) -> None:
    """Raise if the model takes other features or labels, and have it generate as the labels are written."""
    model, family, tokenizer = unwrapped(model), family_of(model), pipeline.tokenizer
    name, prompts = family.name or type(model).__name__, tokenizer.prompt_format
    has_features = pipeline.inputs.feature_dim == family.extractor.size  # type: ignore[attr-defined]
    has_labels = tokenizer.blank_id is not None if family.is_ctc else type(prompts) is family.prompt_class
    if not has_features or not has_labels:
        raise ConfigError(
            f"The data does not have the features and labels of {name}. Give asrdata.load experiment=pretrained "
            f"recipe.pretrained={family.name or 'NAME'}."
        )
    if unfit := family.unfit_features(pipeline.features, trains=True):
        raise ConfigError(f"{name} {unfit}.")
    keep_norm_statistics(model)
    labels = pipeline.builder.labels(pipeline.rows(role), role).tokenized
    if isinstance(family, CtcFamily):
        # A pretrained tokenizer may have a few more ids than its model has outputs.
        used = max(tokenizer.blank_id or 0, *(int(split.tokens.values.max(initial=0)) for split in labels))
        least = used + 1 if isinstance(tokenizer, HuggingFaceTokenizer) else tokenizer.vocab_size
        head = getattr(model, family.head_name)
        if not least <= (outputs := len(head.weight)) <= tokenizer.vocab_size:
            raise ConfigError(
                f"{name} has {outputs} outputs, and the data's vocabulary {tokenizer.vocab_size} ids. Load the model "
                "with vocab_size=data.vocab_size and ignore_mismatched_sizes=True."
            )
        if role == "train":
            fit_ctc_outputs(model.config, head.bias, tokenizer)
    elif isinstance(prompts, WhisperPrompts):
        tuned_on = getattr(model.generation_config, "tuned_languages", [])
        generate_as_labelled(model, prompts, name)
        if role == "train":
            stop_suppressing(model.generation_config, prompts, labels)
        record_tuning(model, prompts, pipeline.languages.of_training() if role == "train" else tuned_on)


@torch.no_grad()
def score(
    model: Any, loader: EvalLoader, tokenizer: Any, scoring: Scoring, beams: int | None, on_batch: Callable[[], object]
) -> tuple[dict[str, float], list[dict[str, str]]]:
    """Return the metrics and the rows of all ranks, which call it together. Without `beams`, nothing is decoded.

    The metrics are those of all splits together, and where there are several, each one's under its name.
    """
    device, found = unwrapped(model).device, []
    splits = [None, *loader.splits] if len(loader.splits) > 1 else [None]
    meters = [(ErrorRate(split).to(device), MeanLoss(split).to(device)) for split in splits]
    for batch in (loaded.to(device) for loaded in loader):
        losses = row_losses(model, batch, tokenizer)
        texts = hypotheses(model, batch, tokenizer, beams) if beams else [""] * len(batch.ids)
        for errors, loss in meters:
            errors.scoring = scoring
            errors.update(batch, texts)
            loss.update(batch, *losses)
        rows = zip(batch.ids, batch.texts, texts, strict=True) if beams and not batch.is_filler.any() else ()
        found += [{"split": batch.split, "id": n, "reference": r, "hypothesis": h} for n, r, h in rows]
        on_batch()
    metrics: dict[str, float] = {}
    for split, (errors, loss) in zip(splits, meters, strict=True):
        counted = errors.compute() if beams else {}
        own = loss.compute() | {name: counted[name] for name in _METRICS if name in counted}
        metrics |= {f"{split}_{name}" if split else name: value.item() for name, value in own.items()}
    return metrics, sorted((row for some in gather(found) for row in some), key=lambda row: (row["split"], row["id"]))
