"""Shards from the peers' own writers, and a server that can fail."""

import contextlib
import io
import os
import random
import re
import tarfile
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import soundfile

import asrdata
from helpers import speak, write_jsonl

LAYOUTS = ("parquet", "arrow", "webdataset", "tgz", "nemo_tarred", "shar")


@dataclass
class Recording:
    id: str
    text: str
    data: bytes
    seconds: float


def recordings(count, seed=0, prefix="u"):
    rng, made = random.Random(seed), []
    for number in range(count):
        text, samples = speak(rng, rng.randint(1, 3))
        soundfile.write(data := io.BytesIO(), samples, 16000, format="FLAC")
        made.append(Recording(f"{prefix}{number:03}", text, data.getvalue(), len(samples) / 16000))
    return made


def write_tar(path, members, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def members_of(some):
    return [pair for one in some for pair in ((f"{one.id}.flac", one.data), (f"{one.id}.txt", one.text.encode()))]


def write_loose(folder, some):
    folder.mkdir(parents=True)
    for one in some:
        (folder / f"{one.id}.flac").write_bytes(one.data)
    return write_jsonl(folder / "train.jsonl", [{"audio": f"{one.id}.flac", "text": one.text} for one in some])


def write_layouts(folder, some, per_shard):
    """Write the recordings in each layout, and return each one's corpus and its split as a range."""
    import datasets
    import lhotse
    import webdataset

    shards = [some[first : first + per_shard] for first in range(0, len(some), per_shard)]
    write_loose(folder / "loose", some)
    for name in LAYOUTS:
        (folder / name).mkdir()

    def table(rows):
        audio = [{"bytes": one.data, "path": f"{one.id}.flac"} for one in rows]
        made = datasets.Dataset.from_dict({"audio": audio, "text": [one.text for one in rows]})
        return made.cast_column("audio", datasets.Audio(decode=False))

    datasets.DatasetDict(train=table(some), test=table(some[:1])).save_to_disk(
        folder / "arrow", num_shards={"train": len(shards), "test": 1}
    )
    listed = []
    for number, rows in enumerate(shards):
        table(rows).to_parquet(folder / f"parquet/data/train-{number:05}-of-{len(shards):05}.parquet", batch_size=4)
        for name in (f"webdataset/train-{number}.tar", f"tgz/train-{number}.tar.gz"):
            with webdataset.TarWriter(str(folder / name)) as tar:
                for one in rows:
                    tar.write({"__key__": one.id, "flac": one.data, "json": {"text": one.text}})
        write_tar(folder / f"nemo_tarred/audio_{number}.tar", [(f"{one.id}.flac", one.data) for one in rows])
        listed += [
            {"audio_filepath": f"{one.id}.wav", "text": one.text, "duration": one.seconds, "shard_id": number}
            for one in rows
        ]
    write_jsonl(folder / "nemo_tarred/tarred_audio_manifest.json", listed)
    cuts = [lhotse.Recording.from_file(folder / f"loose/{one.id}.flac").to_cut() for one in some]
    for cut, one in zip(cuts, some, strict=True):
        cut.supervisions = [lhotse.SupervisionSegment(one.id, one.id, 0, cut.duration, text=one.text)]
    lhotse.CutSet.from_cuts(cuts).to_shar(folder / "shar", {"recording": "flac"}, shard_size=per_shard)
    last = len(shards) - 1
    return {
        "parquet": ("parquet", f"parquet/data/train-{{00000..{last:05}}}-of-{len(shards):05}.parquet"),
        "arrow": ("parquet", "arrow/train"),
        "webdataset": ("webdataset", f"webdataset/train-{{0..{last}}}.tar"),
        "tgz": ("webdataset", f"tgz/train-{{0..{last}}}.tar.gz"),
        "nemo_tarred": ("nemo_tarred", "nemo_tarred"),
        "shar": ("shar", f"shar/cuts.{{000000..{last:06}}}.jsonl.gz"),
    }


def load_shards(kind, root, split, *overrides):
    chosen = {"corpus.root": str(root), "corpus.train": [str(split)], "corpus.test": [str(split)]}
    return asrdata.load({"corpus": kind}, chosen, "batching.max_batch_seconds=4", "features.num_bins=20", *overrides)


class Server(ThreadingHTTPServer):
    """Serves a folder on the loopback address, with ranges.

    `fault(method, name)` may return a status, "cut" for half a body, "slow" for no reply, or "whole" to ignore a range.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda method, name: None
        self.query = self.login = None  # which every request must have
        self.sent = []  # the name, the first byte and the size of each whole body
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, (name, _, query) = self.server, self.path[1:].partition("?")
        path, fault = server.folder / unquote(name), server.fault(self.command, name)
        if server.query not in (None, query) or server.login not in (None, self.headers["Authorization"]):
            fault = 403
        if fault == "slow":
            time.sleep(0.5)
        if isinstance(fault, int) or not path.is_file():
            return self._reply(fault if isinstance(fault, int) else 404, b"")
        with path.open("rb") as file:
            data, headers = file.read(), {"ETag": f'"{os.fstat(file.fileno()).st_mtime_ns}"'}
        status, start = 200, 0
        if (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")) and fault != "whole":
            if (start := int(asked[1])) >= len(data):
                return self._reply(416, b"")
            stop = min(int(asked[2] or len(data)) + 1, len(data))
            headers["Content-Range"], status, data = f"bytes {start}-{stop - 1}/{len(data)}", 206, data[start:stop]
        if self.command == "GET" and fault not in ("cut", "slow"):
            server.sent.append((name, start, len(data)))
        return self._reply(status, data, headers, fault == "cut")

    do_HEAD = do_GET

    def _reply(self, status, data, headers=None, is_cut=False):
        self.send_response(status)
        for header in ({"Content-Length": len(data)} | (headers or {})).items():
            self.send_header(*header)
        self.end_headers()
        self.close_connection = is_cut
        if self.command == "GET":
            with contextlib.suppress(OSError):
                self.wfile.write(data[: len(data) // 2] if is_cut else data)
