"""Building the recipe that the config names. Nothing else in asrdata knows a recipe."""

from functools import partial
from pathlib import Path
from typing import Protocol, get_args, runtime_checkable

from pytorch_lightning import LightningModule

from asrdata.config.groups import build_choice
from asrdata.config.instantiate import find_target, parameters
from asrdata.config.settings import Settings
from asrdata.datamodules import DataModule
from asrdata.errors import ConfigError
from asrdata.runtime.scoring import build_scoring
from asrdata.scoring import Scoring

_PROMISED = ("feature_dim", "feature_unit", "vocab_size", "tokenizer", "label_dim", "found_den_fst")


@runtime_checkable
class Exportable(Protocol):
    """A recipe that can write its model for other tools. Rank 0 calls it once, with the scored weights loaded.

    def export(self, folder):
        self.model.save_pretrained(folder)
    """

    def export(self, folder: Path) -> None: ...


def build_recipe(settings: Settings, data: DataModule) -> LightningModule:
    """A parameter with one of the promised names is given the data's value, unless the user set it."""
    target = find_target(settings.values["recipe"], "recipe")
    if not isinstance(data, kind := getattr(target, "data_module", DataModule)):
        raise ConfigError(f"The recipe {target.__name__} needs a {kind.__name__}. Choose another recipe or data.")
    offered = {name: partial(getattr, data, name) for name in _PROMISED if hasattr(type(data), name)}
    scoring, asked = build_scoring(settings, data.pipeline), parameters(target).get("scoring")
    if asked and Scoring in (asked.annotation, *get_args(asked.annotation)):
        offered["scoring"] = partial(lambda: scoring)
    recipe = build_choice(settings, "recipe", offered | {"seed": lambda: data.pipeline.seed})
    if not isinstance(recipe, LightningModule):
        raise ConfigError(f"recipe._target_ must name a LightningModule, and {target.__name__} is not one.")
    return recipe
