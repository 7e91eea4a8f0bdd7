"""The files to hand over: subtitles, text, CTM and TextGrids, one of each for every recording."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from asrdata.core.fingerprints import fingerprint
from asrdata.core.outputs import output_file
from asrdata.errors import ConfigError, check_choice
from asrdata.formats.segments import Segment
from asrdata.formats.transcripts.writing import SUFFIXES, render

log = logging.getLogger(__name__)

_UNSAFE = re.compile(r'[\x00-\x1f\\:*?"<>|\ud800-\udfff]|^\.|^$')
_NAME_BYTES = 180
_MOST_FOLDERS = 16


def check_formats(value: str | Sequence[str] | None) -> list[str]:
    """Return `task.format` as a list."""
    names = [str(name).lower() for name in (value if isinstance(value, list | tuple) else [value] * bool(value))]
    for name in names:
        check_choice("task.format", name, SUFFIXES)
    return list(dict.fromkeys(names))


def write_formats(
    folder: Path,
    formats: Sequence[str],
    recordings: Iterable[tuple[str, Sequence[Segment], float]],
    render: Callable[[str, str, Sequence[Segment], float], str] = render,
) -> int:
    """Write `<format>/<recording>.<suffix>` for each id with its segments and its end in seconds.

    A file that the user has edited stays as it is. Return how many do.
    """
    taken, kept, has_files = set[str](), [], False
    for recording, segments, seconds in recordings if formats else ():
        stem, has_files = _stem(recording, taken), True
        for name in formats:
            path, text = folder / name / f"{stem}{SUFFIXES[name]}", render(name, recording, segments, seconds)
            try:
                with output_file(path) as file:
                    file.write(text.encode(errors="replace"))
            except ConfigError:
                kept.append(path)
    if kept:
        log.info(
            "Kept %d file(s) that you wrote or edited, such as %s. Delete one to have it written.", len(kept), kept[0]
        )
    if has_files:
        log.info("Each recording has a file in %s", ", ".join(f"{name}/" for name in formats))
    return len(kept)


def _stem(recording: str, taken: set[str]) -> str:
    """Return the id as a path inside the folder. One that had to be changed, or would clash, ends in its digest."""
    pieces = [_UNSAFE.sub("_", piece) for piece in recording.split("/")[-_MOST_FOLDERS:]]
    stem = "/".join(piece.encode()[:_NAME_BYTES].decode(errors="ignore") for piece in pieces)
    folded = unicodedata.normalize("NFC", stem).casefold()  # as some file systems compare names
    if stem != recording or folded in taken:
        return f"{stem}-{fingerprint(ascii(recording))[:8]}"
    taken.add(folded)
    return stem
