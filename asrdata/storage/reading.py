"""Reading the bytes at a place."""

import mmap
from pathlib import Path

from asrdata.errors import ItemError
from asrdata.storage.commands import command_output
from asrdata.storage.place import Place


def read_bytes(place: Place) -> bytes | memoryview | None:
    """Return the place's bytes, or None for a whole local file, which a decoder does better to open itself."""
    if place.is_command:
        return command_output(place.path)
    if place.span is None:
        return None
    start, size = place.span
    try:
        with Path(place.path).open("rb") as file:  # mapped, so that a segment costs only the pages that it touches
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[start : start + size]
    except (OSError, ValueError) as error:
        raise ItemError(f"Cannot read {place}: {getattr(error, 'strerror', error)}.", "missing_audio") from None
    if len(data) < size:
        raise ItemError(f"{place} is truncated: the file ends within it. Copy it again.", "truncated_audio")
    return data
