"""SubRip and WebVTT cues as plain speech: times, words and, where it is marked, the voice."""

import html
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from asrdata.errors import DataError, import_extra
from asrdata.formats.lines import raw_lines

_MARKUP = re.compile(r"<rt>[^<]*|</?[a-zA-Z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")  # rt repeats a word as it is read
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]*)>")
_WORD_TIME = re.compile(r"<[\d:.]+><c")
_BROKEN_TIMES = re.compile(r"\s*\d+:\d\d[:.,\d]* *\S?-*> *\d")
_VTT_BLOCKS = ("WEBVTT", "NOTE", "STYLE", "REGION")


class Cue(NamedTuple):
    line: int
    start: float
    end: float
    text: str
    voice: str


def read_cues(path: Path) -> Iterator[Cue | tuple[int, DataError]]:
    """Yield each cue that has words, or the line and the fault of one that cannot be read."""
    pysubs2, kind = import_extra("pysubs2", "subtitles"), path.suffix.lower()[1:]
    blocks = list(_blocks(path, kind))
    # Automatic captions roll: each cue shows the line before it again, above its own.
    rolls, shown = any(_WORD_TIME.search(block) for _, block in blocks), ""
    for number, block in blocks:
        # Block by block, since the library joins a cue that it cannot read, or a note, to the one before.
        # It takes a last line of digits for the next cue's number, so it is given one.
        events = pysubs2.SSAFile.from_string(f"{block}\n\n0\n", format_=kind, keep_html_tags=True).events
        timed = [line for line in block.split("\n") if _is_timing(line)]
        if not timed or len(events) != len(timed):
            cause = f"{path}:{number}: expected a cue with times such as 00:00:01{',' if kind == 'srt' else '.'}500"
            yield number, DataError(f"{cause} on each side of -->, not {block.strip()[:60]!r}.")
            continue
        for event in events:
            lines = list(filter(None, map(_plain, re.split(r"\\[Nn]", event.text))))
            fresh = lines[1:] if rolls and lines[:1] == [shown] else lines
            shown = lines[-1] if lines else shown
            if fresh:
                voices = " + ".join(dict.fromkeys(map(_plain, _VOICE.findall(event.text))))
                yield Cue(number, event.start / 1000, event.end / 1000, " ".join(fresh), voices)


def _blocks(path: Path, kind: str) -> Iterator[tuple[int, str]]:
    """Yield the cues' blocks of lines. Text after an empty line belongs to the cue above, as players take it."""
    found: list[tuple[int, str]] = []
    lines = list(enumerate(raw_lines(path), 1))
    for is_gap, group in groupby(lines, lambda line: not line[1].strip()):
        if is_gap:
            continue
        numbers, texts = zip(*group, strict=True)
        block, is_timed = "".join(texts), any(map(_is_timing, texts))
        if kind == "vtt" and not is_timed and block.startswith(_VTT_BLOCKS):
            continue
        if is_timed or not found or any(text.strip().isdigit() for text in texts[:-1][:1]):
            found.append((numbers[0], block))
        else:
            found[-1] = (found[-1][0], found[-1][1] + block)
    return iter(found)


def _is_timing(line: str) -> bool:
    return ("-->" in line and any(map(str.isdigit, line.partition("-->")[0][-3:]))) or bool(_BROKEN_TIMES.match(line))


def _plain(text: str) -> str:
    words = html.unescape(_MARKUP.sub("", text).replace("\\h", " "))
    return " ".join(words.replace("\u200e", "").replace("\u200f", "").split())
