"""The recipe with its data: new, from the checkpoint at `ckpt_path`, or from a pretrained preset."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, get_args, runtime_checkable

from pytorch_lightning import LightningModule

from asrdata.config.assemble import build_data
from asrdata.config.groups import build_choice
from asrdata.config.inputs import for_untuned_model
from asrdata.config.instantiate import find_target, parameters
from asrdata.config.presets import with_whole_corpus_scored
from asrdata.config.restoring import for_scoring
from asrdata.config.settings import Settings
from asrdata.core.cache import Cache
from asrdata.datamodules import DataModule, SpeechDataModule
from asrdata.errors import ConfigError
from asrdata.io import redacted
from asrdata.pipelines.checkpoint import Checkpoint
from asrdata.pipelines.speech.checks import check_lengths
from asrdata.runtime.job import Job
from asrdata.runtime.scoring import build_scoring, has_recordings
from asrdata.scoring import Scoring


@dataclass(frozen=True)
class Model:
    data: DataModule
    recipe: LightningModule
    name: str  # the checkpoint's path, or the pretrained model's name


def load_model(job: Job, roles: Sequence[str], task: str, **ready: Any) -> Model:
    """The recipe, tokenizer and features are the checkpoint's. So are the corpus, batching and scoring, unless chosen.

    It replaces the job's settings to match, and opens the splits of `roles`. `ready` is as for `build_data`.
    """
    settings = job.settings
    saved = Checkpoint.read(settings.ckpt_path) if settings.ckpt_path else None
    if saved is None and not getattr(find_target(settings.recipe, "recipe"), "is_pretrained", False):
        raise ConfigError(
            f"task={task} needs ckpt_path=FILE, such as a run's checkpoints/best.ckpt, or a pretrained preset, "
            "such as experiment=wav2vec2."
        )
    settings, restored = for_scoring(saved, settings, roles) if saved else (for_untuned_model(settings), {})
    job.settings = settings = with_whole_corpus_scored(settings) if "test" in roles else settings
    data = build_data(settings, **restored | ready)
    data.pipeline.opened(roles)
    recipe = build_recipe(settings, data)
    if saved is None:
        if hasattr(recipe, "check_features") and isinstance(data, SpeechDataModule):  # decoding calls no `setup`
            recipe.check_features(data.pipeline.features, trains=False)  # type: ignore[operator]
        return Model(data, recipe, redacted(str(settings.recipe["pretrained"])))
    saved.check_fits(recipe)
    recipe.on_load_checkpoint(saved.contents)
    recipe.load_state_dict(saved.contents["state_dict"])
    return Model(data, recipe, str(saved.path))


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
    target = find_target(settings.recipe, "recipe")
    if not isinstance(data, kind := getattr(target, "data_module", DataModule)):
        raise ConfigError(f"The recipe {target.__name__} needs a {kind.__name__}. Choose another recipe or data.")
    offered = {name: partial(getattr, data, name) for name in _PROMISED if hasattr(type(data), name)}
    typed = {"scoring": (Scoring, build_scoring(settings, data.pipeline)), "cache": (Cache, data.pipeline.cache)}
    for name, (value_class, value) in typed.items():
        if (asked := parameters(target).get(name)) and value_class in (asked.annotation, *get_args(asked.annotation)):
            offered[name] = partial(lambda given: given, value)
    recipe = build_choice(settings, "recipe", offered | {"seed": lambda: data.pipeline.seed})
    if not isinstance(recipe, LightningModule):
        raise ConfigError(f"recipe._target_ must name a LightningModule, and {target.__name__} is not one.")
    return recipe


def check_rows(settings: Settings, data: DataModule, roles: Sequence[str]) -> list[str]:
    """The data module checks each role when it is first loaded, which for a test split is after the training.

    Return the roles that the Trainer will load. The others have long recordings, which are transcribed.
    """
    recipe, trains, loaded = find_target(settings.recipe, "recipe"), "train" in roles, []
    for role in roles:
        data.check(role, trains=trains)
        if (trains and role != "test") or not has_recordings(data.pipeline, recipe, role):
            loaded.append(role)
            if isinstance(data, SpeechDataModule):
                check_lengths(data.pipeline, role)
    return loaded


def check_model_choice(settings: Settings, task: str) -> None:
    """Otherwise a pretrained preset would run in place of the tuned model that the user meant."""
    if settings.ckpt_path:
        return
    best = Path(settings.resume.dir or "", "checkpoints/best.ckpt")
    if meant := settings.init_from or (task == "eval" and settings.resume.dir and best):
        raise ConfigError(f"task={task} takes no model from init_from or resume.dir. Set ckpt_path={meant}.")
