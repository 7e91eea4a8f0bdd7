"""What the families with a CTC output layer share."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, ClassVar

from asrdata.errors import import_extra
from asrdata.models.family import ModelFamily, primary_language
from asrdata.models.hub import read_settings


class CtcFamily(ModelFamily):
    recipe = "asrdata.recipes.pretrained_ctc.PretrainedCtc"
    example = "facebook/wav2vec2-base-960h"
    is_ctc = True
    head_name: ClassVar[str] = "lm_head"  # the output layer
    learned_tokenizer: ClassVar[str] = "character"  # the choice for a new vocabulary
    new_head_learning_rate: ClassVar[float] = 5e-5

    @property
    def stride(self) -> int:
        """Of the convolutional adapter that a model of wav2vec 2.0's kind may have after its encoder."""
        layers = self.config.get("num_adapter_layers", 0) if self.config.get("add_adapter") else 0
        return self.config.get("adapter_stride", 1) ** layers

    @property
    def ignores_padding(self) -> bool:
        return not self.config.get("add_adapter")

    @property
    def frozen(self) -> str:
        return "masked_spec_embed"

    @property
    def has_vocabulary(self) -> bool:
        """Whether it comes with a trained output layer and its tokenizer."""
        classes = self.config.get("architectures") or ["ForCTC"]
        has_head = any(name.endswith(("ForCTC", "ForMaskedLM")) for name in classes)  # the second is an older name
        return has_head and any(read_settings(self.name, file) for file in ("tokenizer_config.json", "vocab.json"))

    def output_lengths(self, model: Any, lengths: Any) -> Any:
        """Return the outputs that transformers' model gives for a tensor of feature lengths."""
        return model._get_feat_extract_output_lengths(lengths)


def vocabulary_of(language: str | None, codes: Collection[str]) -> str | None:
    """Return which of the ISO 639-3 `codes` of a model such as MMS stands for a language, such as `fra` for `fr-CA`."""
    if not language or language in codes:
        return language or None
    with suppress(LookupError, ValueError):
        code = import_extra("langcodes", "transformers").Language.get(primary_language(language)).to_alpha3()
        return code if code in codes else None
    return None
