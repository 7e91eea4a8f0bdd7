import contextlib
import itertools
import struct

import lmdb
import numpy as np
import pytest
import torch
import torchfile
from hypothesis import given
from hypothesis import strategies as st

import asrdata
from asrdata import DataError
from asrdata.formats import torch7
from helpers import TINY, by_id, job

SYMBOLS = "$abcdefghijklmnopqrstuvwxyz '"
TEXTS = {"1": "ONE", "2": "IT'S TWO", "4": "FOUR", "10": "TEN", "100": "A HUNDRED"}


def dumps(value, references=None):
    """Serialise as Torch7 does."""
    references = references or itertools.count(1)

    def header(name):
        return struct.pack("<ii", 4, next(references)) + dumps("V 1")[4:] + dumps(name)[4:]

    if isinstance(value, str | bytes):
        data = value.encode() if isinstance(value, str) else value
        return struct.pack("<ii", 2, len(data)) + data
    if isinstance(value, list):
        start = struct.pack("<iii", 3, next(references), len(value))
        return start + b"".join(dumps(key) + dumps(item, references) for key, item in enumerate(value, 1))
    if isinstance(value, np.ndarray):
        layout = struct.pack(f"<i{2 * value.ndim + 1}q", value.ndim, *value.shape, *(s // 4 for s in value.strides), 1)
        return (
            header("torch.FloatTensor")
            + layout
            + header("torch.FloatStorage")
            + struct.pack("<q", value.size)
            + value.tobytes("A")
        )
    return struct.pack("<id", 1, value)


def spect(key, bins):
    return np.random.default_rng(int(key)).normal(5, 2, (20 + 9 * len(TEXTS[key]), bins)).astype(np.float32).T


def labels(key):
    return [SYMBOLS.index(character) + (key == "4") for character in TEXTS[key].lower()]  # 4 differs from its text


def write(root, layout, **changes):
    databases = {
        "spect": {key: dumps(spect(key, 161)) for key in TEXTS},
        "trans": {key: dumps(text) for key, text in TEXTS.items()},
    }
    if layout != "original":
        databases["trans"] = {key: dumps(dumps(text)) for key, text in TEXTS.items()}
        databases["label"] = {key: dumps(dumps(labels(key))) for key in TEXTS}
        (root / "mean_std").write_bytes(dumps(np.array([5, 2], np.float32)))
    if layout == "logfbank":
        databases["spect"] = {key: spect(key, 26).tobytes("C") for key in TEXTS}
    for split, (name, entries) in itertools.product(("train", "test"), databases.items()):
        (root / split / name).mkdir(parents=True)
        with (
            lmdb.open(str(root / split / name), lock=False) as environment,
            environment.begin(write=True) as transaction,
        ):
            for key, value in (entries | changes.get(name, {})).items():
                if value is not None:
                    transaction.put(key.encode(), value)
    return ["corpus=deepspeech_lmdb", f"corpus.root={root}"]


def test_files_that_torch7_wrote(shared):
    def read(name):
        return torch7.loads((shared / f"formats/t7/{name}.t7").read_bytes(), name)

    assert read("doubletensor").tolist() == [[1, 2, 3], [4, 5, 6.9]]
    assert np.array_equal(read("floattensor"), torchfile.load(shared / "formats/t7/floattensor.t7")) and read(
        "floattensor"
    ).shape == (2, 3, 4)
    assert read("list_table") == [b"hello", b"world", b"third item", 123] and read("hello=123") == {b"hello": 123}
    for name in ("custom_class", "recursive_class", "recursive_kv_table", "tds_hash", "tds_vec"):
        with pytest.raises(DataError, match=name):
            read(name)


def test_an_independent_reader_agrees_with_the_fixtures(tmp_path):
    for value, expected in [(spect("2", 7), spect("2", 7)), (labels("2"), labels("2")), (dumps("x"), dumps("x"))]:
        (tmp_path / "value.t7").write_bytes(dumps(value))
        assert np.array_equal(torchfile.load(tmp_path / "value.t7"), expected)
        assert np.array_equal(torch7.loads(dumps(value), ""), expected)


@pytest.mark.parametrize("layout", ["original", "fork", "logfbank"])
def test_both_layouts_are_read_in_place(tmp_path, layout):
    corpus, bins = write(tmp_path, layout), 26 if layout == "logfbank" else 161
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    options = ["features.normalize=none", "batching=sequential", "batching.batch_size=1", "loader.num_workers=1"]
    batches = list(asrdata.load(*corpus, *options).train_dataloader())
    assert [batch.ids for batch in batches] == [[f"train/{key}"] for key in TEXTS]
    for key, batch in zip(TEXTS, batches, strict=True):
        inputs, targets, sizes, transcripts, count = batch.to_deepspeech()
        assert np.array_equal(inputs, spect(key, bins)[None, None]) and sizes.tolist() == [inputs.shape[3]]
        assert (transcripts, count) == ([TEXTS[key].lower()], len(TEXTS[key]))
        assert targets == [labels(key) if layout != "original" else [SYMBOLS.index(c) for c in TEXTS[key].lower()]]
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_correction_replaces_the_stored_labels(tmp_path):
    (fixes := tmp_path / "fixes.jsonl").write_text('{"id": "train/2", "text": "TWO"}')
    options = [f"corpus.corrections={fixes}", "batching=sequential", "batching.batch_size=1"]
    found = [batch.to_deepspeech()[1] for batch in asrdata.load(*write(tmp_path, "fork"), *options).train_dataloader()]
    assert found[1:3] == [[[SYMBOLS.index(character) for character in "two"]], [labels("4")]]


def test_training_with_the_filters_and_the_stored_statistics(tmp_path):
    corpus = write(tmp_path, "fork")
    assert job(tmp_path / "out", *corpus, *TINY, "augment=specaugment", "store=lmdb")["splits"]["test"]["words"] == 7
    assert len(asrdata.load(*corpus, "filter.min_frames=50").pipeline.selection.kept) == 3
    assert len(asrdata.load(*corpus, "filter.ctc_subsampling=12").pipeline.selection.kept) == 3
    features = by_id(asrdata.load(*corpus, "features.normalize=stored").test_dataloader())["test/1"]
    torch.testing.assert_close(features, torch.from_numpy((spect("1", 161).T - 5) / 2))


def test_a_speech_batch_converts_without_its_eos(small):
    data = asrdata.load(*small)
    converted = next(iter(data.train_dataloader())).to_deepspeech()
    assert converted.labels == [data.tokenizer.encode(text)[:-1] for text in converted.transcripts]
    assert converted.inputs.shape == (len(converted.labels), 1, 20, converted.sizes.max())


TENSOR = dumps(spect("4", 161))


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"trans": {"4": None}}, "has 5 entries and .*trans has 4; the key 4"),
        ({"spect": {"4": TENSOR[:-5]}}, "spect, key 4, is truncated"),
        ({"trans": {"4": struct.pack("<ii", 6, 1)}}, "trans, key 4, holds a Lua function"),
        (
            {"spect": {"4": TENSOR.replace(struct.pack("<q", 161), struct.pack("<q", 2**50), 1)}},
            "key 4, .*larger than its data",
        ),
        (
            {"label": {"4": b"".join(struct.pack("<iiiid", 3, n, 1, 1, 1) for n in range(10**5))}},
            "label, key 4, is nested",
        ),
        ({"label": {"4": dumps([99])}}, "train/4 has the stored label 99"),
    ],
    ids=range(6),
)
def test_damage_is_refused_by_key(tmp_path, changes, cause):
    with pytest.raises(DataError, match=cause):
        asrdata.load(*write(tmp_path, "fork", **changes)).prepare_data()


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=4))
def test_mutated_values_load_or_raise_our_error(edits):
    data = bytearray(dumps([np.ones((2, 3), np.float32), "x", [1.5]]))
    for place, byte in edits:
        data[place] = byte
    with contextlib.suppress(DataError):
        value = torch7.loads(bytes(data), "")
        assert all(
            item.copy().nbytes <= len(data)
            for item in (value if isinstance(value, list) else [])
            if isinstance(item, np.ndarray)
        )
