"""`task=align` and `Recognizer.align`, with a model that recognises what each test tells it to."""

import shutil

import numpy as np
import pytest
import soundfile
from test_aligning import ONE, OTHER, THREE, TWO, shouted, spoken
from tiny_models import downloaded

import asrdata
from asrdata.errors import ConfigError, DataError
from asrdata.formats.transcripts import read_transcript
from asrdata.recipes.ctc import Ctc
from asrdata.transcribing import Hypothesis
from helpers import TINY, by_id, job, read_jsonl, write_jsonl

SPEECH = spoken(*map(shouted, [ONE, TWO, THREE]))[0]  # its sentences last 1-4.3, 4.8-7.5 and 8-11.3 s


@pytest.fixture(scope="module")
def model(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    job(folder, *small, *TINY)
    return [f"ckpt_path={folder}/checkpoints/best.ckpt", "trainer.accelerator=cpu", "task.vad=false"]


@pytest.fixture
def decoded(monkeypatch):
    ids = []

    def transcribe(self, batch):
        ids.extend(batch.ids)
        return [Hypothesis(SPEECH.text, 0.9, words=SPEECH.words) for _ in batch.ids]

    monkeypatch.setattr(Ctc, "transcribe", transcribe)
    return ids


@pytest.fixture
def align(model, decoded, tmp_path):
    """Write a recording beside each of these files, and align the folder."""

    def run(files, *overrides):
        (root := tmp_path / "talks").mkdir(exist_ok=True)
        for seed, (name, text) in enumerate(files.items()):
            (root / name).write_text(text)
            if not (audio := (root / name).with_suffix(".wav")).exists():
                soundfile.write(audio, np.random.default_rng(seed).normal(0, 0.1, 12 * 16000), 16000)
        corpus = ["corpus=folder", f"corpus.root={root}"]
        return job(tmp_path / "out", "task=align", "task.max_seconds=6", "task.shown=2", *model, *corpus, *overrides)

    return run


def test_two_workers_write_the_same_files_as_one(align, decoded, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that they are forked, with this model
    seen, texts = [], {f"talk{n}.txt": " ".join([ONE, TWO, THREE][n:]) for n in range(3)}
    for workers in (2, 1):
        result = align(texts, "task.format=ctm", "batching.eval_batch_size=1", f"engine.workers={workers}")
        assert result["utterances"] == 6 and len(decoded) == 3 * (workers == 1)
        paths = [*(out := tmp_path / "out").glob("ctm/*.ctm"), out / "segments.jsonl", out / "align.html"]
        seen.append({path: path.read_bytes() for path in paths})
        shutil.rmtree(out)
    assert seen[0] == seen[1]


def test_a_corrected_text_is_aligned_in_place_of_its_file(align, tmp_path):
    fixes = write_jsonl(tmp_path / "fixes.jsonl", [{"id": "talk", "text": f"{ONE} {TWO} {THREE}"}])
    align({"talk.txt": OTHER}, f"corpus.corrections={fixes}")
    assert [row["text"] for row in read_jsonl(tmp_path / "out/segments.jsonl")] == [ONE, TWO, THREE]


@pytest.mark.parametrize("how", ["made", "typed"])
def test_corrected_segments_reach_the_files_until_their_ids_mean_other_audio(align, tmp_path, capsys, how):
    align({"talk.txt": f"{ONE} {TWO} {THREE}"})
    first = read_jsonl(tmp_path / "out/segments.jsonl")[0]
    audio = {"audio": {"file": "talk.wav", "offset": first["offset"], "duration": first["duration"]}}
    lines = [{"id": "talk-0001", "text": "As it was said."} | (audio if how == "made" else {})]
    lines += [{"id": "talk-0003", "exclude": True}, {"id": "talk-002", "exclude": True}]
    fixes = f"corpus.corrections={write_jsonl(tmp_path / 'fixes.jsonl', lines)}"
    align({}, fixes, "task.format=[txt,srt]")
    assert (tmp_path / "out/txt/talk.txt").read_text().split() == f"As it was said. {TWO}".split()
    assert "As it was said." in (tmp_path / "out/srt/talk.srt").read_text()
    assert "1 corrected, 0 confirmed, 1 excluded; 1 are for no row" in capsys.readouterr().out
    with pytest.raises(DataError, match=f"fixes.jsonl:1 was {how} for other audio"):
        align({"talk.txt": f"{TWO} {THREE}"}, fixes, "task.format=txt")
    assert [row["text"] for row in read_jsonl(tmp_path / "out/segments.jsonl")] == [TWO, THREE]
    assert (tmp_path / "out/txt/talk.txt").read_text().split() == f"{TWO} {THREE}".split()


def test_a_folder_becomes_a_manifest_and_a_page(align, tmp_path):
    minutes = f"<b>Minutes</b>\n[00:01] Ann: {ONE}\n[00:05] Bob: {TWO} <script>\n{OTHER} {THREE}"
    files = {f"talk{n}.txt": minutes for n in range(4)} | {"wrong.txt": f"{OTHER} <img src=x>" * 3, "none.txt": " "}
    result = align(files, "task.format=[ctm,srt]")
    rows = read_jsonl(path := tmp_path / "out/segments.jsonl")
    assert [(row["id"], row["recording"], row["speaker"], row["text"]) for row in rows[:3]] == [
        ("talk0-0001", "talk0", "Ann", ONE),
        ("talk0-0002", "talk0", "Bob", TWO),
        ("talk0-0003", "talk0", "Bob", THREE),
    ]
    assert rows[1]["words"][0] == {"word": "Nobody", "start": 4.8, "end": 5.1} and rows[1]["confidence"] == 1
    assert not {"model_labelled", "transcript_file"} & rows[0].keys()
    assert (result["unaligned"], result["untranscribed"], result["utterances"]) == (["wrong"], 1, 12)
    assert (result["hours_in"], result["hours_out"]) == pytest.approx((60 / 3600, 4 * 10.8 / 3600))
    assert [file.name for file in sorted(tmp_path.glob("out/ctm/*.ctm"))] == [f"talk{n}.ctm" for n in range(4)]
    page = (tmp_path / "out/align.html").read_text()
    assert OTHER in page and page.count("<audio") == 2 and "<script" not in page and "<img" not in page

    listed = ["corpus=manifest", f"corpus.train=[{path}]", "corpus.dev_fraction=0.25", "features=waveform"]
    waves = by_id(asrdata.load(*listed, "tokenizer=none").val_dataloader())
    (name,) = {name.partition("-")[0] for name in waves}
    whole = soundfile.read(tmp_path / f"talks/{name}.wav")[0]
    assert len(waves) == 3 and np.array_equal(waves[f"{name}-0002"][:, 0], whole[72800:124000])


def test_only_a_name_is_one_speaker_in_all_recordings_and_edits_are_safe(align, tmp_path, capsys):
    align(dict.fromkeys(["a.txt", "b.txt"], f"Speaker 2: {ONE}\nAnn: {TWO}\nQ: {THREE}"))
    speakers = [row["speaker"] for row in read_jsonl(tmp_path / "out/segments.jsonl")]
    assert speakers == ["a Speaker 2", "Ann", "a Q", "b Speaker 2", "Ann", "b Q"]
    summary = capsys.readouterr().out
    assert "features" in summary and "transcript_file" not in summary

    (manifest := tmp_path / "out/segments.jsonl").write_text(edited := manifest.read_text().replace("Ann", "Anne"))
    with pytest.raises((ConfigError, DataError), match=r"segments\.jsonl"):
        align({})
    assert manifest.read_text() == edited


def test_a_new_text_or_threshold_decodes_nothing_again(align, decoded, tmp_path):
    align({"a.txt": ONE, "b.txt": TWO}, "task.format=txt")
    result = align({"a.txt": f"{TWO} {THREE}", "b.txt": OTHER}, "task.tolerance=1", "task.format=txt")
    assert [row["text"] for row in read_jsonl(tmp_path / "out/segments.jsonl")] == [TWO, THREE]
    assert sorted(decoded) == ["a", "b"] and result["unaligned"] == ["b"]
    assert [file.name for file in tmp_path.glob("out/txt/*.txt")] == ["a.txt"]

    with pytest.raises(DataError, match=r"Nothing aligned.* a, b .*align\.html"):
        align({"a.txt": OTHER})
    assert not (tmp_path / "out/segments.jsonl").exists() and OTHER in (tmp_path / "out/align.html").read_text()


def test_late_subtitles_keep_their_cues(align, tmp_path):
    lines = [f"<i>{ONE[:28]}\n{ONE[29:]}</i>", "[door slams]", f"BOB: {TWO}", THREE[:19], THREE[20:]]
    true = np.array([(1, 4.3), (4.4, 4.7), (4.8, 7.5), (8, 9.2), (9.2, 11.3)])
    clocks = [" --> ".join(f"00:00:{time:06.3f}".replace(".", ",") for time in span) for span in 5 + 1.04 * true]
    srt = "".join(f"{n}\n{clock}\n{line}\n\n" for n, (clock, line) in enumerate(zip(clocks, lines, strict=True), 1))
    result = align({"film.srt": srt}, "task.format=[srt,vtt]")
    assert result["subtitles"] == {
        "film": {"offset": pytest.approx(5, abs=0.01), "drift": pytest.approx(0.04, abs=1e-3), "jumps": []}
    }
    for format in ("srt", "vtt"):
        cues = read_transcript(tmp_path / f"out/{format}/film.{format}").cues
        assert [cue.text for cue in cues] == lines
        assert np.allclose([(cue.start, cue.end) for cue in cues], true, atol=0.01)
    assert [row["text"] for row in read_jsonl(tmp_path / "out/segments.jsonl")] == [ONE, TWO, THREE]


def test_a_manifest_s_clip_stays_whole_and_gains_word_times(model, decoded, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 20 * 16000), 16000)
    row = {"id": "clip", "audio_filepath": "a.wav", "offset": 5, "duration": 12, "speaker": "ann", "accent": "us"}
    listed = write_jsonl(tmp_path / "list.jsonl", [row | {"text": (text := f"{ONE} {TWO} {THREE}")}])
    job(tmp_path / "out", "task=align", *model, "corpus=manifest", f"corpus.train=[{listed}]")
    (found,) = read_jsonl(tmp_path / "out/segments.jsonl")
    assert found.items() >= (row | {"text": text, "audio_filepath": str(tmp_path / "a.wav")}).items()
    assert found["words"][0] == {"word": "The", "start": 6.0, "end": 6.3}


def test_mistakes_stop_the_job_before_it_decodes(align, decoded):
    with pytest.raises(DataError, match="No recording has a transcript"):
        align({"a.txt": ""})
    with pytest.raises(DataError, match=r"a\.txt is RTF"):
        align({"a.txt": r"{\rtf1 words}"})
    with pytest.raises(ConfigError, match=r"task\.min_confidence"):
        align({"a.txt": ONE}, "task.min_confidence=60")
    assert not decoded


def test_from_python(model, decoded, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 12 * 16000), 16000)
    (tmp_path / "a.txt").write_text(text := f"{OTHER} {TWO}")
    recognizer = asrdata.load_recognizer(*model)
    for given in (text, tmp_path / "a.txt"):
        assert [(one.text, one.start, one.end) for one in recognizer.align(path, given)] == [(TWO, 4.55, 7.75)]
    assert all(one.end - one.start <= 2 for one in recognizer.align(path, text, max_seconds=2))
    with pytest.raises(ValueError, match=r"pass Path\("):
        recognizer.align(path, str(tmp_path / "a.txt"))


def test_real_french_with_whisper(shared, tmp_path):
    for file in shared.glob("recordings/languages/fr_*"):
        shutil.copy(file, tmp_path)
    downloaded("WhisperForConditionalGeneration", "openai/whisper-tiny")
    preset = ["experiment=whisper", "trainer.accelerator=cpu"]
    result = job(tmp_path / "out", "task=align", *preset, "corpus=folder", f"corpus.root={tmp_path}")
    last = read_jsonl(tmp_path / "out/segments.jsonl")[-1]
    assert result["words_out"] >= 0.8 * result["words_in"] and last["language"] == "fr"
    assert last["text"].startswith("En parallèle, j'aide") and last["offset"] == pytest.approx(28.9, abs=0.4)
