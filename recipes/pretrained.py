"""What the recipes of pretrained models share: loading, what is trained, LoRA, and the saved folder."""

import re
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from asrdata.datamodules import SpeechDataModule
from asrdata.errors import ConfigError, check_range, import_extra
from asrdata.features import FeaturePipeline
from asrdata.models.family import ModelFamily
from asrdata.models.hub import load_pretrained, quietly
from asrdata.pipelines.speech.batch import SpeechBatch
from asrdata.pretrained.forward import keep_norm_statistics, row_losses
from asrdata.pretrained.saving import save_pretrained
from asrdata.recipes.base import Recipe
from asrdata.text import Tokenizer
from asrdata.transcribing.precision import ComputeType

_LORA_LEARNING_RATE = 1e-3
_IN_A_BLOCK = re.compile(r"\.layers?\.\d+\.")


class PretrainedRecipe(Recipe):
    """A subclass loads transformers' model with `load_model`, fits it to the tokenizer, and gives it to `adopt`."""

    data_module = SpeechDataModule
    is_pretrained = True
    family_class: ClassVar[type[ModelFamily]]
    tokenizer: Tokenizer
    _for_inference: Any = None  # a faster form of the model, until the weights change

    def __init__(
        self,
        *,
        feature_dim: int,
        pretrained: str | None = None,
        learning_rate: float | None = None,
        lora_rank: int = 0,
        gradient_checkpointing: bool = False,
        compute_type: ComputeType = "auto",
        **common: Any,
    ) -> None:
        check_range("recipe.lora_rank", lora_rank, 0)
        family = self.family_class.read(pretrained or self.family_class.example)
        if feature_dim != (extractor := family.extractor).size:  # type: ignore[attr-defined]
            taken = f"{extractor.num_bins} mel bins" if hasattr(extractor, "num_bins") else "waveforms"
            raise ConfigError(
                f"{family.name} takes {taken}, and the features have a size of {feature_dim}. Set features=pretrained, "
                "without features.deltas and features.num_bins."
            )
        if learning_rate is None:
            learning_rate = _LORA_LEARNING_RATE if lora_rank else family.learning_rate
        super().__init__(learning_rate=learning_rate, **common)
        self.family, self.lora_rank, self.compute_type = family, lora_rank, compute_type
        self.gradient_checkpointing = gradient_checkpointing
        self._is_tuned = False  # trained here, or given a checkpoint's weights

    def adopt(self, model: Any, frozen: nn.Module | None = None) -> None:
        """Make it `self.model`. With LoRA, only an adapter on each linear layer of its blocks is trained."""
        spared = set(frozen.requires_grad_(False).modules()) if frozen else set()
        if self.lora_rank:
            peft = import_extra("peft", "lora")
            linear = (name for name, one in model.named_modules() if isinstance(one, nn.Linear) and one not in spared)
            targets = list(filter(_IN_A_BLOCK.search, linear))
            config = peft.LoraConfig(r=self.lora_rank, lora_alpha=2 * self.lora_rank, target_modules=targets)
            model = peft.get_peft_model(model, config)
        if self.gradient_checkpointing:
            if not model.supports_gradient_checkpointing:
                raise ConfigError(f"transformers has no gradient checkpointing for {self.family.name}. Switch it off.")
            name = "activation" if hasattr(model, "activation_checkpointing_enable") else "gradient"  # its older name
            getattr(model, f"{name}_checkpointing_enable")({"use_reentrant": False})
        self.family.freeze(model)
        keep_norm_statistics(model)
        self.model = model

    def merged(self) -> Any:
        """Return transformers' own model. With LoRA that is a copy, with the adapters merged into its weights."""
        return deepcopy(self.model).merge_and_unload() if self.lora_rank else self.model

    def setup(self, stage: str) -> None:
        if not self._is_tuned and isinstance(data := getattr(self.trainer, "datamodule", None), SpeechDataModule):
            self.check_features(data.pipeline.features, trains=stage == "fit")

    def check_features(self, features: FeaturePipeline, trains: bool) -> None:
        if unfit := self.family.unfit_features(features, trains):
            raise ConfigError(f"{self.family.name} {unfit}.")

    def load_state_dict(self, *arguments: Any, **options: Any) -> Any:
        self._is_tuned, self._for_inference = True, None
        return super().load_state_dict(*arguments, **options)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        np.random.seed(torch.initial_seed() % 2**32)  # some models draw their masks from NumPy's global generator

    def loss(self, batch: SpeechBatch) -> torch.Tensor:
        self._is_tuned, self._for_inference = True, None
        losses, counts = row_losses(self.model, batch, self.tokenizer)
        return losses.sum() / counts.sum().clamp_min(1)

    def export(self, folder: Path) -> None:
        """Save a folder for `transformers.pipeline`."""
        save_pretrained(folder, self.merged(), self.family, self.tokenizer, self.trainer.datamodule.pipeline.features)


def load_model(class_name: str, name: str, vocab_size: int) -> tuple[Any, list[str]]:
    """Return the model in float32, and the weights that its files lack. `vocab_size` is for one that names none."""
    config = load_pretrained("AutoConfig", name)
    config.vocab_size = config.vocab_size or vocab_size
    for part in filter(None, (config, getattr(config, "encoder_config", None))):
        # No layer drop, which would leave some ranks without gradients that DDP waits for.
        part.update({"dtype": torch.float32} | {key: 0.0 for key in vars(part) if key.endswith("layerdrop")})
    with quietly(warnings_too=True):  # its report of missing weights is the caller's to act on
        model, loading = load_pretrained(class_name, name, config=config, weights_only=True, output_loading_info=True)
    return model.float().train(), sorted(loading["missing_keys"])
