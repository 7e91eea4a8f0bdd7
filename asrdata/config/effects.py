"""Finding the keys that the user set to no effect, from what the task, the chosen classes and `conf/` declare."""

import re
from collections.abc import Collection, Iterator

from asrdata.config.assemble import pipeline_class
from asrdata.config.choices import group_comments, group_defaults, packaged, packaged_choices
from asrdata.config.groups import taken_keys
from asrdata.config.inputs import names_saved_tokenizer
from asrdata.config.instantiate import find_target, parameters
from asrdata.config.settings import SECTIONS, Section, Settings
from asrdata.features import FeaturePipeline
from asrdata.features.modules import ModuleExtractor
from asrdata.pipelines.pipeline import Pipeline
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.text import HuggingFaceTokenizer
from asrdata.text.fitting import vocabulary_case

# A task's `unused_keys` names the keys and groups that it never reads. These are the usual sets.
ONLY_TRAINING = frozenset({"logger", "resume.dir", "engine"})
WITHOUT_MODEL = ONLY_TRAINING | {"trainer", "loader", "checkpoint", "resume", "ckpt_path"}
WITHOUT_TRAINING = frozenset({"logger", "checkpoint", "filter", "sampler", "corpus.weights"})
IN_DECODING = WITHOUT_TRAINING | {"corpus.dev_fraction", "corpus.test_fraction", "corpus.split_by"}

_CONDITION = re.compile(r"\((needs|not with) (.+?)\)")


def keys_without_effect(settings: Settings, pipeline: Pipeline, unused: Collection[str]) -> list[str]:
    """Return those that the user gave. `unused` names the keys and groups that the caller never reads."""
    idle = idle_keys(settings, pipeline, unused, {key.partition(".")[0] for key in settings.given if "." in key})
    return [key for key in settings.given if idle & {key, key.partition(".")[0]}]


def idle_keys(settings: Settings, pipeline: Pipeline, unused: Collection[str], groups: set[str]) -> set[str]:
    """Return the whole groups that have no effect, and the keys of `groups` that have none."""
    idle = {*unused, *settings.overruled}
    idle |= {"tokenizer", "features", "augment", "store"} - parameters(pipeline_class(settings)).keys()
    if not isinstance(pipeline, SpeechPipeline):
        idle.add("scoring")
    if settings.trainer["logger"] not in (None, True):
        idle.add("logger")
    if "sampler" in unused:  # nothing is trained on
        only_training = (key for key in settings.augment if re.search("mask|speed|transforms", key))
        idle |= {f"augment.{key}" for key in only_training} if settings.augment["on_eval"] else {"augment"}
    idle |= _with_saved_inputs(settings, pipeline, idle)
    unit = pipeline.features.unit if isinstance(pipeline, SpeechPipeline) else pipeline.item_name
    for group in groups.intersection(SECTIONS) - idle:
        keys = {
            *_not_taken(settings, group, "trainer" not in unused),
            *_switched_off(settings.section(group), group, unit),
        }
        idle |= {f"{group}.{key}" for key in keys}
    if isinstance(pipeline, SpeechPipeline) and isinstance(module := pipeline.features.extractor, ModuleExtractor):
        idle -= {"features.sample_rate"} if module.sample_rate == settings.features["sample_rate"] else set()
    return idle


def _with_saved_inputs(settings: Settings, pipeline: Pipeline, idle: Collection[str]) -> set[str]:
    """Return the keys that a tokenizer and features from a checkpoint or a file leave without effect."""
    is_restored, found = bool(settings.init_from or settings.is_restored), set()
    given = [key for key in settings.given if key.partition(".")[0] not in idle]
    if isinstance(settings.objects.get("features"), FeaturePipeline):
        found.add("features")
    elif is_restored and isinstance(pipeline, SpeechPipeline) and settings.features["_target_"].startswith("asrdata."):
        found |= {key for key in given if key.startswith("features.")} - {"features.compute_on"}
    keys = {key for key in given if key.partition(".")[0] == "tokenizer"}
    if keys and pipeline.vocabulary and (is_restored or names_saved_tokenizer(settings)):
        saved = pipeline.vocabulary.tokenizer
        heeded = set() if is_restored else {"tokenizer", "tokenizer.path"}
        if "tokenizer.case" in keys and vocabulary_case(saved) == "keep":
            heeded |= {"tokenizer", "tokenizer.case"}
        if isinstance(saved, HuggingFaceTokenizer) and saved.prompt_format:
            heeded |= {"tokenizer", "tokenizer.language", "tokenizer.language_map"}
        found |= keys - heeded if settings.tokenizer["_target_"].startswith("asrdata.") else set()
    return found


def _not_taken(settings: Settings, group: str, has_model: bool) -> set[str]:
    """Return the keys of the group's other choices."""
    section = settings.section(group)
    if group in ("scoring", "trainer") or (group == "logger" and section.get("_target_")):
        return set()
    if group in settings.objects or not section.get("_target_"):
        return {*group_defaults(group), *section} - taken_keys(group)
    if group == "recipe" and not has_model:  # importing it would import torch
        same = [choice for choice in packaged_choices(group).values() if choice["_target_"] == section["_target_"]]
        return group_defaults(group).keys() - {*packaged("config")[group], *same[0]} if same else set()
    return group_defaults(group).keys() - taken_keys(group, find_target(section, group))


def _switched_off(section: Section, group: str, unit: str) -> Iterator[str]:
    """Yield the keys whose conditions, in their comments in `conf/`, fail. `unit` is what a batch holds."""
    facts = {unit, *(key for key, value in section.items() if value)}
    facts |= {f"{key}={value}".lower() for key, value in section.items()}
    for key, comment in group_comments(group, section.get("_target_")).items():
        if any(
            facts.isdisjoint(terms.split(" or ")) == (verb == "needs") for verb, terms in _CONDITION.findall(comment)
        ):
            yield key
