"""80-bin fbank extraction, and the whole loader from FLAC to padded batch, on one thread."""

import warnings

import lhotse
import soundfile
import torch
from lhotse.dataset import OnTheFlyFeatures
from torchaudio.compliance import kaldi

from asrdata.features import Fbank
from measure import cpu_seconds, drain, show_speeds, use_one_thread
from peers import lhotse_epoch, our_data, to_cuts


def main() -> None:
    use_one_thread()
    warnings.simplefilter("ignore")
    data = our_data()
    manifest = data.pipeline.rows("train").splits[0].manifest
    waves = [soundfile.read(path, dtype="float32")[0] for path in manifest.paths.texts()]
    seconds, ours, theirs = manifest.durations.sum(), Fbank(), lhotse.Fbank()
    extractors = {
        "asrdata": lambda: drain(map(ours, waves)),
        "lhotse": lambda: drain(theirs.extract(wave, 16000) for wave in waves),
        "torchaudio": lambda: drain(kaldi.fbank(torch.from_numpy(wave)[None], num_mel_bins=80) for wave in waves),
    }
    show_speeds("Extraction", seconds, "x real time", cpu_seconds(extractors))

    cuts, loader = to_cuts(manifest), data.train_dataloader()
    loaders = {"asrdata, with normalisation and tokens": lambda: drain(loader)}
    for extractor in (theirs, lhotse.TorchaudioFbank()):
        for batched in (True, False):
            strategy = OnTheFlyFeatures(extractor, use_batch_extract=batched)
            loaders[f"lhotse {type(extractor).__name__}, use_batch_extract={batched}"] = lhotse_epoch(cuts, strategy)
    show_speeds("Whole loader", seconds, "x real time", cpu_seconds(loaders, rounds=3))


if __name__ == "__main__":
    main()
