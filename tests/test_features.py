import random
import sys

import numpy as np
import pytest
import soundfile
import torch
from torchaudio.compliance import kaldi
from torchaudio.functional import melscale_fbanks

import asrdata
from asrdata.features import Fbank, FeaturePipeline, Mfcc, Spectrogram, Whisper
from asrdata.features.pipeline import as_float32
from asrdata.features.whisper import SlaneyFbank
from helpers import by_id, load_files, speak, write_jsonl

NOISE = np.random.default_rng(0).normal(0, 30, 10**5)
WAVE = speak(random.Random(0), words=9)[1]
WAVE = ((WAVE + NOISE[: len(WAVE)]) / 32768).astype(np.float32)
TORCHAUDIO_NAMES = {
    "num_bins": "num_mel_bins",
    "frame_length_ms": "frame_length",
    "frame_shift_ms": "frame_shift",
    "window": "window_type",
    "preemphasis": "preemphasis_coefficient",
    "sample_rate": "sample_frequency",
    "low_hz": "low_freq",
    "high_hz": "high_freq",
}
FRAMING = [
    {},
    {"frame_length_ms": 32, "frame_shift_ms": 8},
    {"frame_length_ms": 20, "round_to_power_of_two": False},
    {"snip_edges": False},
    {"preemphasis": 0, "remove_dc_offset": False},
    {"sample_rate": 8000},
    {"sample_scale": "unit"},
    *({"window": name} for name in ("hanning", "hamming", "blackman", "rectangular")),
]
MEL = [*FRAMING, {"num_bins": 40, "low_hz": 100, "high_hz": -400}, {"use_energy": True}]


def reference(function, options):
    scale = 1 if options.get("sample_scale") == "unit" else 32768
    renamed = {TORCHAUDIO_NAMES.get(key, key): value for key, value in options.items() if key != "sample_scale"}
    return function(torch.from_numpy(WAVE)[None].double() * scale, energy_floor=0, **renamed).numpy()


@pytest.mark.parametrize("name", ["austen-0880", "austen-0930"])
def test_real_kaldi(shared, tmp_path, name):
    golden = np.load(shared / "kaldi/golden/frontend.npz")
    listing = write_jsonl(
        tmp_path / "a.jsonl", [{"audio_filepath": str(shared / f"kaldi/audio/{name}.wav"), "text": "A"}]
    )
    cases = {
        "fbank80": (5e-3, "features.normalize=none"),
        "fbank40": (5e-3, "features.normalize=none", "features.num_bins=40"),
        "mfcc13": (1e-2, "features=mfcc", "features.normalize=none"),
        "mfcc13_deltas": (1e-2, "features=mfcc", "features.normalize=none", "features.deltas=2"),
        "mfcc13_cmvn": (1e-2, "features=mfcc"),
    }
    for key, (tolerance, *overrides) in cases.items():
        features = by_id(load_files(listing, *overrides).train_dataloader())[name]
        np.testing.assert_allclose(features, golden[f"{key}.{name}"], atol=tolerance, rtol=0)


@pytest.mark.parametrize("options", [*MEL, {"use_power": False}], ids=str)
def test_fbank_against_torchaudio(options):
    np.testing.assert_allclose(Fbank(**options)(WAVE), reference(kaldi.fbank, {"num_bins": 80} | options), atol=5e-3)


@pytest.mark.parametrize("options", [*MEL, {"num_ceps": 20, "cepstral_lifter": 0}, {"use_energy": False}], ids=str)
def test_mfcc_against_torchaudio(options):
    np.testing.assert_allclose(Mfcc(**options)(WAVE), reference(kaldi.mfcc, {"use_energy": True} | options), atol=1e-2)


def test_spectrogram_against_torchaudio():
    features, expected = Spectrogram(use_energy=True)(WAVE), reference(kaldi.spectrogram, {})
    np.testing.assert_allclose(features[expected > 5], expected[expected > 5], atol=1e-2)


@pytest.mark.parametrize("options", FRAMING, ids=str)
def test_frame_counts_need_no_audio_and_the_batched_form_agrees(options):
    extractor = Mfcc(**options)
    for samples in (1, 79, 399, 400, 559, 560, 41360, 41520):
        features = extractor(WAVE[:samples])
        assert len(features) == extractor.num_frames(np.array(samples))
    batched = extractor.batched(torch.from_numpy(extractor.pad(WAVE[:samples]))[None])[0]
    np.testing.assert_allclose(batched, features, atol=1e-2)


@pytest.mark.parametrize("bins", [80, 128])
def test_whisper_against_its_own_extractor(bins):
    from transformers import WhisperFeatureExtractor

    expected = WhisperFeatureExtractor(feature_size=bins)(WAVE, sampling_rate=16000, return_attention_mask=True)
    np.testing.assert_allclose(Whisper(num_bins=bins)(WAVE), expected.input_features[0].T, atol=1e-3)
    assert Whisper().num_frames(np.array(len(WAVE))) == expected.attention_mask.sum()


def test_whisper_costs_30_seconds_and_never_cuts(small, tmp_path):
    batches = list(asrdata.load(*small, "features=whisper", "batching.max_batch_seconds=90").train_dataloader())
    assert {batch.features.shape[:2] for batch in batches} == {(3, 3000), (2, 3000)}
    soundfile.write(tmp_path / "long.wav", np.zeros(31 * 16000), 16000)
    listing = write_jsonl(tmp_path / "long.jsonl", [{"audio_filepath": "long.wav", "text": "A"}])
    with pytest.raises(asrdata.DataError, match="long.wav.*at most 30 s"):
        list(asrdata.load(*small, "features=whisper", f"corpus.dev=[{listing}]").val_dataloader())


def test_global_statistics_come_from_training_frames_only(small):
    raw = asrdata.load(*small, "features.normalize=none", "features.deltas=1")
    frames = torch.cat(list(by_id(raw.train_dataloader()).values())).double()
    normalised = by_id(
        asrdata.load(*small, "features.normalize=global", "features.deltas=1", "augment=full").val_dataloader()
    )
    for name, features in by_id(raw.val_dataloader()).items():
        np.testing.assert_allclose(
            normalised[name], (features - frames.mean(0)) / frames.std(0, correction=0), atol=1e-4
        )


def test_silence_normalises_to_zero():
    features = Fbank()(np.zeros(16000, np.float32))
    FeaturePipeline().finish(features, out := np.empty_like(features), None)
    assert not out.any()


def test_every_finite_half_widens_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)][:, None]
    assert as_float32(halves).tobytes() == halves.astype(np.float32).tobytes()


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["features=mfcc", "features.deltas=2", "augment=full"],
        ["features.normalize=global", "features.snip_edges=false", "augment=specaugment", "loader.num_workers=1"],
        ["features.normalize=none", "augment=full", "augment.speed_method=stretch", "features.deltas=1"],
        ["features=waveform", "augment=full"],
        ["features=whisper", "augment=full", "batching.max_batch_seconds=120"],
    ],
    ids=str,
)
@pytest.mark.parametrize("accelerator", ["cpu", "cuda"])
def test_the_accelerator_path_gives_the_model_the_same_batch(small, overrides, accelerator):
    from programs.recorder import Recorder, new_trainer

    if accelerator == "cuda" and not torch.cuda.is_available():
        pytest.skip("There is no GPU.")
    received = []

    class Receiver(Recorder):
        def training_step(self, batch, index):
            received.append(batch.to("cpu"))
            return super().training_step(received[-1], index)

    data = asrdata.load(*small, *overrides, "features.compute_on=accelerator", "loader.pin_memory=true")
    new_trainer(accelerator=accelerator, devices=1, max_epochs=1).fit(Receiver(), data)
    for batch, expected in zip(received, asrdata.load(*small, *overrides).train_dataloader(), strict=True):
        assert batch.ids == expected.ids and torch.equal(batch.feature_lengths, expected.feature_lengths)
        torch.testing.assert_close(batch.features, expected.features, atol=2e-2, rtol=0)
        if "features=whisper" not in overrides:
            assert not any(
                row[length:].any() for row, length in zip(batch.features, batch.feature_lengths, strict=True)
            )


@pytest.mark.parametrize("precision, dtype", [("32-true", torch.float32), ("bf16-true", torch.bfloat16)])
@pytest.mark.parametrize("is_bare", [True, False])
@pytest.mark.filterwarnings("ignore:You have overridden")
def test_the_models_own_transfer_hook_gets_finished_features(small, precision, dtype, is_bare):
    from programs.recorder import Recorder, new_trainer

    received = []

    class Hooked(Recorder):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            received.append(batch.features)
            return batch

        def training_step(self, batch, index):
            return self.layer.weight.sum()

    data = asrdata.load(*small, "features.compute_on=accelerator", "loader.num_workers=1")
    trainer = new_trainer(max_epochs=1, limit_val_batches=0, precision=precision)
    trainer.fit(Hooked(), data.train_dataloader() if is_bare else data)
    for features, expected in zip(received, asrdata.load(*small).train_dataloader(), strict=True):
        torch.testing.assert_close(features, expected.features.to(dtype), atol=2e-2, rtol=2**-7)
    with pytest.raises(AttributeError, match=r"before batch.to\(device\)"):
        print(next(iter(data.train_dataloader())).features)


@pytest.mark.parametrize("rate, bins", [(16000, 80), (16000, 128), (8000, 16), (1600, 5)])
def test_slaney_filters_are_torchaudios_without_importing_it(monkeypatch, rate, bins):
    fbank = SlaneyFbank(sample_rate=rate, num_bins=bins)
    expected = melscale_fbanks(fbank._fft_size // 2 + 1, 0, rate / 2, bins, rate, "slaney", "slaney")
    for name in ("torchaudio", "torchaudio.functional"):
        monkeypatch.setitem(sys.modules, name, None)
    np.testing.assert_allclose(fbank._banks, expected.T, atol=1e-6)
