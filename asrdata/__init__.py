"""Fast, exact data modules for speech recognition. docs/api.md lists the public names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from asrdata.errors import AsrDataError, ConfigError, DataError, ResumeError

if TYPE_CHECKING:
    from asrdata.config.compose import load
    from asrdata.metrics import ErrorRate, Perplexity, SlotScores
    from asrdata.pipelines.chain.batch import ChainBatch
    from asrdata.pipelines.checkpoint import load_features, load_tokenizer
    from asrdata.pipelines.paired.batch import PairedBatch
    from asrdata.pipelines.speech.batch import SpeechBatch
    from asrdata.pipelines.text.batch import TextBatch
    from asrdata.runtime.recognition import load_recognizer

__all__ = [
    "AsrDataError",
    "ChainBatch",
    "ConfigError",
    "DataError",
    "ErrorRate",
    "PairedBatch",
    "Perplexity",
    "ResumeError",
    "SlotScores",
    "SpeechBatch",
    "TextBatch",
    "load",
    "load_features",
    "load_recognizer",
    "load_tokenizer",
]

# Imported on first use: torch and Lightning take seconds, which `asrdata --help` should not pay.
_HOMES = {
    "asrdata.config.compose": ("load",),
    "asrdata.pipelines.chain.batch": ("ChainBatch",),
    "asrdata.pipelines.paired.batch": ("PairedBatch",),
    "asrdata.pipelines.speech.batch": ("SpeechBatch",),
    "asrdata.pipelines.text.batch": ("TextBatch",),
    "asrdata.runtime.recognition": ("load_recognizer",),
    "asrdata.metrics": ("ErrorRate", "Perplexity", "SlotScores"),
    "asrdata.pipelines.checkpoint": ("load_features", "load_tokenizer"),
}


def __getattr__(name: str) -> Any:
    if name == "transformers":
        return import_module("asrdata.transformers")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'asrdata' has no attribute {name!r}")
