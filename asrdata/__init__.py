"""Fast, exact data modules for speech recognition. docs/api.md lists the public names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from asrdata.errors import AsrDataError, ConfigError, DataError, ResumeError

if TYPE_CHECKING:
    from asrdata.config.compose import load
    from asrdata.kinds.chain.batch import ChainBatch
    from asrdata.kinds.inputs import load_features, load_tokenizer
    from asrdata.kinds.paired.batch import PairedBatch
    from asrdata.kinds.speech.batch import SpeechBatch
    from asrdata.kinds.text.batch import TextBatch
    from asrdata.metrics import ErrorRate, Perplexity, SlotScores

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
    "load_tokenizer",
]

# Imported on first use: torch and Lightning take seconds, which `asrdata --help` should not pay.
_HOMES = {
    "asrdata.config.compose": ("load",),
    "asrdata.kinds.chain.batch": ("ChainBatch",),
    "asrdata.kinds.paired.batch": ("PairedBatch",),
    "asrdata.kinds.speech.batch": ("SpeechBatch",),
    "asrdata.kinds.text.batch": ("TextBatch",),
    "asrdata.metrics": ("ErrorRate", "Perplexity", "SlotScores"),
    "asrdata.kinds.inputs": ("load_features", "load_tokenizer"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'asrdata' has no attribute {name!r}")
