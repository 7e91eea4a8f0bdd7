"""The table, the histograms and the hours of the rows that the page's address selects."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from asrdata.errors import ConfigError
from asrdata.tasks.review.decisions import STATUSES, Decisions
from asrdata.tasks.review.index import RowIndex, containing, folded
from asrdata.tasks.review.rarest import words_in

PAGE_ROWS = 50
_CELL_CHARACTERS = 300
_MAX_BINS, _MAX_GROUPS = 24, 100
_GROUPS = ("problem", "speaker", "language", "split")
_PAGING = ("token", "sort", "start", "after", "row", "rare")

Query = Mapping[str, str]


class Browser:
    """A query has the filters `q`, `status`, `word`, `character`, `is.COLUMN=VALUE` and `in.COLUMN=LOW,HIGH`.

    `sort` is a column, after a minus to descend. Rows sort by the corpus's values, so a correction moves none.
    """

    def __init__(self, index: RowIndex, decisions: Decisions) -> None:
        self._index, self._decisions = index, decisions
        self._sorted = "", np.arange(len(index))
        self._searched = "", np.ones(len(index), bool)
        numbers = [name for name in index.keys if name not in index.values]
        if {"wer", "error_rate"} <= {*numbers} and np.array_equal(index.keys["wer"], index.keys["error_rate"], True):
            numbers.remove("wer")
        self._ranges = {name: (np.nanmin(index.keys[name]), np.nanmax(index.keys[name])) for name in numbers}
        varied = [name for name, values in index.values.items() if len(values) > 1 and name not in ("id", "text")]
        texts = sorted(varied, key=lambda name: name in ("hypothesis", "reference", "message"))
        first = [name for name in ("problem",) if name in index.keys]
        self._numbers, self._shown = numbers, list(dict.fromkeys(["status", "id", *first, "text", *numbers, *texts]))
        self._digits = {name: _digits(index.keys[name][:1000]) for name in numbers} | {"duration": 1, "rate": 1}

    def page(self, query: Query) -> dict[str, Any]:
        """The page begins at `start`, or `after` a row, which may have left the selection since it was shown."""
        marks, order = self._selected(query), self._order(query.get("sort", ""), "after" in query)
        chosen = order[kept := marks[order]]
        start = int(query.get("start", 0))
        if "after" in query:
            start = int(kept[: (order == int(query["after"])).argmax() + 1].sum())
        if not 0 <= start < len(chosen):
            start = max(len(chosen) - 1, 0) // PAGE_ROWS * PAGE_ROWS
        return {
            "columns": self._shown,
            "numbers": self._numbers,
            "digits": self._digits,
            "rows": list(map(self.cells, chosen[start : start + PAGE_ROWS].tolist())),
            "start": start,
            "size": PAGE_ROWS,
            "selected": len(chosen),
            "hours": float(np.nansum(self._seconds[marks])) / 3600,
            "counts": self._decisions.counts(),
        }

    def cells(self, position: int) -> dict[str, Any]:
        record, keys = self._index.record(position), self._index.keys
        record["status"] = STATUSES[self._decisions.statuses[position]]
        record["text"] = self._decisions.texts.get(position, record["text"])
        cells = {name: "" if record.get(name) is None else str(record[name])[:_CELL_CHARACTERS] for name in self._shown}
        return {"row": position, "cells": cells | {name: keys[name].item(position) for name in self._numbers}}

    def charts(self, query: Query) -> dict[str, Any]:
        index, chosen = self._index, np.flatnonzero(self._selected(query))
        histograms = []
        for name in self._numbers:  # the axis stays, unless the column's own filter zooms in on it
            low, high = self._ranges[name]
            if zoom := query.get(f"in.{name}"):
                first, last = map(float, zoom.split(","))
                low, high = min(max(low, first), high), max(min(high, math.nextafter(last, first)), low)
            histograms.append({"column": name} | histogram(index.keys[name][chosen], low, high))
        names = [name for name in _GROUPS if name in index.values and (name != "split" or name in self._shown)]
        return {"histograms": histograms, "groups": [self._hours_by(name, chosen) for name in names]}

    @property
    def _seconds(self) -> np.ndarray:
        return self._index.keys.get("duration", np.broadcast_to(0.0, len(self._index)))

    def _hours_by(self, name: str, chosen: np.ndarray) -> dict[str, Any]:
        codes = self._index.keys[name][chosen]
        hours, counts = np.bincount(codes, np.nan_to_num(self._seconds[chosen])) / 3600, np.bincount(codes)
        examples = np.zeros(len(counts), np.int64)
        examples[codes], present = chosen, np.flatnonzero(counts)
        groups = [
            {"value": str(self._index.record(examples[code]).get(name) or ""), "hours": hours[code]}
            for code in present[np.argsort(-hours[present], kind="stable")[:_MAX_GROUPS]]
        ]
        return {"column": name, "count": len(present), "largest": groups}

    def _order(self, sort: str, keeps_earlier: bool) -> np.ndarray:
        name = sort.removeprefix("-")
        if sort != self._sorted[0] or (name == "status" and not keeps_earlier):
            keys = self._decisions.statuses if name == "status" else self._index.keys.get(name)
            if keys is None and name not in ("", "text"):
                raise ConfigError(f"There is no column {name!r} to sort by.")
            keys = np.arange(len(self._index)) if keys is None else keys
            self._sorted = sort, np.argsort(keys if sort == name else -keys, kind="stable")
        return self._sorted[1]

    def _selected(self, query: Query) -> np.ndarray:
        marks = np.ones(len(self._index), bool)
        for key, value in query.items():
            if key not in _PAGING and (value or key.startswith("is.")):
                marks &= self._marks(key, value)
        return marks

    def _marks(self, key: str, value: str) -> np.ndarray:
        index, texts, (kind, _, name) = self._index, self._decisions.texts, key.partition(".")
        if key == "status" and value in STATUSES:
            return self._decisions.statuses == STATUSES.index(value)
        if kind == "is" and name in index.values:
            return index.having(name, value)
        if kind == "in" and name in self._numbers:
            with suppress(ValueError):
                low, high = map(float, value.split(","))
                return (index.keys[name] >= low) & (index.keys[name] < high)
        if key == "character":
            marks = np.concatenate([containing(split.manifest.texts, value) for split in index.rows.splits])
            marks = marks[index.row_numbers]
            marks[list(texts)] = [value in text for text in texts.values()]
            return marks
        if key not in ("q", "word"):
            raise ConfigError(f"The filter {key}={value} does not suit these rows.")
        if self._searched[0] != value:
            self._searched = value, index.search(value)
        marks = self._searched[1].copy()
        marks[list(texts)] |= np.array([folded(value) in folded(text) for text in texts.values()], bool)
        for position in np.flatnonzero(marks).tolist() if key == "word" else ():
            split, row = index.locate(position)
            marks[position] = folded(value) in words_in(texts.get(position, split.manifest.texts.text(row)))
        return marks


def _digits(values: np.ndarray) -> int:
    """How many decimals the table shows."""
    return 3 if (np.nan_to_num(values) % 1).any() else 0


def histogram(values: np.ndarray, low: float, high: float) -> dict[str, list[float]]:
    """Count the values from each round edge up to, but not including, the next. The edges cover `low` and `high`.

    >>> found = histogram(np.array([0.0, 0.3, 0.3]), 0, 0.3)
    >>> found["edges"][-2:], found["counts"][-1]
    ([0.3, 0.32], 2)
    """
    least = max((high - low) / (_MAX_BINS - 2), abs(high) * 1e-6, 1e-9) if high > low else max(abs(high) / 10, 0.01)
    if not (np.nan_to_num(values) % 1).any() and low % 1 == 0 and high >= 2:  # counts, such as of errors
        least = max(least, 1)
    exponent = math.floor(math.log10(least))
    step = next(size for size in (factor * 10.0**exponent for factor in (1, 2, 5, 10)) if size >= least)
    edges = [round(n * step, -exponent) for n in range(math.floor(low / step) - 1, math.floor(high / step) + 3)]
    edges = edges[bisect_right(edges, low) - 1 : bisect_right(edges, high) + 1]
    return {"edges": edges, "counts": np.histogram(values, edges)[0].tolist()}
