"""The tokenizer and the features that the config describes."""

from dataclasses import replace
from typing import Any

from asrdata.config.groups import build_choice, build_group
from asrdata.config.instantiate import find_target
from asrdata.config.settings import Settings
from asrdata.errors import ConfigError
from asrdata.features import FeaturePipeline
from asrdata.features.modules import as_extractor
from asrdata.models.ctc import CtcFamily
from asrdata.models.recipes import num_bins, prompted_model
from asrdata.pipelines.checkpoint import is_checkpoint, load_tokenizer
from asrdata.pipelines.speech.languages import LanguageHints
from asrdata.text import HuggingFaceTokenizer, Style, Tokenizer
from asrdata.text.fitting import vocabulary_case


def names_saved_tokenizer(settings: Settings) -> bool:
    """Whether `tokenizer.path` is a run's tokenizer.json or checkpoint, which then decides the other keys."""
    path = str(settings.tokenizer["path"])
    return _is_ours(settings) and (path.endswith(".json") or is_checkpoint(path))


def _is_ours(settings: Settings) -> bool:
    return "tokenizer" not in settings.objects and settings.tokenizer["_target_"].startswith("asrdata.")


def build_tokenizer(settings: Settings) -> tuple[Any, LanguageHints]:
    section = settings.tokenizer
    if names_saved_tokenizer(settings):
        return with_users_language(in_users_case(load_tokenizer(section["path"]), settings), {}, settings)
    built = build_choice(settings, "tokenizer")
    has_presets_case = _is_ours(settings) and section["case"] != "keep" and not settings.is_set("tokenizer.case")
    if has_presets_case and built.learning is None and vocabulary_case(built) == "keep":
        built = built.styled(Style(case="keep"))
    return built, language_hints(settings)


def in_users_case(saved: Tokenizer, settings: Settings) -> Tokenizer:
    if "tokenizer.case" not in settings.given or vocabulary_case(saved) != "keep":
        return saved
    return saved.styled(Style(case=settings.tokenizer["case"]))


def with_model_bins(settings: Settings) -> Settings:
    """Resolve `features.num_bins=model`."""
    is_models = settings.features.get("num_bins") == "model"
    return settings.with_keys("features", num_bins=num_bins(settings.recipe)) if is_models else settings


def for_untuned_model(settings: Settings) -> Settings:
    """For a pretrained model that is used as it is, and so with its own vocabulary and no random adapters."""
    is_learned = settings.recipe["_target_"] == CtcFamily.recipe and not settings.tokenizer["path"]
    if is_learned and not CtcFamily.read(name := str(settings.recipe["pretrained"])).has_vocabulary:
        raise ConfigError(
            f"{name} is an encoder without an output layer or a vocabulary. Train it first, with task=train, and "
            "give that run's ckpt_path."
        )
    for group, key, off in (("tokenizer", "max_unknown_letters", None), ("recipe", "lora_rank", 0)):
        settings = settings.with_keys(group, **{key: off}) if key in settings.section(group) else settings
    return with_model_bins(settings)


def build_features(settings: Settings) -> FeaturePipeline:
    if isinstance(given := settings.objects.get("features"), FeaturePipeline):
        return given
    target = find_target(settings.features, "features") if given is None else lambda: given
    extractor, finishing = build_group(with_model_bins(settings), "features", target)
    return FeaturePipeline(extractor=as_extractor(extractor, settings.features["sample_rate"] or 16000), **finishing)


def language_hints(settings: Settings) -> LanguageHints:
    return LanguageHints(model=prompted_model(settings.recipe), may_use_gpu=settings.trainer["accelerator"] != "cpu")


def with_users_language(tokenizer: Any, inputs: dict[str, Any], settings: Settings) -> tuple[Any, LanguageHints]:
    """Give a saved tokenizer with a prompt the user's language. `inputs` are those that its checkpoint saved.

    Without `languages` among them, the tokenizer's own says what it was tuned on, unless it is the old default `en`.
    """
    hints, section = language_hints(settings), settings.tokenizer
    if not isinstance(tokenizer, HuggingFaceTokenizer) or not tokenizer.prompt_format:
        return tokenizer, hints
    own, users = tokenizer.normalizer.language, section["language"]
    tuned = inputs.get("languages", [own] if own and own != "en" else [])
    language = users or (own if len(tuned) == 1 else None)
    return tokenizer.in_language(language, section.get("language_map")), replace(
        hints, tuned=tuned, is_users=bool(users)
    )
