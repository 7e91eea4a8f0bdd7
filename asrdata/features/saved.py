"""The stored form of a feature pipeline and its CMVN statistics, in checkpoints."""

from dataclasses import asdict
from typing import Any

from asrdata.core.custom_classes import built_from, plain_arguments
from asrdata.errors import DataError, import_torchaudio
from asrdata.features.extractor import Precomputed, Waveform
from asrdata.features.kaldi import Fbank, Mfcc, Spectrogram
from asrdata.features.modules import as_extractor
from asrdata.features.normalized import Parakeet, W2vBert
from asrdata.features.pipeline import Cmvn, FeaturePipeline
from asrdata.features.whisper import Whisper

FORMAT_VERSION = 1
BUILT_IN: dict[str, type] = {
    cls.__name__: cls for cls in (Fbank, Mfcc, Spectrogram, Waveform, Whisper, Parakeet, W2vBert, Precomputed)
}
FINISHING = ("deltas", "delta_window_frames", "normalize")


def features_to_saved(features: FeaturePipeline, cmvn: Cmvn | None) -> dict[str, Any]:
    built, arguments = features.built, plain_arguments(features.built)
    extractor: dict[str, Any]
    if type(built) in BUILT_IN.values():
        extractor = {"home": "asrdata", "arguments": asdict(built)}
    elif type(built).__module__.startswith("torchaudio.transforms") and arguments is not None:
        extractor = {"home": "torchaudio", "arguments": arguments}
    else:
        extractor = {"home": "own", "settings": features.extractor_settings, "state": features.state}
    return {
        "version": FORMAT_VERSION,
        "extractor": extractor | {"kind": features.name},
        "sample_rate": features.sample_rate if features.needs_audio else None,
        **{key: getattr(features, key) for key in FINISHING},
        "statistics": cmvn and cmvn.state(),
    }


def features_from_saved(
    saved: dict[str, Any], source: object, custom: Any = None, compute_on: str = "cpu"
) -> tuple[FeaturePipeline, Cmvn | None]:
    """Rebuild them. A custom class is never imported from a file: it must be given as `custom`."""
    try:
        if saved["version"] > FORMAT_VERSION:
            raise DataError(f"{source} holds features of a newer asrdata. Upgrade asrdata.")
        described = saved["extractor"]
        extractor = as_extractor(_extractor(described, source, custom), saved["sample_rate"])
        features = FeaturePipeline(extractor=extractor, compute_on=compute_on, **{k: saved[k] for k in FINISHING})
        cmvn = saved["statistics"] and Cmvn.from_state(saved["statistics"])
    except (KeyError, TypeError, ValueError, AttributeError):
        raise DataError(f"The description of the features in {source} is damaged.") from None
    for key, now in (("settings", features.extractor_settings), ("state", features.state)):
        if described.get(key, now) != now:
            raise DataError(f"{source} was trained with other settings of {described['kind']}. Give the same ones.")
    return features, cmvn


def differences(saved: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Name what differs between two saved forms, CMVN statistics aside."""

    def flat(form: dict[str, Any]) -> dict[str, Any]:
        extractor = form["extractor"]
        return {key: form[key] for key in FINISHING} | {"features": extractor["kind"], **extractor.get("arguments", {})}

    before, after = flat(saved), flat(now)
    keys = [key for key in before if key in after] if before["features"] == after["features"] else ["features"]
    return [f"{key}: {before[key]} -> {after[key]}" for key in keys if before[key] != after[key]]


def _extractor(described: dict[str, Any], source: object, custom: Any) -> Any:
    name = described["kind"]
    if described["home"] == "asrdata":
        return BUILT_IN[name](**described["arguments"])
    if described["home"] == "torchaudio" and name in (transforms := import_torchaudio().transforms).__all__:
        return built_from(getattr(transforms, name)(**described["arguments"]), described["arguments"])
    if type(custom).__name__ != name:
        raise DataError(
            f"{source} was trained with the extractor {name}, and a checkpoint never imports code. Give "
            "it again: by features._target_, or as load_features(checkpoint, extractor=...)."
        )
    return custom
