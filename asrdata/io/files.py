"""Opening, listing and stamping files, whether they are here or behind a URL."""

import io
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import xxhash

from asrdata.core.fingerprints import stream_digest
from asrdata.core.parallel import map_waiting
from asrdata.errors import DataError, ItemError
from asrdata.io.remote import NotThere, Unreachable, is_hub_repository, request
from asrdata.io.urls import is_http, is_url, name_of, redacted_url

log = logging.getLogger(__name__)

BLOCK_BYTES = 8 << 20
MAX_BYTES_WITHOUT_RANGES = 256 << 20
_SAMPLE_BYTES = 1024
_MOST_HASHED_BYTES = 64 << 20
_WORTH_A_LISTING = 16  # files wanted of one folder, which may hold millions of others
_MOST_FAILURES = 32  # after which the servers are taken to be down, and the other files are not asked for
_SHARD = re.compile(r"\.(tar(\.\w+)?|tgz|parquet|arrow)$", re.IGNORECASE)
# Google's etag changes with an object's metadata, and its generation only with the bytes.
_VERSION_KEYS = ("generation", "ETag", "etag", "blob_id")
_TIME_KEYS = ("Last-Modified", "LastModified", "mtime", "updated", "created")


class Stamp(NamedTuple):
    """What changes when a file does."""

    size: int
    version: str  # the ETag, or else the modification time


_Found = Stamp | Unreachable | None


def is_shard(path: str) -> bool:
    return _SHARD.search(name_of(path)) is not None


def stamp(path: str | Path, *, is_thorough: bool = False) -> Stamp:
    """Where a server gives neither an ETag nor a time, 2 KB are hashed, or with `is_thorough` all of a loose file."""
    if not is_url(path):
        with local_errors(path):
            return local_stamp(Path(path).stat())

    def look(filesystem: Any, address: str) -> dict[str, Any]:
        filesystem.invalidate_cache(address)
        return filesystem.info(address)

    info = request(str(path), look)
    if info["type"] == "directory":
        raise NotThere(f"{redacted_url(str(path))} is a folder, not a file.")
    if info["size"] is None:
        raise DataError(
            f"The server of {redacted_url(str(path))} does not give its size. Download it, and use the copy."
        )
    if version := _version_in(info):
        return Stamp(info["size"], version)
    if is_thorough and info["size"] <= _MOST_HASHED_BYTES and not is_shard(str(path)):
        return Stamp(info["size"], digest(path))
    return Stamp(info["size"], request(str(path), partial(_sampled, info["size"])))


def _version_in(info: dict[str, Any]) -> str | None:
    if info.keys() & {"Key", "StorageClass"} and info.get("ETag"):  # some S3 servers' listings leave out its quotes
        info = info | {"ETag": '"' + str(info["ETag"]).strip('"') + '"'}
    return next((str(info[key]) for key in _VERSION_KEYS + _TIME_KEYS if info.get(key) not in (None, "", '""')), None)


def _sampled(size: int, filesystem: Any, address: str) -> str:
    hashed = xxhash.xxh3_64()
    for start in (0, size // 2) if size else ():
        stop = min(start + _SAMPLE_BYTES, size)
        data = filesystem.cat_file(address, start=start, end=stop)
        hashed.update(data[start:stop] if len(data) == size else data)
    return hashed.hexdigest()


def local_stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, str(status.st_mtime_ns))


def is_file(path: str | Path) -> bool:
    """A server that fails or refuses raises, because that says nothing of the file."""
    if not is_url(path):
        return Path(path).is_file()
    try:
        stamp(path)
    except NotThere:
        return False
    return True


def children(folder: str) -> dict[str, bool]:
    """Map the visible names in a folder to whether each is a folder. What is no folder has none."""
    if not is_url(folder):
        if not Path(folder).is_dir():
            return {}
        with local_errors(folder), os.scandir(folder) as found:
            return {entry.name: entry.is_dir() for entry in found if not entry.name.startswith(".")}
    try:
        return {name: info["type"] == "directory" for name, info in _entries(folder).items() if name[:1] not in ".?#"}
    except NotThere:
        return {}


def _entries(url: str) -> dict[str, dict[str, Any]]:
    """Map the names in a remote folder to what its listing says of each."""

    def look(filesystem: Any, address: str) -> dict[str, dict[str, Any]]:
        filesystem.invalidate_cache(address)
        if is_http(address):
            path, mark, query = address.partition("?")
            address = f"{path.rstrip('/')}/{mark}{query}"
        own = filesystem._strip_protocol(address).rstrip("/")
        named = ((info["name"].rstrip("/"), info) for info in filesystem.ls(address, detail=True))
        return {name.rpartition("/")[2]: info for name, info in named if name != own}

    return request(url, look, "list")


def open_binary(path: str | Path) -> BinaryIO:
    """Open a file to read it from start to end. A URL is fetched in blocks, and each block is retried."""
    if is_url(path):
        return io.BufferedReader(RemoteFile(str(path)), BLOCK_BYTES)
    return open(path, "rb")  # noqa: PTH123 (pathlib is slow)


def digest(path: str | Path) -> str:
    """Hash a file's bytes, to the same value wherever it is."""
    with local_errors(path), open_binary(path) as file:
        return stream_digest(file)


def changed(path: str) -> ItemError:
    return ItemError(f"{path} has changed since it was indexed. Start again to index it anew.", "changed_shard")


@contextmanager
def local_errors(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise NotThere(f"{path} does not exist.") from None
    except OSError as error:
        raise ItemError(f"Cannot read {path}: {error.strerror or error}.") from None


class RemoteFile(io.RawIOBase):
    """One version of a remote file, in which each read is a request for that range."""

    def __init__(self, url: str, known: Stamp | None = None) -> None:
        self.name = redacted_url(url)
        self.stamp = known or stamp(url)
        self._position = 0
        self._whole: bytes | None = None  # kept if the server ignores ranges

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.stamp.size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self.stamp.size if size is None or size < 0 else min(start + size, self.stamp.size)
        if stop <= start:
            return b""
        data = self._fetch(start, stop) if self._whole is None else self._whole[start:stop]
        self._position = stop
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def check_unchanged(self) -> None:
        if stamp(self.name) != self.stamp:
            raise changed(self.name)

    def _fetch(self, start: int, stop: int) -> bytes:
        def fetch(filesystem: Any, address: str) -> bytes:
            try:
                data = filesystem.cat_file(address, start=start, end=stop)
            except Exception as error:
                if "416" in str(error) or "not satisfiable" in str(error):
                    self.check_unchanged()
                raise
            if len(data) not in (stop - start, self.stamp.size):
                self.check_unchanged()
                raise ConnectionError(f"the reply has {len(data):,} bytes instead of {stop - start:,}")
            return data

        if len(data := request(self.name, fetch)) == stop - start:
            return data
        if len(data) > MAX_BYTES_WITHOUT_RANGES:
            raise DataError(
                f"The server of {self.name} ignores ranges, so each part of the file would cost all of its "
                f"{len(data):,} bytes. Use a server that honours them, or a local copy."
            )
        _warn_of_ranges(self.name.split("/")[2])
        self._whole = data
        return data[start:stop]


@cache
def _warn_of_ranges(host: str) -> None:
    log.warning("%s ignores ranges, so a whole file is fetched for each part of it.", host)


def remote_stamps(urls: Sequence[str]) -> list[_Found]:
    """Return each file's stamp, None if it does not exist, or the error if its server gave no answer.

    They come from their folders' listings where the object store has those, and otherwise from a request each.
    """
    folders: dict[str, list[str]] = defaultdict(list)
    found: dict[str, _Found] = {}
    failures: list[Unreachable] = []
    for url in (url for url in urls if not is_http(url)):
        folders[url.rpartition("/")[0]].append(url)

    def from_listing(folder: str) -> dict[str, _Found]:
        try:
            listed = _entries(folder) if len(failures) < _MOST_FAILURES else {}
        except NotThere:
            return dict.fromkeys(folders[folder])
        except Unreachable as error:
            failures.append(error)
            return dict.fromkeys(folders[folder], error)
        except ItemError:  # the right to read need not include the right to list
            return {}
        infos = ((url, listed.get(url.rpartition("/")[2], {})) for url in folders[folder])
        files = ((url, info) for url, info in infos if info.get("type") == "file")
        return {url: Stamp(info["size"], version) for url, info in files if (version := _version_in(info))}

    def from_request(url: str) -> _Found:
        if len(failures) >= _MOST_FAILURES:
            return failures[0]
        try:
            with suppress(NotThere):
                return stamp(url, is_thorough=True)
        except Unreachable as error:
            failures.append(error)
            return error
        return None

    if on_hub := list(filter(is_hub_repository, folders)):  # its stamps come from listings that the client keeps
        try:
            request(on_hub[0], lambda hub, _: hub.refresh(on_hub), "list")
        except Unreachable as error:
            found |= {url: error for folder in on_hub for url in folders[folder]}
    worth = [name for name, some in folders.items() if len(some) >= _WORTH_A_LISTING and not is_hub_repository(name)]
    for some in map_waiting(from_listing, worth):
        found |= some
    rest = [url for url in urls if url not in found]
    found.update(zip(rest, map_waiting(from_request, rest), strict=True))
    return [found[url] for url in urls]
