"""Reading a list a column at a time gives what reading it a row at a time does, in a small cache."""

import csv
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from asrdata.core.cache import Cache
from asrdata.corpora import ManifestFiles
from asrdata.corpora.lists.records import RecordReader
from asrdata.corpora.shards import Parquet
from asrdata.errors import DataError
from asrdata.formats.json_records import read_json_records
from asrdata.formats.lines import read_json_lines
from asrdata.manifest.listing import Listing
from asrdata.manifest.scan import scan

# The first of each is the usual one.
CELLS = {
    "audio": [
        *(
            "a/{}.wav",
            "{}.flac",
            "/x/y z/{}.MP3",
            "a\\{}.wav",
            " a/{}.wav ",
            "é/{}.wav",
            "http://127.0.0.1:9/b/{}.wav",
            "wavs/{}.wav",
        ),
        *(
            "https://me:pw@127.0.0.1:9/{}.wav?s=1",
            "~/{}.wav",
            "$data_root/{}.wav",
            "{}",
            "a/{}.tar:5:9",
            "../{}.a.wav",
            "",
            None,
            7,
        ),
    ],
    "text": ["so it is", " é ", "", None, "#REF!", "a # b", 5],
    "duration": [1.5, 2, 150, 150.5, "1,5", " 3.25", "0:00:02", 0, -1.0, "", None, "nan", True, "x"],
    "offset": [0.5, 0, 0.0, 120, 130.5, "", None, -2],
    "id": ["u{}", " v{} ", "", None],
    "speaker": ["s", "e\u0301", 3, None, float("nan")],
    "lang": ["en", None, " de"],
    "words": [None, '[{"word": "a"}]', "two words"],
    "note ": ["x", 2.5, None, float("inf"), [1], {"a": 1}],
}


def table(seed):
    rng = random.Random(seed)
    names = ["audio", *(name for name in list(CELLS)[1:] if rng.random() < (0.9 if name == "text" else 0.55))]

    def cell(name, number):
        value = rng.choice(CELLS[name]) if rng.random() < 0.15 else CELLS[name][0]
        return value.format(number) if name in ("audio", "id") and isinstance(value, str) else value

    return [{name: cell(name, row) for name in names if not row or rng.random() < 0.98} for row in range(40)]


def outcome(corpus, split):
    rows = []
    try:
        for row in corpus.read(split):
            row.fault = row.fault and repr(row.fault)
            rows.append(repr(row))
    except DataError as error:
        return str(error)
    return rows


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_columns_read_as_rows_do(tmp_path, monkeypatch, suffix):
    def probe(*_):
        raise DataError("None of these files or hosts exists, so none is asked for.")

    monkeypatch.setattr("asrdata.manifest.fields.read_bytes", probe)
    (tmp_path / "wavs").mkdir()
    (tmp_path / "a").mkdir()
    corpus = Parquet(root=tmp_path) if suffix == "parquet" else ManifestFiles(root=tmp_path)
    names = [f"{seed}.{suffix}" for seed in range(30)]
    for seed, name in enumerate(names):
        rows = table(seed)
        if suffix == "parquet":
            columns = {key: [None if row.get(key) is None else str(row[key]) for row in rows] for key in rows[0]}
            columns["audio"] = [{"path": path, "bytes": b"sound"} for path in columns["audio"]]
            pq.write_table(pa.table(columns), tmp_path / name, 7)
            continue
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            if suffix == "csv":
                csv.writer(file).writerows([list(rows[0]), *([row.get(key) for key in rows[0]] for row in rows)])
            else:
                file.writelines(json.dumps(row) + "\n" for row in rows)
    calls, by_row = [], RecordReader.utterance
    monkeypatch.setattr(RecordReader, "utterance", lambda *args, **more: calls.append(1) or by_row(*args, **more))
    bulk, fewer = [outcome(corpus, name) for name in names], len(calls)
    monkeypatch.setattr(RecordReader, "_is_simple", lambda *_: False)
    assert bulk == [outcome(corpus, name) for name in names]
    assert 0 < fewer < len(calls) - fewer - 100


def test_a_subclass_that_reads_otherwise_is_obeyed(tmp_path):
    class Shouting(ManifestFiles):
        def read(self, split):
            for row in super().read(split):
                row.text = row.text.upper()
                yield row

    (tmp_path / "a.csv").write_text("audio,text,duration\na.wav,yes,1.5\n")
    assert scan(Listing(corpus=Shouting(root=tmp_path), split="a.csv"), Cache(tmp_path / "c")).texts.text(0) == "YES"


def test_a_column_that_starts_late_is_kept_and_empty_ones_take_no_room(tmp_path):
    rows = [{"audio": f"{number}.wav", "text": "", "duration": 1.5} for number in range(9000)]
    rows[-1] |= {"speaker": "last", "offset": 2.5}
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    manifest = scan(Listing(corpus=ManifestFiles(root=tmp_path), split="a.jsonl"), Cache(tmp_path / "c"))
    assert [manifest.value(name, row) for name in ("speakers", "offsets") for row in (0, 8999)] == [
        None,
        "last",
        None,
        2.5,
    ]
    assert sum(file.stat().st_size for file in manifest.table.files()) - len(manifest.paths.values) < 9000 * 70


@pytest.mark.parametrize("seed", range(5))
def test_lines_that_are_parsed_together_read_as_each_does_alone(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("asrdata.formats.json_records._BLOCK_LINES", 3)
    # Some are sound only once they are joined, and together may even have one object for each line.
    odd = [
        '{"a": 1},{"a": 2}',
        '{"a": [{"b": 1}',
        '{"b": 2}]}',
        '{"a": "x}',
        '{y"}',
        '{"a": "\\ud800"}',
        "",
        " {}",
        "7",
    ]
    runs = [['{"a": "}\\n,{"}'], [odd[0], *odd[1:3]], [odd[0], *odd[3:5]], *([line] for line in odd)]
    chosen = random.Random(seed).choices(runs, [20] + [1] * (len(runs) - 1), k=600)
    (path := tmp_path / "a.jsonl").write_text("\n".join(["{}", "{}", *(line for run in chosen for line in run)]))
    together = [(position, str(record)) for position, record in read_json_records(path, lambda _: True)]
    assert together == [(f":{number}", str(record)) for number, record in read_json_lines(path)]
