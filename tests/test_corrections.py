"""`corpus.corrections` in every task, without the page."""

import json
import os
import shutil

import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import asrdata
from asrdata import DataError
from asrdata.errors import ResumeError
from asrdata.formats.segments import Segment
from asrdata.manifest.corrections import AudioIdentity, CorrectionFile
from asrdata.runtime.job import Failed
from asrdata.transcribing.writing.reviewed import ReviewedOutput
from helpers import ROOT, job, load_files, read_jsonl, write_jsonl, write_manifest


@pytest.fixture
def train(tmp_path):
    return write_manifest(tmp_path / "corpus", "a", 6)


def texts_of(loader):
    return {name: text for batch in loader for name, text in zip(batch.ids, batch.texts, strict=True)}


def trained(path, *overrides, **splits):
    return texts_of(load_files(path, *overrides, **splits).train_dataloader())


def typed(folder, *lines):
    return f"corpus.corrections={write_jsonl(folder / 'fixes.jsonl', lines)}"


def recorded(folder, path, **texts):
    """Correct rows as the page does. None excludes."""
    manifest, fixes = load_files(path).pipeline.rows("train").splits[0].manifest, folder / "fixes.jsonl"
    fixes.touch()
    for name, text in texts.items():
        audio = AudioIdentity.of_row(manifest, list(manifest.ids.texts()).index(name))
        CorrectionFile(fixes).append(name, text, text is None, audio)
    return f"corpus.corrections={fixes}"


def test_a_typed_line_also_fits_a_tasks_copy_of_the_rows_audio(train, tmp_path):
    data = load_files(train, typed(tmp_path, {"id": "a0", "text": "new"}))
    assert texts_of(data.train_dataloader())["a0"] == "new"
    row, segment = {"id": "a0", "audio_filepath": "audio/copy.flac"}, Segment(text="heard", start=0, end=1)
    reviewed = ReviewedOutput(data.pipeline.opener.corrector, tmp_path / "transcripts.jsonl")
    assert reviewed.apply([row], [segment])[0].text == "new"


def test_the_last_line_counts_and_the_tokenizer_and_a_resume_notice(train, tmp_path):
    before, listed = trained(train), train.read_bytes()
    lines = [{"id": "a0", "text": "first"}, {"id": "a1", "exclude": True}, {"id": "a2", "exclude": True}]
    state = load_files(train, typed(tmp_path, *lines)).train_dataloader().state_dict()
    lines += [{"id": "a0", "Text": "žluť", "exclude": False}, {"id": "a2", "exclude": False}]
    lines += [{"id": "elsewhere", "text": "x"}]
    data = load_files(train, typed(tmp_path, *lines))
    assert texts_of(data.train_dataloader()) == {n: t for n, t in before.items() if n != "a1"} | {"a0": "žluť"}
    assert data.tokenizer.decode(data.tokenizer.encode("žluť")) == "žluť" and train.read_bytes() == listed
    summary = data.pipeline.opener.corrector.summary()
    assert summary.startswith("1 corrected, 0 confirmed, 1 excluded; 1 are for no row") and "'elsewhere'" in summary
    with pytest.raises(ResumeError):
        load_files(
            train, typed(tmp_path, *lines[:4], {"id": "a1", "exclude": True})
        ).train_dataloader().load_state_dict(state)
    text = load_files(train, "data=text", typed(tmp_path, *lines))
    assert text.tokenizer.decode(text.pipeline.rows("train").splits[0].tokenized.tokens[0].tolist()) == "žluť"


def test_the_first_version_opens(tmp_path):
    frozen = ROOT / "tests/frozen"
    found = trained(frozen / "v1/a.jsonl", f"corpus.corrections={frozen}/corrections-v1/corrections.jsonl")
    assert found == {"a0": "naïve café", "a1": "WEATHER", "a3": "ONE", "a4": "OFFICE", "a5": "MADRID"}


def test_a_store_is_not_built_again_and_serves_without_its_audio(train, tmp_path):
    store = ["store=lmdb", f"store.dir={tmp_path}/stores"]
    before, fixes = trained(train, *store), recorded(tmp_path, train, a0="new words", a1=None)
    expected = {name: text for name, text in before.items() if name != "a1"} | {"a0": "new words"}
    assert trained(train, *store, fixes) == expected
    shutil.rmtree(train.parent)
    assert trained(train, *store, fixes) == expected and len(list(tmp_path.glob("stores/*/store.json"))) == 1


@pytest.mark.parametrize("format", ["parquet", "webdataset", "manifest"])
def test_an_export_bakes_them_in_and_shards_take_more(train, tmp_path, format):
    words = [{"word": "x", "start": 0, "end": 0.1}]
    rows = [row | {"model_labelled": True, "words": words} for row in read_jsonl(train)]
    fixes = recorded(tmp_path, write_jsonl(train, rows), a0="new words", a1=None, a2=rows[2]["text"])
    export = ["task=export", f"task.format={format}", f"task.dir={tmp_path}/export"]
    job(tmp_path / "job", *export, "corpus=manifest", f"corpus.train=[{train}]", fixes)
    corpus = [
        f"corpus={format}",
        f"corpus.root={tmp_path}/export",
        f"corpus.train=[a{'.jsonl' * (format == 'manifest')}]",
    ]
    manifest = asrdata.load(*corpus, fixes).pipeline.rows("train").splits[0].manifest
    found = {name: manifest.columns(row) for row, name in enumerate(manifest.ids.texts())}
    assert {name for name, row in found.items() if row["model_labelled"]} == {"a3", "a4", "a5"}
    assert {name for name, row in found.items() if row.get("words")} == {"a2", "a3", "a4", "a5"}
    more = typed(tmp_path, {"id": "a3", "text": "more"}, {"id": "a4", "exclude": True})
    expected = {"a0": "new words", "a2": rows[2]["text"], "a3": "more", "a5": rows[5]["text"]}
    assert texts_of(asrdata.load(*corpus, more).train_dataloader()) == expected


def test_checked_rows_can_be_held_out_and_scores_count_the_corrected(train, tmp_path):
    rows = [row | {"model_labelled": True, "speaker": f"s{n // 2}"} for n, row in enumerate(read_jsonl(train))]
    rows[5]["model_labelled"] = rows[4]["model_labelled"] = False
    fixes = recorded(tmp_path, write_jsonl(train, rows), a0="new words", a1=rows[1]["text"], a2="other", a3="more")
    said = write_jsonl(tmp_path / "said.jsonl", [{"id": f"a{n}", "text": row["text"]} for n, row in enumerate(rows)])
    score = ["task=score", f"task.hypotheses={said}", "corpus=manifest", f"corpus.train=[{train}]", fixes]
    assert job(tmp_path / "all", *score)["splits"]["a"]["corrected_references"] == 3
    assert "3 reference(s) of a were corrected" in (tmp_path / "all/errors.html").read_text()
    result = job(tmp_path / "held", *score, "corpus.dev_fraction=0.3", "corpus.test_fraction=0.3")
    held = {row["id"] for row in read_jsonl(tmp_path / "held/hypotheses.jsonl")}
    counted = sum(split["corrected_references"] for split in result["splits"].values())
    assert len(held) == 4 and counted == len(held & {"a0", "a2", "a3"})


@pytest.mark.parametrize("decision", ["new words", None])
@pytest.mark.parametrize("change", ["file", "bytes", "offset", "duration", "channel"])
def test_an_id_that_means_other_audio_stops_the_run(train, tmp_path, change, decision):
    rows = [row | {"id": f"u{n}", "offset": 0.0, "duration": 0.2} for n, row in enumerate(read_jsonl(train))]
    fixes = recorded(tmp_path, write_jsonl(train, rows), u0=decision)
    shutil.copy(train.parent / "a1.wav", train.parent / ("a0.wav" if change == "bytes" else "b.wav"))
    others = {"file": {"audio_filepath": "b.wav"}, "offset": {"offset": 0.1}, "duration": {"duration": 0.3}}
    rows[0] |= (others | {"channel": {"channel": 0}}).get(change, {})
    with pytest.raises(DataError, match="fixes.jsonl:1 was made for other audio: u0 was a0.wav from 0.00 s to 0.20 s"):
        trained(write_jsonl(train, rows), fixes)
    assert trained(train, recorded(tmp_path, train, u0="heard again"))["u0"] == "heard again"


def test_nameless_clips_of_one_length_are_told_apart(train, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    def opened(ids, texts, *overrides):
        audio = [{"bytes": (train.parent / "a0.wav").read_bytes(), "path": None}] * 2
        pq.write_table(pa.table({"id": list(ids), "audio": audio, "text": texts}), tmp_path / "train.parquet")
        data = asrdata.load("corpus=parquet", f"corpus.root={tmp_path}", "corpus.train=[train.parquet]", *overrides)
        return data.pipeline.rows("train").splits[0].manifest

    manifest, fixes = opened("ab", ["yes", "no"]), write_jsonl(tmp_path / "fixes.jsonl", [])
    CorrectionFile(fixes).append(manifest.ids.text(0), "yeah", False, AudioIdentity.of_row(manifest, 0))
    assert list(opened("ba", ["maybe", "yes"], f"corpus.corrections={fixes}").texts.texts()) == ["maybe", "yeah"]
    with pytest.raises(DataError, match="was made for other audio"):
        opened("ab", ["no", "yes"], f"corpus.corrections={fixes}")


def test_a_corpus_may_move_be_converted_and_join_a_mix(train, tmp_path):
    fixes, moved = recorded(tmp_path, train, a0="new words", a1=None, a2="other words"), tmp_path / "moved"
    train.parent.rename(moved)
    soundfile.write(moved / "a0.flac", *soundfile.read(moved / "a0.wav"))
    (moved / "a2.wav").rename(moved / "renamed.wav")
    rows = [row | {"id": f"a{n}"} for n, row in enumerate(read_jsonl(moved / "a.jsonl"))]
    rows[0]["audio_filepath"], rows[2]["audio_filepath"] = "a0.flac", "renamed.wav"
    write_jsonl(moved / "a.jsonl", rows)
    other = write_manifest(tmp_path / "other", "a", 3, seed=1)  # with the same ids
    parts = {name: {"kind": "manifest", "root": str(tmp_path / name)} for name in ("moved", "other")}
    mix = {"corpus": "mix", "corpus.parts": parts, "corpus.train": ["other/a.jsonl", "moved/a.jsonl"]}
    found = texts_of(asrdata.load(mix, fixes, "tokenizer.case=lower").train_dataloader())
    assert (found["moved/a0"], found["moved/a2"], "moved/a1" in found) == ("new words", "other words", False)
    assert [found[f"other/a{n}"] for n in range(3)] == [row["text"].lower() for row in read_jsonl(other)]


def test_splits_that_share_ids_keep_their_own_corrections(train, tmp_path):
    dev = write_manifest(tmp_path / "dev", "a", 3, seed=1)
    recorded(tmp_path, dev, a0="in dev")
    data = load_files(train, recorded(tmp_path, train, a0="in train", a1=None), dev=dev)
    scored = texts_of(data.val_dataloader())
    assert (scored["a0"], len(scored), texts_of(data.train_dataloader())["a0"]) == ("in dev", 3, "in train")
    with pytest.raises(DataError, match="two rows have the id a0"):
        load_files(train, typed(tmp_path, {"id": "a0", "text": "which"}), dev=dev).pipeline.opened(["train", "dev"])


def test_a_check_sees_them_and_a_broken_row_can_be_excluded(train, tmp_path):
    rows = read_jsonl(train)
    del rows[0]["text"]
    (train.parent / "a1.wav").write_bytes(b"not audio")
    check = ["task=check", "corpus=manifest", f"corpus.train=[{write_jsonl(train, rows)}]"]
    with pytest.raises(Failed, match="2 error"):
        job(tmp_path / "before", *check)
    fixes = typed(tmp_path, {"id": "a0", "text": "one two"}, {"id": "a1", "exclude": True}, {"id": "b", "text": "x"})
    result = job(tmp_path / "after", *check, fixes)
    assert not result["errors"] and "unmatched_correction" in {problem["kind"] for problem in result["problems"]}
    assert trained(train, fixes)["a0"] == "one two"


@given(st.text(st.characters(codec="utf-8"), max_size=6), st.integers(0, 10**6), st.booleans())
def test_a_torn_line_loses_only_itself(tmp_path_factory, text, cut, is_zeroed):
    (path := tmp_path_factory.getbasetemp() / "torn.jsonl").write_bytes(b'\xef\xbb\xbf{"id": 1, "text": "typed"}')
    audio = AudioIdentity("é.wav", 1.5, 2.0)
    CorrectionFile(path).append("a", text, False, audio)
    size = path.stat().st_size
    CorrectionFile(path).append("b", f"{text}}}", False, audio)
    kept = size + cut % (path.stat().st_size - size - 1)
    path.write_bytes(path.read_bytes()[:kept] + b"\0" * 9 * is_zeroed)
    file = CorrectionFile(path)
    assert set(file.by_id) == {"1", "a"}
    file.append("c", None, True, audio)
    assert CorrectionFile(path).by_id == file.by_id and file.by_id["a"][0].text == text


def test_a_failed_write_leaves_the_file_as_it_was(tmp_path, monkeypatch):
    path = write_jsonl(tmp_path / "fixes.jsonl", [{"id": "a", "text": "x"}])
    file, before = CorrectionFile(path), path.read_bytes()
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError):
        file.append("b", "y", False, AudioIdentity())
    assert path.read_bytes() == before and list(file.by_id) == ["a"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "a0", "txt": "x"}', "expected"),
        ('{"id": "a0", "exclude": "false"}', "expected"),
        ('{"id": "a0", "text": "x"},', "one JSON object"),
        ('{"id": "a0", "text": "x"', "one JSON object"),
        ('{"version": 1, "id": "a0", "text": "an "edit"", "audio": {"offset": 0.0}}', "one JSON object"),
        ("{'id': 'a0', 'text': 'x'}", "one JSON object"),
        ('{"id": "a0", "text": "x", "version": 2}', "newer asrdata"),
        ('{"id": "a0", "text": "x", "audio": {"offset": "1"}}', "not as task=review wrote it"),
        ('{"id": "a0", "text": "x", "model_labelled": true}', "row of a manifest"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (path := tmp_path / "fixes.jsonl").write_text(f"{json.dumps({'id': 'a', 'text': 'x'})}\r\n\r\n{line}")
    with pytest.raises(DataError, match=f"fixes.jsonl:3.*{cause}"):
        CorrectionFile(path)


def test_a_missing_file_stops_the_run(train, tmp_path):
    with pytest.raises(DataError, match="corpus.corrections: cannot read"):
        trained(train, f"corpus.corrections={tmp_path}/mistyped.jsonl")
