"""`recipe=pretrained_ctc`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asrdata.errors import ConfigError, DataError
from asrdata.pretrained import load_pretrained, read_settings
from asrdata.recipes import strides
from asrdata.recipes.ctc import CtcRecipe
from asrdata.recipes.ctc_folder import save_ctc
from asrdata.text import HuggingFaceTokenizer

_SHORTEST_SAMPLES = 4000  # the model's own time masks need ten frames


class PretrainedCtc(CtcRecipe):
    """A Hugging Face CTC model of the wav2vec 2.0 family. Its convolutional front end stays frozen.

    With any other tokenizer than the model's own, it gets a new output layer.
    """

    is_pretrained = True
    ctc_subsampling = staticmethod(strides.pretrained)

    def __init__(
        self, *, feature_unit: str, feature_dim: int, pretrained: str = "facebook/wav2vec2-base-960h", **common: Any
    ) -> None:
        super().__init__(**common)
        if (feature_unit, feature_dim) != ("samples", 1):
            raise ConfigError("recipe=pretrained_ctc takes waveforms. Set features=waveform and features.deltas=0.")
        # No layer drop, which would leave some ranks without gradients that DDP waits for.
        self.model = load_pretrained("AutoModelForCTC", pretrained, layerdrop=0.0, weights_only=True).train()
        self._load_adapter(pretrained)
        self.model.freeze_feature_encoder()
        if (mask := getattr(self.model.base_model, "masked_spec_embed", None)) is not None:
            mask.requires_grad_(False).nan_to_num_(0, 0, 0).clamp_(-1, 1)  # often missing from the weights
        head = self.model.lm_head
        if not isinstance(self.tokenizer, HuggingFaceTokenizer) or head.out_features != self.tokenizer.vocab_size:
            self.model.lm_head = torch.nn.Linear(head.in_features, self.tokenizer.vocab_size)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        np.random.seed(torch.initial_seed() % 2**32)  # the model draws its masks from NumPy's global generator

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        samples = torch.nn.functional.pad(features[..., 0], (0, max(_SHORTEST_SAMPLES - features.shape[1], 0)))
        is_real = torch.arange(samples.shape[1], device=samples.device) < lengths[:, None]
        logits = self.model(samples, attention_mask=is_real.long() if self._takes_mask else None).logits
        return logits, self.model._get_feat_extract_output_lengths(lengths).clamp_min(1)

    def export(self, folder: Path) -> None:
        """Save a folder for `transformers.pipeline`."""
        features = self.trainer.datamodule.pipeline.features
        save_ctc(folder, self.model, self.tokenizer, features, self._takes_mask)

    @property
    def _takes_mask(self) -> bool:
        """Models with group normalisation were trained without an attention mask, and do worse with one."""
        return getattr(self.model.config, "feat_extract_norm", "layer") == "layer"

    def _load_adapter(self, pretrained: str) -> None:
        """A model such as MMS has an adapter and an output layer for each language of its tokenizer."""
        language = self.tokenizer.target_language if isinstance(self.tokenizer, HuggingFaceTokenizer) else None
        loaded = read_settings(pretrained, "tokenizer_config.json").get("target_lang")
        if language not in (None, loaded) and getattr(self.model.config, "adapter_attn_dim", None):
            try:
                self.model.load_adapter(language)
            except (OSError, ValueError):
                raise DataError(f"Cannot load the adapter of {pretrained} for tokenizer.language={language}.") from None
