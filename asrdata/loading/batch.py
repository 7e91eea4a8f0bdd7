"""The batches that models receive. Lightning can pin and move all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


@dataclass(kw_only=True)
class Tensors:
    """A dataclass whose tensors move together, also those in a dict or in another such dataclass."""

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._map(Tensor.pin_memory)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        def visit(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: visit(item) for name, item in value.items()}
            if isinstance(value, Tensors):
                return value._map(change)
            return change(value) if isinstance(value, Tensor) else value

        return replace(self, **{field.name: visit(getattr(self, field.name)) for field in fields(self)})


@dataclass(kw_only=True)
class Batch(Tensors):
    """`is_filler` marks each id that is repeated only so that a rank has a batch. Do not count it.

    An evaluation batch holds one split. In training, `split` joins the training splits' names with `+`.
    """

    is_filler: Tensor
    ids: list[str]
    split: str


class DeepSpeechBatch(NamedTuple):
    inputs: Tensor  # (B, 1, F, T)
    labels: list[list[int]]
    sizes: Tensor
    transcripts: list[str]
    label_count: int


@dataclass(kw_only=True)
class SpeechBatch(Batch):
    """Longest first, padded with 0. `tokens` include the eos, and `texts` are normalised."""

    features: Tensor  # (B, T, F) float32
    feature_lengths: Tensor
    tokens: Tensor  # (B, U) int64
    token_lengths: Tensor
    texts: list[str]
    speakers: list[str]
    intents: list[str] | None
    eos_id: int | None = None

    @property
    def label_lengths(self) -> Tensor:
        """The token lengths without the eos, as CTC needs them."""
        return self.token_lengths - int(self.eos_id is not None)

    def to_deepspeech(self) -> DeepSpeechBatch:
        """Return the batch as deepspeech.torch's loader does. The labels have no eos."""
        labels = [row[:length] for row, length in zip(self.tokens.tolist(), self.label_lengths.tolist(), strict=True)]
        inputs = self.features.mT[:, None].contiguous()
        return DeepSpeechBatch(inputs, labels, self.feature_lengths, self.texts, sum(map(len, labels)))


@dataclass(kw_only=True)
class TextBatch(Batch):
    """Longest first, padded with 0. `tokens` include the eos."""

    tokens: Tensor  # (B, U) int64
    token_lengths: Tensor


@dataclass(kw_only=True)
class Supervision(Tensors):
    """The numerator graphs of B sequences of T output frames, laid end to end in flat tensors.

    Graph `g` has `state_counts[g]` states and `arc_counts[g]` arcs, with its states numbered from 0. There is
    one graph per sequence or, for merged egs that are not end to end, one that runs through all of them.
    """

    name: str
    num_sequences: int
    frames_per_sequence: int
    label_dim: int
    end_to_end: bool
    weight: Tensor  # (B,)
    frame_weights: Tensor  # (T, B)
    arcs: Tensor  # (arcs, 3) int32: source, target and label, which is the pdf id plus 1
    arc_costs: Tensor  # negative natural logs
    final_costs: Tensor  # infinite where a state is not final
    starts: Tensor
    state_counts: Tensor
    arc_counts: Tensor
    alignment_pdfs: Tensor | None  # (B, T), which only unmerged unconstrained egs have


@dataclass(kw_only=True)
class ChainBatch(Batch):
    """Output frame `t` belongs to row `left_context + t * subsampling`.

    `ids` and `is_filler` have one entry per example, and a merged example is several sequences.
    """

    features: Tensor  # (B, rows, F) float32
    supervision: Supervision
    subsampling: int
    left_context: int
    right_context: int
    other_inputs: dict[str, Tensor]  # inputs besides `input` and `ivector`, each (B, rows, size)


@dataclass(kw_only=True)
class PairedBatch(Batch):
    left: Tensor  # (B, C, H, W) float32
    right: Tensor


def pad_tokens(rows: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    lengths = np.array([len(row) for row in rows], np.int64)
    padded = np.zeros((len(rows), lengths.max()), np.int64)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = np.concatenate(rows)
    return torch.from_numpy(padded), torch.from_numpy(lengths)
