"""An export replaces only its own unchanged files, and never leaves a mixture of two exports."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import asrdata
from asrdata import ConfigError
from asrdata.core.outputs import LEDGER
from asrdata.tasks.export import export
from helpers import job, read_jsonl, write_jsonl

FORMATS = ("parquet", "webdataset", "manifest")


def write_rows(folder, name, numbers, channels=2, **columns):
    """Stereo, so that a manifest export writes audio."""
    (folder / f"audio/{name}").mkdir(parents=True, exist_ok=True)
    rows = [{"id": f"u{n}", "audio_filepath": f"{folder}/audio/{name}/{n}.wav", "text": f"w {n}"} for n in numbers]
    for n, row in zip(numbers, rows, strict=True):
        soundfile.write(row["audio_filepath"], np.random.default_rng(n).uniform(-0.5, 0.5, (4000, channels)), 8000)
    write_jsonl(folder / f"{name}.json", [row | columns for row in rows])
    return rows


@pytest.fixture
def run(tmp_path):
    write_rows(tmp_path, "train", range(6))
    write_rows(tmp_path, "test", range(6, 8))

    def run(*overrides, form="manifest"):
        options = ["corpus=manifest", f"corpus.root={tmp_path}", "corpus.train=[train.json]", f"task.format={form}"]
        return job(tmp_path / "job", "task=export", f"task.dir={tmp_path}/out", *options, *overrides)["exported"]

    return run


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "/." not in str(path))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def exported_manifest(tmp_path, form):
    split = "train.jsonl" if form == "manifest" else "train"
    data = asrdata.load(f"corpus={form}", f"corpus.root={tmp_path}/out", f"corpus.train=[{split}]", "tokenizer=none")
    return data.pipeline.opener.split(split).manifest


def as_version_1(folder):
    """Leave what the first release left: no ledgers, and a state that names the split's whole audio folder."""
    for path in (*folder.rglob(LEDGER), *folder.rglob("*.rows")):
        path.unlink()
    for path in folder.glob(".export/*.state"):
        state = json.loads(path.read_text())
        names = [*state["files"], *[f"audio/{state['split']}"] * (".manifest." in path.name)]
        path.write_text(json.dumps({"version": 1, "split": state["split"], "key": state["key"], "files": names}))


@pytest.mark.parametrize("version", [1, 2])
def test_overwriting_removes_only_the_export_s_own_audio(run, tmp_path, version):
    inputs = files(tmp_path / "audio/train")
    run(f"task.dir={tmp_path}")
    (mine := tmp_path / "audio/train/00000/9-mine.wav").write_bytes(b"mine")
    if version == 1:
        as_version_1(tmp_path)
    run(f"task.dir={tmp_path}", "corpus.exclude=[u0,u1,u2,u3]", "task.overwrite=true")
    left = files(tmp_path / "audio/train")
    assert inputs.items() <= left.items() and mine.read_bytes() == b"mine"
    assert left.keys() - inputs.keys() == {"00000/0-u4.flac", "00000/1-u5.flac", "00000/9-mine.wav"}


@pytest.mark.parametrize("name", ["train.jsonl", "test.jsonl", "audio/train/00000/3-u3.flac"])
def test_an_edited_file_stops_the_overwrite_before_anything_is_removed(run, tmp_path, name):
    run("corpus.test=[test.json]")
    (path := tmp_path / "out" / name).write_bytes(path.read_bytes() + b"\n")
    before = files(tmp_path / "out")
    with pytest.raises(ConfigError, match=f"{name} has been changed"):
        run("corpus.exclude=[u0]", "task.overwrite=true")
    assert files(tmp_path / "out") == before


def test_an_export_s_own_input_is_never_replaced(run, tmp_path):
    run()
    before, rows = files(tmp_path / "out"), read_jsonl(tmp_path / "train.json")
    (tmp_path / "link").symlink_to(tmp_path / "out/audio")
    write_jsonl(tmp_path / "train.json", [rows[0], rows[1] | {"audio_filepath": "link/train/00000/1-u1.flac"}])
    with pytest.raises(ConfigError, match="corpus itself is read from .*1-u1.flac"):
        run("task.overwrite=true")
    assert files(tmp_path / "out") == before


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("together", [True, False])
def test_a_test_split_whose_rows_are_now_in_train_is_removed(run, tmp_path, form, together):
    write_rows(tmp_path, "other", [9])
    run("corpus.train=[]", "corpus.dev=[other.json]", form=form)
    run("corpus.test=[test.json]", *["corpus.train=[]"] * (not together), form=form)
    write_jsonl(tmp_path / "train.json", read_jsonl(tmp_path / "train.json") + read_jsonl(tmp_path / "test.json"))
    with pytest.raises(ConfigError, match="task.overwrite=true"):
        run(form=form)
    assert run("task.overwrite=true", form=form)["train"]["utterances"] == 8
    left = files(tmp_path / "out")
    assert "other" in str(list(left)) and "test" not in str([*left, left.get("README.md")])


@pytest.mark.parametrize("form", FORMATS)
def test_an_export_that_another_overtakes_stops_and_leaves_that_one_whole(run, tmp_path, monkeypatch, form):
    write_file = export.SplitExport._write_file

    def overtaken(self, path, number, report):
        if number == 1:
            monkeypatch.undo()
            run("task.shards=3", "task.shard=0", "corpus.exclude=[u0]", "task.overwrite=true", form=form)
        write_file(self, path, number, report)

    monkeypatch.setattr(export.SplitExport, "_write_file", overtaken)
    with pytest.raises(ConfigError, match="Another job has begun an export"):
        run("task.shards=3", form=form)
    run("task.shards=3", "corpus.exclude=[u0]", form=form)
    assert sorted(exported_manifest(tmp_path, form).ids.texts()) == ["u1", "u2", "u3", "u4", "u5"]


@pytest.mark.parametrize("form", FORMATS)
def test_a_half_done_export_of_version_1_resumes(run, tmp_path, form):
    run("task.shards=3", form=form)
    expected = files(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    run("task.shards=3", "task.shard=0", form=form)
    as_version_1(tmp_path / "out")
    if form == "manifest":  # the audio of a piece that was not finished
        (tmp_path / "out/audio/train/00000/2-u2.flac").write_bytes(b"stereo")
    if form == "parquet":
        card = tmp_path / "out/README.md"
        card.write_text(card.read_text().replace("unless it has been edited", "until you delete this line"))
    run("task.shards=3", form=form)
    assert files(tmp_path / "out") == expected


def test_the_frozen_state_of_version_2(run, tmp_path):
    shutil.copytree(Path(__file__).parent / "frozen/export-v2", tmp_path / "out")
    with pytest.raises(ConfigError, match="holds an export of train from other rows"):
        run()
    run("task.overwrite=true")
    assert len(read_jsonl(tmp_path / "out/train.jsonl")) == 6


def test_an_edited_dataset_card_is_kept_and_never_left_wrong(run, tmp_path):
    run(form="parquet")
    (card := tmp_path / "out/README.md").write_text(text := card.read_text() + "Recorded in 2020.\n")
    run("seed=1", "task.overwrite=true", form="parquet")
    with pytest.raises(ConfigError, match="README.md has been edited.*data/test-00000"):
        run("seed=1", "corpus.test=[test.json]", form="parquet")
    assert card.read_text() == text


def test_audio_that_soundfile_cannot_read_is_converted_for_nemo(run, tmp_path):
    import av

    frame = av.AudioFrame.from_ndarray(np.sin(np.arange(16000, dtype="f4"))[None] / 2, format="flt", layout="mono")
    frame.sample_rate, frame.pts = 16000, 0
    with av.open(tmp_path / "a.m4a", "w") as file:
        stream = file.add_stream("aac", rate=16000, layout="mono")
        file.mux([*stream.encode(frame), *stream.encode(None)])
    write_jsonl(tmp_path / "train.json", [{"audio_filepath": "a.m4a", "text": "a"}])
    run()
    (row,) = read_jsonl(tmp_path / "out/train.jsonl")
    assert soundfile.info(row["audio_filepath"]).duration == row["duration"] == pytest.approx(1, abs=0.05)


def test_a_filter_is_not_passed_over(run):
    with pytest.raises(ConfigError, match="every row, whatever filter.max_seconds"):
        run("filter.max_seconds=0.1")


def test_a_manifest_has_what_nemo_reads(run, tmp_path):
    """NeMo takes the language from `lang`, opens audio with soundfile, and needs one channel."""
    rows = [*write_rows(tmp_path, "mono", [0], channels=1), *write_rows(tmp_path, "stereo", [1, 2])]
    rows[0] |= {"offset": 0.25, "duration": 0.125}
    rows[2] |= {"channel": 0}
    write_jsonl(tmp_path / "train.json", [row | {"language": "de"} for row in rows])
    run()
    mono, mixed, left = found = read_jsonl(tmp_path / "out/train.jsonl")
    assert mono == rows[0] | {"lang": "de"} and {row["lang"] for row in found} == {"de"}
    assert np.array_equal(
        soundfile.read(mixed["audio_filepath"])[0], soundfile.read(rows[1]["audio_filepath"])[0].mean(1)
    )
    assert np.array_equal(soundfile.read(left["audio_filepath"])[0], soundfile.read(rows[2]["audio_filepath"])[0][:, 0])
    write_jsonl(tmp_path / "out/train.jsonl", rows)
    as_version_1(tmp_path / "out")
    with pytest.raises(ConfigError, match="older asrdata"):
        run()


@pytest.mark.parametrize("form", FORMATS)
def test_model_labels_and_languages_survive(run, tmp_path, form):
    rows = read_jsonl(tmp_path / "train.json")[:2]
    write_jsonl(tmp_path / "train.json", [rows[0] | {"model_labelled": True, "language": "", "lang": "de"}, rows[1]])
    run(form=form)
    manifest = exported_manifest(tmp_path, form)
    found = zip(manifest.ids.texts(), manifest.column("model_labelled"), manifest.languages.texts(), strict=True)
    assert sorted(found) == [("u0", True, "de"), ("u1", None, "")]
