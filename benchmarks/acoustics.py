"""The whole loader with speed perturbation, reverberation and noise on every utterance, on one thread."""

import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pkgutil import resolve_name
from unittest.mock import patch

import lhotse
from lhotse.dataset import CutMix, OnTheFlyFeatures, PerturbSpeed, ReverbWithImpulseResponse

from measure import DATA, cpu_seconds, drain, show, show_speeds, use_one_thread
from peers import lhotse_epoch, our_data, to_cuts

NOISE, RIRS = DATA / "acoustics/noise", DATA / "acoustics/rirs"
STAGES = {
    "asrdata.pipelines.speech.readers.AudioReader.read": "decoding the speech",
    "asrdata.augment.sounds.RecordedResponses.draw": "reading the response",
    "asrdata.augment.effects.reverberate": "speed and reverberation",
    "asrdata.augment.sounds.RecordedNoise.draw": "reading the noise",
    "asrdata.augment.effects.add_noise": "mixing",
    "asrdata.features.FeaturePipeline.extract": "fbank",
    "asrdata.pipelines.speech.batch.SpeechSource._collate": "normalising and padding",
}


def stage_seconds(work: Callable[[], object]) -> Counter:
    spent = Counter()

    def timed(function: Callable, stage: str) -> Callable:
        def call(*arguments: object) -> object:
            start = time.process_time()
            result = function(*arguments)
            spent[stage] += time.process_time() - start
            return result

        return call

    with ExitStack() as stack:
        for name, stage in STAGES.items():
            stack.enter_context(patch(name, timed(resolve_name(name), stage)))
        timed(work, "the rest")()
    spent["the rest"] -= sum(spent[stage] for stage in STAGES.values())
    return spent


def main() -> None:
    use_one_thread()
    warnings.simplefilter("ignore")
    data = our_data("augment=speed", {"augment": {"noise": [NOISE], "rirs": [RIRS], "snr_db": [5, 20]}})
    manifest, loader = data.pipeline.rows("train").splits[0].manifest, data.train_dataloader()
    noises, responses = (list(map(lhotse.Recording.from_file, sorted(f.glob("*.wav")))) for f in (NOISE, RIRS))
    noise_cuts = lhotse.CutSet.from_cuts(noise.to_cut() for noise in noises)
    transforms = [
        PerturbSpeed([0.9, 1.1], p=2 / 3),
        ReverbWithImpulseResponse(responses, p=1),
        CutMix(noise_cuts, snr=(5, 20), p=1, pad_to_longest=False, random_mix_offset=True),
    ]
    cuts, loaders = to_cuts(manifest), {"asrdata, with normalisation and tokens": lambda: drain(loader)}
    for extractor in (lhotse.Fbank(), lhotse.TorchaudioFbank()):
        for batched in (True, False):
            epoch = lhotse_epoch(cuts, OnTheFlyFeatures(extractor, use_batch_extract=batched), transforms)
            loaders[f"lhotse {type(extractor).__name__}, use_batch_extract={batched}"] = epoch
    show_speeds("Whole loader", manifest.durations.sum(), "x real time", cpu_seconds(loaders, rounds=4))
    spent = stage_seconds(lambda: [drain(loader) for _ in range(3)])
    show("asrdata's time", [[stage, 100 * taken / spent.total()] for stage, taken in spent.items()], ["Stage", "%"])


if __name__ == "__main__":
    main()
