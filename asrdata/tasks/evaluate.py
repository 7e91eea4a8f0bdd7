"""`task=eval`."""

from dataclasses import dataclass
from typing import Any

from asrdata.config.assemble import build_data
from asrdata.config.groups import build_choice
from asrdata.config.instantiate import find_target
from asrdata.config.settings import Settings, packaged_choices
from asrdata.errors import ConfigError
from asrdata.features.pipeline import Statistics
from asrdata.runtime.checkpoints import SavedRun
from asrdata.runtime.job import Job
from asrdata.runtime.launch import needs_ranks, run_ranks
from asrdata.runtime.recipe import build_recipe
from asrdata.runtime.scoring import score
from asrdata.runtime.summary import announce
from asrdata.runtime.trainer import build_trainer
from asrdata.text import Tokenizer
from asrdata.text.saved import BUILT_IN, from_saved
from asrdata.text.tokenizer import AdaptedTokenizer

_ROLES = ("dev", "test")
# What a checkpoint may switch on, or where it may send a request, is never taken from it.
_NEVER_SAVED = {"corpus.allow_commands", "corpus.download", "corpus.url", "features.compute_on"}
_FREE_TO_CHANGE = {"data.first_word_is_id", "recipe.den_fst", "recipe.pretrained"}


@dataclass(frozen=True)
class Evaluate:
    """The model, tokenizer and features are the checkpoint's. So are the corpus and batching, unless chosen."""

    def run(self, job: Job) -> dict[str, Any]:
        settings, values = job.settings, job.settings.values
        saved = SavedRun.read(values["ckpt_path"]) if values["ckpt_path"] else None
        if saved is None and not getattr(find_target(values["recipe"], "recipe"), "is_pretrained", False):
            raise ConfigError("task=eval needs ckpt_path=FILE, such as a run's checkpoints/best.ckpt.")
        data = build_data(settings, **(_adopt(saved, settings) if saved else {}))
        settings.ignored |= {"augment", "filter", "sampler", "checkpoint", "resume", "corpus.weights"}
        pipeline = data.pipeline
        if not any(map(pipeline.entries, _ROLES)):
            raise ConfigError("There is nothing to score. Name splits in corpus.dev or corpus.test.")
        trainer = build_trainer(job)
        pipeline.opened(_ROLES)
        recipe = build_recipe(settings, data)
        if saved:
            saved.check_fits(recipe)
            recipe.load_state_dict(saved.contents["state_dict"])
        pipeline.prepare(_ROLES)
        pipeline.check_early(_ROLES)
        if not job.is_rank:
            announce(job, pipeline, _ROLES, trainer.num_devices * trainer.num_nodes)
        return run_ranks(job, trainer) if needs_ranks(trainer) else score(job, trainer, recipe, data)


def _adopt(saved: SavedRun, settings: Settings) -> dict[str, Any]:
    """Put the checkpoint's settings in place, and return the components that it holds ready."""
    values, given, config = settings.values, set(settings.given), saved.run["config"]
    for group in ("data", "features", "recipe", "corpus", "batching"):
        is_the_models = group not in ("corpus", "batching")
        is_chosen = given & {group, f"{group}._target_", "experiment"} or "task" not in given
        if is_chosen and not is_the_models:
            continue
        _check_targets(config[group], values[group], group, saved)
        for key, value in config[group].items():
            name = f"{group}.{key}"
            if name in _NEVER_SAVED or (name in given and (name in _FREE_TO_CHANGE or not is_the_models)):
                continue
            if values[group].get(key) != value:
                settings.ignored |= given & {group if key == "_target_" else name}
            values[group][key] = value
            settings.chosen.add(name)
    ready = {"statistics": Statistics.from_state(saved.run["statistics"])} if saved.run["statistics"] else {}
    if (tokenizer := saved.run["tokenizer"]) is None:
        return ready
    own = None
    if tokenizer["state"]["kind"] in BUILT_IN:
        settings.ignored.add("tokenizer")
    else:
        own = build_choice(settings, "tokenizer")
        own = own if isinstance(own, Tokenizer) else AdaptedTokenizer(own)
    return ready | {"tokenizer": from_saved(tokenizer, saved.path, own)}


def _check_targets(section: dict[str, Any], current: dict[str, Any], group: str, saved: SavedRun) -> None:
    """A file must not choose which code runs: any class but asrdata's own choices has to be named again."""
    items = (item for value in section.values() for item in (value if isinstance(value, list) else [value]))
    trusted = {current["_target_"], *(choice["_target_"] for choice in packaged_choices(group).values())}
    if any(isinstance(item, dict) for item in items):
        if section != current:
            raise ConfigError(f"{saved.path} has nested settings in {group}. Give its {group} overrides again.")
    elif section["_target_"] not in trusted:
        raise ConfigError(
            f"{saved.path} was trained with {group}._target_={section['_target_']}. Code is never imported on a "
            "file's word, so give that override again."
        )
