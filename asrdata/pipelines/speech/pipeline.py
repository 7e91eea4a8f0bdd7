"""The parts of a pipeline for speech."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from asrdata.augment import Augment
from asrdata.errors import ConfigError
from asrdata.features.pipeline import Cmvn, FeaturePipeline
from asrdata.manifest.manifest import Manifest
from asrdata.manifest.scan import scan
from asrdata.manifest.splits import Splits
from asrdata.manifest.values import Column
from asrdata.pipelines.opener import SplitOpener
from asrdata.pipelines.pipeline import Pipeline
from asrdata.pipelines.speech.builder import SpeechBuilder
from asrdata.pipelines.speech.checks import SpeechChecks, check_augmentation
from asrdata.pipelines.speech.inputs import SpeechInputs
from asrdata.pipelines.speech.languages import LanguageHints, Languages
from asrdata.pipelines.speech.rows import SpeechSplit, held_out_splits
from asrdata.pipelines.speech.storing import Readers, SpeechStores
from asrdata.pipelines.vocabulary import Vocabulary
from asrdata.stores import LmdbStore
from asrdata.text import Tokenizer

log = logging.getLogger(__name__)


class SpeechPipeline(Pipeline[SpeechSplit]):
    """Gives `SpeechBatch`es. `statistics`, such as a checkpoint's, are used for CMVN instead of measuring any.

    `inputs` are another pipeline's, and take the place of the tokenizer, the features and their settings.
    """

    builder: SpeechBuilder
    vocabulary: Vocabulary
    inputs: SpeechInputs
    stores: SpeechStores | None
    checks: SpeechChecks

    def __init__(
        self,
        *,
        tokenizer: Any = None,
        text_settings: Mapping[str, Mapping[str, Any]] | None = None,
        is_capped: bool = False,
        features: FeaturePipeline | None = None,
        statistics: Cmvn | None = None,
        language_hints: LanguageHints | None = None,
        inputs: SpeechInputs | None = None,
        augment: Augment | None = None,
        store: LmdbStore | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        hold_out = partial(held_out_splits, self)
        self.opener = SplitOpener(self.corpus, self.splits, partial(_open, self), hold_out, self.cache)
        if inputs is None:
            text_of = partial(_transcripts, self.opener)
            self.vocabulary = Vocabulary(
                self.opener, self.cache, text_of, tokenizer, text_settings, is_capped, for_speech=True
            )
            languages = Languages(self, language_hints or LanguageHints())
            inputs = SpeechInputs(self, self.vocabulary, features or FeaturePipeline(), languages, statistics)
        self.inputs, self.vocabulary = inputs, inputs.vocabulary
        self.features, self.languages, self.augment = inputs.features, inputs.languages, augment or Augment()
        self.stores = SpeechStores(store, self.features, self.cache, self.packing.pack) if store else None
        self.readers, self.checks = Readers(self.features, self.stores), SpeechChecks(self)
        has_waves = self.stores.holds_waves if self.stores else self.features.needs_audio
        check_augmentation(self.augment, self.features, self.packing.pack, has_waves)
        self.builder = SpeechBuilder(
            opener=self.opener,
            inputs=inputs,
            readers=self.readers,
            augment=self.augment,
            packs=self.packing.pack,
            seed=self.seed,
            cache=self.cache,
        )

    @property
    def tokenizer(self) -> Tokenizer:
        return self.vocabulary.tokenizer

    def over(self, splits: Sequence[SpeechSplit]) -> "SpeechPipeline":
        """Return a pipeline with the same model inputs, whose only splits are these, as test splits.

        It reads each row once, so it builds no store.

            for batch in pipeline.over(splits).eval_loader("predict"): ...
        """
        columns = [name for name in self.splits.columns if any(Column.named(s.manifest, name).exists for s in splits)]
        kept = ("corpus", "inputs", "augment", "batching", "packing", "windows", "loader", "seed", "cache_dir", "allow")
        other = SpeechPipeline(
            splits=Splits(test=[split.name for split in splits], columns=columns),
            store=self.stores.settings if self.stores and any(split.copied_store for split in splits) else None,
            **{name: getattr(self, name) for name in kept},
        )
        other.opener.parents |= {split.name: split for split in splits}
        return other


def _open(pipeline: SpeechPipeline, entry: str) -> SpeechSplit:
    name, listing = pipeline.splits.name(entry), pipeline.opener.listing(entry)
    stores = pipeline.stores
    scanned, copy = stores.open_split(name, listing) if stores else (scan(listing, pipeline.cache), None)
    manifest = pipeline.opener.corrected(listing, scanned)
    if manifest.holds_features == pipeline.features.needs_audio:
        held, remedy = ("features", "precomputed") if manifest.holds_features else ("audio", "fbank")
        raise ConfigError(f"The split {name} holds {held}, which these features cannot use. Set features={remedy}.")
    for risk, problem in manifest.meta["risks"]:
        pipeline.allow.require(risk, problem)
    for warning in manifest.meta["warnings"]:
        log.warning("%s", warning)
    return SpeechSplit(
        name=name,
        fingerprint=manifest.fingerprint,
        excluded=manifest.meta["excluded"],
        listing=listing,
        manifest=manifest,
        uncorrected=scanned,
        copied_store=copy,
    )


def _transcripts(opener: SplitOpener[SpeechSplit], entry: str) -> Manifest:
    manifest = opener.split(entry).manifest
    manifest.require_transcripts()
    return manifest
