"""Decoding every row under check, as a job for `core.runner`."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.core.cache import Cache
from asrdata.core.engine import Engine
from asrdata.core.fingerprints import fingerprint
from asrdata.core.parallel import chunks, map_threads
from asrdata.core.runner import PartFiles, as_keys, cut_by_seconds, run_rows
from asrdata.core.tables import Ragged, Table, TableWriter
from asrdata.errors import DataError
from asrdata.io import are_mostly_urls, is_url
from asrdata.manifest.freshness import file_stamps
from asrdata.tasks.check.rows import CheckedRow, Problem

_RESULT_VERSION = 2  # raise it when what is found of a row changes
_GUESSED_SECONDS = 5.0  # of a row whose list gives no duration
_CHUNK_SECONDS = 600
_MERGED_ROWS = 1000


def decode_rows(rows: list[CheckedRow], folder: Path, engine: Engine, cache: Cache) -> tuple[list[Problem], Ragged]:
    """Fill in what decoding shows of the rows. Return their problems, and their fingerprints, kept in `folder`."""
    job, parts, problems = _CheckJob(rows, cache), PartFiles(folder), list[Problem]()
    is_remote = are_mostly_urls(str(row.utterance.audio) for row in rows)
    run_rows(job, parts, engine, "Decoding", measure=_seconds, inputs=_some_files(rows), is_remote=is_remote)
    shutil.rmtree(merged := folder / "merged", ignore_errors=True)
    merged.mkdir(parents=True)
    with TableWriter(merged) as writer:
        writer.append({"codes": Ragged.from_lists([], "u4")})
        for some in chunks(zip(rows, parts.read(job.keys), strict=True), _MERGED_ROWS):
            for row, result in some:
                row.length, row.rate, row.digest, faults, _ = result
                problems += [row.problem(*fault) for fault in faults]
            codes = [result[-1] for _, result in some]
            writer.append({"codes": Ragged(np.concatenate(codes), np.cumsum([0, *map(len, codes)]))})
        writer.finish()
    return problems, Table(merged).ragged("codes")


class _CheckJob:
    def __init__(self, rows: list[CheckedRow], cache: Cache) -> None:
        self._rows = rows
        self.keys = as_keys(_keys(rows, cache))
        self.seconds = np.array([row.utterance.duration or _GUESSED_SECONDS for row in rows], float)
        self.seconds[~((self.seconds > 0) & np.isfinite(self.seconds))] = _GUESSED_SECONDS

    def chunks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        for some in cut_by_seconds(rows, self.seconds, _CHUNK_SECONDS):
            yield some, list(map(self._rows.__getitem__, some))

    def work(self) -> Any:
        return _check

    def name(self, row: int) -> str:
        return f"{(utterance := self._rows[row].utterance).id} ({utterance.location()})"


def _check(groups: Sequence[list[CheckedRow]]) -> Iterator[list[Any]]:
    with closing(map_threads(_result, [row for rows in groups for row in rows], chunk_size=4)) as results:
        for rows in groups:
            yield list(islice(results, len(rows)))


def _result(row: CheckedRow) -> list[Any]:
    row = replace(row)  # so that the driver's keeps no fingerprint
    faults = [(problem.kind, problem.message) for problem in row.check()]
    codes = np.empty(0, np.uint32) if row.acoustic_fingerprint is None else row.acoustic_fingerprint
    return [row.length, row.rate, row.digest, faults, codes]


def _seconds(result: list[Any]) -> float:
    length, rate, *_ = result
    return length / rate if rate else 0.0


def _keys(rows: list[CheckedRow], cache: Cache) -> Iterator[str]:
    for some in chunks((row.utterance for row in rows), 10_000):
        locations = [one.location() if one.audio is not None else None for one in some]
        files = [at.files() if at and not at.chunk else [] for at in locations]  # a chunk has its shard's stamp
        stamps: Iterator[int] = iter(())
        with suppress(DataError):  # a server that is down is reported for each of its rows
            stamps = iter(file_stamps((file for own in files for file in own), cache).tolist())
        for one, at, own in zip(some, locations, files, strict=True):
            audio = at and [at.path, at.span, at.chunk, list(islice(stamps, len(own)))]
            settings = [one.offset, one.duration, one.channel, one.language, one.key]
            yield fingerprint([_RESULT_VERSION, one.id, one.origin, str(one.fault), audio, settings])


def _some_files(rows: list[CheckedRow]) -> list[str]:
    """Return a file of each split. A worker without it would report all of them as missing."""
    found: dict[str, str] = {}
    for row in (row for row in rows if row.split not in found and row.utterance.audio is not None):
        if (files := row.utterance.location().files()) and (is_url(files[0]) or os.path.exists(files[0])):  # noqa: PTH110
            found[row.split] = files[0]
    return [file for file in found.values() if not is_url(file)]
