"""`task.scores`: what another task, or the user, has found out about some rows."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from asrdata.errors import DataError
from asrdata.formats.lines import raw_lines, read_json_lines
from asrdata.loading.rows import Rows
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.scoring.alignment import Counts, rate

_OF_THE_CORPUS = ("audio", "audio_filepath", "offset", "channel", "columns", "raw_reference", "raw_hypothesis")
_MAX_RESULT_CHARACTERS = 1 << 30


def scored_rows(path: str, rows: Rows[SpeechSplit]) -> dict[int, dict[str, Any]]:
    """Return the file's records in its order, by the rows that they are for.

    A record whose split has none of these names, as after holding out, is for the first row with its id.
    """
    numbers = {
        split.name: dict(zip(split.manifest.ids.texts(), span, strict=True))
        for split, span in zip(rows.splits, rows.spans, strict=True)
    }
    found = {}
    for record in _problems(path) if path.endswith("result.json") else _records(path):
        name, split = str(record["id"]), str(record.get("split"))
        searched = [numbers[split]] if split in numbers else numbers.values()
        if (row := next((some[name] for some in searched if name in some), None)) is not None:
            found[row] = record
    if not found:
        raise DataError(f"task.scores: {path} names no row of {', '.join(numbers)}. Give the corpus that it is about.")
    return found


def _records(path: str) -> Iterator[dict[str, Any]]:
    for number, record in read_json_lines(path):
        if isinstance(record, DataError):
            raise record
        if "id" not in record:
            raise DataError(f'{path}:{number}: task.scores needs an "id" in each line.')
        yield {key: value for key, value in _with_rates(record).items() if key not in _OF_THE_CORPUS}


def _with_rates(record: dict[str, Any]) -> dict[str, Any]:
    """`hypotheses.jsonl` has counts, and the hypothesis as it was scored."""
    if not all(isinstance(record.get(key), int) for key in Counts._fields):
        return record
    rates = {"error_rate": rate(record["unit_errors"], record["units"]), "errors": record["unit_errors"]}
    rest = {key: value for key, value in record.items() if key not in Counts._fields}
    return rates | rest | {"hypothesis": record.get("raw_hypothesis", record.get("hypothesis"))}


def _problems(path: str) -> Iterator[dict[str, Any]]:
    by_row = defaultdict[tuple[str, str], list[dict[str, str]]](list)
    try:
        for problem in json.loads("".join(raw_lines(path, _MAX_RESULT_CHARACTERS)))["problems"]:
            by_row[problem["split"], problem["id"]].append(problem)
        for (split, name), some in by_row.items():
            kinds, messages = (", ".join(problem[key] for problem in some) for key in ("kind", "message"))
            yield {"id": name, "split": split, "problem": kinds, "severity": some[0]["severity"], "message": messages}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DataError(f"task.scores: {path} is not from task=check. Of an eval, give hypotheses.jsonl.") from None
