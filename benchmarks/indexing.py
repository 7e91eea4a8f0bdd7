"""The first start on a corpus that has durations: rows a CPU second, and the cache's bytes for each row.

The argument is the number of rows. The peer is lhotse, which loads the same rows as supervisions.
"""

import csv
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from lhotse import SupervisionSegment, SupervisionSet
from scale import write

from asrdata.core.cache import Cache
from asrdata.corpora import ManifestFiles
from asrdata.corpora.shards import Parquet
from asrdata.manifest.listing import Listing
from asrdata.manifest.scan import scan
from measure import show
from recordings import clips


def cpu_time() -> float:
    return sum(os.times()[:4])


def write_lists(folder: Path, count: int) -> None:
    """LibriSpeech's sentences and lengths, with 30 files in each folder."""
    real = clips()
    rows = [
        {
            "audio_filepath": f"audio/{n // 30}/{n:09}.flac",
            "duration": real[n % len(real)].end,
            "text": real[n % len(real)].text,
        }
        for n in range(count)
    ]
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    more = (row | {"speaker": f"s{n // 300}", "accent": "us", "snr": 20.5} for n, row in enumerate(rows))
    (folder / "more.jsonl").write_text("".join(json.dumps(row) + "\n" for row in more))
    with (folder / "train.csv").open("w", newline="") as file:
        csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
    cuts = (SupervisionSegment(f"{n:09}", f"{n:09}", 0, r["duration"], text=r["text"]) for n, r in enumerate(rows))
    SupervisionSet.from_segments(cuts).to_file(folder / "supervisions.jsonl")


def index(corpus: object, split: str, cache: Path) -> tuple[float, int]:
    shutil.rmtree(cache, ignore_errors=True)
    start = cpu_time()
    manifest = scan(Listing(corpus=corpus, split=split), Cache(cache))
    taken = cpu_time() - start
    size = sum(file.stat().st_size for file in cache.rglob("*") if file.is_file()) - len(manifest.texts.values)
    return len(manifest) / taken, round(size / len(manifest))


def main(folder: Path, count: int) -> None:
    write_lists(folder, count)
    write(folder, count)
    start = cpu_time()
    peer = len(SupervisionSet.from_file(folder / "supervisions.jsonl").to_eager()) / (cpu_time() - start)
    cache, lists = folder / ".cache", ManifestFiles(root=folder)
    corpora = {
        "JSON Lines": (lists, "train.jsonl"),
        "with a speaker and two extra columns": (lists, "more.jsonl"),
        "CSV": (lists, "train.csv"),
        "Parquet, 100 rows a group": (Parquet(root=folder, cache_dir=cache), "train-*.parquet"),
    }
    best = {name: max(index(*corpus, cache) for _ in range(2)) for name, corpus in corpora.items()}
    rows = [[name, round(speed), speed / peer, size] for name, (speed, size) in best.items()]
    show(f"{count:,} rows", rows, ["", "Rows a CPU second", "Ratio to lhotse", "Bytes a row beside the text"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 400_000)
