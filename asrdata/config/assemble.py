"""From settings to a data module."""

from collections.abc import Callable
from typing import Any

from asrdata.config.instantiate import NO_CONTEXT, Context, call, find_target, parameters
from asrdata.config.settings import Settings, packaged
from asrdata.corpora import Mix
from asrdata.corpora.splits import Splits
from asrdata.datamodules import DataModule, Filter
from asrdata.errors import ConfigError
from asrdata.features import FeaturePipeline, Precomputed
from asrdata.loading import LoaderSettings
from asrdata.text import load_tokenizer


def build_group(
    settings: Settings, group: str, *targets: Callable[..., Any], context: Context = NO_CONTEXT
) -> list[Any]:
    """Build each of `targets` from the keys of one group, and note the keys that none of them takes."""
    section, shared = settings.values[group], set(packaged("config").get(group, ()))
    taken = {name for target in targets for name in parameters(target)}
    settings.ignored |= {f"{group}.{key}" for key in shared - taken}
    return [call(target, section, group, shared | taken, context) for target in targets]


def build_choice(settings: Settings, group: str, context: Context = NO_CONTEXT) -> Any:
    if settings.values[group].get("_target_") is None:
        build_group(settings, group, lambda: None)
        return None
    return build_group(settings, group, find_target(settings.values[group], group), context=context)[0]


def build_data(settings: Settings, **ready: Any) -> DataModule:
    """`ready` holds parts to use instead of building them, such as a checkpoint's tokenizer."""
    values = settings.values
    corpus, splits = _corpus(settings)
    optional: dict[str, Callable[[], Any]] = {
        "tokenizer": lambda: _tokenizer(settings),
        "features": lambda: _features(settings),
        "augment": lambda: build_choice(settings, "augment"),
        "store": lambda: build_choice(settings, "store"),
    }
    target = find_target(values["data"], "data")
    settings.ignored |= optional.keys() - parameters(target).keys()
    if not isinstance(values["seed"], int):
        raise ConfigError(f"seed={values['seed']} must be a whole number.")
    common: dict[str, Callable[[], Any]] = {
        "corpus": lambda: corpus,
        "splits": lambda: splits,
        "batching": lambda: build_choice(settings, "batching"),
        "sampler": lambda: build_choice(settings, "sampler"),
        "filter": lambda: build_group(settings, "filter", Filter)[0],
        "loader": lambda: build_group(settings, "loader", LoaderSettings)[0],
        "on_change": lambda: build_group(settings, "resume", lambda on_change="error": on_change)[0],
        "seed": lambda: values["seed"],
        "cache_dir": lambda: values["cache_dir"],
    }
    data = build_choice(settings, "data", optional | common | {name: _constant(part) for name, part in ready.items()})
    settings.ignored |= _switched_off(values, getattr(data, "feature_unit", data.item_name))
    return data


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value


def _corpus(settings: Settings) -> tuple[Any, Splits]:
    values = settings.values
    context = {
        "cache_dir": lambda: values["cache_dir"],
        "precomputed": lambda: find_target(values["features"], "features") is Precomputed,
    }
    target = find_target(values["corpus"], "corpus")
    corpus, splits = build_group(settings, "corpus", target, Splits, context=context)
    if isinstance(corpus, Mix):
        parts = {name: (f"corpus.parts.{name}", part) for name, part in values["corpus"]["parts"].items()}
        corpus = Mix(parts={name: call(find_target(p, key), p, key, (), context) for name, (key, p) in parts.items()})
    return corpus, splits


def _tokenizer(settings: Settings) -> Any:
    section = settings.values["tokenizer"]
    if str(section["path"]).endswith(".json") and section["_target_"].startswith("asrdata."):
        build_group(settings, "tokenizer", lambda path: None)
        return load_tokenizer(section["path"])
    return build_choice(settings, "tokenizer")


def _features(settings: Settings) -> FeaturePipeline:
    section = settings.values["features"]
    own = {key: value for key, value in section.items() if key in parameters(FeaturePipeline)}
    extractor = call(target := find_target(section, "features"), section, "features", {*packaged("config")["features"]})
    settings.ignored |= {
        f"features.{key}" for key in section.keys() - own.keys() - parameters(target).keys() - {"_target_"}
    }
    return call(FeaturePipeline, own, "features", context={"extractor": lambda: extractor})


def _switched_off(values: dict[str, Any], unit: str) -> set[str]:
    """The keys that a part takes, but that other settings leave without effect."""
    augment, batching, is_speech = values["augment"], values["batching"], unit in ("frames", "samples")
    long_unit = {"sentences": "tokens", "examples": "frames"}.get(unit, unit)
    is_timeless = unit in ("sentences", "pairs")
    conditions = {
        "augment.time_masks augment.time_mask_frames augment.time_mask_fraction": not augment["use_masks"],
        "augment.freq_masks augment.freq_mask_bins": not augment["use_masks"] or unit == "samples",
        "augment.speeds augment.speed_method": not augment["use_speed"],
        "tokenizer.vocab_size tokenizer.model_type": values["tokenizer"]["path"] is not None,
        "features.delta_window_frames": not values["features"]["deltas"],
        "store.dtype": unit in ("samples", "pairs") or values["store"]["content"] == "waveforms",
        "loader.max_skipped": values["loader"]["on_error"] == "stop",
        "loader.persistent_workers loader.prefetch_batches loader.start_method": not values["loader"]["num_workers"],
        "filter.min_seconds filter.max_seconds batching.max_batch_seconds batching.quadratic_seconds": is_timeless,
        "filter.min_frames filter.ctc_subsampling": not is_speech,
        "filter.max_tokens batching.max_batch_tokens": unit in ("examples", "pairs"),
    } | {
        f"batching.half_batch_{name}": name != long_unit or batching["half_batch"] == "none"
        for name in ("frames", "samples", "tokens")
    }
    return {key for keys, is_off in conditions.items() if is_off for key in keys.split()}
