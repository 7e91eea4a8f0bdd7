import shutil

import kaldiio
import numpy as np
import pytest
import soundfile

import asrdata
from asrdata import DataError
from helpers import TINY, by_id, job


def load(root, folder, *overrides):
    return asrdata.load("corpus=kaldi", {"corpus.root": root, "corpus.train": [str(folder)]}, *overrides)


@pytest.mark.parametrize("form", ["fm", "text", "cm", "cm2", "cm3", "ranges", "dm"])
def test_every_matrix_form(shared, tmp_path, form):
    golden = np.load(shared / "kaldi/golden/feats.npz")
    for line in (shared / f"kaldi/feats/{form}.scp").read_text().splitlines():
        (tmp_path / "feats.scp").write_text(line)
        (tmp_path / "text").write_text(f"{line.split()[0]} a")
        ((name, features),) = by_id(
            load(shared / "kaldi", tmp_path, "features=precomputed", "features.normalize=none").train_dataloader()
        ).items()
        np.testing.assert_allclose(
            features, golden[f"{form}.{name}"].astype(np.float32), rtol=0, atol=1e-4 if form == "text" else 0
        )


def test_an_archive_that_kaldiio_wrote(tmp_path):
    matrices = {f"u{n}": np.random.default_rng(n).normal(size=(9 + n, 4)).astype(np.float32) for n in range(3)}
    kaldiio.save_ark(str(tmp_path / "my feats.ark"), matrices, scp=str(tmp_path / "feats.scp"))
    (tmp_path / "text").write_text("u0 a\nu1\nu2 c\n")
    features = by_id(load(tmp_path, ".", "features=precomputed", "features.normalize=none").train_dataloader())
    assert features.keys() == matrices.keys() and all(
        np.array_equal(features[name], matrices[name]) for name in matrices
    )


def test_segments_are_cut_where_kaldi_cuts_them(shared):
    root = shared / "kaldi"
    frames = {
        name: int(count) for name, count in map(str.split, (root / "data/utt2num_frames").read_text().splitlines())
    }
    assert {name: len(features) for name, features in by_id(load(root, "data").train_dataloader()).items()} == frames
    wave = by_id(load(root, "data", "features=waveform").train_dataloader())["reader1-0880"]
    assert np.array_equal(wave[:, 0], soundfile.read(root / "audio/austen-0880.wav")[0][800:47040])


@pytest.mark.parametrize("features", ["fbank", "precomputed"])
def test_the_ctc_recipe_trains(shared, tmp_path, features):
    corpus = ["corpus=kaldi", f"corpus.root={shared}/kaldi", "corpus.train=[data]", "corpus.dev=[data]"]
    assert job(tmp_path, *corpus, *TINY, f"features={features}")["splits"]["data"]["utterances"] == 5


def test_commands_run_only_when_allowed(shared, tmp_path):
    shutil.copy(shared / "kaldi/audio/austen-0880.wav", tmp_path / "a.wav")
    (tmp_path / "wav.scp").write_text("u touch ran && cat a.wav |\n")
    (tmp_path / "text").write_text("u a\n")
    with pytest.raises(DataError, match="wav.scp:1: .*corpus.allow_commands=true"):
        load(tmp_path, ".").prepare_data()
    (tmp_path / "feats.scp").write_text("u touch ran |\n")
    with pytest.raises(DataError, match="feats.scp:1"):
        load(tmp_path, ".", "features=precomputed").prepare_data()
    assert not (tmp_path / "ran").exists()
    wave = by_id(load(tmp_path, ".", "corpus.allow_commands=true", "features=waveform").train_dataloader())["u"]
    assert np.array_equal(wave[:, 0], soundfile.read(tmp_path / "a.wav")[0])


@pytest.mark.parametrize(
    "file, line, cause",
    [
        ("segments", "x austen-0880 2 1", "segments:6: .*impossible"),
        ("segments", "x nothing 1 2", "segments:6: the recording nothing"),
        ("segments", "x austen-0880 1 2", "segments:6: .*no transcript"),
        ("text", "x words", "text:6: x has a transcript but no audio"),
        ("text", "reader1-0880 again", "text:6: .*duplicate of .*text:2"),
    ],
)
def test_bad_lines_are_named(shared, tmp_path, file, line, cause):
    for name in ("wav.scp", "segments", "text"):
        (tmp_path / name).write_text((shared / "kaldi/data" / name).read_text() + (line if name == file else ""))
    with pytest.raises(DataError, match=cause):
        load(shared / "kaldi", tmp_path).prepare_data()
