"""Building the recipe that the config names. Nothing else in asrdata knows a recipe."""

from dataclasses import replace
from functools import partial
from typing import Any

from pytorch_lightning import LightningModule

from asrdata.config.assemble import build_choice
from asrdata.config.instantiate import find_target, parameters
from asrdata.config.settings import Settings
from asrdata.datamodules import DataModule
from asrdata.errors import ConfigError


def build_recipe(settings: Settings, data: DataModule) -> LightningModule:
    """A parameter named like an attribute of the data module, such as `feature_dim`, is given that."""
    target = find_target(settings.values["recipe"], "recipe")
    if not isinstance(data, kind := getattr(target, "data_module", DataModule)):
        raise ConfigError(f"The recipe {target.__name__} needs a {kind.__name__}. Choose another recipe or data.")
    offered = [name for name in parameters(target) if hasattr(type(data), name) or name == "seed"]
    recipe = build_choice(settings, "recipe", {name: partial(getattr, data, name) for name in offered})
    if not isinstance(recipe, LightningModule):
        raise ConfigError(f"recipe._target_ must name a LightningModule, and {target.__name__} is not one.")
    return recipe


def set_ctc_filter(settings: Settings, data: DataModule) -> None:
    """Let a CTC recipe set `filter.ctc_subsampling`, unless the user has. Call before any plan is made."""
    section: dict[str, Any] = settings.values["recipe"]
    subsampling = getattr(find_target(section, "recipe"), "ctc_subsampling", None)
    if subsampling and data.filter.ctc_subsampling is None and hasattr(data, "feature_unit"):
        data.filter = replace(data.filter, ctc_subsampling=subsampling(section, data.feature_unit))
