"""`recipe=pretrained_ctc`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from asrdata.errors import ConfigError, DataError, import_extra
from asrdata.recipes import strides
from asrdata.recipes.ctc import CtcRecipe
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
        self.model = _load("AutoModelForCTC", pretrained, layerdrop=0.0, weights_only=True).train()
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
        # Models with group normalisation were trained without a mask, and do worse with one.
        takes_mask = getattr(self.model.config, "feat_extract_norm", "layer") == "layer"
        logits = self.model(samples, attention_mask=is_real.long() if takes_mask else None).logits
        return logits, self.model._get_feat_extract_output_lengths(lengths).clamp_min(1)


def _load(loader: str, name: str, **options: Any) -> Any:
    transformers = import_extra("transformers", "transformers")
    try:
        return getattr(transformers, loader).from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, TypeError) as error:
        raise DataError(f"Cannot load recipe.pretrained={name}: {str(error).splitlines()[0]}") from None
