"""What planning must know of the model that a `recipe` section describes. Importing the recipe would import torch."""

from collections.abc import Mapping
from typing import Any

from asrdata.errors import ConfigError
from asrdata.models.family import ModelFamily, described, families

SAMPLES_PER_FRAME = 160  # of the small encoder's learned filterbank
_WITH_SMALL_ENCODER = ("asrdata.recipes.ctc.Ctc", "asrdata.recipes.slot_filling.SlotFilling")


def ctc_stride(recipe: Mapping[str, Any], feature_unit: str) -> int | None:
    """Return the input frames for each output of one of asrdata's recipes, or None if it is not a CTC recipe."""
    if recipe["_target_"] in _WITH_SMALL_ENCODER:
        return small_encoder_stride(recipe, feature_unit)
    is_ctc = any(family.is_ctc and family.recipe == recipe["_target_"] for family in families())
    return pretrained_stride(recipe, feature_unit) if is_ctc else None


def small_encoder_stride(recipe: Mapping[str, Any], feature_unit: str) -> int | None:
    stride = recipe["subsampling"]
    return stride * (SAMPLES_PER_FRAME if feature_unit == "samples" else 1) if isinstance(stride, int) else None


def pretrained_stride(recipe: Mapping[str, Any], feature_unit: str) -> int | None:
    return ModelFamily.read(str(recipe["pretrained"])).stride


def prompted_model(recipe: Mapping[str, Any]) -> str | None:
    """Return the name of the recipe's pretrained model, if its decoder is prompted."""
    is_prompted = any(family.prompt_class and family.recipe == recipe["_target_"] for family in families())
    return str(recipe["pretrained"]) if is_prompted else None


def num_bins(recipe: Mapping[str, Any]) -> int:
    """Return what `features.num_bins=model` stands for."""
    model = ModelFamily.read(str(recipe["pretrained"])) if recipe.get("pretrained") else None
    if bins := model and getattr(model.extractor, "num_bins", None):
        return bins
    found = described(model) if model else "names no model"
    raise ConfigError(
        f"features.num_bins=model needs a model that takes mel bins, and recipe.pretrained={recipe.get('pretrained')} "
        f"{found}. Use experiment=pretrained, or set features.num_bins to a number."
    )
