"""From a row's offset, end and duration, in whatever unit, to seconds. No unit is guessed."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from asrdata.corpora.lists.columns import NO_COLUMN, ColumnOptions, Layout
from asrdata.errors import DataError, ItemError
from asrdata.formats.delimited import column_key

Header = Callable[[], tuple[int, int]]  # returns the frame count and the sample rate of a row's recording

_SAMPLE_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)
_PER_SECOND = {None: (1, 1000, *_SAMPLE_RATES), "seconds": (1,), "ms": (1000,), "samples": _SAMPLE_RATES}
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_LONG_SECONDS = 100  # a whole number from here on may well be milliseconds, so its file is asked
_SHORT_SECONDS = 0.02
_SLACK_SECONDS = 0.25


class Time(NamedTuple):
    value: float
    is_whole: bool  # written without a fraction
    is_clock: bool = False


def parse_time(cell: object) -> Time | None:
    """Read `1.5`, `1,5`, `1500`, `0:01.5` or `0:00:01`. Anything else is None, as is `1:30`, which may be hours."""
    written = str(cell).strip()
    try:
        value = float(written.replace(",", "."))
    except ValueError:
        clock = _CLOCK.fullmatch(written)
        if not clock or (clock[1] is None and clock[3].isdigit()):
            return None
        return Time(float(clock[1] or 0) * 3600 + float(clock[2]) * 60 + float(clock[3].replace(",", ".")), False, True)
    return Time(value, written.lstrip("+").isdigit()) if 0 <= value < math.inf else None


def plain_seconds(cell: Any) -> float:
    """Return a number that can only be seconds where no unit is set, or -1 for a cell that needs `RowTimes`."""
    try:
        value = float(cell) if type(cell) in (float, str, int) else -1.0
    except (ValueError, OverflowError):
        return -1.0
    return value if 0 <= value < _LONG_SECONDS or (0 < value < math.inf and not value.is_integer()) else -1.0


@dataclass(slots=True)
class RowTimes:
    """One row's times. A fault of the row raises `ItemError`, and one of its whole list `DataError`."""

    options: ColumnOptions
    layout: Layout
    row: Mapping[str, Any]  # by field
    origin: str
    header: Header
    list_has_fractions: Callable[[], bool]  # in any row's offset or end

    def seconds(self) -> tuple[float | None, float | None]:
        """Return the offset, which is None for a whole file, and the duration."""
        start, end = self._time("offset"), self._time("end")
        if start is None and end is None:
            duration = self._time("duration") if self.options.use_durations else None
            return None, duration and self._scaled("duration", duration)
        duration = self._time("duration")
        if start and end and duration and (agreed := self._agreed(start, end, duration)):
            return agreed
        length = duration and self._scaled("duration", duration)
        offset = self._scaled("offset", start) if start else 0.0
        if end is None:
            return offset, length
        stop = self._scaled("end", end)
        if start is None and not length and "offset" in self.layout.fields:
            raise self._fault(f"the segment has an end, but its {self.layout.fields['offset']!r} is empty.")
        if start is None and length:
            offset = max(stop - length, 0.0)
        if stop <= offset:
            raise self._fault(f"the segment ends at {stop:g} s, which is not after its start at {offset:g} s.")
        if length and not math.isclose(stop - offset, length, rel_tol=0.01, abs_tol=0.011):
            raise self._fault(
                f"the segment from {offset:g} to {stop:g} s does not last the duration, {length:g} s. Correct one, "
                f"or set corpus.duration_column={NO_COLUMN}."
            )
        return offset, round(stop - offset, 9)

    def is_cut_already(self, offset: float, duration: float) -> bool:
        """Whether the file is the segment itself, and the times only tell where it once came from."""
        names = {column_key(self.layout.fields.get(field, "")) for field in ("offset", "end", "duration")}
        selects = "offset" in names or ({"start", "duration"} < names and not names.isdisjoint(("stop", "end")))
        if selects or self.options.offset_column or not offset:
            return False
        length = self._file_seconds()
        return length is not None and abs(length - duration) <= min(_SLACK_SECONDS, offset / 2)

    def _time(self, field: str) -> Time | None:
        if not (written := str(self.row.get(field, "")).strip()):
            return None
        if (time := parse_time(written)) is None:
            raise self._fault(f"the {field} {written[:40]!r} is not a number of {self._unit(field) or 'seconds'}.")
        # No utterance lasts thousands of seconds, so there a lone comma is a decimal comma.
        if _THOUSANDS.fullmatch(written) and (field != "duration" or self._unit(field) in ("ms", "samples")):
            raise self._fault(f"the {field} {written!r} is ambiguous. Write it with a decimal point, or no comma.")
        if field == "duration" and not time.value:
            raise self._fault("the duration is 0. Correct it, or leave it empty.")
        return time

    def _unit(self, field: str) -> str | None:
        return self.layout.units.get(field, self.options.time_unit)

    def _agreed(self, start: Time, end: Time, duration: Time) -> tuple[float, float] | None:
        """A duration in seconds shows the unit of the start and the end, which SpeechBrain gives in samples."""
        if self._unit("offset") != self._unit("end") or self.layout.units.get("duration", "seconds") != "seconds":
            return None
        for rate in _PER_SECOND[self._unit("offset")]:
            if math.isclose(length := (end.value - start.value) / rate, duration.value, rel_tol=0.01, abs_tol=0.006):
                if rate == 1 and duration.is_whole and not self._unit("duration"):
                    self._check_fits("duration", duration)
                is_nemo = rate == 1 and column_key(self.layout.fields["offset"]) == "offset"
                return start.value / rate, duration.value if is_nemo else length
        return None

    def _scaled(self, field: str, time: Time) -> float:
        unit = self._unit(field)
        if time.is_clock or unit == "seconds" or not time.value:
            return time.value
        if unit is None:
            if time.is_whole:
                self._check_seconds(field, time)
            return time.value
        if unit == "samples" and not time.value.is_integer():
            if field == "duration":
                return time.value
            raise self._fault(f"the {field} {time.value:g} is no whole number of samples. Is corpus.time_unit right?")
        seconds = time.value / (1000 if unit == "ms" else self.header()[1])
        if field != "offset" and seconds < _SHORT_SECONDS:
            raise self._fault(f"the {field} {time.value:g}, in {unit}, is only {seconds:g} s. Is that its unit?")
        return seconds

    def _check_seconds(self, field: str, time: Time) -> None:
        """NeMo's `offset` and `duration` are seconds. In other columns only a fraction shows that."""
        is_offset = self.options.offset_column or column_key(self.layout.fields[field]) == "offset"
        if field == "duration" or (is_offset and "end" not in self.layout.fields):
            self._check_fits(field, time)
            return
        is_whole = all(other.is_whole for other in map(self._time, ("offset", "end")) if other)
        if is_whole and not self.list_has_fractions():
            raise self._ambiguous(field, time, "could be seconds, milliseconds or samples")

    def _check_fits(self, field: str, time: Time) -> None:
        if time.value >= _LONG_SECONDS and (length := self._file_seconds()) and time.value > 2 * length:
            raise self._ambiguous(field, time, f"cannot be seconds, as its file lasts {length:.2f} s")

    def _file_seconds(self) -> float | None:
        try:
            frames, rate = self.header()
        except DataError:  # it is reported where the audio is needed
            return None
        return frames / rate

    def _ambiguous(self, field: str, time: Time, cause: str) -> DataError:
        return DataError(
            f"{self.origin}: {time.value:.0f} in the column {self.layout.fields[field]!r} {cause}. "
            "Set corpus.time_unit to seconds, ms or samples."
        )

    def _fault(self, cause: str) -> ItemError:
        return ItemError(f"{self.origin}: {cause}", "wrong_duration")
