"""Noticing that a corpus's files have changed, without a look at each of millions at every start."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache as once
from functools import partial
from pathlib import Path

import xxhash

from asrdata.audio import MEDIA_SUFFIXES
from asrdata.cache import Cache
from asrdata.corpora.corpus import NamesSources, WalksFolders
from asrdata.corpora.listing import Listing
from asrdata.corpora.manifest import Manifest
from asrdata.disk import write_json
from asrdata.errors import DataError
from asrdata.fingerprints import fingerprint
from asrdata.parallel import chunks, map_threads, progress
from asrdata.storage import is_url, sealed, stamp
from asrdata.storage.files import children, digest
from asrdata.storage.remote import NotThere, Unreachable

log = logging.getLogger(__name__)

EXACT_FILES = 1000  # up to here every file is looked at, at every start
SAMPLE_FILES = 200
_MOST_WITNESSES = 100_000
_REQUESTS_AT_ONCE = 32
Witness = tuple[str, str]  # a path and its stamp, which is empty if it is missing


@dataclass(frozen=True)
class Survey:
    digest: str  # of every file's name, size and times
    count: int
    missing: int
    first_missing: str


def survey(cache: Cache, key: object, files: Callable[[], Iterable[str]], recheck: bool = False) -> Survey:
    """Stamp the files, or repeat the last survey under `key` if it was large and its witnesses are unchanged.

    The witnesses are an even sample of the audio files, all the folders, and all the other files, such as
    transcripts. Folders or other files are sampled too if they are over 1,000 and over a tenth of the files.
    """
    note = cache.root / "surveys" / f"{fingerprint(key)}.json"
    last: dict[str, str] = {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads(note.read_text(encoding="utf-8"))
        last, found = dict(saved["witnesses"]), Survey(**saved["survey"])
        if found.count > EXACT_FILES and not recheck and _stamps(list(last), last) == list(last.values()):
            _say_sampled()
            return found
    found, witnesses = _look_at_all(files(), recheck, last)
    is_of_use = found.count > EXACT_FILES or any(is_url(path) for path, _ in witnesses)
    with suppress(OSError, UnicodeError):  # a read-only cache, or a name that is no text, only costs time
        if not is_of_use or found.missing not in (0, found.count):
            note.unlink(missing_ok=True)
        elif found.count > EXACT_FILES or dict(witnesses) != last:
            note.parent.mkdir(parents=True, exist_ok=True)
            write_json(note, {"survey": asdict(found), "witnesses": witnesses})
    return found


def sources_digest(listing: Listing, cache: Cache) -> str | None:
    """Return what changes when the split's listing may have, or None if the corpus cannot tell."""
    corpus = listing.corpus
    if isinstance(corpus, NamesSources):
        sources = [sealed(str(path)) for path in corpus.sources(listing.split)]
        return survey(cache, sources, lambda: sources, listing.recheck).digest
    if isinstance(corpus, WalksFolders):
        tops = [str(folder) for folder in corpus.folders(listing.split)]
        return survey(cache, ["below", tops], lambda: _walk(tops, {str(cache.root.resolve())}), listing.recheck).digest
    return None


def audio_survey(manifest: Manifest, cache: Cache, recheck: bool = False) -> Survey:
    return survey(cache, ["audio", manifest.table.folder], manifest.files, recheck)


def audio_digest(manifest: Manifest, cache: Cache, recheck: bool = False) -> str:
    """Hash the bytes of the manifest's files, wherever they are, reading them only if the survey has changed."""
    found = audio_survey(manifest, cache, recheck)
    if found.missing:
        raise DataError(f"Cannot read {found.first_missing}: it does not exist.")

    def compute() -> str:
        return fingerprint(list(map_threads(digest, manifest.files(), "Fingerprinting")))

    return cache.value("digests", found.digest, compute)


@once
def _say_sampled() -> None:
    log.info("A sample of the corpus's files is unchanged. If you edited one in place, set corpus.recheck=true.")


class _Sample:
    """Evenly spaced items of a stream: all of them up to `most`, and then between half of that and that."""

    def __init__(self, most: int) -> None:
        self.items: list[Witness] = []
        self._most, self._seen, self._stride = most, 0, 1

    def add(self, item: Witness) -> None:
        if self._seen % self._stride == 0:
            self.items.append(item)
            if len(self.items) > self._most:
                self.items, self._stride = self.items[::2], 2 * self._stride
        self._seen += 1

    def thinned(self, most: int) -> list[Witness]:
        return self.items if len(self.items) <= most else self.items[:: -(-len(self.items) // SAMPLE_FILES)]


def _look_at_all(files: Iterable[str], recheck: bool, last: Mapping[str, str]) -> tuple[Survey, list[Witness]]:
    """A name that ends in a separator is a folder: a witness, but no file."""
    hashed, count, missing, first_missing = xxhash.xxh3_64(), 0, 0, ""
    audio, others, folders = _Sample(EXACT_FILES), _Sample(_MOST_WITNESSES), _Sample(_MOST_WITNESSES)
    known: set[str] = set()
    for some in chunks(progress(files, "Looking at the files", delay=1), EXACT_FILES):
        # A request for each of millions of URLs would take hours.
        looked_at = [path for path in some if recheck or not count or not is_url(path)]
        for folder in dict.fromkeys(path[: path.rfind(os.sep) + 1] for path in looked_at if not is_url(path)):
            if folder not in known:
                known = {folder} if len(known) > _MOST_WITNESSES else known
                known.add(folder)
                folders.add((folder, _stamp(folder)))
        stamps = dict(zip(looked_at, _stamps(looked_at, last), strict=True))
        for path in (path for path in some if not path.endswith(os.sep)):
            count += 1
            hashed.update(f"{path}\0{stamps.get(path)}\0".encode(errors="surrogateescape"))
            if path in stamps:
                (audio if path.lower().endswith(MEDIA_SUFFIXES) else others).add((path, stamps[path]))
                missing += not stamps[path]
                first_missing = first_missing or ("" if stamps[path] else path)
    few = max(EXACT_FILES, count // 10)
    witnesses = [*folders.thinned(few), *others.thinned(few), *audio.thinned(EXACT_FILES * (count <= EXACT_FILES))]
    return Survey(hashed.hexdigest(), count, missing, first_missing), witnesses


def _stamps(paths: list[str], last: Mapping[str, str]) -> list[str]:
    if not any(map(is_url, paths)):
        return list(map(_stamp, paths))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(partial(_stamp_or_last, last), paths))


def _stamp_or_last(last: Mapping[str, str], path: str) -> str:
    """A server that fails is for `loader.on_error` to deal with, and a shard is checked again when it is fetched."""
    try:
        return _stamp(path)
    except Unreachable as error:
        if path not in last:
            raise
        log.warning("%s It is taken to be unchanged.", error)
        return last[path]


def _stamp(path: str) -> str:
    """It has the time of the last change of status too, which a tool that restores times cannot set."""
    try:
        if is_url(path):
            return " ".join(map(str, stamp(path)))
        status = os.stat(path)  # noqa: PTH116 (pathlib would double the time)
    except (NotThere, FileNotFoundError, NotADirectoryError, ValueError):
        return ""
    except OSError as error:  # whatever reads the file will name the cause
        return f"error {error.errno}"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _walk(paths: Iterable[str], visited: set[str]) -> Iterator[str]:
    """Yield the paths and all that is visible below them, following each link once."""
    for path in paths:
        if not Path(path).is_dir():
            yield path
        elif (real := os.path.realpath(path)) not in visited:
            visited.add(real)
            yield path + os.sep
            inside = sorted(children(path).items())
            yield from (f"{path}{os.sep}{name}" for name, is_folder in inside if not is_folder)
            yield from _walk((f"{path}{os.sep}{name}" for name, is_folder in inside if is_folder), visited)
