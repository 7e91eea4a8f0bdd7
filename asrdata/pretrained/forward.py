"""A batch through transformers' model of any family: its arguments, its losses and its hypotheses.

`model` may be wrapped by LoRA, DDP or `torch.compile`. In eval mode, a row's results do not depend on its batch.

    losses, counts = row_losses(model, batch, data.tokenizer)
    (losses.sum() / counts.sum()).backward()
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from torch.nn.utils.rnn import pad_sequence

from asrdata.models.ctc import CtcFamily
from asrdata.models.family import ModelFamily
from asrdata.models.hub import quietly
from asrdata.models.whisper import WhisperPrompts, identify_languages
from asrdata.pipelines.speech.batch import SpeechBatch
from asrdata.text import Tokenizer
from asrdata.transcribing.ctc import best_paths, ctc_losses, path_text


def unwrapped(model: Any) -> Any:
    """Return transformers' own model."""
    for name in ("module", "_orig_mod"):
        if name in model._modules:
            return unwrapped(model._modules[name])
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def family_of(model: Any) -> ModelFamily:
    """Raise a ConfigError, which lists the families, for a model of none."""
    if not hasattr(model := unwrapped(model), "asrdata_family"):  # kept, as every batch asks
        model.asrdata_family = ModelFamily.of(model.config.name_or_path, model.config.to_dict()).supported("model")
    return model.asrdata_family


def keep_norm_statistics(model: Any) -> None:
    """Those of a few padded rows or of fillers are far worse than the pretrained ones, and differ between ranks."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d) and _to_eval not in module._forward_pre_hooks.values():
            module.register_forward_pre_hook(_to_eval)


def model_inputs(family: ModelFamily, features: Tensor, lengths: Tensor) -> dict[str, Tensor]:
    """Return what the model's processor would give for a batch's `features` and `feature_lengths`."""
    if missing := max(family.min_frames - features.shape[1], 0):
        features = pad(features, (0, 0, 0, missing))
    is_real = torch.arange(features.shape[1], device=features.device) < lengths[:, None]
    mask = {"attention_mask": is_real.long()} if family.takes_mask else {}
    return {family.input_name: family.layout(features)} | mask


def row_losses(model: Any, batch: SpeechBatch, tokenizer: Tokenizer, encoded: Any = None) -> tuple[Tensor, Tensor]:
    """Return each row's summed loss and its number of labels. Fillers are included.

    In training it calls `model` once, as DDP needs. `encoded` is from `generate`, and saves running the encoder again.
    """
    if family_of(model).is_ctc:
        logits, lengths = ctc_logits(model, batch.features, batch.feature_lengths)
        return ctc_losses(batch, logits, lengths, tokenizer.blank_id or 0), batch.label_lengths
    inputs = encoded or _encoder_arguments(model, batch)
    # A longer reference is scored whole, but its loss is that of what fits.
    tokens = batch.tokens[:, : family_of(model).max_tokens]
    is_label = torch.arange(1, tokens.shape[1], device=tokens.device) < batch.token_lengths[:, None]
    logits = model(**inputs, decoder_input_ids=tokens[:, :-1], use_cache=False).logits
    labels = tokens[:, 1:].masked_fill(~is_label, -100)  # padding may have the eos's id
    losses = cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
    return losses.view_as(labels).sum(1), is_label.sum(1)


@torch.no_grad()
def hypotheses(model: Any, batch: SpeechBatch, tokenizer: Tokenizer, beams: int = 1) -> list[str]:
    """Return each row's text, as `task=eval` decodes it. The model must be in eval mode."""
    if family_of(model).is_ctc:
        logits, lengths = ctc_logits(unwrapped(model), batch.features, batch.feature_lengths)
        return [path_text(path, tokenizer) for path, _ in best_paths(logits, lengths, tokenizer)]
    rows, _ = generate(model, batch, tokenizer, row_languages(model, batch, tokenizer), beams)
    return [" ".join(tokenizer.decode(row).split()) for row in rows]


def ctc_logits(
    model: Any, features: Tensor, lengths: Tensor, run: Callable[..., Any] | None = None
) -> tuple[Tensor, Tensor]:
    """Return logits of shape (B, T, vocabulary) and their lengths. `run` is called in place of the model."""
    family = family_of(model)
    assert isinstance(family, CtcFamily)
    outputs = [(run or model)(**inputs).logits for inputs in _groups(model, family, features, lengths)]
    logits = outputs[0] if len(outputs) == 1 else pad_sequence([one[0] for one in outputs], batch_first=True)
    return logits, family.output_lengths(unwrapped(model), lengths).clamp_min(1)


def row_languages(model: Any, batch: SpeechBatch, tokenizer: Tokenizer) -> list[str]:
    """Return each row's language for a decoder's prompt. Whisper detects those that nothing names."""
    prompts, names = tokenizer.prompt_format, [name or tokenizer.normalizer.language for name in batch.languages]
    assert prompts is not None
    if prompts.is_multilingual and (rows := [row for row, name in enumerate(names) if not name]):
        probabilities, _ = identify_languages(unwrapped(model), batch.features[rows], prompts)
        for row, best in zip(rows, probabilities.argmax(1), strict=True):
            names[row] = list(prompts.language_ids)[best]
    return list(map(prompts.code, names))


def generate(
    model: Any, batch: SpeechBatch, tokenizer: Tokenizer, languages: list[str], beams: int = 1
) -> tuple[list[list[int]], dict[str, Any]]:
    """Return the ids of each row's text, and the arguments that give the decoder the encoder's output."""
    model, prompts = unwrapped(model), tokenizer.prompt_format
    assert prompts is not None
    with quietly(warnings_too=True):  # `generate` warns of the arguments that it passes to itself
        if isinstance(prompts, WhisperPrompts):
            return _generate_with_whisper(model, batch, prompts, languages, beams)
        encoded = _encoder_arguments(model, batch)
        given = encoded | {"encoder_outputs": type(output := encoded["encoder_outputs"])(**output)}  # beams change it
        rows = model.generate(**given, num_beams=beams, max_length=prompts.token_limit)[:, 1:].tolist()
    return [row[: [*row, prompts.eos_id].index(prompts.eos_id)] for row in rows], encoded


def _generate_with_whisper(
    model: Any, batch: SpeechBatch, prompts: WhisperPrompts, languages: list[str], beams: int
) -> tuple[list[list[int]], dict[str, Any]]:
    prompt = {"language": languages, "task": "transcribe"} if prompts.is_multilingual else {}
    features = batch.features.mT.to(model.dtype)
    everything = features.new_ones(len(features), features.shape[2], dtype=torch.long)
    encoded: list[Tensor] = []  # `generate` runs the encoder, the larger cost, and does not hand its output back
    with model.get_encoder().register_forward_hook(lambda _, __, output: encoded.append(output[0])):
        rows = model.generate(features, attention_mask=everything, num_beams=beams, **prompt).tolist()
    return [[number for number in row if number < prompts.eos_id] for row in rows], {"encoder_outputs": encoded[:1]}


def _encoder_arguments(model: Any, batch: SpeechBatch) -> dict[str, Any]:
    """Return the model's inputs. Where padding would change the encoder's output, return that output instead."""
    family = family_of(model)
    inputs = model_inputs(family, batch.features.to(unwrapped(model).dtype), batch.feature_lengths)
    if model.training or family.ignores_padding:
        return inputs
    groups = _groups(model, family, batch.features, batch.feature_lengths)
    outputs = [unwrapped(model).get_encoder()(**one) for one in groups]
    joined = {name: pad_sequence([one[name][0] for one in outputs], batch_first=True) for name in outputs[0]}
    return {"encoder_outputs": type(outputs[0])(**joined), "attention_mask": inputs["attention_mask"]}


def _groups(model: Any, family: ModelFamily, features: Tensor, lengths: Tensor) -> Iterator[dict[str, Tensor]]:
    """Yield the inputs of the whole batch, or of each row if padding would change its hypothesis."""
    features = features.to(unwrapped(model).dtype)
    if model.training or family.ignores_padding:
        yield model_inputs(family, features, lengths)
    else:
        yield from (model_inputs(family, row[None, :n], n[None]) for row, n in zip(features, lengths, strict=True))


def _to_eval(module: torch.nn.Module, _: Any) -> None:
    module.eval()
