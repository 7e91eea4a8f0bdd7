"""Fast, exact data modules for speech recognition. docs/api.md lists the public names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from asrdata.errors import AsrDataError, ConfigError, DataError, ResumeError

if TYPE_CHECKING:
    from asrdata.config.compose import load
    from asrdata.loading.batch import ChainBatch, PairedBatch, SpeechBatch, TextBatch
    from asrdata.metrics import ErrorRate, Perplexity, SlotScores
    from asrdata.text import load_tokenizer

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
    "load_tokenizer",
]

# Imported on first use: torch and Lightning take seconds, which `asrdata --help` should not pay.
_HOMES = {
    "asrdata.config.compose": ("load",),
    "asrdata.loading.batch": ("ChainBatch", "PairedBatch", "SpeechBatch", "TextBatch"),
    "asrdata.metrics": ("ErrorRate", "Perplexity", "SlotScores"),
    "asrdata.text": ("load_tokenizer",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'asrdata' has no attribute {name!r}")
