"""The statistics for normalising all utterances alike."""

import numpy as np

from asrdata.cache import Cache
from asrdata.errors import ConfigError, DataError
from asrdata.features import FeaturePipeline, kernels
from asrdata.features.pipeline import Statistics, as_float32
from asrdata.fingerprints import code_digest, fingerprint, settings_of, stamps_digest
from asrdata.loading.source import Rows
from asrdata.loading.speech import SpeechPart
from asrdata.parallel import map_threads


def global_statistics(rows: Rows[SpeechPart], kept: np.ndarray, pipeline: FeaturePipeline, cache: Cache) -> Statistics:
    """Measure the kept training rows' own frames: no padding, no augmentation and no evaluation data."""

    def moments(row: int) -> tuple[np.ndarray, np.ndarray, int]:
        part, local = rows.locate(row)
        features = pipeline.add_deltas(as_float32(part.features(local, pipeline.extractor)))
        sums, squares = kernels.column_moments(features)
        return sums, squares, len(features)

    def compute() -> dict[str, list[float]]:
        measured = map_threads(moments, kept.tolist(), "Measuring the features")
        sums, squares, count = next(measured)
        for more_sums, more_squares, more in measured:
            if len(more_sums) != len(sums):
                raise DataError(f"The training features differ in size: {len(sums)} and {len(more_sums)}.")
            sums, squares, count = sums + more_sums, squares + more_squares, count + more
        return Statistics.from_moments(sums, squares, count).state()

    settings = [
        settings_of(pipeline.extractor),
        code_digest(pipeline.extractor),
        pipeline.deltas,
        pipeline.delta_window_frames,
    ]
    key = [settings, [_contents(part) for part in rows.parts], fingerprint(kept)]
    return Statistics.from_state(cache.value("statistics", key, compute))


def stored_statistics(corpus: object, pipeline: FeaturePipeline, size: int) -> Statistics:
    """Use the corpus's one mean and deviation. Deltas have no mean to take away."""
    if not hasattr(corpus, "mean_and_deviation"):
        raise ConfigError("features.normalize=stored needs corpus=deepspeech_lmdb. Use features.normalize=global.")
    mean, deviation = corpus.mean_and_deviation()
    is_static = np.arange(size) < size // (1 + pipeline.deltas)
    return Statistics((mean * is_static).astype(np.float32), np.full(size, 1 / deviation, np.float32))


def _contents(part: SpeechPart) -> object:
    if part.store:
        return part.store.folder.name
    return [part.manifest.table.folder.name, stamps_digest(part.manifest.files())]
