"""`recipe=ctc`: CTC training and decoding, and a small convolutional encoder."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from asrdata.datamodules import SpeechDataModule
from asrdata.errors import ConfigError, check_range
from asrdata.formats.terms import read_terms
from asrdata.metrics import ErrorRate
from asrdata.models.recipes import SAMPLES_PER_FRAME, small_encoder_stride
from asrdata.pipelines.speech.batch import SpeechBatch
from asrdata.recipes.base import Recipe
from asrdata.text import Tokenizer
from asrdata.transcribing import Hypothesis
from asrdata.transcribing.ctc import best_paths, ctc_losses, decode, path_text, score_texts, term_corrector

_FILTERS = 80


class CtcRecipe(Recipe):
    """The CTC loss, greedy decoding and error rates, for any model."""

    data_module = SpeechDataModule

    def __init__(self, *, tokenizer: Tokenizer, terms: str | Sequence[str] | None = None, **common: Any) -> None:
        super().__init__(**common)
        if tokenizer.blank_id is None:
            raise ConfigError("A CTC recipe needs a tokenizer with a blank, and this one has none.")
        self.tokenizer, self.blank_id = tokenizer, tokenizer.blank_id
        self.terms = read_terms(terms)
        self._corrector = term_corrector(self.terms, tokenizer)

    @abstractmethod
    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits of shape (B, T, vocabulary) and their lengths."""

    def loss(self, batch: SpeechBatch) -> Tensor:
        logits, lengths = self(batch.features, batch.feature_lengths)
        losses = ctc_losses(batch, logits, lengths, self.blank_id)
        return losses.sum() / batch.label_lengths.sum().clamp_min(1)

    def new_metric(self, split: str | None) -> Metric:
        return ErrorRate(split)

    def evaluate(self, batch: SpeechBatch) -> tuple[list[str]]:
        logits, lengths = self(batch.features, batch.feature_lengths)
        self.split_metrics.add_losses(batch, ctc_losses(batch, logits, lengths, self.blank_id), batch.label_lengths)
        tokenizer, correct = self.tokenizer, self._corrector.correct_text
        paths = best_paths(logits, lengths, tokenizer)
        return ([correct(path_text(path, tokenizer), partial(score_texts, row, tokenizer)) for path, row in paths],)

    def transcribe(self, batch: SpeechBatch) -> list[Hypothesis]:
        logits, lengths = self(batch.features, batch.feature_lengths)
        return decode(logits, lengths, batch, self.tokenizer, self._corrector)


class Ctc(CtcRecipe):
    ctc_subsampling = staticmethod(small_encoder_stride)

    def __init__(
        self,
        *,
        feature_dim: int,
        feature_unit: str = "frames",
        width: int = 160,
        layers: int = 4,
        kernel_frames: int = 11,
        subsampling: int = 3,
        dropout: float = 0.05,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        for key, value in {
            "width": width,
            "layers": layers,
            "subsampling": subsampling,
            "kernel_frames": kernel_frames,
        }.items():
            check_range(f"recipe.{key}", value, 1)
        check_range("recipe.dropout", dropout, 0, 1)
        if kernel_frames % 2 == 0:
            raise ConfigError(f"recipe.kernel_frames={kernel_frames} must be odd.")
        self.encoder = Encoder(
            feature_dim,
            self.tokenizer.vocab_size,
            is_waveform=feature_unit == "samples",
            width=width,
            layers=layers,
            kernel=kernel_frames,
            stride=subsampling,
            dropout=dropout,
        )

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder(features, lengths)


class Encoder(nn.Module):
    """A strided convolution, then depthwise-separable residual blocks.

    Waveforms first pass through a learned filterbank with one frame every `SAMPLES_PER_FRAME`. Frames stay
    (B, T, channels) throughout, which trains twice as fast on a CPU as channels first.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        is_waveform: bool,
        width: int,
        layers: int,
        kernel: int,
        stride: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.filterbank = nn.Conv1d(inputs, _FILTERS, 401, SAMPLES_PER_FRAME, 200, bias=False) if is_waveform else None
        self.subsample = nn.Conv1d(_FILTERS if is_waveform else inputs, width, 2 * stride + 1, stride, stride)
        self.activation = _Activation(width, dropout)
        self.blocks = nn.ModuleList(_Block(width, kernel, dropout) for _ in range(layers))
        self.output = nn.Linear(width, outputs)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map (B, T, F) to logits of shape (B, T / stride, outputs), with their lengths."""
        if self.filterbank is not None:
            features, lengths = (100 * self.filterbank(features.mT).mT.abs()).log1p(), -(-lengths // SAMPLES_PER_FRAME)
            features = features * _is_real(features, lengths)
        frames, lengths = self.activation(self.subsample(features.mT).mT.contiguous()), -(-lengths // self.stride)
        is_real = _is_real(frames, lengths)
        for block in self.blocks:
            frames = frames + block(frames * is_real)
        return self.output(frames), lengths


class _Block(nn.Module):
    def __init__(self, width: int, kernel: int, dropout: float) -> None:
        super().__init__()
        # Two-dimensional, because only that convolution takes channels last without a copy.
        self.depthwise = nn.Conv2d(width, width, (1, kernel), padding=(0, kernel // 2), groups=width, bias=False)
        self.pointwise = nn.Linear(width, width, bias=False)
        self.activation = _Activation(width, dropout)

    def forward(self, frames: Tensor) -> Tensor:
        return self.activation(self.pointwise(self.depthwise(frames.mT[:, :, None])[:, :, 0].mT))


class _Activation(nn.Module):
    """Batch normalisation, ReLU and dropout. The rows share a mask: drawing one each is a quarter of a step."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.BatchNorm1d(width), nn.Dropout(dropout)

    def forward(self, frames: Tensor) -> Tensor:
        flat = frames.flatten(0, 1)
        normal = self.norm(flat.expand(2, -1))[:1] if len(flat) == 1 else self.norm(flat)  # it refuses one frame
        return normal.relu().view_as(frames) * self.dropout(torch.ones_like(frames[:1]))


def _is_real(frames: Tensor, lengths: Tensor) -> Tensor:
    return (torch.arange(frames.shape[1], device=frames.device) < lengths[:, None])[..., None].to(frames.dtype)
