"""Whisper's generation config, kept in step with the labels that it is tuned on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from asrdata.errors import ConfigError
from asrdata.models.whisper import SPACE, WhisperPrompts
from asrdata.text.tokenized import Tokenized

SUPPRESSED = ("suppress_tokens", "begin_suppress_tokens")  # what `generate` never writes, and never writes first
_BLOCK_TOKENS = 1 << 22


def stop_suppressing(generation: Any, labels: WhisperPrompts, splits: Sequence[Tokenized]) -> None:
    """Let `generate` write whatever the labels hold, such as brackets, quotation marks or no text at all."""
    eos, is_label = labels.tokenizer.eos_token_id, np.zeros(len(labels.tokenizer), bool)
    for split in splits:
        for first in range(0, len(split.tokens.values), _BLOCK_TOKENS):
            is_label[split.tokens.values[first : first + _BLOCK_TOKENS]] = True
    suppress_only(generation, "suppress_tokens", lambda number: number >= eos or not is_label[number])
    if any(split.tokens.lengths().min() == labels.prompt_length + 1 for split in splits):
        suppress_only(generation, "begin_suppress_tokens", lambda number: number != eos)


def suppress_only(generation: Any, name: str, stays: Callable[[int], bool]) -> None:
    setattr(generation, name, list(filter(stays, getattr(generation, name) or ())) or None)


def generate_as_labelled(model: Any, labels: WhisperPrompts, name: str) -> None:
    """Have the model generate from the prompt that its labels have."""
    generation, own = model.generation_config.to_dict(), labels.generation_settings()
    marker = "no_timestamps_token_id"  # the last special token, whose id differs between Whisper's vocabularies
    if generation.get(marker, own[marker]) != own[marker] or own[marker] >= model.config.vocab_size:
        raise ConfigError(f"The tokenizer is not that of {name}. Set tokenizer.path={name}.")
    if generation.get("task") and "tuned_languages" not in generation:  # tuned, perhaps to start with a space alone
        suppressed = [number for number in generation["begin_suppress_tokens"] or () if number != SPACE]
        generation["begin_suppress_tokens"] = suppressed or None
    # Older checkpoints lack these, and tuned ones may force the language that they were tuned on.
    cleared = {"forced_decoder_ids": None, "language": None, "task": None, "_from_model_config": False}
    model.generation_config = type(model.generation_config)(**generation | cleared | own)
    model.config.forced_decoder_ids = None


def record_tuning(model: Any, labels: WhisperPrompts, languages: list[str]) -> None:
    """Prepare the configs for saving. They set the language if training had only one."""
    generation = model.generation_config
    for name in SUPPRESSED:  # older models have a copy in their config
        if getattr(model.config, name, None):
            setattr(model.config, name, getattr(generation, name))
    if labels.is_multilingual:
        generation.tuned_languages = languages
        generation.language, generation.task = languages[0] if len(languages) == 1 else None, "transcribe"
