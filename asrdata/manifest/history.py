"""Which audio a model was trained on, so that none of it is scored. Nothing here decodes a recording."""

import io
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import repeat
from pathlib import Path
from typing import Self

import numpy as np

from asrdata.audio import MEDIA_SUFFIXES
from asrdata.core.cache import Cache
from asrdata.core.fingerprints import fingerprint
from asrdata.core.parallel import map_threads
from asrdata.core.seeding import hash_text
from asrdata.errors import DataError
from asrdata.io import Location, bare, is_url, joined
from asrdata.manifest.freshness import staleness_check
from asrdata.manifest.manifest import Manifest
from asrdata.manifest.splits import ROLES

FORMAT_VERSION = 1
FILE_NAME = "asrdata_history.npz"  # in the folder of an exported model

# A row is known in three ways, each by a hash that is 0 where it cannot be had. `recording` is where the audio is.
# `sample` is the row's name, its words and some of its bytes, which a move keeps. `contents` is its id, length and
# words, which an export keeps, and is only for words that are too many to agree by chance.
SPAN = np.dtype(
    [
        *((name, "<u8") for name in ("recording", "sample", "contents")),
        *(("start", "<f4"), ("end", "<f4"), ("channel", "<i2"), ("speaker", "<u4")),
    ]
)
_COPY_KEYS = ("sample", "contents")
_SAMPLED_BYTES, _TELLING_LETTERS = 4096, 20
_NOT_LETTERS = re.compile(r"\W+")
_NOT_ASCII_LETTERS = bytes(code for code in range(128) if _NOT_LETTERS.match(chr(code)))
_SAME_SPAN = 0.95  # of the longer of two
_NO_SPANS = np.empty(0, SPAN)


def spans_of(manifest: Manifest, cache: Cache) -> np.ndarray:
    def build(folder: Path) -> None:
        np.save(folder / "spans.npy", np.fromiter(_spans(manifest), SPAN, len(manifest)))

    stamps = None if manifest.meta["has_urls"] else staleness_check(manifest, cache).digest
    return np.load(cache.folder("spans", [manifest.table.folder, stamps], build) / "spans.npy", mmap_mode="r")


def list_name(corpus: str, root: str | Path | None, split: str) -> str:
    return f"{corpus} {bare(joined(root, split))}"


def shared_spans(scored: np.ndarray, trained: np.ndarray) -> dict[int, np.ndarray]:
    """Map each scored span whose audio is in trained spans, or in copies of them, to those, by their indexes."""
    found = overlaps(scored, trained)
    for name in _COPY_KEYS:
        keys, rows, others = np.intersect1d(scored[name], trained[name], return_indices=True)
        found = dict(zip(rows[keys != 0].tolist(), others[keys != 0, None], strict=True)) | found
    return found


def overlaps(scored: np.ndarray, trained: np.ndarray) -> dict[int, np.ndarray]:
    """Map each scored span of which over half is also in trained spans to those, by their indexes.

    Another speaker's turn does not count, as its words are not these, unless it is all but the same span.
    """
    indexes = np.flatnonzero(np.isin(trained["recording"], scored["recording"]))
    indexes = indexes[trained["recording"][indexes].argsort(kind="stable")]
    trained = trained[indexes]
    recordings = np.ascontiguousarray(trained["recording"])
    firsts, lasts = (recordings.searchsorted(scored["recording"], side) for side in ("left", "right"))
    found = {}
    for row in np.flatnonzero(lasts > firsts).tolist():
        span, others = scored[row], trained[firsts[row] : lasts[row]]
        shared = np.minimum(others["end"], span["end"]) - np.maximum(others["start"], span["start"])
        is_same_channel = (others["channel"] == span["channel"]) | (np.minimum(others["channel"], span["channel"]) < 0)
        is_same_voice = (others["speaker"] == span["speaker"]) | (np.minimum(others["speaker"], span["speaker"]) == 0)
        longer = np.maximum(others["end"] - others["start"], span["end"] - span["start"])
        counts = is_same_channel & (is_same_voice | (shared > _SAME_SPAN * longer))
        counts &= shared > 0
        if shared[counts].sum() > (span["end"] - span["start"]) / 2:
            found[row] = indexes[firsts[row] : lasts[row]][counts]
    return found


@dataclass(frozen=True)
class History:
    """What a model and those that it was started from have been trained on.

    `held_out` has the rows that `corpus.dev_fraction` and `corpus.test_fraction` last chose, by role, so that
    they keep their roles when the corpus grows. A checkpoint of the first two releases has only `lists`, the
    `list_name` of each training split, and `corpus`, the fingerprint of its training rows.
    """

    trained: np.ndarray = field(default_factory=_NO_SPANS.copy)
    held_out: Mapping[str, np.ndarray] = field(default_factory=dict)
    lists: frozenset[str] = frozenset()
    corpus: str = ""

    def has_trained_on(self, spans: np.ndarray) -> np.ndarray:
        return _matches(spans, self.trained)

    def roles(self, spans: np.ndarray) -> np.ndarray:
        """Return the index in `ROLES` of the role that each span had, or -1 for a new one."""
        roles = np.full(len(spans), -1, np.int8)
        for role, known in (*self.held_out.items(), ("train", self.trained)):
            roles[_matches(spans, known)] = ROLES.index(role)
        return roles

    def followed_by(self, later: "History") -> "History":
        trained, held_out = later.trained, later.held_out or self.held_out
        if len(self.trained):
            trained = np.concatenate([self.trained[~np.isin(_keys(self.trained), _keys(trained))], trained])
        return History(trained, held_out, self.lists | later.lists, self.corpus or later.corpus)

    @cached_property
    def saved(self) -> bytes:
        """NumPy's .npz, with a column for each field of `SPAN` under `trained`, `dev` and `test`."""
        tables = {"trained": self.trained, **self.held_out}
        columns = {f"{role}.{name}": spans[name] for role, spans in tables.items() for name in SPAN.names or ()}
        lists = {"lists": np.array(sorted(self.lists)), "corpus": np.array(self.corpus)} if self.lists else {}
        file = io.BytesIO()
        np.savez_compressed(file, version=FORMAT_VERSION, **columns, **lists)  # type: ignore[arg-type]
        return file.getvalue()

    @classmethod
    def in_folder(cls, folder: str) -> Self | None:
        """Return that of a pretrained model, if asrdata saved its folder."""
        path = Path(folder, FILE_NAME).expanduser()
        return cls.from_saved(path.read_bytes(), path) if path.is_file() else None

    @classmethod
    def from_saved(cls, saved: bytes, source: object) -> Self:
        try:
            with np.load(io.BytesIO(saved), allow_pickle=False) as file:
                if file["version"] > FORMAT_VERSION:
                    raise DataError(f"{source} is from a newer asrdata. Upgrade asrdata.")
                tables = {
                    role: np.asarray(np.rec.fromarrays([file[f"{role}.{name}"] for name in SPAN.names or ()], SPAN))
                    for role in ("trained", "dev", "test")
                    if f"{role}.recording" in file
                }
                return cls(
                    tables.pop("trained"),
                    tables,
                    frozenset(map(str, file.get("lists", ()))),
                    str(file.get("corpus", "")),
                )
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
            raise DataError(f"The record of the training data in {source} is damaged.") from None


def _keys(spans: np.ndarray) -> np.ndarray:
    return spans["recording"] ^ spans["sample"] ^ spans["contents"] ^ spans["start"].astype("<f8").view("<u8")


def _matches(spans: np.ndarray, known: np.ndarray) -> np.ndarray:
    marks = np.zeros(len(spans), bool)
    for name in _COPY_KEYS:
        marks |= np.isin(spans[name], known[name]) & (spans[name] != 0)
    rest = np.flatnonzero(~marks)
    marks[rest[list(overlaps(spans[rest], known))]] = True
    return marks


def _spans(manifest: Manifest) -> Iterator[tuple[int, int, int, float, float, int, int]]:
    real_folder = lru_cache(4096)(os.path.realpath)

    @lru_cache(1)  # as a shard's rows follow each other
    def resolved(path: str, is_command: bool) -> str:
        if is_url(path):
            return bare(path) if _is_named_by_path(path) else path
        if os.path.islink(path):  # noqa: PTH114 (pathlib is slow, and this may run for each row)
            return os.path.realpath(path)
        folder, _, file = path.rpartition(os.sep)
        return path if is_command else f"{real_folder(folder)}{os.sep}{file}"

    starts = np.nan_to_num(manifest.offsets)
    lengths = manifest.frames if manifest.holds_features else manifest.durations
    texts = (getattr(manifest, name).texts() for name in ("paths", "keys", "ids", "texts", "speakers"))
    for row, (path, key, name, text, speaker, sample) in enumerate(zip(*texts, _samples(manifest), strict=True)):
        path, is_inside = resolved(path, manifest.commands.item(row)), manifest.span_sizes.item(row) >= 0
        inside = f"{manifest.span_starts.item(row)} {manifest.chunk_starts.item(row)}" if is_inside else ""
        start, length, letters = starts.item(row), lengths.item(row), _letters(text)
        yield (
            hash_text(f"{path}\0{key}\0{inside}"),
            hash_text(f"{name.rpartition('/')[2]}\0{sample}\0{start:.2f}\0{letters}") if sample else 0,
            hash_text(f"{name}\0{length:.3f}\0{letters}") if len(letters) >= _TELLING_LETTERS else 0,
            start,
            start + length,
            manifest.channels.item(row),
            hash_text(speaker) >> 32 if speaker else 0,
        )


def _letters(text: str) -> str:
    """The way for ASCII is only faster.

    >>> _letters("It's no_1, is it?"), _letters("Ça va, Straße?")
    ('itsno_1isit', 'çavastrasse')
    """
    if text.isascii():
        return text.lower().encode().translate(None, _NOT_ASCII_LETTERS).decode()
    return _NOT_LETTERS.sub("", text.casefold())


def _samples(manifest: Manifest) -> Iterator[str]:
    def sample(row: int) -> str:
        return middle_digest(manifest.location(row), manifest.channels.item(row))

    if manifest.holds_features or manifest.is_chunked:
        return repeat("", len(manifest))
    return map_threads(sample, range(len(manifest)), "Identifying recordings", 256)


def middle_digest(location: Location, *more: object) -> str:
    """Hash the middle of a file, or of its part of a shard, if that is on this machine and is not silence."""
    if location.is_command or is_url(location.path) or (location.chunk and location.chunk.shard.kind != "plain"):
        return ""
    with suppress(OSError, ValueError), open(location.path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib is slow)
        first, size = location.span or (0, os.fstat(file.fileno()).st_size)
        data = os.pread(file.fileno(), min(_SAMPLED_BYTES, size - size // 2), first + size // 2)
        is_silence = len(set(data)) < 8
        return "" if is_silence else fingerprint(np.frombuffer(data, np.uint8), size, *more)
    return ""


def _is_named_by_path(url: str) -> bool:
    """Then its query is a signature. In `get?id=7` or `get.php?id=7` the query names the file."""
    return bare(url).lower().endswith((*MEDIA_SUFFIXES, ".tar", ".gz", ".tgz", ".parquet", ".arrow", ".zip"))
