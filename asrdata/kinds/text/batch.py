"""The batch that a language model receives."""

from dataclasses import dataclass, field
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor

from asrdata.loading.batch import Batch, Tensors


@dataclass(kw_only=True)
class TextBatch(Batch):
    """Longest first, padded with the tokenizer's `pad_id`. `tokens` include the eos."""

    tokens: Tensor  # (B, U) int64
    token_lengths: Tensor


