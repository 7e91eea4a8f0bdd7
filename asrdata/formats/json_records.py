"""Lists of records in JSON: one to a line, or a whole file in any of the shapes that other tools write."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from asrdata.core.parallel import chunks
from asrdata.errors import DataError
from asrdata.formats.lines import half_character, json_lines, raw_lines

MAX_DOCUMENT_CHARACTERS = 500_000_000
_BLOCK_LINES = 500
_Records = Iterator[tuple[str, Mapping[str, Any] | DataError]]
IsRecord = Callable[[Mapping[str, Any]], bool]


def first_lines(path: str | Path) -> list[str]:
    """Return the first two lines that are not blank, of which one may be a whole document."""
    return list(islice(filter(None, map(str.strip, raw_lines(path, MAX_DOCUMENT_CHARACTERS))), 2))


def read_json_records(path: str | Path, is_record: IsRecord) -> _Records:
    """Return where each record is, such as `:12`, `[3]` or `[an_id]`, with the record or what is wrong with it.

    `is_record` tells a record from an object that holds records. A record that was a key's value gets that key
    as its `id`, unless it has one.
    """
    first, *second = first_lines(path) or [""]
    if first.startswith("[") or first.endswith(("{", "[", ",", ":")) or (first.startswith("{") and not second):
        return _records(_documents(path), path, is_record)

    def block(start: int, lines: list[str]) -> _Records:
        if flat := _flat_objects(lines):
            return zip([f":{number}" for number in range(start, start + len(flat))], flat, strict=True)
        numbered = ((number, text) for number, line in enumerate(lines, start) if (text := line.strip()))
        return _records(json_lines(numbered, path), path, is_record)

    return chain.from_iterable(map(block, count(1, _BLOCK_LINES), chunks(raw_lines(path), _BLOCK_LINES)))


def are_flat(records: Iterable[Any]) -> bool:
    """Whether all are objects, and none holds an object or an array."""
    try:
        return {dict, list}.isdisjoint(map(type, chain.from_iterable(map(dict.values, records))))
    except TypeError:
        return False


def _flat_objects(lines: list[str]) -> list[dict[str, Any]] | None:
    """Parse the lines in one call, which is much faster, if each is one flat object.

    No string holds a line's end, so each brace that comes before one closes an object.
    """
    text = f"[{','.join(lines)}]"
    if text.count("}\n,{") == len(lines) - 1 and "\\ud" not in text and "\\uD" not in text and lines[0].count("{") == 1:
        with suppress(ValueError, RecursionError):
            return found if len(found := json.loads(text)) == len(lines) and are_flat(found) else None
    return None


def _records(values: Iterable[tuple[int, Any]], path: str | Path, is_record: IsRecord) -> _Records:
    for number, value in values:
        if isinstance(value, DataError) or (isinstance(value, dict) and is_record(value)):
            yield f":{number}", value
            continue
        members = _members(value, is_record)
        for key, member in members or ():
            origin = f"{path}[{key}]"
            if isinstance(member, dict):
                yield f"[{key}]", half_character(member, origin) or member
            else:
                yield f"[{key}]", DataError(f"{origin}: expected a JSON object, not {json.dumps(member)[:40]}.")
        if members is None:
            is_object = isinstance(value, dict)
            yield f":{number}", value if is_object else DataError(f"{path}:{number}: expected a JSON object.")


def _members(value: object, is_record: IsRecord) -> list[tuple[object, object]] | None:
    """Return the records in an array, a data frame, an object keyed by id, or a wrapper round one of those."""
    if isinstance(value, list):
        return list(enumerate(value))
    if not isinstance(value, dict):
        return None
    cells = list(value.values())
    if isinstance(names := value.get("columns"), list) and isinstance(rows := value.get("data"), list):
        if all(isinstance(row, list) and len(row) == len(names) for row in rows):
            return list(enumerate(dict(zip(map(str, names), row, strict=True)) for row in rows))
    elif is_record(dict.fromkeys(value, "")):  # its keys are the columns
        if all(isinstance(column, dict) and column.keys() == cells[0].keys() for column in cells):
            return [(row, {name: column[row] for name, column in value.items()}) for row in cells[0]]
        if all(isinstance(column, list) and len(column) == len(cells[0]) for column in cells):
            return list(enumerate(dict(zip(value, row, strict=True)) for row in zip(*cells, strict=True)))
    if any(isinstance(cell, dict) and is_record(cell) for cell in cells):
        return [(key, {"id": key} | cell if isinstance(cell, dict) else cell) for key, cell in value.items()]
    inner = [found for cell in cells if (found := _members(cell, is_record)) and _holds_record(found, is_record)]
    return inner[0] if len(inner) == 1 else None


def _holds_record(members: list[tuple[object, object]], is_record: IsRecord) -> bool:
    return any(isinstance(member, dict) and is_record(member) for _, member in members)


def _documents(path: str | Path) -> Iterator[tuple[int, Any]]:
    """Yield the line and the value of each document in a file, which as a rule has one."""
    lines, size = [], 0
    for line in raw_lines(path, MAX_DOCUMENT_CHARACTERS):
        lines.append(line)
        if (size := size + len(line)) > MAX_DOCUMENT_CHARACTERS:
            raise DataError(f"{path} is over {MAX_DOCUMENT_CHARACTERS:,} characters. Write one object per line.")
    text, position, number = "".join(lines), 0, 1
    lines.clear()

    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and isinstance(value, dict):  # the parser would keep the last record alone
                raise DataError(f"{path}: the id {key} is a duplicate: it is the key of two objects.")
            found[key] = value
        return found

    decoder = json.JSONDecoder(object_pairs_hook=distinct)
    while (start := _skip_space(text, position)) < len(text):
        number += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply or holds too long a number")
            raise DataError(f"{path}:{getattr(error, 'lineno', number)}: the file is not JSON ({cause}).") from None
        yield number, (half_character(value, f"{path}:{number}") if _has_text(value) else None) or value
        number += text.count("\n", start, position)


def _has_text(value: object) -> bool:
    return isinstance(value, dict) and any(isinstance(cell, str) for cell in value.values())


def _skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position
