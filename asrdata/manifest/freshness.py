"""Noticing that a corpus's files have changed. A job looks at every one of them, once."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from asrdata.core.cache import Cache
from asrdata.core.disk import write_json
from asrdata.core.fingerprints import fingerprint
from asrdata.core.parallel import chunks, map_waiting, progress
from asrdata.core.seeding import hash_text
from asrdata.io import bare, is_url, redacted_url
from asrdata.io.files import Stamp, children, is_shard, remote_stamps
from asrdata.io.remote import Unreachable
from asrdata.io.spool import current_spool
from asrdata.manifest.corpus import NamesSources, WalksFolders
from asrdata.manifest.listing import Listing
from asrdata.manifest.manifest import Manifest

ABSENT = 0  # the stamp of a file that does not exist
_UNCHECKED = 1  # of one whose server gave no answer
_FILES_AT_ONCE = 1 << 17
_FILES_PER_TASK = 256
_FIRST_URLS = 1000


@dataclass(frozen=True)
class StalenessCheck:
    digest: str  # of every file's name, size, and times or version
    count: int
    missing: int
    first_missing: str
    unchecked: str = ""  # why shards are taken to be as the last job saw them. Reading one checks it again.


class _Seen:
    """What one job has seen: 16 bytes for each file, sorted by the hash of its path."""

    def __init__(self) -> None:
        self.names = self.stamps = np.empty(0, np.uint64)
        self.faults: dict[str, Unreachable] = {}
        self.checks: dict[object, StalenessCheck] = {}
        current_spool().forget_made()  # by an earlier job in this process

    def stamps_of(self, paths: Sequence[str]) -> np.ndarray:
        names = np.fromiter(map(hash_text, paths), np.uint64, len(paths))
        at = self.names.searchsorted(names)
        is_known = at < len(self.names)
        is_known[is_known] = self.names[at[is_known]] == names[is_known]
        stamps, new = np.empty_like(names), np.flatnonzero(~is_known)
        stamps[is_known] = self.stamps[at[is_known]]
        stamps[new] = self._look([paths[number] for number in new.tolist()])
        new = new[np.argsort(names[new])]
        self.names = np.insert(self.names, at[new], names[new])
        self.stamps = np.insert(self.stamps, at[new], stamps[new])
        return stamps

    def _look(self, paths: list[str]) -> np.ndarray:
        are_urls = np.fromiter(map(is_url, paths), bool, len(paths))
        stamps = np.empty(len(paths), np.uint64)
        local = chunks((paths[number] for number in np.flatnonzero(~are_urls).tolist()), _FILES_PER_TASK)
        looked = map_waiting(lambda some: list(map(_local_stamp, some)), list(local))
        stamps[~are_urls] = np.fromiter(chain.from_iterable(looked), np.uint64)
        urls = [paths[number] for number in np.flatnonzero(are_urls).tolist()]
        for number, url, found in zip(np.flatnonzero(are_urls), urls, remote_stamps(urls), strict=True):
            if isinstance(found, Unreachable):
                stamps[number], self.faults[url] = _UNCHECKED, found
            else:
                stamps[number] = url_stamp(url, found) if found else ABSENT
        return stamps


_seen: WeakKeyDictionary[Cache, _Seen] = WeakKeyDictionary()  # each job has its own Cache


def _seen_by(cache: Cache) -> _Seen:
    return _seen.get(cache) or _seen.setdefault(cache, _Seen())


def file_stamps(paths: Iterable[str], cache: Cache) -> np.ndarray:
    """Return for each file a hash that changes whenever it does, or ABSENT. Stores keep these."""
    seen, parts = _seen_by(cache), [np.empty(0, np.uint64)]
    for some in _blocks(paths):
        parts.append(stamps := seen.stamps_of(some))
        if (stamps == _UNCHECKED).any():
            raise seen.faults[some[(stamps == _UNCHECKED).argmax()]]
    return np.concatenate(parts)


def url_stamp(url: str, found: Stamp) -> int:
    """A new signature in the URL changes nothing."""
    return hash_text(f"{bare(url)} {found.size} {found.version}")


def sources_digest(listing: Listing, cache: Cache) -> str | None:
    """Return what changes when the split's listing may have, or None if the corpus cannot tell."""
    corpus = listing.corpus
    if isinstance(corpus, NamesSources):
        sources = [redacted_url(str(path)) for path in corpus.sources(listing.split)]
        return _check_files(cache, tuple(sources), sources).digest
    if isinstance(corpus, WalksFolders):
        tops = [str(folder) for folder in corpus.folders(listing.split)]
        return _check_files(cache, ("below", *tops), _walk(tops, {str(cache.root.resolve())})).digest
    return None


def staleness_check(manifest: Manifest, cache: Cache) -> StalenessCheck:
    return _check_files(
        cache, ("audio", manifest.table.folder), manifest.files(), int(np.count_nonzero(manifest.is_first_of_file))
    )


def missing_files(manifest: Manifest, cache: Cache) -> list[str]:
    """Look for every local file, but only for the first URLs: any other that is missing is named when it is read."""
    files = (path for number, path in enumerate(manifest.files()) if number < _FIRST_URLS or not is_url(path))
    return [some[n] for some in _blocks(files) for n in np.flatnonzero(_seen_by(cache).stamps_of(some) == ABSENT)]


def some_files(manifests: Iterable[Manifest]) -> list[str]:
    """Return a local file of each manifest that has some, by which a worker shows that it sees them."""
    files = (file for manifest in manifests for file in manifest.location(0).files())
    return list(filter(os.path.exists, files))


def require_checked(cache: Cache, fault: str) -> None:
    cache.require("unchecked_audio", f"{fault} So there is no telling whether it has changed.")


def _check_files(
    cache: Cache, key: tuple[object, ...], files: Iterable[str], total: int | None = None
) -> StalenessCheck:
    seen = _seen_by(cache)
    if key in seen.checks:
        return seen.checks[key]
    digests: dict[bool, list[str]] = {False: [], True: []}  # by whether the files are behind URLs
    count, missing, first_missing, unchecked = 0, 0, "", []
    for some in _blocks(progress(files, "Looking at the files", total=total, delay=1)):
        stamps, are_urls = seen.stamps_of(some), np.fromiter(map(is_url, some), bool)
        digests[False].append(fingerprint(some, stamps[~are_urls]))
        digests[True] += [fingerprint(stamps[are_urls])] if are_urls.any() else []
        absent = np.flatnonzero(stamps == ABSENT)
        count, missing = count + len(some), missing + len(absent)
        first_missing = first_missing or (some[absent[0]] if len(absent) else "")
        unchecked += [some[number] for number in np.flatnonzero(stamps == _UNCHECKED)]
    fault = ""
    if unchecked:
        fault = str(error := seen.faults[min(unchecked, key=is_shard)])
        try:
            digests[True] = json.loads(_note(cache, key).read_bytes())["urls"]
        except (OSError, ValueError, KeyError, TypeError):
            raise error from None
        if not all(map(is_shard, unchecked)):
            require_checked(cache, fault)
    elif digests[True]:
        with suppress(OSError):  # in a read-only cache, a later job just cannot do without the server
            (note := _note(cache, key)).parent.mkdir(parents=True, exist_ok=True)
            write_json(note, {"urls": digests[True]})
    seen.checks[key] = StalenessCheck(fingerprint(list(digests.values())), count, missing, first_missing, fault)
    return seen.checks[key]


def _blocks(paths: Iterable[str]) -> Iterator[list[str]]:
    """URLs are not divided, or their folder would be listed for each block."""
    rest = iter(paths)
    for some in chunks(rest, _FILES_AT_ONCE):
        yield [*some, *rest] if is_url(some[-1]) else some


def _note(cache: Cache, key: object) -> Path:
    """Where the last complete answer of the servers is kept."""
    return cache.root / "surveys" / f"{fingerprint(key)}.json"


def _local_stamp(path: str) -> int:
    """It has the time of the last change of status too, which a tool that restores times cannot set."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib would double the time)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return ABSENT
    except OSError as error:  # whatever reads the file will name the cause
        return hash_text(f"{path} error {error.errno}")
    return hash_text(f"{path} [({status.st_size}, {status.st_mtime_ns}, {status.st_ctime_ns})]")


def _walk(paths: Iterable[str], visited: set[str]) -> Iterator[str]:
    """Yield the files among the paths and all that are visible below them, following each link once."""
    for path in paths:
        if not Path(path).is_dir():
            yield path
        elif (real := os.path.realpath(path)) not in visited:
            visited.add(real)
            inside = sorted(children(path).items())
            yield from (f"{path}{os.sep}{name}" for name, is_folder in inside if not is_folder)
            yield from _walk((f"{path}{os.sep}{name}" for name, is_folder in inside if is_folder), visited)
