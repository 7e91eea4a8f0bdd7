"""What each use of a checkpoint takes from it.

|                                 | eval, transcribe, audit | init_from                  | a resume         |
|---------------------------------|-------------------------|----------------------------|------------------|
| data, recipe                    | all                     | those that shape the model | must be the same |
| corpus, batching, scoring       | unless chosen           | none                       | none             |
| tokenizer, features, CMVN       | all                     | all                        | what was learned |
| training history                | yes                     | yes                        | yes              |

Each function returns the settings to use, and the components for `build_data`. A file never chooses code that is
not asrdata's, switches a shell on, or names a URL that is then requested.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from asrdata.config.choices import group_defaults, packaged, packaged_choices
from asrdata.config.groups import build_choice
from asrdata.config.inputs import build_features, in_users_case, with_users_language
from asrdata.config.settings import Settings
from asrdata.errors import ConfigError, ResumeError
from asrdata.features.pipeline import Cmvn
from asrdata.io import bare, redacted
from asrdata.pipelines.checkpoint import Checkpoint
from asrdata.text import Tokenizer
from asrdata.text.saved import from_saved

_MODEL_GROUPS = ("data", "features", "recipe")
_GROUPS_UNLESS_CHOSEN = ("corpus", "batching", "scoring")
_NEVER_TAKEN = {"corpus.allow_commands", "corpus.download", "corpus.url", "corpus.index_dir", "features.compute_on"}
_NEVER_TAKEN |= {"recipe.terms", "recipe.compute_type", "recipe.gradient_checkpointing"}
_OF_THE_SAME_CORPUS = {"corpus.root", "corpus.corrections"}
_FREE_IN_SCORING = {"data.first_word_is_id", "recipe.den_fst", "recipe.pretrained", "recipe.beams"}
_FREE_IN_RESUMING = {"features.compute_on", "recipe.den_fst", "recipe.beams", "recipe.terms", "recipe.compute_type"}
_FREE_IN_RESUMING |= {"recipe.gradient_checkpointing"}
_TRAINING_KEYS = {"learning_rate", "weight_decay", "warmup_fraction", "dropout", "den_fst", "leaky_hmm", "l2", "terms"}
_TRAINING_KEYS |= {"compute_type", "gradient_checkpointing"}

Restored = tuple[Settings, dict[str, Any]]


def for_scoring(checkpoint: Checkpoint, settings: Settings, roles: Sequence[str]) -> Restored:
    """`roles` are those whose splits will be read."""
    given, config = set(settings.given), checkpoint.run["config"]
    settings = replace(settings, init_from=None)  # as a run's resolved.yaml may have it
    for group in (*_MODEL_GROUPS, *_GROUPS_UNLESS_CHOSEN):
        is_chosen = given & {group, f"{group}._target_", "experiment"} or "task" not in given
        if group in config and (group in _MODEL_GROUPS or not is_chosen):
            settings = _adopt_group(checkpoint, settings, group, roles)
    is_same_corpus = not any(key.startswith(("corpus", "experiment")) for key in given - _OF_THE_SAME_CORPUS)
    if "languages" in checkpoint.inputs and is_same_corpus:  # so that it scores as it did in training
        settings = _with_language(settings, config["tokenizer"])
    return _model_inputs(checkpoint, settings, [name for name, saved in checkpoint.inputs.items() if saved])


def for_init(checkpoint: Checkpoint, settings: Settings, needed: Collection[str]) -> Restored:
    """`needed` names the components that the data type takes."""
    section, saved = settings.recipe, checkpoint.config.get("recipe", {})
    is_ours = saved.get("_target_") in {choice["_target_"] for choice in packaged_choices("recipe").values()}
    is_chosen = {"recipe", "experiment"} & set(settings.given) or settings.is_set("recipe._target_")
    if saved.get("_target_") == section["_target_"] or (is_ours and not is_chosen):
        free = _TRAINING_KEYS | {key.removeprefix("recipe.") for key in settings.given if key.startswith("recipe.")}
        taken = {key: value for key, value in saved.items() if isinstance(value, int | float | str) and key not in free}
        settings = replace(
            settings, recipe={**section, **taken}, chosen=settings.chosen | {f"recipe.{key}" for key in taken}
        )
    return _model_inputs(checkpoint, settings, needed)


def for_resuming(checkpoint: Checkpoint, settings: Settings) -> Restored:
    """Keep what was learned from the corpus, so that the model's ids and inputs mean what they did."""
    run, saved = checkpoint.run, checkpoint.run["config"]
    if saved["tokenizer"]["_target_"] == settings.tokenizer["_target_"] == "asrdata.text.HuggingFaceTokenizer":
        kept = {key: value for key, value in saved["tokenizer"].items() if key == "require_language"}
        settings = _with_language(settings, saved["tokenizer"]).with_keys("tokenizer", **kept)
    if settings.recipe.get("learning_rate", 0) is None:  # the model's default may have changed
        settings = settings.with_keys("recipe", learning_rate=saved["recipe"].get("learning_rate"))
    values = settings.public
    is_same = {group: not _changes(group, saved[group], values[group]) for group in ("tokenizer", "features")}
    ready: dict[str, Any] = {"history": checkpoint.history}
    if run["tokenizer"] and is_same["tokenizer"] and not values["tokenizer"]["path"] and not values["init_from"]:
        given = build_choice(settings, "tokenizer")
        if isinstance(given, Tokenizer) and given.learning:
            ready["tokenizer"] = from_saved(run["tokenizer"], checkpoint.path, given)
            ready["is_capped"] = bool(values["tokenizer"].get("vocab_size"))
    if run["tokenizer"] and is_same["tokenizer"] and values["tokenizer"].get("max_unknown_letters") is not None:
        ready["tokenizer"] = from_saved(run["tokenizer"], checkpoint.path)  # the model's own, or one that was learned
    if run["statistics"] and is_same["features"]:
        ready["statistics"] = Cmvn.from_state(run["statistics"])
    return settings, ready


def _with_language(settings: Settings, saved: dict[str, Any]) -> Settings:
    """Keep the language that the run gave to rows without one, unless the user names another."""
    return settings.with_keys("tokenizer", language=settings.tokenizer["language"] or saved["language"])


def check_same_job(resumed: Checkpoint, settings: Settings, idle: set[str]) -> None:
    """Another job that is given this folder must not pass off the run in it as its own. `idle` keys may differ."""
    run, values = resumed.run, settings.public
    groups = {group: run["config"][group] for group in ("data", "features", "recipe")}
    pairs = {"init_from": (run.get("init_from"), values["init_from"])}
    for group, section in (groups | {"augment": run.get("augment", {})}).items():
        if group not in idle:
            pairs |= _changes(group, section, values[group])
    changes = [
        f"{name}: {old} -> {new}"
        for name, (old, new) in pairs.items()
        if _unsigned(old) != _unsigned(new) and name not in _FREE_IN_RESUMING | idle
    ]
    if changes and values["resume"]["on_change"] != "new_epoch":
        raise ResumeError(
            f"{resumed.path} is from a job with other settings ({', '.join(changes)}). Set another resume.dir for a "
            "new run, or resume.on_change=new_epoch to resume with these."
        )


def _changes(group: str, saved: dict[str, Any], section: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the old and new values that differ. An older checkpoint also holds the keys of the other choices."""
    current = group_defaults(group) | section
    return {f"{group}.{key}": (old, current.get(key)) for key, old in saved.items() if old != current.get(key)}


def _model_inputs(checkpoint: Checkpoint, settings: Settings, needed: Collection[str]) -> Restored:
    ready: dict[str, Any] = {"history": checkpoint.history}
    settings = replace(settings, is_restored=True)
    if "tokenizer" in needed:
        tokenizer = in_users_case(checkpoint.tokenizer(lambda: build_choice(settings, "tokenizer")), settings)
        ready["tokenizer"], ready["language_hints"] = with_users_language(tokenizer, checkpoint.inputs, settings)
    if "features" in needed:
        settings = settings.with_keys("features", **checkpoint.feature_settings)  # so that the records say what it used
        ready["features"], ready["statistics"] = checkpoint.features(
            lambda: build_features(settings).built, settings.features["compute_on"]
        )
    return settings, ready


def _adopt_group(saved: Checkpoint, settings: Settings, group: str, roles: Sequence[str]) -> Settings:
    section, current, given = saved.config[group], dict(settings.section(group)), set(settings.given)
    chosen, overruled = set(settings.chosen), set(settings.overruled)
    _check_target(section, current, group, saved)
    # A key that is newer than the checkpoint has its default, whatever today's choice makes of it.
    defaults = packaged("config").get(group, {})
    for key in current.keys() - section.keys():
        if f"{group}.{key}" not in given | _NEVER_TAKEN and section.get("_target_") != current.get("_target_"):
            current[key] = defaults.get(key)
            if key not in defaults:
                del current[key]
    for key, value in section.items():
        name = f"{group}.{key}"
        if name in _NEVER_TAKEN or (name in given and (name in _FREE_IN_SCORING or group not in _MODEL_GROUPS)):
            continue
        if _holds(value, lambda item: isinstance(item, dict)):
            if redacted(value) != redacted(current.get(key)):
                raise ConfigError(f"{saved.path} has nested settings in {group}. Give its {group} overrides again.")
            continue
        if value != current.get(key) and _holds(value, lambda item: "://" in str(item)):
            if group != "corpus" or key not in _unread_roles(section, roles):
                raise ConfigError(
                    f"{saved.path} was trained with {name}={redacted(value)}. A request is never sent on a file's "
                    "word, so give that override again, or another value."
                )
            value = []
        if current.get(key) != value:
            overruled |= given & {group if key == "_target_" else name}
        current[key] = value
        chosen.add(name)
    return replace(settings.with_section(group, current), chosen=frozenset(chosen), overruled=frozenset(overruled))


def _unread_roles(corpus: dict[str, Any], roles: Sequence[str]) -> set[str]:
    holds_out = corpus.get("dev_fraction") or corpus.get("test_fraction")
    read = {"test" if role == "predict" else role for role in roles}
    return {"train", "dev", "test"} - read - ({"train"} if holds_out else set())


def _holds(value: Any, is_sought: Callable[[Any], bool]) -> bool:
    return any(_holds(item, is_sought) for item in value) if isinstance(value, list | tuple) else is_sought(value)


def _check_target(section: dict[str, Any], current: dict[str, Any], group: str, saved: Checkpoint) -> None:
    """A file must not choose which code runs: any class but asrdata's own choices has to be named again."""
    choices = packaged_choices(group).values() if "_target_" in current else ()
    if section.get("_target_") not in {current.get("_target_"), *(choice["_target_"] for choice in choices)}:
        raise ConfigError(
            f"{saved.path} was trained with {group}._target_={section.get('_target_')}. Code is never imported on a "
            "file's word, so give that override again."
        )


def _unsigned(value: Any) -> Any:
    return list(map(_unsigned, value)) if isinstance(value, list) else bare(value) if isinstance(value, str) else value
