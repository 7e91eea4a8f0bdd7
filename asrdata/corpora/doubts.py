"""Noticing that a list's rows may be segments whose times were not found."""

import re
from array import array
from collections.abc import Callable, Iterable
from itertools import islice, permutations

import numpy as np

from asrdata.corpora.columns import NO_COLUMN, ColumnOptions
from asrdata.corpora.corpus import Utterance
from asrdata.corpora.times import parse_time
from asrdata.errors import DataError
from asrdata.formats.delimited import column_key

_TIME_NAME = re.compile(
    r"(^|_)((start|begin|end|stop)(time|sec|ms|ts|s)?|beg|onset|offset|dur|duration|length|from|to|until|t[012]|"
    r"tmin|tmax|xmin|xmax|times?|timestamps?|span|interval|segments)(_|$)"
)
_CHANNEL_NAME = re.compile(r"(^|_)(channel|chan|ch)(_|$)")
_OTHER_NAME = re.compile(r"score|conf|prob|rating|votes|quality|weight|snr|mos|[wc]er$|(^|_)(age|id|year|rate)$")
_RANGE = re.compile(r"[\[(]?([\d.:]+) ?(?:-+>?|[,; ]) ?([\d.:]+)[\])]?")
_ROWS_COMPARED = 100


class Doubts:
    """Sees each row of a split, at 8 or 16 bytes a row, and then says what may have been misread."""

    def __init__(self, options: ColumnOptions) -> None:
        self._options = options
        self._edges = array("q")
        self._seen: set[str] = set()
        self._suspects: dict[str, str] = {}  # from a column to the setting that would read it

    def see(self, utterance: Utterance) -> None:
        if utterance.audio is None or utterance.fault:
            return
        self._edges.extend(_edges(utterance))
        for name in utterance.columns.keys() - self._seen:
            if (value := utterance.columns[name]) not in (None, ""):
                self._seen.add(name)
                if _is_open(utterance) and _TIME_NAME.search(_key(name)) and _times(value):
                    self._suspects[name] = "corpus.offset_column and corpus.end_column"
                elif utterance.channel is None and _CHANNEL_NAME.search(_key(name)) and len(str(value)) < 6:
                    self._suspects[name] = "corpus.channel_column"

    def warnings(self, split: str, again: Callable[[], Iterable[Utterance]]) -> list[str]:
        """Stop if rows share a whole recording while unused columns could be its times. `again` lists the rows."""
        options = self._options
        refused = {"corpus.offset_column and corpus.end_column": options.offset_column}
        refused["corpus.channel_column"] = options.channel_column
        found = [
            f"{split}: the column(s) {_listed(names)} are not applied to the audio. If they select a part of it, "
            f"set {setting}."
            for setting, value in refused.items()
            if value != NO_COLUMN and (names := sorted(n for n, s in self._suspects.items() if s == setting))
        ]
        edges, counts = np.unique(np.frombuffer(self._edges, np.int64), return_counts=True)
        if options.offset_column == NO_COLUMN or not (shared := set(edges[counts > 1].tolist())):
            return found
        sharing = (u for u in again() if u.audio is not None and not u.fault and not shared.isdisjoint(_edges(u)))
        rows = list(islice(sharing, _ROWS_COMPARED))
        first, remedy = rows[0], "set corpus.offset_column, and corpus.end_column or corpus.duration_column"
        how = "as a whole" if first.offset is None else "from its start or to its end"
        cause = f"{first.origin}: this row and others use the recording {first.member or first.audio} {how}"
        if names := _possible_times(rows):
            raise DataError(
                f"{cause}, and the unused column(s) {_listed(names)} could be their times. If so, {remedy}. "
                f"If not, set corpus.offset_column={NO_COLUMN}."
            )
        return [*found, f"{cause}. If they are segments of it, give their times."]


def _is_open(utterance: Utterance) -> bool:
    return not utterance.offset or utterance.duration is None


def _edges(utterance: Utterance) -> list[int]:
    """Hash the recording's start if the row begins there, and its end if the row is not bounded."""
    place = (utterance.audio, utterance.span, utterance.member, utterance.key, utterance.channel)
    start = [] if utterance.offset else [hash((place, "start"))]
    return start + ([hash((place, "end"))] if utterance.offset is None or utterance.duration is None else [])


def _possible_times(rows: list[Utterance]) -> list[str]:
    """A column that varies, and is named like a time, has fractions, lies below another or suits a duration."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row.columns):
        cells = {place: row.columns[name] for place, row in enumerate(rows) if row.columns.get(name) not in (None, "")}
        times = {place: _times(cell) for place, cell in cells.items()}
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
        if starts.keys() == ends.keys() and all(starts[place] < ends[place] for place in starts):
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
