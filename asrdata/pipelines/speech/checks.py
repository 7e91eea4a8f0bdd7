"""What a speech pipeline refuses before it trains or scores. `leaks.py` has the checks on a score's honesty."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.augment import Augment
from asrdata.batching.population import row_blocks
from asrdata.core.cache import Cache
from asrdata.corpora.lists.manifest_files import ManifestFiles
from asrdata.errors import ConfigError, DataError, ResumeError
from asrdata.features import FeaturePipeline
from asrdata.features.pipeline import Cmvn
from asrdata.features.saved import differences, features_to_saved
from asrdata.loading.rows import Rows
from asrdata.manifest.freshness import missing_files
from asrdata.manifest.writing import first_duplicate
from asrdata.pipelines.selection import CUT_RECORDINGS, remedy_for
from asrdata.pipelines.speech import leaks
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.pipelines.speech.storing import SpeechStores
from asrdata.stores import LmdbStore
from asrdata.text.none import NoTokenizer

if TYPE_CHECKING:
    from asrdata.pipelines.speech.pipeline import SpeechPipeline

MOST_DROPPED = 0.05  # of the hours that the user's own filters keep
LONGEST_SECONDS = 300.0  # the memory of a CTC loss, and of attention, grows with the square of a row's length


def stretches(augment: Augment, features: FeaturePipeline, packs: bool) -> bool:
    """Whether speeds are applied to frames. Samples, packed rows and frames of a fixed length are resampled instead."""
    has_plain_frames = features.unit == "frames" and not (features.padded_seconds or packs)
    return augment.use_speed and augment.speed_method == "stretch" and has_plain_frames


def check_augmentation(augment: Augment, features: FeaturePipeline, packs: bool, has_waves: bool) -> None:
    if not isinstance(augment, Augment):
        raise ConfigError("Name your own transform in augment.waveform_transforms or augment.feature_transforms.")
    if packs and not has_waves:
        raise ConfigError("batching.pack joins audio, and this corpus holds features. Set batching.pack=false.")
    if augment.effects and not has_waves:
        remedy = "store.content=waveforms" if features.needs_audio else "augment=specaugment, with no noise or rirs"
        raise ConfigError(
            f"augment: the waveform is needed for {', '.join(augment.effects)}, but only features are stored. "
            f"Set {remedy}."
        )
    resamples = set(augment.speed_factors) != {1} and not stretches(augment, features, packs)
    if (resamples or augment.waveform_transforms) and not has_waves:
        what = "augment.waveform_transforms" if augment.waveform_transforms else "Speed perturbation"
        remedies = ["store.content=waveforms"] if features.needs_audio else []
        remedies += [
            "augment.waveform_transforms=[]" if augment.waveform_transforms else "augment.speed_method=stretch"
        ]
        raise ConfigError(f"{what} needs the waveform, but only features are stored. Set {' or '.join(remedies)}.")
    if augment.feature_transforms and features.compute_on == "accelerator":
        raise ConfigError("augment.feature_transforms run in the workers. Set features.compute_on=cpu.")


def check_distinct_ids(rows: Rows[SpeechSplit], cache: Cache) -> None:
    def find() -> int | None:
        return first_duplicate(np.concatenate([split.manifest.id_hashes for split in rows.splits]))

    if len(rows.splits) < 2:
        return
    if (row := cache.value("duplicates", [split.fingerprint for split in rows.splits], find)) is not None:
        raise DataError(
            f"The id {rows.id(row)} of {rows.locate(row)[0].name} is a duplicate of one in another training split. "
            "Give them ids of their own, or use corpus=mix, which prefixes them."
        )


def check_files_exist(split: SpeechSplit, cache: Cache) -> None:
    if missing := missing_files(split.manifest, cache):
        is_listed = isinstance(split.listing.corpus, ManifestFiles)
        raise DataError(
            f"The audio file {missing[0]} does not exist ({len(missing):,} of {split.name} are missing). "
            f"Relative paths start from {'the manifest, or corpus.audio_dir' if is_listed else 'corpus.root'}."
        )


@dataclass
class SpeechChecks:
    """The checks that a run makes before it trains or scores. A plan needs none of them."""

    pipeline: "SpeechPipeline"
    passed: set[tuple[str, bool]] = field(default_factory=set)

    def early(self, roles: Sequence[str]) -> None:
        """Raise now for what would stop a long run later, such as a missing file."""
        pipeline, vocabulary = self.pipeline, self.pipeline.vocabulary
        needs_words = "train" in roles and not isinstance(vocabulary.given, NoTokenizer)
        for split in pipeline.rows("train").splits if needs_words else ():
            has_only_prompts = vocabulary.tokenizer.prompt_format and not len(split.manifest.texts.values)
            if has_only_prompts or not pipeline.builder.tokenized(split).ctc_frames.any():
                raise DataError(f"Every transcript of {split.name} is empty. Is corpus.text_column right?")
        needed = [role for role in roles if role != "train" or pipeline.loader.on_error == "stop"]
        for split in () if pipeline.stores else pipeline.opened(needed):
            check_files_exist(split, pipeline.cache)

    def rows(self, role: str, trains: bool) -> None:
        """Raise if the role's rows would give a wrong model or score. `trains` is whether this data trains it too."""
        if (role, trains) in self.passed:
            return
        if role == "train":
            check_training_rows(self.pipeline)
            leaks.check_training_lists(self.pipeline)
        elif role in leaks.SCORED:
            leaks.check_references(self.pipeline, role)
            if trains:
                leaks.check_not_in_training(self.pipeline, role)
            leaks.check_not_in_history(self.pipeline, role)
        self.passed.add((role, trains))

    def features(self, saved_inputs: dict[str, Any], with_cmvn: bool = False) -> None:
        """Raise if the model of a checkpoint with these saved inputs would be given other features."""
        if not (saved := saved_inputs.get("features")):
            return
        changes = differences(saved, features_to_saved(self.pipeline.features, None))
        if with_cmvn and not changes and saved["statistics"]:
            before, now = Cmvn.from_state(saved["statistics"]), self.pipeline.inputs.cmvn
            if not now or not all(map(partial(np.allclose, atol=1e-2, rtol=1e-2), astuple(before), astuple(now))):
                changes = ["the CMVN statistics of features.normalize"]
        if changes:
            raise ResumeError(
                f"The features are not those that the checkpoint was trained with ({', '.join(changes)}). Give the "
                "same ones, or set init_from to the checkpoint."
            )

    def quicker_loading(self) -> str:
        """Return the overrides for a store that would lighten each worker's job, if there are any."""
        pipeline = self.pipeline
        if pipeline.stores or not pipeline.features.needs_audio:
            return ""
        try:
            stores = SpeechStores(LmdbStore(), pipeline.features, pipeline.cache, pipeline.packing.pack)
            check_augmentation(pipeline.augment, pipeline.features, pipeline.packing.pack, stores.holds_waves)
        except ConfigError:
            return "store=lmdb store.content=waveforms"
        return "store=lmdb"


def check_training_rows(pipeline: "SpeechPipeline") -> None:
    for split in pipeline.rows("train").splits:
        for risk, problem in split.manifest.meta["training_risks"]:
            pipeline.allow.require(risk, problem)
    selection = pipeline.selection
    dropped = sum(selection.excluded_lengths[reason] for reason in selection.implicit)
    if dropped > MOST_DROPPED * (total := dropped + selection.kept_length):
        reasons = "; ".join(f"{selection.exclusions[reason]:,} rows are {reason}" for reason in selection.implicit)
        pipeline.allow.require(
            "dropped_audio",
            f"Training would leave out {dropped / total:.0%} of the audio, {hours(dropped)} of {hours(total)}: "
            f"{reasons}. {remedy_for(selection.implicit)}",
        )


def check_lengths(pipeline: "SpeechPipeline", role: str) -> None:
    for split, row, problem in long_rows(pipeline, role):
        raise DataError(f"{split.id(row)} of {split.name} ({split.manifest.location(row)}) {problem}")


def long_rows(pipeline: "SpeechPipeline", role: str) -> Iterator[tuple[SpeechSplit, int, str]]:
    """Yield the rows that the command line refuses, each with why. A larger limit of the user's own counts."""
    chosen = getattr(pipeline.batching, "max_batch_seconds", None), pipeline.filter.max_seconds
    fixed, rows = pipeline.features.padded_seconds, pipeline.rows(role)
    limit = fixed or max([LONGEST_SECONDS, *(seconds for seconds in chosen if isinstance(seconds, int | float))])
    for block in row_blocks(len(rows)):
        lengths = pipeline.builder.plan_inputs(rows, role).sizes_of(block).lengths
        is_long = (lengths > limit) & (pipeline.selection.keep[block] if role == "train" else True)
        for row, seconds in zip(block[is_long].tolist(), lengths[is_long].tolist(), strict=True):
            cause = "the model takes at most" if fixed else "memory may run out on a row over"
            whole = "" if fixed else f" To try it whole, set filter.max_seconds={math.ceil(seconds)}."
            yield *rows.locate(row), f"lasts {seconds:,.1f} s, and {cause} {limit:g} s. {CUT_RECORDINGS}{whole}"


def hours(seconds: float) -> str:
    return f"{seconds / 3600:,.{2 if seconds >= 360 else 4}f} hours"
