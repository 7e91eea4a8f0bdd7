"""Stopping where a list's rows may be parts of their files, whose times or channels were not found."""

import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, permutations, product, repeat
from typing import Any

import numpy as np

from asrdata.audio.decode import OVERSHOOT_SECONDS, count_channels, probe
from asrdata.audio.recording import DURATION_TOLERANCE_SECONDS
from asrdata.corpora.lists.columns import NO_COLUMN, ColumnOptions
from asrdata.corpora.lists.nested import inner_fields
from asrdata.corpora.lists.times import parse_time
from asrdata.errors import DataError
from asrdata.formats.delimited import column_key
from asrdata.manifest.blocks import Block
from asrdata.manifest.corpus import Utterance
from asrdata.manifest.listing import Findings, Listing

_START = r"(start|begin)(time|sec|ms|ts|s|frame|sample)?|beg|onset|offset|from|since|t[01]|[tx]min|tbeg|[sb]time|st"
_END = r"(end|stop|finish)(time|sec|ms|ts|s|frame|sample)?|to|until|till|upto|t[12]|[tx]max|tend|etime|et"
_LENGTH = r"dur|duration|length|len"
_START_NAME, _END_NAME, _LENGTH_NAME, _TIME_NAME = (
    re.compile(rf"(^|_)({words})(_|$)")
    for words in (_START, _END, _LENGTH, f"{_START}|{_END}|{_LENGTH}|times?|timestamps?|span|interval|range|segments?")
)
_OTHER_NAME = re.compile(
    r"score|conf|prob|rating|votes|quality|weight|snr|mos|[wc]er$|(^|_)(age|id|year|rate)$|"
    r"(^|_)(age|year|date|page|line|chars?|bytes?|text|words?|tokens?|ratio|silence)(_|$)"
)
_CHANNEL_NAME = re.compile(
    r"((audio|mic|wav|speaker)_)?(channel|chann?|chn|chnl|ch|side)(_?(id|idx|index|no|nr|num|number|name))?"
)
_CHANNEL = re.compile(r"(ch(an(nel)?)?[ _-]?)?(\d\d?([.,]0+)?(e\+0+)?|[ablr])|left|right", re.IGNORECASE)
_RANGE = re.compile(r"[\[(]?([\d.:]+) ?(?:-+>?|[,; ]) ?([\d.:]+)[\])]?")
_PER_SECOND = (1, 25, 100, 1000, 8000, 16000, 22050, 44100, 48000, 10**6, 10**7)  # with frames, samples and HTK's unit
_LEAST_SECONDS = 0.1
_ROWS_COMPARED = 100
_SET_TIMES = (
    "If so, set corpus.offset_column, and corpus.end_column or corpus.duration_column. "
    f"If not, set corpus.offset_column={NO_COLUMN}."
)


@dataclass(frozen=True, kw_only=True)
class ListCorpus(ColumnOptions):
    """A corpus whose rows have columns, of which some that are unused may have been meant to select audio."""

    def checked(self, listing: Listing, rows: Iterator[Block], findings: Findings) -> Iterator[Block]:
        return check_rows(listing, rows, findings, self)


def check_rows(
    listing: Listing, rows: Iterator[Block], findings: Findings, options: ColumnOptions | None = None
) -> Iterator[Block]:
    """Do as `ChecksRows` does. Without `options`, no column can select audio, so only shared files are looked for."""
    mismatches = _Mismatches(options)
    for block in rows:
        mismatches.see(block)
        yield block
    findings.risks += mismatches.risks(lambda: listing.blocks(lambda _: None, None))
    findings.is_provisional = mismatches.lacks_audio


class _Mismatches:
    """Sees each row of a split, at 16 or 32 bytes a row, and then compares the unused columns with the audio."""

    def __init__(self, options: ColumnOptions | None) -> None:
        self._checks_sharing = not options or options.offset_column != NO_COLUMN
        self._checks_times = bool(options and options.offset_column != NO_COLUMN)
        self._checks_channels = bool(options and options.channel_column != NO_COLUMN)
        self._chosen = set(map(column_key, options.chosen().values())) if options else set()
        self._edges, self._texts = array("q"), array("q")
        self._has_offsets = False
        self._timed, self._channelled = _Sample(), _Sample()
        self.lacks_audio = False  # so that nothing could be compared with it

    def see(self, block: Block) -> None:
        block = _readable(block)
        self._has_offsets |= any(block["offset"])
        hashes, rows = _edges(block)
        if self._checks_sharing:
            self._edges.frombytes(hashes.tobytes())
            self._texts.frombytes(np.fromiter(map(hash, block["text"]), np.int64)[rows].tobytes())
        if not _may_select(block["columns"]):
            return
        with_edges = set(rows.tolist()) if self._checks_times else ()
        for index, row in enumerate(map(self._with_inner_fields, block)):
            cells = row.columns.items()
            if index in with_edges and any(is_time_name(name) and cell not in (None, "") for name, cell in cells):
                self._timed.add(row)
            if self._checks_channels and row.channel is None and _channel_columns(row):
                self._channelled.add(row)

    def risks(self, again: Callable[[], Iterable[Block]]) -> Iterator[tuple[str, str]]:
        """Raise where an unused column may select part of the audio. `again` lists the rows."""
        edges, texts = (np.frombuffer(values, np.int64) for values in (self._edges, self._texts))
        order = np.argsort(edges)
        edges, texts = edges[order], texts[order]
        are_shared = edges[1:] == edges[:-1]

        def sharing(marks: np.ndarray) -> Iterator[Utterance]:
            shared = edges[1:][marks]
            for block in map(_readable, again() if len(shared) else ()):
                hashes, rows = _edges(block)
                yield from map(block.row, np.unique(rows[np.isin(hashes, shared)]).tolist())

        rows = list(map(self._with_inner_fields, islice(sharing(are_shared), _ROWS_COMPARED * self._checks_times)))
        if names := _possible_times(rows):
            raise DataError(
                f"{_sharing(rows[0])}, and the unused column(s) {_listed(names)} could be their times. {_SET_TIMES}"
            )
        self._check_times()
        self._check_channels()
        first_words: dict[int, list[str]] = {}
        for row in (row for row in sharing(are_shared & (texts[1:] != texts[:-1])) if row.text is not None):
            words = re.findall(r"\w+", str(row.text).casefold())
            # Where the list has starts, one of 0 with an end is a segment like any other.
            is_segment = self._has_offsets and row.offset is not None and row.duration is not None
            own = () if is_segment else _edges(Block.of([row]))[0].tolist()
            if any(first_words.setdefault(edge, words) != words for edge in own):
                remedy = "Give each row its start and end, or its own file, or leave the wrong ones out."
                yield "shared_recording", f"{_sharing(row)}, with different transcripts. {remedy}"
                return

    def _with_inner_fields(self, row: Utterance) -> Utterance:
        """Add the fields of objects to the unused columns."""
        if not (inner := dict(inner_fields(row.columns)) if row.columns else None):
            return row
        used = {part for name in inner if column_key(name) in self._chosen for part in (name, name.rpartition(".")[0])}
        return replace(row, columns={name: cell for name, cell in {**inner, **row.columns}.items() if name not in used})

    def _check_times(self) -> None:
        rows = [(row, seconds) for row in self._timed.rows if (seconds := self._measured(_seconds, row))]
        names = list(dict.fromkeys(name for row, _ in rows for name in row.columns if is_time_name(name)))
        for start, end in _pairs(names):
            spans = [(row, seconds, span) for row, seconds in rows if (span := _span(row, start, end))]
            if row := _first_segment(spans):
                raise DataError(
                    f"{row.origin}: the unused column(s) {_listed(filter(None, (start, end)))} could be the times of "
                    f"a segment of {row.member or row.audio}. {_SET_TIMES}"
                )

    def _check_channels(self) -> None:
        for row in self._channelled.rows:
            if (count := self._measured(lambda row: count_channels(row.clip()), row)) > 1:
                raise DataError(
                    f"{row.origin}: {row.member or row.audio} has {count} channels, and the unused column "
                    f"{_channel_columns(row)[0]!r} could name one. If so, set corpus.channel_column; the first is 0, "
                    f"A or left. To mix them, set corpus.channel_column={NO_COLUMN}."
                )

    def _measured(self, measure: Callable[[Utterance], float], row: Utterance) -> float:
        try:
            return measure(row)
        except DataError:  # it is reported where the audio is needed
            self.lacks_audio = True
            return 0


class _Sample:
    """The first rows and then ever fewer, about 220 of ten million, as each may cost a request."""

    def __init__(self) -> None:
        self.rows: list[Utterance] = []
        self._seen = self._next = 0

    def add(self, row: Utterance) -> None:
        if self._seen == self._next:
            self.rows.append(replace(row))
            self._next += 1 if self._seen < _ROWS_COMPARED else self._seen // 10
        self._seen += 1


@lru_cache(1024)
def is_time_name(name: str) -> bool:
    """An export prefixes `source_` to the columns that it must not be cut by."""
    key = _key(name)
    return bool(_TIME_NAME.search(key) and not _OTHER_NAME.search(key) and not name.startswith("source_"))


@lru_cache(1024)
def _is_channel_name(name: str) -> bool:
    return bool(any(_CHANNEL_NAME.fullmatch(_key(part)) for part in (name, name.rpartition(".")[2])))


def _channel_columns(row: Utterance) -> list[str]:
    """`channels` is a count, unless it is a list."""
    cells = row.columns.items()
    named = (name for name, cell in cells if _is_channel_name(name.removesuffix("s") if type(cell) is list else name))
    return [name for name in named if _CHANNEL.fullmatch(str(row.columns[name]).strip("[] \t"))]


def _pairs(names: list[str]) -> list[tuple[str | None, str | None]]:
    """Pair the columns as starts with ends or lengths. One that has no partner stands alone."""
    starts = [name for name in names if _START_NAME.search(_key(name))]
    ends = [name for name in names if _END_NAME.search(_key(name))]
    ends = ends or [name for name in names if _LENGTH_NAME.search(_key(name))]
    pairs: list[tuple[str | None, str | None]] = [(a, b) for a, b in product(starts, ends) if a != b]
    paired = {name for pair in pairs for name in pair}
    return pairs + [(None, name) if name in ends else (name, None) for name in names if name not in paired]


def _span(row: Utterance, start: str | None, end: str | None) -> tuple[float | None, float | None] | None:
    """Return the start and the end that the columns give the row, in their own unit."""
    first, last = (_times(row.columns.get(name)) if name else () for name in (start, end))
    if len(first) == 2 or len(last) == 2:
        return first if len(first) == 2 else last  # type: ignore[return-value]
    if first and not _START_NAME.search(_key(str(start))):
        return None
    if last and not _END_NAME.search(_key(str(end))):  # a length, which selects nothing without a start
        begin = first[0] if first else row.offset
        return None if begin is None or (row.duration and not first) else (begin, begin + last[0])
    return (first[0] if first else None, last[0] if last else None) if first or last else None


def _first_segment(spans: list[tuple[Utterance, float, tuple[float | None, float | None]]]) -> Utterance | None:
    """Return a row that its span would cut, unless the spans cover the files, or tell where they were cut from."""
    found = None
    are_whole = all(not edge or edge.is_integer() for *_, span in spans for edge in span)
    for unit in _PER_SECOND if are_whole else (1, 1000):
        inside, cut, others = [], 0, 0
        for row, seconds, (first, last) in spans:
            start = row.offset or 0 if first is None else first / unit
            end = seconds if last is None else last / unit
            if start <= DURATION_TOLERANCE_SECONDS and abs(end - seconds) <= DURATION_TOLERANCE_SECONDS:
                others += last is None and unit > 1  # a unit so small makes any start look like none
            elif last is not None and abs(end - start - seconds) <= DURATION_TOLERANCE_SECONDS:
                cut += 1
            elif start + _LEAST_SECONDS <= end <= seconds + OVERSHOOT_SECONDS:
                inside.append(row)
            else:
                others += 1
        if cut > len(inside) + others or not (inside or others):
            return None
        found = found or (inside[0] if len(inside) > cut + others else None)
    return found


def _seconds(row: Utterance) -> float:
    """The length of the row's whole file."""
    if row.offset is None and row.duration:
        return row.duration
    frames, rate = probe(row.clip())
    return frames / rate


def _sharing(row: Utterance) -> str:
    how = "as a whole" if row.offset is None else "from its start or to its end"
    return f"{row.origin}: this row and others use the recording {row.member or row.audio} {how}"


def _readable(block: Block) -> Block:
    if None not in block["audio"] and not any(block["fault"]):
        return block
    rows = enumerate(zip(block["audio"], block["fault"], strict=True))
    return block.take([index for index, (audio, fault) in rows if audio is not None and not fault])


def _edges(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Hash a recording's start if a row begins there, and its end if the row is not bounded. Also return the rows."""
    audio = block["audio"]
    paths = repeat(os.path.normpath(audio[0]), len(audio)) if len(set(audio)) == 1 else map(os.path.normpath, audio)
    sources = zip(paths, block["span"], block["member"], block["key"], block["channel"], strict=True)
    hashes = np.fromiter(map(hash, sources), np.int64)
    absent = np.full(len(block), np.nan)
    offsets, durations = (np.array(block.values.get(name, absent), float) for name in ("offset", "duration"))
    starts, ends = np.flatnonzero(np.nan_to_num(offsets) == 0), np.flatnonzero(np.isnan(offsets + durations))
    return np.concatenate([hashes[starts], ~hashes[ends]]), np.concatenate([starts, ends])


def _may_select(rows: list[Mapping[str, Any]]) -> bool:
    """Whether an extra column is named like a time or a channel, or may have such a field."""
    rows = list(filter(None, rows))
    if any(is_time_name(name) or _is_channel_name(name) for name in set().union(*rows)):
        return True
    cells = [cell for row in rows for cell in row.values() if type(cell) not in (int, float)]
    return any(cell[:1] in ("{", "[") if isinstance(cell, str) else isinstance(cell, dict | list) for cell in cells)


def _possible_times(rows: list[Utterance]) -> list[str]:
    """A column that varies, and is named like a time, has fractions, lies below another or suits a duration."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row.columns):
        cells = {index: row.columns[name] for index, row in enumerate(rows) if row.columns.get(name) not in (None, "")}
        times = {index: _times(cell) for index, cell in cells.items()}
        if all(times.values()) and len(set(times.values())) > 1 and not _OTHER_NAME.search(_key(name)):
            columns[name] = times
    found = {
        name
        for name, times in columns.items()
        if _TIME_NAME.search(_key(name))
        or rows[0].duration is not None
        or any(len(cell) > 1 or not cell[0].is_integer() for cell in times.values())
    }
    for pair in permutations(islice(columns, 50), 2):
        starts, ends = (columns[name] for name in pair)
        if starts.keys() == ends.keys() and all(starts[index] < ends[index] for index in starts):
            found |= set(pair)
    return [name for name in columns if name in found]


def _times(cell: object) -> tuple[float, ...]:
    """Return the time or the two times that a cell could be, or nothing."""
    if isinstance(cell, dict):
        cell = list(cell.values())
    if isinstance(cell, list):
        edges = cell if len(cell) == 2 else []
    elif parse_time(cell) or not (pair := _RANGE.fullmatch(str(cell)[:60].strip())):
        edges = [cell]
    else:
        edges = list(pair.groups())
    times = [parse_time(edge) or parse_time(f"{edge}.0") or parse_time(str(edge).rstrip("ms ")) for edge in edges]
    return tuple(time.value for time in times if time) if all(times) else ()


def _key(name: str) -> str:
    return column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
