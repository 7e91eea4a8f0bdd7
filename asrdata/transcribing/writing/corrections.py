"""Writing `transcripts.jsonl` again without losing what a person has changed in it.

Rows are streamed. Memory holds a hash for each, and the rows of the recordings that were changed.
"""

import json
import logging
import re
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from asrdata.core.fingerprints import file_digest, fingerprint
from asrdata.core.outputs import adopt, changed_files, check_replaceable, is_recorded, write_json_lines
from asrdata.errors import ConfigError, DataError
from asrdata.formats.lines import read_lines
from asrdata.transcribing.writing.record import Hashes, Record

log = logging.getLogger(__name__)

_SAMPLED_BYTES = 1 << 20
_Row = dict[str, Any]
_Rows = Callable[[], Iterable[_Row]]
_Audio = Callable[[], Iterable[tuple[str, list[Any]]]]  # each id with its file, its span and a hash of its file


def check_mergeable(path: Path, is_ours: bool) -> None:
    """Stop before any decoding if the file is not one that transcribing wrote, or can no longer be read."""
    if path.exists() and not (is_recorded(path) or is_ours):
        check_replaceable(path)
    deque(read_rows(path), 0)


def write_keeping_corrections(path: Path, model_rows: Iterable[_Row]) -> int:
    """Write the model's rows, but for those that were edited, added or deleted in the file. Return how many were."""
    with TemporaryFile(dir=path.parent) as spool:
        recordings = set()
        for row in model_rows:
            recordings.add(row["recording"])
            spool.write(json.dumps(row).encode() + b"\n")

        def rows() -> Iterator[_Row]:
            spool.seek(0)
            return map(json.loads, spool)

        return _merge(path, rows, partial(recording_of, recordings))


def _merge(path: Path, model_rows: _Rows, owner: Callable[[str], str]) -> int:
    record, before, sample = Record(path), partial(read_rows, path), lru_cache(_sample)
    contents, digests = path.exists() and file_digest(path), record.digests()
    given: _Audio = record.audio
    if contents and not digests:  # a release without the record wrote it, so only equal rows are known as the model's
        _check_same_model(path, model_rows)
        digests = Hashes.of_digests(map(_digest, model_rows()))
        given = lambda: ((row["id"], _span(row)) for row in before() if owner(row["id"]))  # noqa: E731
    edited = [row for row in before() if not digests.has_digest(_digest(row))]
    present = Hashes.of(row["id"] for row in before())
    deleted = [name for name, _ in given() if name not in present]
    replaced = {row["id"] for row in edited} | {*deleted}
    changed = {row.get("recording") or owner(row["id"]) for row in edited} | set(map(owner, deleted))
    earlier = {name: audio for name, audio in given() if name in replaced or owner(name) in changed} if changed else {}
    unedited = {
        row["id"]: row
        for row in (before() if earlier else ())
        if row["id"] in earlier and digests.has_digest(_digest(row))
    }
    fresh = partial(_in_earlier_segments, model_rows, changed, unedited, earlier, owner)

    def audio(row: _Row) -> list[Any]:
        return [*_span(row), sample(row["audio_filepath"])]

    own, now = defaultdict[str | None, list[_Row]](list), dict[str, list[Any]]()
    if replaced:
        now = {row["id"]: audio(row) for row in fresh() if row["id"] in replaced}
        known, ids, anchor = Hashes.of(name for name, _ in given()), Hashes.of(row["id"] for row in fresh()), None
        files = {audio[0] for audio in earlier.values()}
        cut_anew = {file for row in fresh() if (file := row["audio_filepath"]) in files and row["id"] not in known}
        _check_same_audio(path, [*(row["id"] for row in edited), *deleted], earlier, now, cut_anew)
        for row in before():  # each goes under the id of the model's row that it replaces or follows
            anchor = name if (name := row["id"]) in ids else anchor
            if name in replaced:
                has_moved = name in now and [row.get("audio_filepath")] == earlier.get(name, [])[:1]
                own[anchor].append(row | {"audio_filepath": now[name][0]} if has_moved else row)

    def merged() -> Iterator[_Row]:
        yield from own[None]
        for row in fresh():
            yield from [] if row["id"] in replaced else [row]
            yield from own.get(row["id"], ())

    def handed() -> Iterator[tuple[str, list[Any]]]:
        yield from ((name, audio) for name, audio in earlier.items() if name in replaced and name not in now)
        yield from ((row["id"], audio(row)) for row in fresh())

    digests |= Hashes.of_digests(map(_digest, fresh()))
    record.save(digests, given())
    if changed_files(path):
        if file_digest(path) != contents:
            raise ConfigError(f"{path} was saved while this job merged it. Run the command again.")
        adopt(path)
    write_json_lines(path, merged())
    record.save(digests, handed())
    if replaced:
        log.info("Kept your changes in %s: %d rows edited or added, %d deleted.", path.name, len(edited), len(deleted))
    return len(edited) + len(deleted)


def _in_earlier_segments(
    model_rows: _Rows,
    changed: set[str],
    unedited: dict[str, _Row],
    given: dict[str, list[Any]],
    owner: Callable[[str], str],
) -> Iterator[_Row]:
    """A recording with corrections keeps its rows where another model, or another setting, would cut it elsewhere."""
    earlier = defaultdict[str, dict[str, list[Any]]](dict)
    for name, audio in given.items():
        earlier[owner(name)][name] = audio[1:3]
    for recording, group in groupby(model_rows(), lambda row: row["recording"]):
        now, spans = list(group), earlier[recording] if recording in changed else {}
        if spans and spans != {row["id"]: _span(row)[1:] for row in now}:
            file = {"audio_filepath": now[0]["audio_filepath"]}
            empty = ({"id": name, "offset": offset, "duration": duration} for name, (offset, duration) in spans.items())
            now = [unedited.get(row["id"], row) | file for row in empty]
        yield from now


def recording_of(recordings: Container[str], name: str) -> str:
    """Return which of the recordings a row's id belongs to, or empty text.

    >>> [recording_of({"talk", "take-"}, name) for name in ("talk", "talk--0001", "take--0001", "other")]
    ['talk', 'talk', 'take-', '']
    """
    stem = re.sub(r"-\d{4,}$", "", name)
    return next((one for one in (name, stem, stem.rstrip("-") if stem != name else name) if one in recordings), "")


def read_rows(path: Path) -> Iterator[_Row]:
    for number, line in read_lines(path) if path.exists() else ():
        try:
            row = (row := json.loads(line)) | {"id": str(row["id"])}
        except (ValueError, TypeError, KeyError, RecursionError):
            raise DataError(
                f"{path}:{number} is not a JSON object with an id, so the corrections in the file cannot be kept. "
                "Fix the line, or move the file away."
            ) from None
        yield row


def _check_same_model(path: Path, model_rows: _Rows) -> None:
    models, ids = {row.get("model") for row in model_rows()}, Hashes.of(row["id"] for row in model_rows())
    if any("model" in row and row["id"] in ids and row["model"] not in list(models) for row in read_rows(path)):
        raise ConfigError(f"{path} is from another model, and may hold corrections. Move it, or use another folder.")


def _check_same_audio(
    path: Path, names: list[str], earlier: dict[str, list[Any]], now: dict[str, list[Any]], cut_anew: set[str]
) -> None:
    """A correction belongs to its span. It would be wrong on another, and doubled beside rows that are cut anew."""
    for name in filter(earlier.__contains__, names):
        file, *known = earlier[name]
        has_changed = now[name][1 : 1 + len(known)] != known if name in now else file in cut_anew
        if has_changed:
            raise ConfigError(
                f"You changed the row {name} in {path}, and its audio has changed or has another id. "
                "Give the earlier corpus, move the file away, or set another resume.dir."
            )


def _span(row: _Row) -> list[Any]:
    return [row.get(key) for key in ("audio_filepath", "offset", "duration")]


def _sample(path: str) -> str | None:
    """Hash enough of a local file to tell it from another recording, wherever it is moved."""
    with suppress(OSError), Path(path).open("rb") as file:
        return fingerprint(np.frombuffer(file.read(_SAMPLED_BYTES), np.uint8))
    return None


def _digest(row: _Row) -> str:
    """An editor or a JSON tool may reorder the keys, and write 0.0 as 0."""
    return fingerprint(json.dumps(json.loads(json.dumps(row), parse_int=float), sort_keys=True))
