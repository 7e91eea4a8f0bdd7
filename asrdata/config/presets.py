"""Keeping a preset's corpus and splits from standing in for the data that the user meant."""

from asrdata.config.choices import packaged_choices
from asrdata.config.paths import listed
from asrdata.config.settings import Settings
from asrdata.errors import ConfigError
from asrdata.manifest.splits import ROLES, Splits

_DEMOS = ("asrdata.corpora.Demo", "asrdata.corpora.SnipsDemo")
_NAMES_DATA = ("root", "audio_dir", "parts")


def refuse_demo(settings: Settings) -> None:
    """Stop where the user points at other data, but chose no corpus."""
    for key in filter(settings.corpus.get, _NAMES_DATA if _is_default(settings) else ()):
        if f"corpus.{key}" in settings.given or not settings.is_set("corpus._target_"):
            raise ConfigError(
                f"corpus.{key} is set, but no corpus is chosen, so the synthetic demo would be used. Add "
                "corpus=folder for a folder of recordings, corpus=manifest for lists, or another of: "
                f"{', '.join(sorted(packaged_choices('corpus')))}."
            )


def without_replaced_splits(settings: Settings) -> Settings:
    """Drop the preset's dev and test splits where the user's own replace them."""
    section, given = settings.corpus, set(settings.given)
    presets = [choice for choice in packaged_choices("corpus").values() if choice["_target_"] == section["_target_"]]
    # With data=text, a split may be a file of the user's, which has nothing to do with the demo's sentences.
    is_other_text = _is_default(settings) and not any(
        entry in ("train", "dev", "test") for entry in listed(section["train"])
    )
    for role in ("dev", "test"):
        key = f"corpus.{role}"
        is_users = key in given or (key in settings.chosen and not given & {"corpus", "experiment"})
        is_replaced = section.get(f"{role}_fraction") or (is_other_text and section["train"])
        if is_replaced and not is_users and any(preset.get(role) == section[role] for preset in presets):
            settings = settings.with_keys("corpus", **{role: []})
    return settings


def with_whole_corpus_scored(settings: Settings) -> Settings:
    """Make all of a corpus that the user chose the test split, if it has nothing else to score."""
    section = settings.corpus
    is_chosen = any(key.partition(".")[0] == "corpus" for key in settings.given)
    if is_chosen and not any(section.get(key) for key in ("dev", "test", "dev_fraction", "test_fraction")):
        is_root = section["_target_"].endswith(".Folder") and "corpus.train" not in settings.given
        return settings.with_keys("corpus", test=["."] if is_root else section["train"], train=[], weights=None)
    return settings


def chosen_entries(settings: Settings, splits: Splits) -> dict[str, list[str]]:
    """Return by role the splits that the user named, or else the corpus's own. Nothing is held out of them."""
    own = splits.all_entries()
    by_role = {role: [entry for entry in splits.entries(role) if entry in own] for role in ROLES}
    return {role: some for role, some in by_role.items() if some and f"corpus.{role}" in settings.given} or by_role


def _is_default(settings: Settings) -> bool:
    return settings.corpus["_target_"] in _DEMOS and "corpus" not in {*settings.given, *settings.objects}
