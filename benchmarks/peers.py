"""The benchmarks' LibriSpeech audio, for asrdata and for lhotse."""

from collections.abc import Callable

import lhotse
from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset

import asrdata
from asrdata.corpora.manifest import Manifest
from asrdata.datamodules import DataModule
from measure import DATA, drain

BUDGET_SECONDS = 200


def our_data(*overrides: str | dict) -> DataModule:
    corpus = {"root": DATA / "LibriSpeech", "dev": [], "test": []}
    return asrdata.load(
        "corpus=librispeech", f"batching.max_batch_seconds={BUDGET_SECONDS}", {"corpus": corpus}, *overrides
    )


def to_cuts(manifest: Manifest) -> lhotse.CutSet:
    cuts = []
    for row in range(len(manifest)):
        cut = lhotse.Recording.from_file(manifest.paths.text(row)).to_cut()
        cut.supervisions = [
            lhotse.SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, text=manifest.texts.text(row))
        ]
        cuts.append(cut)
    return lhotse.CutSet(cuts)


def lhotse_epoch(cuts: lhotse.CutSet, strategy: object) -> Callable[[], None]:
    """An epoch of lhotse's padded batches. Its sampler runs beforehand, so that its time does not count."""
    batches = list(DynamicBucketingSampler(cuts, max_duration=BUDGET_SECONDS, num_buckets=10, shuffle=True))
    dataset = K2SpeechRecognitionDataset(input_strategy=strategy)
    return lambda: drain(dataset[batch] for batch in batches)
