"""How large utterances are to the planner, as they are and at another speed."""

from dataclasses import replace

import numpy as np

from asrdata.augment.augment import perturbed_length
from asrdata.batching import Sizes
from asrdata.features import FeaturePipeline
from asrdata.kinds.speech.labels import Labels
from asrdata.kinds.speech.rows import SpeechSplit
from asrdata.loading.rows import Rows


def speech_sizes(rows: Rows[SpeechSplit], features: FeaturePipeline, labels: Labels) -> Sizes:
    if features.needs_audio:
        lengths = np.concatenate([split.manifest.durations for split in rows.splits])
        extents = features.num_frames(np.round(lengths * features.sample_rate).astype(np.int64))
    else:
        extents = np.concatenate([split.manifest.frames for split in rows.splits]).astype(np.int64)
        lengths = features.stored_seconds(extents)
    padded = features.padded_seconds
    return Sizes(lengths=lengths, extents=extents, unit=features.unit, tokens=labels.lengths(), padded_length=padded)


def at_speeds(sizes: Sizes, speeds: np.ndarray, features: FeaturePipeline, stretches: bool) -> Sizes:
    if stretches or not features.needs_audio:
        return replace(sizes, lengths=sizes.lengths / speeds, extents=perturbed_length(sizes.extents, speeds))
    samples = perturbed_length(np.round(sizes.lengths * features.sample_rate), speeds)
    return replace(sizes, lengths=samples / features.sample_rate, extents=features.num_frames(samples))
