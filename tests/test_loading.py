import logging
import multiprocessing
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import asrdata
from asrdata import ConfigError, DataError
from helpers import by_id, digest, ids_of, load_files, write_jsonl, write_manifest
from programs.recorder import Recorder, fit, new_trainer

RULES = ["budget", "bucket", "random", "sequential", "sorted", "sortagrad", "same_length", "blocks"]


def test_a_speech_batch(small):
    data = asrdata.load(*small, "features.deltas=2")
    data.prepare_data()
    data.setup("fit")
    for batch in data.train_dataloader():
        lengths = batch.feature_lengths.tolist()
        assert batch.features.shape == (len(batch.ids), lengths[0], data.feature_dim) and data.feature_dim == 60
        assert (batch.features.dtype, batch.tokens.dtype) == (torch.float32, torch.int64)
        assert lengths == sorted(lengths, reverse=True) and not batch.is_filler.any()
        assert (batch.split, batch.intents, set(batch.speakers)) == ("train", None, {"train"})
        for row, text in enumerate(batch.texts):
            assert (
                not batch.features[row, lengths[row] :].any()
                and not batch.tokens[row, batch.token_lengths[row] :].any()
            )
            assert batch.tokens[row, : batch.token_lengths[row]].tolist() == data.tokenizer.encode(text)
        moved = batch.to("meta")
        assert moved.features.is_meta and moved.is_filler.is_meta and moved.ids == batch.ids


@pytest.mark.parametrize("workers, method", [(1, "fork"), (3, "fork"), (1, "spawn"), (3, "spawn")])
def test_tensors_do_not_depend_on_the_workers(small, workers, method):
    def two_epochs(*overrides):
        loader = asrdata.load(
            *small, "augment=full", "features=mfcc", "tokenizer=subword", *overrides
        ).train_dataloader()
        return [[digest(batch) for batch in loader] for _ in range(2)]

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    expected = two_epochs()
    torch.set_num_threads(threads)
    assert set(expected[0]).isdisjoint(expected[1])
    assert two_epochs(f"loader.num_workers={workers}", f"loader.start_method={method}") == expected


@pytest.mark.parametrize("sampler", ["balanced", "strided"])
@pytest.mark.parametrize("rule", RULES)
def test_the_trainer_runs_every_planned_batch(small, rule, sampler):
    overrides = [
        *small,
        f"batching={rule}",
        f"sampler={sampler}",
        "batching.batch_size=4",
        "batching.half_batch_frames=170",
    ]
    overrides.append("augment=none" if rule == "same_length" else "augment=speed")
    events, steps = fit(overrides), len(asrdata.load(*overrides).train_dataloader())
    for epoch in range(3):
        batches = [event for event in events if (event["kind"], event["epoch"]) == ("batch", epoch)]
        assert len(batches) == steps and sorted(name for b in batches for name in b["ids"]) == sorted(
            f"train{n}" for n in range(23)
        )
    assert [event["utterances"] for event in events if event["kind"] == "validation"] == [7, 7, 7]


@pytest.mark.filterwarnings("ignore:You requested to overfit")
def test_overfitting_repeats_the_same_batches(small):
    events = fit([*small, "augment=full"], trainer={"overfit_batches": 2})
    digests = [event["digest"] for event in events if event["kind"] == "batch"]
    assert digests == digests[:2] * 3


def test_real_batches_fit_the_budget_at_every_speed(small):
    loader = asrdata.load(*small, "features=waveform", "augment=speed", "augment.speeds=[0.7,1,1.3]").train_dataloader()
    assert max(batch.features.numel() for _ in range(5) for batch in loader) <= 5 * 16000


def test_augmentation_belongs_to_the_utterance_and_to_training(small):
    masked, plain = (asrdata.load(*small, f"augment={name}") for name in ("specaugment", "none"))
    first, clean = by_id(masked.train_dataloader()), by_id(plain.train_dataloader())
    other = by_id(asrdata.load(*small, "augment=specaugment", "batching=random").train_dataloader())
    assert all(torch.equal(first[name], other[name]) for name in first)
    assert all(((first[name] == clean[name]) | (first[name] == 0)).all() for name in first)
    assert any((f == 0).all(0).any() for f in first.values()) and any((f == 0).all(1).any() for f in first.values())
    assert list(map(digest, masked.val_dataloader())) == list(map(digest, plain.val_dataloader()))


def test_speed_changes_pitch_and_length(tmp_path):
    soundfile.write(tmp_path / "tone.wav", 0.5 * np.sin(np.arange(16000) * 2 * np.pi * 400 / 16000), 16000)
    listing = write_jsonl(tmp_path / "m.jsonl", [{"audio_filepath": "tone.wav", "text": "A"}])
    wave = by_id(load_files(listing, "features=waveform", "augment=speed", "augment.speeds=[1.25]").train_dataloader())[
        "tone"
    ]
    assert len(wave) == 12800 and np.abs(np.fft.rfft(wave[:, 0].numpy())).argmax() * 16000 / 12800 == 500


def test_filters_and_the_oversize_policy(tmp_path):
    rows = {"short": (0.5, "A"), "fits": (1.025, "ABCDEFGHIJ"), "repeats": (1.025, "ABCDEFGHII"), "long": (9, "A")}
    listing = write_jsonl(
        tmp_path / "m.jsonl", [{"audio_filepath": f"{n}.wav", "duration": d, "text": t} for n, (d, t) in rows.items()]
    )

    def left_out(*overrides):
        data = load_files(listing, *overrides, dev=listing)
        assert len(data.pipeline.evaluation_plan("dev", 1).batches.order) == 4
        assert sum(data.pipeline.selection.exclusions.values()) == 4 - len(data.pipeline.selection.kept)
        return rows.keys() - map(data.pipeline.rows("train").id, data.pipeline.selection.kept)

    assert left_out() == left_out("batching.max_batch_seconds=5") == set()
    assert left_out("filter.min_seconds=1", "filter.max_seconds=8") == {"short", "long"}
    assert left_out("filter.min_frames=60") == {"short"}
    assert left_out("filter.ctc_subsampling=10") == {"repeats"}
    assert left_out("filter.ctc_subsampling=10", "augment=speed") == {"fits", "repeats"}
    assert left_out("batching.max_batch_seconds=9.5", "batching.oversize=drop", "augment=speed") == {"long"}
    assert load_files(listing, "batching.max_batch_seconds=5").pipeline.selection.over_budget == 1
    with pytest.raises(ConfigError, match="long and 0 more exceed"):
        left_out("batching.max_batch_seconds=5", "batching.oversize=error")
    with pytest.raises(ConfigError, match="Nothing is left.*min_seconds=20"):
        left_out("filter.min_seconds=20")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_file_that_goes_bad(tmp_path, workers):
    listing = write_manifest(tmp_path, "a", 6, durations=True)
    for number in (0, 1, 2):
        (tmp_path / f"a{number}.wav").write_bytes(b"junk")
    options = ["batching=sequential", "batching.batch_size=2", f"loader.num_workers={workers}"]
    with pytest.raises(DataError, match=r"^\S+a0.wav"):
        list(load_files(listing, *options).train_dataloader())
    data = load_files(listing, *options, "loader.on_error=skip", "allow=[shared_audio]", dev=listing)
    batches = list(data.train_dataloader())
    assert [(b.ids, b.is_filler.tolist()) for b in batches] == [
        (["a3"], [True]),
        (["a3"], [False]),
        (batches[2].ids, [False] * 2),
    ]
    assert sorted(data.skipped) == ["a0", "a1", "a2"]
    with pytest.raises(DataError, match="a0.wav"):
        list(data.val_dataloader())
    with pytest.raises(DataError, match="a2.wav.*loader.max_skipped=2"):
        list(load_files(listing, *options, "loader.on_error=skip", "loader.max_skipped=2").train_dataloader())


def test_a_loader_outside_a_trainer(small, tmp_path):
    loader = asrdata.load(*small).train_dataloader()
    next(iter(loader))
    first, second = ids_of(loader), ids_of(loader)
    assert len(first) == 23 and first != second
    loader.set_epoch(1)
    batches = iter(loader)
    seen = next(batches).ids + next(batches).ids

    root = shutil.copytree(small[1].partition("=")[2], tmp_path / "moved")
    resumed = asrdata.load(*small, f"corpus.root={root}").train_dataloader()
    resumed.load_state_dict(loader.state_dict())
    for name in seen:
        Path(root, f"{name}.wav").unlink()  # so a resume that read skipped audio would fail
    assert seen + ids_of(resumed) == second


def test_no_dev_split_and_a_peek_before_training(small):
    data = asrdata.load(*small, "corpus.dev=[]", "corpus.test=[]")
    next(iter(data.train_dataloader()))
    with pytest.warns(match="Total length"):
        new_trainer(max_epochs=1).fit(recorder := Recorder(), data)
    assert sum(len(event.get("ids", [])) for event in recorder.events) == 23


def test_persistent_workers_last_for_the_run_and_no_longer(small):
    before, seen = set(multiprocessing.active_children()), set()

    class Watcher(Recorder):
        def on_train_batch_end(self, *_):
            seen.update(set(multiprocessing.active_children()) - before)

    new_trainer().fit(Watcher(), asrdata.load(*small, "loader.num_workers=1"))
    assert len(seen) == 2 and not any(worker.is_alive() for worker in seen)


def test_waiting_is_logged_with_a_remedy(small, caplog):
    with caplog.at_level(logging.INFO, "asrdata"):
        fit(small, trainer={"limit_train_batches": 1})  # would look like all waiting
        fit([*small, "features.frame_shift_ms=1"], trainer={"limit_train_batches": 4})
    assert sum("waited for data" in line and line.startswith("Epoch") for line in caplog.messages) == 3
    assert sum("Try " in line and "store=lmdb" in line for line in caplog.messages) == 1


def test_users_own_parts(small, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "programs")
    parts = {"corpus": "Folder", "tokenizer": "Bytes", "features": "Loudness", "batching": "Pairs"}
    own = [
        small[1],
        "+corpus.text=HI",
        "features.normalize=none",
        *(f"{g}._target_=own_parts.{n}" for g, n in parts.items()),
    ]
    data = asrdata.load(*own)
    batch = next(iter(data.train_dataloader()))
    assert (data.feature_dim, data.vocab_size, batch.tokens.tolist()) == (1, 128, [[72, 73]] * 2)
    gains = [f"augment.{kind}_transforms=[{{_target_:own_parts.Gain,factor:2}}]" for kind in ("waveform", "feature")]
    torch.testing.assert_close(next(iter(asrdata.load(*own, *gains).train_dataloader())).features, 4 * batch.features)
    with pytest.raises(ConfigError, match="changed the shape"):
        list(asrdata.load(*own, "augment.waveform_transforms=[{_target_:own_parts.Shorten}]").train_dataloader())


def test_a_pipeline_over_other_splits_keeps_the_models_inputs(small):
    data = asrdata.load(*small, "features.normalize=global")
    other = data.pipeline.over(data.pipeline.opened(["dev"]))  # before the tokenizer or the CMVN statistics exist
    assert not other.entries("train")
    for given, wanted in zip(other.eval_loader("predict"), data.val_dataloader(), strict=True):
        assert given.ids == wanted.ids
        assert torch.equal(given.features, wanted.features) and torch.equal(given.tokens, wanted.tokens)
