"""`gs://`, `hf://` and `s3://`, with their real clients, against servers on the loopback address."""

import hashlib
import json
import multiprocessing
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode
from xml.sax.saxutils import escape

import fsspec
import pytest
from sharding import load_shards, members_of, recordings, write_tar

from asrdata import DataError
from asrdata.io import Fetcher, remote, stamp
from asrdata.io.files import RemoteFile, Stamp
from helpers import ids_of, load_files, write_jsonl

SOME = recordings(20)
ROOTS = {"gs": "gs://bucket/data", "hf": "hf://datasets/owner/name/data", "s3": "s3://bucket/data"}
PAGE = 8


class Cloud(ThreadingHTTPServer):
    """Serves `objects` as each of the three does. `fault(path)` may return a status, or "slow" for no reply."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.objects, self.requests, self.sent = f"http://127.0.0.1:{self.server_port}", {}, [], []
        self.quote = '"'  # around an ETag in a listing
        self.fault, self.metadata, self.tokens = lambda path: None, 1, set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def page(self, prefix, first, is_recursive=False):
        """Return a page of the files and folders in a folder, and where the next starts."""
        below = (name.removeprefix(prefix).partition("/") for name in self.objects if name.startswith(prefix))
        names = sorted({prefix + name + slash + rest * is_recursive for name, slash, rest in below})
        first = int(first or 0)
        some = names[first : first + PAGE]
        files = [name for name in some if name in self.objects]
        return files, [name for name in some if name not in files], (first + PAGE) * (first + PAGE < len(names))

    def hash(self, name, kind="sha256"):
        return hashlib.new(kind, self.objects.get(name, b"")).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        path, _, query = self.path.partition("?")
        self.server.requests.append(path := unquote(path))
        self.server.tokens.add(self.headers["Authorization"])
        if (fault := self.server.fault(path)) == "slow":
            return time.sleep(3)
        if fault:
            return self.reply({"error": {"code": fault, "message": "no"}}, fault)
        api = self.google if "/storage/v1/" in path else self.amazon if path.startswith("/bucket") else self.hub
        return api(self.server, path, dict(parse_qsl(query)))

    do_HEAD = do_GET

    def google(self, cloud, path, query):
        def about(name):
            version = {"generation": str(int(cloud.hash(name)[:12], 16)), "etag": f"{cloud.hash(name)}{cloud.metadata}"}
            return {
                "kind": "storage#object",
                "bucket": "bucket",
                "name": name,
                "size": len(cloud.objects[name]),
            } | version

        if not (name := path.partition("/o/")[2]):
            files, folders, rest = cloud.page(query.get("prefix", ""), query.get("pageToken"))
            page = {"kind": "storage#objects", "items": list(map(about, files)), "prefixes": folders}
            return self.reply(page | ({"nextPageToken": str(rest)} if rest else {}))
        return self.content(name) if "alt" in query or name not in cloud.objects else self.reply(about(name))

    def amazon(self, cloud, path, query):
        if "list-type" not in query:
            return self.content(name := path.removeprefix("/bucket/"), {"ETag": f'"{cloud.hash(name, "md5")}"'})
        files, folders, rest = cloud.page(query.get("prefix", ""), query.get("continuation-token"))
        parts = [f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>" for name in folders]
        for name in files:
            tag = cloud.quote + cloud.hash(name, "md5") + cloud.quote
            about = f"<Size>{len(cloud.objects[name])}</Size><ETag>{tag}</ETag>"
            parts.append(f"<Contents><Key>{escape(name)}</Key>{about}</Contents>")
        parts += [f"<IsTruncated>true</IsTruncated><NextContinuationToken>{rest}</NextContinuationToken>"] * bool(rest)
        return self.reply(f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode())

    def hub(self, cloud, path, query):
        if path.startswith("/cdn/"):
            return self.content(path.removeprefix("/cdn/"))
        if found := re.fullmatch(r"/datasets/owner/name/resolve/(?:main|refs/convert/parquet)/(.*)", path):
            headers = {"Location": f"/cdn/{quote(found[1])}", "X-Linked-ETag": f'"{cloud.hash(found[1])}"'}
            return self.reply(b"", 302 if found[1] in cloud.objects else 404, headers)
        if not (found := re.fullmatch(r"/api/datasets/owner/name/tree/(?:main|refs/convert/parquet)/?(.*)", path)):
            return self.reply({"id": "owner/name"}, 200 if path.startswith("/api/datasets/owner/name") else 404)
        files, folders, rest = cloud.page(found[1] and f"{found[1]}/", query.get("cursor"), "recursive" in query)
        listed = [{"type": "directory", "path": name[:-1], "oid": "0" * 40} for name in folders]
        for name in files:
            size = len(cloud.objects[name])
            lfs = {"oid": cloud.hash(name), "size": size, "pointerSize": 130}
            listed.append({"type": "file", "path": name, "size": size, "oid": cloud.hash(name, "sha1"), "lfs": lfs})
        following = f"{cloud.url}{self.path.partition('?')[0]}?{urlencode(query | {'cursor': rest})}"
        link = {"Link": f'<{following}>; rel="next"'} if rest else {}
        return self.reply(listed, 200, link) if listed else self.reply({}, 404, {"X-Error-Code": "EntryNotFound"})

    def content(self, name, headers=None):
        if (data := self.server.objects.get(name)) is None:
            return self.reply(b"", 404)
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if asked and not (data := data[int(asked[1]) : int(asked[2]) + 1]):
            return self.reply(b"", 416)
        self.server.sent += [len(data)] * (self.command == "GET")
        return self.reply(data, 206 if asked else 200, headers)

    def reply(self, body, status=200, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for header in ({"Content-Length": len(data)} | (headers or {})).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data * (self.command == "GET"))


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    """Every client is anonymous and knows only this server. None looks for credentials or reports its use.

    That is never undone, or a thread that outlived its test could turn to a real cloud or its metadata address.
    """
    server = Cloud()
    for name in ("DO_NOT_TRACK", "NO_GCE_CHECK", "AWS_EC2_METADATA_DISABLED", "HF_HUB_DISABLE_TELEMETRY"):
        os.environ[name] = "true"
    fsspec.config.conf["gs"] = fsspec.config.conf["gcs"] = {"token": "anon", "endpoint_url": server.url}
    fsspec.config.conf["s3"] = {"anon": True, "endpoint_url": server.url}
    fsspec.config.conf["hf"] = {"token": False, "endpoint": server.url}
    monkeypatch.setenv("ASRDATA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(remote, "_filesystems", {})
    monkeypatch.setattr(remote, "_FIRST_PAUSE_SECONDS", 0.001)
    for number, one in enumerate(SOME):
        server.objects[f"data/a-{number:02}.tar"] = write_tar(tmp_path / "a.tar", members_of([one])).read_bytes()
    yield server
    for thread in (thread for thread in threading.enumerate() if thread.name == "asrdata-fetch"):
        thread.join(60)
    server.shutdown()
    server.server_close()


def loader(scheme, *overrides):
    return load_shards("webdataset", ROOTS[scheme], "a-*.tar", *overrides).train_dataloader()


@pytest.mark.parametrize("scheme", ROOTS)
def test_forked_workers_read_every_shard(cloud, scheme):
    batches = [batch for batch in loader(scheme, "loader.num_workers=2") if not batch.is_filler.any()]
    assert sorted(ids_of(batches)) == [one.id for one in SOME]


def test_google_is_read_without_grpc_and_after_a_fork(cloud):
    known = stamp(url := f"{ROOTS['gs']}/a-00.tar")
    assert not any("Extended" in kind.__name__ for kind in type(remote._filesystem("gs")).__mro__)
    child = multiprocessing.get_context("fork").Process(target=lambda: RemoteFile(url, known).read(9), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0 and cloud.sent == [9]


def test_new_metadata_is_no_new_google_object(cloud):
    batches = loader("gs")
    cloud.metadata += 1
    assert len(set(ids_of(batches))) == len(SOME)


def test_an_etag_that_is_listed_without_its_quotes_is_the_same(cloud):
    cloud.quote = ""
    assert len(set(ids_of(loader("s3")))) == len(SOME)


@pytest.mark.parametrize("scheme", ROOTS)
def test_a_shard_that_changed_is_named(cloud, scheme):
    batches = loader(scheme)
    cloud.objects["data/a-07.tar"] = cloud.objects["data/a-07.tar"].replace(b"u007", b"u070")
    with pytest.raises(DataError, match=r"a-07\.tar has changed since it was indexed"):
        list(batches)


@pytest.mark.parametrize("scheme", ROOTS)
@pytest.mark.parametrize("fault, cause", [(403, "access was refused"), (503, "Gave up after 2"), ("slow", "after 2")])
@pytest.mark.parametrize("action", ["read", "stamp"])
def test_faults_are_named_and_tried_as_often_as_asked(cloud, scheme, fault, cause, action):
    fetcher = Fetcher(retries=1, timeout_seconds=0.1 if fault == "slow" else 30)
    url, cloud.fault = f"{ROOTS[scheme]}/a-00.tar", lambda path: fault
    with fetcher.active(), pytest.raises(DataError, match=cause) as raised:
        RemoteFile(url, Stamp(99, "1")).read(9) if action == "read" else stamp(url)
    assert fault != "slow" or "loader.timeout_seconds=0.1" in str(raised.value)
    assert action == "stamp" or len(cloud.requests) <= (1 if fault == 403 else 2)


def test_the_hubs_api_is_not_called_for_each_shard(cloud):
    batches, calls = loader("hf"), sum(path.startswith("/api/") for path in cloud.requests)
    assert calls <= 6 * -(-len(SOME) // PAGE)  # a few listings
    list(batches)
    assert sum(path.startswith("/api/") for path in cloud.requests) == calls


def test_a_bucket_that_may_be_read_but_not_listed(cloud):
    cloud.fault = lambda path: 403 if path in ("/bucket", "/storage/v1/b/bucket/o") else None
    for scheme in ("gs", "s3"):
        assert len(load_shards("webdataset", ROOTS[scheme], "a-{00..19}.tar").pipeline.rows("train")) == len(SOME)


@pytest.mark.parametrize("revision", ["", "@refs/convert/parquet", "@refs%2Fconvert%2Fparquet"])
def test_the_hub_sends_only_the_bytes_that_are_read(cloud, monkeypatch, revision):
    monkeypatch.setitem(fsspec.config.conf["hf"], "token", "made-up")
    cloud.objects["a b#1.bin"] = bytes(range(256)) * 40_000
    (file := RemoteFile(f"hf://datasets/owner/name{revision}/a b#1.bin")).seek(256)
    assert file.read(100) == bytes(range(100)) and cloud.sent == [100] and cloud.tokens == {"Bearer made-up"}


@pytest.mark.parametrize("scheme, name", [*((scheme, "{}.flac") for scheme in ROOTS), ("hf", "{0}/{0}.flac")])
def test_listings_show_a_replaced_recording(cloud, tmp_path, scheme, name):
    cloud.objects = {f"data/{name.format(one.id)}": one.data for one in SOME}
    rows = [{"audio": f"{ROOTS[scheme]}/{name.format(one.id)}", "text": one.text} for one in SOME]
    path = write_jsonl(tmp_path / "a.jsonl", rows)

    def seconds():
        cloud.requests.clear()
        return load_files(path).pipeline.rows("train").splits[0].manifest.durations[0]

    assert seconds() == seconds() == SOME[0].seconds and len(cloud.requests) == -(-len(SOME) // PAGE)
    cloud.objects[f"data/{name.format('u000')}"] = SOME[1].data
    assert seconds() == SOME[1].seconds != SOME[0].seconds
