"""The keys that `experiment=pretrained` leaves to the model, by giving them the value `model`."""

from dataclasses import asdict
from typing import Any

from asrdata.config.choices import group_defaults, packaged
from asrdata.models.ctc import CtcFamily
from asrdata.models.family import ModelFamily

_MODELS = "model"
_KEYS = {
    "recipe": ("_target_",),
    "features": ("_target_", "normalize", "sample_rate"),
    "tokenizer": ("timestamps",),
    "batching": ("pack", "unpacked_fraction", "eval_batch_size"),
}


def fill_in_from_model(values: dict[str, Any]) -> None:
    """Only the model's JSON files are read. Afterwards the config is an ordinary one, and is recorded as such."""
    left = [(group, key) for group, keys in _KEYS.items() for key in keys if values[group].get(key) == _MODELS]
    if not left:
        return
    family = ModelFamily.read(str(values["recipe"]["pretrained"])).supported()
    extractor: Any = family.extractor
    preset = (packaged(f"experiment/{family.experiment}") if family.experiment else {}) | {
        "recipe": {"_target_": family.recipe},
        "features": {
            "_target_": f"asrdata.features.{type(extractor).__name__}",
            "normalize": family.normalize,
            "sample_rate": extractor.sample_rate,
        },
    }
    if ("features", "_target_") in left:
        values["features"] = asdict(extractor) | values["features"]
    for group, key in left:
        values[group][key] = (group_defaults(group) | preset.get(group, {}))[key]
    tokenizer = values["tokenizer"]
    may_learn = tokenizer.get("max_unknown_letters") is not None and tokenizer["path"] == family.name
    if may_learn and isinstance(family, CtcFamily) and not family.has_vocabulary:
        tokenizer |= {"_target_": packaged(f"tokenizer/{family.learned_tokenizer}")["_target_"], "path": None}
