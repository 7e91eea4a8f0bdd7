"""Reading Parquet and tar shards where they lie."""

import gzip
import os
import pickle
import random
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from sharding import LAYOUTS, Server, load_shards, members_of, recordings, write_layouts, write_tar

import asrdata
from asrdata.audio import Clip, decode
from asrdata.corpora import Parquet, WebDataset
from asrdata.corpora.shards.patterns import expand_braces
from asrdata.errors import AsrDataError, ConfigError, DataError
from asrdata.io import unpacking
from helpers import by_id, job, write_jsonl

BIG = "batching.max_batch_seconds=100"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    return folder, write_layouts(folder, recordings(24), 8)


@pytest.fixture(scope="module")
def loose(written):
    return load_shards("manifest", written[0], "loose/train.jsonl")


def same(found, expected):
    return found.keys() == expected.keys() and all(torch.equal(found[name], expected[name]) for name in found)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_the_same_corpus_as_its_loose_files_here_and_behind_a_url(written, loose, layout):
    folder, (kind, split) = written[0], written[1][layout]
    with Server(folder) as server:
        for root in (folder, server.url):
            data = load_shards(kind, root, split)
            assert same(by_id(data.train_dataloader()), by_id(loose.train_dataloader()))
            assert data.pipeline.states.identity["corpus"] == loose.pipeline.states.identity["corpus"]


def test_shar_recordings_that_no_cut_lists_stop_the_job(written, tmp_path):
    cuts = shutil.copytree(written[0] / "shar", tmp_path / "shar") / "cuts.000001.jsonl.gz"
    cuts.write_bytes(gzip.compress(b"".join(gzip.decompress(cuts.read_bytes()).splitlines(True)[:5])))
    with pytest.raises(DataError, match=r"holds 3 recordings that cuts\.000001\.jsonl\.gz does not list"):
        load_shards("shar", tmp_path, "shar").train_dataloader()
    assert len(load_shards("shar", tmp_path, "shar", "allow=[unread_audio]").pipeline.rows("train")) == 21


def test_the_hubs_digits_have_their_labels_names_as_transcripts(shared):
    data = load_shards("parquet", shared / "formats/shards", "test", "corpus.text_column=label")
    batches = list(data.test_dataloader())
    texts = {name: text for batch in batches for name, text in zip(batch.ids, batch.texts, strict=True)}
    assert len(texts) == 300 and all(name[0] == text for name, text in texts.items())


def test_wenets_shard_gives_both_languages(shared):
    data = load_shards("webdataset", shared / "formats/shards", "shards_000000000.tar")
    texts = sorted(text for batch in data.test_dataloader() for text in batch.texts)
    assert texts[0].startswith("IT WAS THE FIRST") and texts[1:] == ["广州市房地产中介协会分析"]


@pytest.mark.parametrize(
    "kind, root, split",
    [
        ("parquet", "parquet", "train"),
        ("parquet", ".", "parquet/data"),
        ("parquet", ".", "parquet/**/train-*.parquet"),
        ("parquet", "arrow", "train"),
        ("webdataset", "webdataset", "train"),
        ("webdataset", ".", "tgz"),
        ("nemo_tarred", "nemo_tarred", "audio__OP_0..2_CL_.tar"),
        ("nemo_tarred", ".", "nemo_tarred/tarred_audio_manifest.json"),
        ("shar", ".", "shar"),
    ],
)
def test_a_split_is_a_name_a_folder_a_glob_or_a_range(written, kind, root, split):
    assert manifest_of(kind, written[0] / root, split).ids.text(23) == "u023"


def manifest_of(kind, root, split, *overrides):
    return load_shards(kind, root, split, *overrides).pipeline.rows("train").splits[0].manifest


def test_two_splits_are_never_taken_for_one_nor_a_part_for_the_whole(written, tmp_path):
    with pytest.raises(AsrDataError, match="several splits or configurations"):
        manifest_of("parquet", written[0], "arrow")
    with pytest.raises(AsrDataError, match="no split 'trian'.*Did you mean 'train'"):
        manifest_of("parquet", written[0] / "parquet", "trian")
    for layout, name in (("parquet", "data/train-00002-of-00003.parquet"), ("nemo_tarred", "audio_2.tar")):
        shutil.copytree(written[0] / layout, tmp_path / layout)
        (tmp_path / layout / name).unlink()
        with pytest.raises(DataError, match=Path(name).stem):
            manifest_of(layout, tmp_path, layout)


@pytest.mark.parametrize(
    "kind, name",
    [
        ("parquet", "parquet/data/train-00000-of-00003.parquet"),
        ("parquet", "arrow/train/data-00000-of-00003.arrow"),
        ("webdataset", "webdataset/train-0.tar"),
        ("webdataset", "tgz/train-0.tar.gz"),
    ],
)
def test_a_shard_that_is_cut_anywhere_is_refused_by_its_name(written, tmp_path, kind, name):
    whole, cut = (written[0] / name).read_bytes(), tmp_path / Path(name).name
    corpus, rng = {"parquet": Parquet, "webdataset": WebDataset}[kind](), random.Random(0)
    end = len(whole.rstrip(b"\0"))
    for size in (0, end - 9, *rng.sample(range(end), 4), *rng.sample(range(0, end, 512), 4)):
        cut.write_bytes(whole[:size])
        with pytest.raises(DataError, match=cut.name):
            list(corpus.read(str(cut)))


def test_a_pickle_is_refused_and_a_members_name_is_never_a_path(tmp_path):
    (one,) = recordings(1)
    write_tar(tmp_path / "p.tar", [*members_of([one]), ("u000.pth", pickle.dumps(1))])
    with pytest.raises(DataError, match=r"p\.tar holds u000\.pth, a pickle"):
        manifest_of("webdataset", tmp_path, "p.tar")
    names = [f"{tmp_path}/escaped", "../../escaped"]
    write_tar(tmp_path / "e.tar.gz", members_of(replace(one, id=name) for name in names), "w:gz")
    data = load_shards("webdataset", tmp_path, "e.tar.gz", f"loader.spool_dir={tmp_path}/a/b")
    assert sorted(by_id(data.test_dataloader())) == sorted(names) and not list(tmp_path.rglob("escaped*"))


def test_a_member_or_a_chunk_over_its_limit_is_refused(tmp_path, monkeypatch):
    huge = tarfile.TarInfo("a.wav")
    huge.size = 1 << 30
    (tmp_path / "huge.tar").write_bytes(huge.tobuf() + bytes(2048))
    with pytest.raises(DataError, match=r"huge\.tar \(a\.wav\) holds a recording of over 512 MiB"):
        manifest_of("webdataset", tmp_path, "huge.tar")
    monkeypatch.setattr(unpacking, "MAX_CHUNK_BYTES", 1 << 16)
    write_tar(tmp_path / "bomb.tgz", [("a.bin", bytes(1 << 20))], "w:gz")
    with pytest.raises(DataError, match=r"bomb\.tgz has a chunk of over"):
        manifest_of("webdataset", tmp_path, "bomb.tgz")


def test_parquet_rows_may_lack_their_bytes_or_their_path_and_keep_every_column(tmp_path):
    some = recordings(4)
    (tmp_path / "beside.flac").write_bytes(some[3].data)
    audio = [(some[0].data, "x.flac"), (some[1].data, "x.flac"), (some[2].data, None), (None, "beside.flac")]
    table = {"audio": [{"bytes": data, "path": path} for data, path in audio], "sentence": [one.text for one in some]}
    pq.write_table(pa.table(table | {"accent": list("abcd"), "locale": ["en"] * 4}), tmp_path / "a.parquet")
    (batch,) = load_shards("parquet", tmp_path, "a.parquet", "corpus.columns=[accent]", BIG).test_dataloader()
    assert len(set(batch.ids)) == 4 and batch.languages == ["en"] * 4
    found = {accent: (batch.texts[n], batch.feature_lengths[n]) for n, accent in enumerate(batch.columns["accent"])}
    assert found == {
        a: (one.text, (round(one.seconds * 16000) - 240) // 160) for a, one in zip("abcd", some, strict=True)
    }


def test_nemos_second_segment_of_a_member_and_its_manifest_for_each_tar(tmp_path):
    (one,) = recordings(1)
    write_tar(tmp_path / "audio_0.tar", [("a.flac", one.data)])
    (tmp_path / "sharded_manifests").mkdir()
    rows = [
        {"audio_filepath": name, "offset": offset, "duration": 0.1, "text": "x", "shard_id": 0}
        for name, offset in (("a.flac", 0.0), ("a-sub1.flac", 0.15))
    ]
    write_jsonl(tmp_path / "sharded_manifests/manifest_0.json", rows)
    manifest, whole = manifest_of("nemo_tarred", tmp_path, "."), decode(Clip("a", data=one.data))[0]
    assert list(manifest.ids.texts()) == ["a", "a-sub1@0.15"]
    assert np.array_equal(decode(manifest.clip(1))[0], whole[2400:4000])


def test_shards_are_mixed_with_loose_files_stored_checked_and_planned(written, loose, tmp_path):
    folder = written[0]
    with Server(folder) as server:
        parts = f"{{far:{{kind:parquet,root:'{server.url}'}},near:{{kind:manifest,root:'{folder}'}}}}"
        splits = f"corpus.train=['far/{written[1]['parquet'][1]}',near/loose/train.jsonl]"
        mix = ["corpus=mix", f"corpus.parts={parts}", splits, "features.num_bins=20", "batching.max_batch_seconds=4"]
        expected = {f"{part}/{k}": v for k, v in by_id(loose.train_dataloader()).items() for part in ("far", "near")}
        assert same(by_id(asrdata.load(*mix).train_dataloader()), expected)
        stored = [*mix, "store=lmdb", "store.dtype=float32"]
        assert same(by_id(asrdata.load(*stored).train_dataloader()), expected)
        server.sent.clear()
        assert same(by_id(asrdata.load(*stored).train_dataloader()), expected) and not server.sent
        checked = job(tmp_path / "check", "task=check", *mix)
        assert (checked["utterances"], checked["errors"]) == (48, 0)
        assert job(tmp_path / "plan", "task=plan", *mix)["fetched_bytes"] > 0


def test_jobs_share_the_indexing(written, tmp_path):
    options = ["corpus=webdataset", f"corpus.root={written[0]}", "corpus.train=[tgz]", "corpus.index_jobs=2"]
    options += [f"corpus.index_dir={tmp_path}/indexes", f"cache_dir={tmp_path}/cache"]
    for number, count in enumerate((2, 3)):
        job(tmp_path / "job", "task=prepare", *options, f"corpus.index_job={number}")
        assert len(list(tmp_path.glob("indexes/*.index.gz"))) == count


@pytest.mark.parametrize("kind, name", [(WebDataset, "a.tar"), (WebDataset, "b.tar.gz"), (Parquet, "c.parquet")])
@pytest.mark.parametrize("version", [1, 2])
def test_every_format_of_shared_indexes_is_still_used(tmp_path, monkeypatch, kind, name, version):
    frozen = shutil.copytree(Path(__file__).parent / "frozen/indexes-v1", tmp_path / "frozen")
    os.utime(frozen / name, (1e9, 1e9))
    if version == 2:
        shutil.copytree(Path(__file__).parent / "frozen/indexes-v2", frozen / "indexes", dirs_exist_ok=True)
    monkeypatch.setattr(kind, "runs", None)  # so that no shard can be indexed anew
    read = kind(root=frozen, index_dir=frozen / "indexes").read(name)
    found = [(one.id, one.text, one.duration, len(decode(one.clip())[0])) for one in read]
    assert found == [("u015", "TWO", 0.3935, 6296), ("u022", "AND", 0.4965, 7944)]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a-{08..10}.tar", ["a-08.tar", "a-09.tar", "a-10.tar"]),
        ("{x,y}/audio__OP_9..10_CL_", ["x/audio_9", "x/audio_10", "y/audio_9", "y/audio_10"]),
        ("{old}\\a.tar", ["{old}\\a.tar"]),
        ("a{.tar", ["a{.tar"]),
    ],
)
def test_braces_expand_as_in_a_shell(pattern, expected):
    assert expand_braces(pattern) == expected


def test_a_huge_range_is_refused_before_it_is_expanded():
    with pytest.raises(ConfigError, match="Check its range"):
        expand_braces("{0..99999}/{0..99999999999}.tar")
