"""How soon `task=review` answers on a million rows, and plays a segment from the middle of a 3-hour recording.

The argument is the number of rows. They have LibriSpeech's transcripts, each with one more word, and a random score.
The peer is pandas on the same list in memory. Times are of the page's HTTP requests. It needs ffmpeg.
"""

import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import soundfile

from asrdata.config.assemble import build_pipeline
from asrdata.config.compose import compose
from measure import DATA, show

HOURS, LOOP_SECONDS = 3, 60
CORPUS = ("corpus=manifest", "cache_dir=.cache")
SUFFIXES = ("wav", "mp3", "m4a")


def write_list(path: Path, count: int) -> None:
    lines = (DATA / "librispeech-lengths/text/train-clean-100.txt").read_text().splitlines()
    texts, rng = [line.partition(" ")[2] for line in lines], random.Random(0)
    with path.open("w") as file:
        for row in range(count):
            text = f"{rng.choice(texts)} {rng.choice(texts).rpartition(' ')[2]}"
            record = {
                "audio_filepath": f"u{row}.wav",
                "text": text,
                "duration": round(len(text) / rng.uniform(12, 18), 2),
            }
            print(json.dumps(record | {"speaker": f"s{row % 5000}", "score": round(rng.random() ** 4, 6)}), file=file)


def write_recordings(folder: Path) -> None:
    """Encode a minute of speech, and repeat its packets."""
    files = sorted((DATA / "LibriSpeech/test-other").rglob("*.flac"))[:20]
    speech = np.resize(np.concatenate([soundfile.read(file, dtype="int16")[0] for file in files]), 16000 * LOOP_SECONDS)
    soundfile.write(folder / "speech.wav", speech, 16000)
    ffmpeg, rows = ["ffmpeg", "-loglevel", "error"], []
    for suffix in SUFFIXES:
        subprocess.run([*ffmpeg, "-i", "speech.wav", f"minute.{suffix}"], cwd=folder, check=True, timeout=60)
        repeat = ["-stream_loop", str(HOURS * 3600 // LOOP_SECONDS - 1), "-i", f"minute.{suffix}", "-c", "copy"]
        subprocess.run([*ffmpeg, *repeat, f"long.{suffix}"], cwd=folder, check=True, timeout=120)
        rows.append({"id": suffix, "audio": f"long.{suffix}", "offset": HOURS * 1800.0, "duration": 10.0, "text": "x"})
    (folder / "segments.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


@contextlib.contextmanager
def served(folder: Path, split: str) -> Iterator[tuple[float, Callable[..., bytes]]]:
    """Give the seconds until the address is printed, and a function that sends a request."""
    overrides = ["task=review", *CORPUS, f"corpus.train=[{split}]"]
    began, opener = time.perf_counter(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [sys.executable, "-m", "asrdata", *overrides]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            root, token = next(line for line in server.stdout if "?token=" in line).strip().split("?token=")

            def get(path: str, body: object = None, **query: object) -> bytes:
                address = f"{root}{path}?{urlencode(query | {'token': token})}"
                return opener.open(address, json.dumps(body).encode() if body else None, timeout=120).read()

            yield time.perf_counter() - began, get
        finally:
            server.terminate()
            server.communicate(timeout=60)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def browse(folder: Path, count: int) -> None:
    import pandas as pd

    write_list(folder / "rows.jsonl", count)
    with contextlib.chdir(folder):
        pipeline = build_pipeline(compose(*CORPUS, "corpus.train=[rows.jsonl]"))
        listing = seconds(lambda: pipeline.rows("train"))
    with served(folder, "rows.jsonl") as (cold, _):
        pass
    began = time.perf_counter()
    table = pd.read_json(folder / "rows.jsonl", lines=True)
    loading = time.perf_counter() - began

    def search(text: str) -> object:
        return table[table.text.str.contains(text, case=False, regex=False)].head(50)

    saved = {"decision": {"text": "new", "exclude": False}, "seen": {"text": None, "exclude": False}}
    with served(folder, "rows.jsonl") as (warm, get):
        steps = {
            "first page": (lambda: (get(""), get("rows"), get("row", row=0)), None),
            "its charts": (lambda: get("charts"), None),
            "sort by score": (lambda: get("rows", sort="-score"), lambda: table.sort_values("score").head(50)),
            "sort by text": (lambda: get("rows", sort="text"), lambda: table.sort_values("text").head(50)),
            "search for a rare word": (lambda: get("rows", q="lantern"), lambda: search("lantern")),
            "search for 'e'": (lambda: get("rows", q="e"), lambda: search("e")),
            "save a correction": (lambda: get("row", saved, row=count // 2), None),
            "rarest words, first time": (lambda: get("rarest"), None),
        }
        rows = [[name, seconds(ours), peer and seconds(peer)] for name, (ours, peer) in steps.items()]
    starts = [["cache the manifest, as any task does", listing, None], ["first start, which indexes it", cold, None]]
    starts += [["any later start", warm, loading]]
    show(f"{count:,} rows", starts + rows, ["seconds", "asrdata", "pandas"])


def play(folder: Path) -> None:
    write_recordings(folder)
    with served(folder, "segments.jsonl") as (_, get):
        rows = []
        for row, suffix in enumerate(SUFFIXES):
            cut = ["-ss", str(HOURS * 1800), "-t", "10", "-i", f"long.{suffix}", "-f", "wav", "-"]
            ours = seconds(lambda row=row: (get("row", row=row), get("audio", row=row)))
            peer = seconds(
                lambda cut=cut: subprocess.run(["ffmpeg", *cut], cwd=folder, capture_output=True, check=True)
            )
            rows.append([suffix, ours, peer])
    show(f"10 s from the middle of {HOURS} hours, first request", rows, ["seconds", "asrdata", "ffmpeg -ss"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        play(Path(scratch))
        browse(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
