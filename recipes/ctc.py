"""`recipe=ctc`."""

from abc import abstractmethod
from typing import Any

from torch import Tensor
from torch.nn.functional import ctc_loss
from torchmetrics import Metric

from asrdata.datamodules import SpeechDataModule
from asrdata.errors import ConfigError, check_range
from asrdata.kinds.speech.batch import SpeechBatch
from asrdata.metrics import ErrorRate
from asrdata.recipes.base import Recipe
from asrdata.recipes.encoder import Encoder
from asrdata.recipes.strides import small_encoder
from asrdata.text import Tokenizer


class CtcRecipe(Recipe):
    """The CTC loss, greedy decoding and error rates, for any model."""

    data_module = SpeechDataModule

    def __init__(self, *, tokenizer: Tokenizer, **common: Any) -> None:
        super().__init__(**common)
        if tokenizer.blank_id is None:
            raise ConfigError("A CTC recipe needs a tokenizer with a blank, and this one has none.")
        self.tokenizer, self.blank_id = tokenizer, tokenizer.blank_id

    @abstractmethod
    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits of shape (B, T, vocabulary) and their lengths."""

    def loss(self, batch: SpeechBatch) -> Tensor:
        losses = self._row_losses(batch, *self(batch.features, batch.feature_lengths))
        return losses.sum() / batch.label_lengths.sum().clamp_min(1)

    def new_metric(self, split: str | None) -> Metric:
        return ErrorRate(split)

    def evaluate(self, batch: SpeechBatch) -> tuple[list[str]]:
        logits, lengths = self(batch.features, batch.feature_lengths)
        self.note_losses(batch, self._row_losses(batch, logits, lengths), batch.label_lengths)
        if self.tokenizer.eos_id is not None:  # never a label, and it would cut the hypothesis short
            logits[..., self.tokenizer.eos_id] = -float("inf")
        paths = zip(logits.argmax(-1).tolist(), lengths.tolist(), strict=True)
        hypotheses = [
            " ".join(self.tokenizer.decode(path[:length], collapse_repeats=True).split()) for path, length in paths
        ]
        return (hypotheses,)

    def objective(self, scores: dict[str, float]) -> float:
        return scores["wer"]

    def selection(self, scores: dict[str, float]) -> float:
        """Characters break the ties between word error rates that a small dev split gives."""
        return self.objective(scores) + scores["cer"] if scores["words"] else float(scores["character_errors"])

    def _row_losses(self, batch: SpeechBatch, logits: Tensor, lengths: Tensor) -> Tensor:
        log_probabilities = logits.float().log_softmax(-1).transpose(0, 1)
        return ctc_loss(
            log_probabilities, batch.tokens, lengths, batch.label_lengths, self.blank_id, "none", zero_infinity=True
        )


class Ctc(CtcRecipe):
    ctc_subsampling = staticmethod(small_encoder)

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
