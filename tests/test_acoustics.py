"""Noise, rooms, telephones and gain, as they reach a batch."""

import json
import re
import shutil
import tarfile

import numpy as np
import pytest
import soundfile
import torch

import asrdata
from asrdata import ConfigError, DataError, ResumeError
from asrdata.augment.effects import change_speed, reverberate, telephone
from helpers import TINY, by_id, job, write_jsonl

RAW = ["features=waveform", "features.normalize=none"]
ALWAYS = [f"augment.{name}_probability=1" for name in ("reverb", "noise", "narrowband", "gain")]


def hiss(path, seconds=1.0, rate=16000, channels=1, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(seed).uniform(-0.3, 0.3, (round(seconds * rate), channels))
    soundfile.write(path, samples, rate, subtype="PCM_16")
    return path


def waves(*overrides, loader="train_dataloader"):
    found = by_id(getattr(asrdata.load(*overrides, *RAW), loader)())
    return {name: values[:, 0].numpy().astype(float) for name, values in found.items()}


def decibels(signal, noise):
    return 10 * np.log10(np.square(signal).sum() / np.square(noise).sum())


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def drawn(*overrides):
    pipeline = asrdata.load(*overrides).pipeline
    source, plan = pipeline.source("train"), pipeline.planner.plan(0, 1)
    singles = [request.only([place]) for request in plan.requests(0) for place in range(len(request.rows))]
    return {request.rows[0]: source.augmented_wave(request)[1] for request in singles}


@pytest.fixture(scope="module")
def clean(small):
    return waves(*small)


@pytest.fixture(scope="module")
def recorded(shared):
    return [f"augment.noise=[{shared}/acoustics/noise]", f"augment.rirs=[{shared}/acoustics/rirs]"]


def test_the_measured_snr_is_the_one_drawn(small, clean, recorded, tmp_path):
    hiss(tmp_path / "short.flac", 0.05, 44100, 2)
    hiss(tmp_path / "low.wav", 4, 8000)
    soundfile.write(tmp_path / "sparse.wav", np.r_[np.zeros(2_000_000), 0.5, -0.5, np.zeros(9)], 16000)
    soundfile.write(tmp_path / "right.wav", soundfile.read(tmp_path / "low.wav")[0][:, None] * [0, 1], 22050)
    for source in (recorded[0], "augment=noise", *(f"augment.noise={file}" for file in tmp_path.iterdir())):
        chosen = [*small, source, "augment.snr_db=[-5,30]"]
        noisy, said = waves(*chosen), drawn(*chosen)
        ratios = [float(re.search(r"SNR of (\S+) dB", said[row][0])[1]) for row in range(23)]
        measured = [decibels(clean[f"train{row}"], noisy[f"train{row}"] - clean[f"train{row}"]) for row in range(23)]
        assert measured == pytest.approx(ratios, abs=0.051), source  # they are printed to a tenth
        assert np.ptp(ratios) > 20


def test_noise_is_a_span_of_the_recording(small, clean, tmp_path):
    recording = soundfile.read(hiss(tmp_path / "a.wav", 9))[0]
    listing = write_jsonl(tmp_path / "n.jsonl", [{"audio_filepath": "a.wav", "offset": 2.5, "duration": 5.5}])
    chosen = [*small, f"augment.noise=[{listing}]"]
    noisy, said = waves(*chosen), drawn(*chosen)
    for row in range(23):
        added = noisy[f"train{row}"] - clean[f"train{row}"]
        near = round((2.5 + float(re.search(r"from (\S+) s", said[row][0])[1])) * 16000) - 81
        start = near + np.correlate(recording[near : near + 1162], added[:1000]).argmax()
        assert 40000 <= start <= 128000 - len(added)
        assert np.corrcoef(added, recording[start : start + len(added)])[0, 1] > 0.9999


def test_reverberant_speech_keeps_its_length_power_and_timing(small, clean, shared):
    responses = sorted(shared.glob("acoustics/rirs/*.wav"))
    assert len(responses) == 5
    for file in responses:
        response, wet = soundfile.read(file, always_2d=True)[0][:, 0], waves(*small, f"augment.rirs=[{file}]")
        peak = np.abs(response).argmax()
        for name, dry in clean.items():
            assert len(wet[name]) == len(dry) and abs(decibels(dry, wet[name])) < 1e-3
        dry, size = clean["train0"], 1 << 17
        expected = np.fft.irfft(np.fft.rfft(dry, size) * np.fft.rfft(response, size))[peak : peak + len(dry)]
        assert np.abs(wet["train0"] - expected * np.linalg.norm(dry) / np.linalg.norm(expected)).max() < 1e-5
        click = np.eye(1, 9000, 4000, dtype=np.float32)[0]
        assert np.abs(reverberate(click, response.astype(np.float32))).argmax() == 4000


def test_reverberation_of_any_lengths_on_any_number_of_threads():
    rng, threads = np.random.default_rng(0), torch.get_num_threads()
    short = [(1, 1), (1, 900), (900, 1), (2048, 2048), (4097, 9000), (30000, 4096), (50, 20000)]
    for length, taps in [*short, (400000, 2100)]:  # the last takes two tiles
        wave, response = rng.standard_normal(length, np.float32), rng.standard_normal(taps, np.float32)
        expected = np.convolve(wave, response)[np.abs(response).argmax() :][:length]
        wet = reverberate(wave, response)
        assert wet == pytest.approx(expected * np.linalg.norm(wave) / np.linalg.norm(expected), abs=1e-3)
        torch.set_num_threads(3)
        assert np.array_equal(reverberate(wave, response), wet)
        torch.set_num_threads(threads)
    assert not reverberate(np.zeros(99, np.float32), response).any()


@pytest.mark.parametrize("speed", [0.9, float(np.float32(1.1)), 0.5, 2, 1.07, 0.9371])
def test_speed_and_reverberation_together_are_one_after_the_other(speed):
    rng = np.random.default_rng(0)
    for length, taps in [(3000, 1), (4097, 9000), (30000, 2481), (300000, 5000)]:
        wave = (rng.standard_normal(length) * np.hanning(length)).astype(np.float32)
        response = rng.standard_normal(taps, np.float32)
        wet, expected = reverberate(wave, response, speed), reverberate(change_speed(wave, speed), response)
        assert len(wet) == len(expected) == int(length / speed)
        assert decibels(wet, wet - expected * wet.std() / expected.std()) > 80
        assert wet.std() == pytest.approx(wave.std(), rel=0.05)
    assert {len(reverberate(wave[9:][:n], response, speed)) - max(int(n / speed), 1) for n in range(1, 30)} == {0}


def test_a_response_at_another_rate_keeps_its_echoes_in_time(small, clean, tmp_path):
    response = np.zeros((9600, 2))
    response[300, 0], response[5100, 0], response[9000, 1] = 0.8, 0.4, 0.9
    soundfile.write(tmp_path / "echo.wav", response, 48000)
    dry = clean["train1"]
    expected = dry + 0.5 * np.r_[np.zeros(1600), dry[:-1600]]
    assert np.corrcoef(waves(*small, f"augment.rirs={tmp_path}")["train1"], expected)[0, 1] > 0.995


def test_the_telephone_and_the_gain(small, clean):
    wave = np.random.default_rng(0).normal(0, 0.1, 16001).astype(np.float32)
    spectrum = np.abs(np.fft.rfft(telephone(wave, 16000) * np.hanning(16001)))
    assert decibels(spectrum[:3400], spectrum[4100:]) > 60
    assert len(np.unique(line := telephone(wave, 8000))) <= 255 and 33 < decibels(wave, line - wave) < 40
    assert {len(telephone(wave[:n], rate)) - n for n in (1, 2, 777) for rate in (4000, 16000, 22050, 44100)} == {0}
    tone = 3 * np.sin(np.arange(9000, dtype=np.float32) / 9)
    assert decibels(tone[99:-99], (telephone(tone, 16000) - tone)[99:-99]) > 33
    louder = waves(*small, "augment.gain_probability=0.5", "augment.gain_db=6")
    assert {round(decibels(louder[name], clean[name]), 3) for name in clean} == {0, 6}


def test_each_effect_has_its_own_draws_and_probability(small, recorded):
    common = [*small, *recorded, "augment.reverb_probability=0.5", "augment.noise_probability=0.5"]
    everything = drawn(*common, "augment=robust")
    for effect, off in (("noise", "reverb"), ("reverberation", "noise")):
        alone = drawn(*common, f"augment.{off}_probability=0")
        assert alone == {row: [line for line in lines if line.startswith(effect)] for row, lines in everything.items()}
        assert 4 < sum(map(bool, alone.values())) < 19
    assert drawn(*common, "seed=1") != drawn(*common)

    def masks(*overrides):
        return {name: (x == 0).numpy() for name, x in by_id(asrdata.load(*overrides).train_dataloader()).items()}

    full, some = masks(*small, "augment=full"), masks(*small, "augment=full", "augment.mask_probability=0.5")
    assert same(full, masks(*common, "augment=robust"))
    assert {"kept" if np.array_equal(some[name], full[name]) else some[name].any() for name in full} == {"kept", False}
    plan = asrdata.load(*small, "augment=speed", "augment.speeds=[1.1]", "augment.speed_probability=0.25")
    assert (plan.pipeline.planner.plan(0, 1).items.speeds != 1).sum() in (5, 6)


def test_tensors_depend_only_on_seed_epoch_and_utterance(small, recorded):
    chosen = [*small, *recorded, "augment=robust", *ALWAYS]
    loader = asrdata.load(*chosen).train_dataloader()
    first, second = by_id(loader), by_id(loader)
    assert not any(torch.equal(first[name], second[name]) for name in first)
    for other in (["batching=random", "loader.num_workers=1"], ["store=lmdb", "store.content=waveforms"]):
        assert same(first, by_id(asrdata.load(*chosen, *other).train_dataloader()))
    on_device = by_id(b.to("cpu") for b in asrdata.load(*chosen, "features.compute_on=accelerator").train_dataloader())
    assert all(torch.allclose(on_device[name], first[name], atol=2e-2) for name in first)
    with pytest.raises(ConfigError, match="store.content=waveforms"):
        asrdata.load(*small, "augment=noise", "store=lmdb")


def test_a_packed_row_joins_what_its_utterances_would_be_alone(small, recorded):
    chosen = [*small, *recorded, "augment=speed", "augment.speeds=[0.9]", *ALWAYS]
    alone, packed = waves(*chosen), waves(*chosen, "batching.pack=true", "batching.pack_seconds=5")
    assert len(packed) < len(alone)
    for name, row in packed.items():
        assert np.array_equal(row, np.concatenate([alone[member] for member in name.split("+")]))


def test_sources_of_every_kind_give_the_same_tensors(small, tmp_path):
    import pyarrow.parquet

    files = [hiss(tmp_path / "loose" / f"n{n}.wav", 1 + n, seed=n) for n in range(3)]
    (tmp_path / "loose/README").write_text("Not audio.")
    (tmp_path / "list.csv").write_text("wav,duration\n" + "".join(f"loose/{file.name},1\n" for file in files))
    for folder in ("tars", "hub"):
        (tmp_path / folder).mkdir()
    with tarfile.open(tmp_path / "tars/n-0.tar", "w") as archive:
        for file in files:
            archive.add(file, file.name)
    table = pyarrow.table({"audio": [{"bytes": file.read_bytes(), "path": file.name} for file in files]})
    pyarrow.parquet.write_table(table, tmp_path / "hub/train-00000-of-00001.parquet")
    expected = waves(*small, f"augment.noise={tmp_path}/loose")
    for source in ("list.csv", "tars", "tars/n-*.tar", "hub", "hub/train-00000-of-00001.parquet"):
        assert same(expected, waves(*small, {"augment.noise": [tmp_path / source]})), source
    assert same(expected, waves(*small, {"augment.noise": files}))


def test_openslr_28_gives_its_noises_to_noise_and_its_responses_to_rirs(small, tmp_path):
    noises = ["pointsource_noises/noise-free-sound-0000", "real_rirs_isotropic_noises/RVB2014_type1_noise_room1_1"]
    responses = ["simulated_rirs/smallroom/Room001/Room001-00001", "real_rirs_isotropic_noises/air_type1_air_booth"]
    for name in noises + responses:
        hiss(tmp_path / f"RIRS_NOISES/{name}.wav", 0.2)
    (tmp_path / "RIRS_NOISES/pointsource_noises/noise_list").write_text("--noise-id 1 a.wav\n")
    said = drawn(*small, f"augment.noise={tmp_path}/RIRS_NOISES", f"augment.rirs={tmp_path}/RIRS_NOISES").values()
    assert {room.split(": ")[1] for room, _ in said} == set(responses)
    assert {noise.split(": ")[1].split()[0] for _, noise in said} == set(noises)


def test_bad_sources_and_settings_are_named(small, tmp_path):
    hiss(tmp_path / "a/good.wav")
    soundfile.write(tmp_path / "a/hush.wav", np.full(999, 0.25), 16000)
    soundfile.write(tmp_path / "a/huge.wav", np.full(999, 1e15), 16000, subtype="FLOAT")
    (hiss(tmp_path / "b/good.wav").parent / "junk.wav").write_text("junk")
    hiss(tmp_path / "long/music.wav", 21)
    (tmp_path / "empty").mkdir()
    for override, cause in {
        f"augment.noise={tmp_path}/a": r"(?s)augment.noise: .*huge.wav holds .*hush.wav is silent",
        f"augment.rirs={tmp_path}/b": "augment.rirs: .*junk.wav is not readable",
        f"augment.rirs={tmp_path}/long": "music.wav .* no impulse response",
        f"augment.noise={tmp_path}/empty": "empty holds no audio",
        f"augment.noise={tmp_path}/lung": "lung does not exist. Did you mean 'long'",
        f"augment.noise=[{{path:{tmp_path}/a,exclud:x}}]": "Did you mean 'exclude'",
        "augment.snr_db=[20,5]": "lower first",
        "augment.noise_probability=50": "between 0 and 1",
        "augment.on_eval=true": "nothing to apply",
    }.items():
        with pytest.raises((ConfigError, DataError), match=cause):
            waves(*small, override)
    assert waves(*small, f"augment.noise=[{{path:{tmp_path}/a,exclude:[hush,huge]}}]")


def test_a_source_is_indexed_once_and_a_resume_notices_a_change(small, tmp_path, monkeypatch):
    def loader(folder):
        return asrdata.load(*small, f"augment.noise={tmp_path / folder}").train_dataloader()

    file = hiss(tmp_path / "a/n.wav", 3)
    state = loader("a").state_dict()
    with monkeypatch.context() as patched:
        patched.delattr("asrdata.augment.index._scan_recording")
        loader("a").load_state_dict(state)
    shutil.copytree(tmp_path / "a", tmp_path / "moved")
    loader("moved").load_state_dict(state)
    file.write_bytes(file.read_bytes()[:50000] + b"\1\1" + file.read_bytes()[50002:])
    for changed in (loader("a"), asrdata.load(*small).train_dataloader()):
        with pytest.raises(ResumeError, match="augment.noise"):
            changed.load_state_dict(state)


def test_evaluation_is_degraded_only_on_request_and_always_alike(small, recorded):
    def dev(*overrides):
        return waves(*small, *overrides, loader="val_dataloader")

    plain, chosen = dev(), [recorded[0], "augment=full", "augment.on_eval=true"]
    assert same(plain, dev(*recorded, "augment=robust"))
    loud, faint = dev(*chosen, "augment.snr_db=0"), dev(*chosen, "augment.snr_db=20")
    assert same(loud, dev(*chosen, "augment.snr_db=0", "seed=5", "batching.eval_batch_size=1"))
    for name, wave in plain.items():
        assert abs(decibels(wave, loud[name] - wave)) < 0.01
        assert faint[name] - wave == pytest.approx((loud[name] - wave) / 10, abs=1e-6)


def test_results_and_the_plan_page_say_what_was_done(small, tmp_path, capsys):
    result = job(tmp_path / "run", *small, *TINY, "augment=robust", "augment.on_eval=true", "augment.snr_db=3")
    assert "noise on 50% of the utterances, at an SNR of 3 dB, from generated" in result["degraded"]
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("generated noise", "synthetic responses", "degraded by reverb"))
    scored = job(tmp_path / "eval", "task=eval", f"ckpt_path={tmp_path}/run/checkpoints/last.ckpt")
    assert "degraded" not in json.dumps(scored)
    hiss(tmp_path / "n/<b>fan.wav")
    job(tmp_path / "plan", *small, "task=plan", "augment=robust", *ALWAYS, f"augment.noise={tmp_path}/n")
    page = (tmp_path / "plan/plan.html").read_text()
    assert len(set(re.findall(r'<audio controls src="([^"]+)', page))) == 6
    for words in ("speed: ", "reverberation: synthetic", "dB: &lt;b&gt;fan from", "μ-law", "gain: "):
        assert page.count(words) >= 3, words


@pytest.mark.parametrize("speed", [0.25, 0.85, 0.9, float(np.float32(1.1)), 1.15, 0.987, 4])
def test_a_change_of_speed_moves_tones_to_within_90_db_and_folds_none_back(speed):
    def tones(step, count, shares):
        return sum(np.sin(np.pi * share * step * np.arange(count)) for share in shares) / 3

    kept = [0.01, 0.4 / max(speed, 1), 0.9 / max(speed, 1)]
    wave = tones(1, 20_011, [*kept, 1.02 / speed] if speed > 1 else kept).astype(np.float32)
    changed = change_speed(wave, speed)
    assert 0 <= len(changed) - int(len(wave) / speed) <= 1
    expected = tones(round(speed, 3), len(changed), kept)
    assert np.abs(changed - expected)[800:-800].max() < (1e-2 if speed == 0.987 else 3e-5)
    assert len(change_speed(wave[:1], speed)) >= 1
