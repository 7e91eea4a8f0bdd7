"""The file that `corpus.corrections` names: JSON Lines, to which each decision about a row is appended."""

import codecs
import json
import logging
import os
import re
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np

from asrdata.core.disk import sync
from asrdata.core.fingerprints import fingerprint
from asrdata.core.seeding import hash_text
from asrdata.errors import DataError
from asrdata.formats.lines import json_object, raw_lines
from asrdata.io import Location, bare
from asrdata.manifest.corpus import Utterance
from asrdata.manifest.history import middle_digest
from asrdata.manifest.manifest import Manifest

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_TOLERANCE_SECONDS = 0.055  # a list may round its times to a tenth
_POSITION = re.compile(r"^row \d+$")  # what a table calls a clip that has no name
_LINE_START, _LINE_END = b'{"version": 1, "id": "', re.compile(rb', "audio": \{.*\}\}')  # as `append` writes them
_MANIFEST_KEYS = ("audio_filepath", "model_labelled", "hypothesis")


@dataclass(frozen=True)
class AudioIdentity:
    """Which audio a row has, in terms that survive moving the corpus or listing the row in another file."""

    file: str = ""  # the name alone; in a shard, the member's, if it has one
    offset: float = 0.0
    duration: float | None = None
    channel: int | None = None
    digest: str = ""  # of a local file's size and some of its bytes; for other audio without a name, of its transcript

    @classmethod
    def of_row(cls, manifest: Manifest, row: int) -> Self:
        numbers = (manifest.value(name, row) for name in ("offsets", "durations", "channels"))
        return cls._at(manifest.location(row), manifest.keys.text(row), manifest.texts.text(row), *numbers)

    @classmethod
    def of_utterance(cls, row: Utterance) -> Self:
        numbers = row.offset, row.duration, row.channel
        return cls._at(row.location(), row.key, row.text or "", *numbers) if row.audio else cls()

    @classmethod
    def _at(cls, location: Location, key: str, text: str, *numbers: Any) -> Self:
        offset, duration, channel = numbers
        path = "" if key else _POSITION.sub("", location.member) if location.span else bare(location.path)
        name, digest = path.replace("\\", "/").rpartition("/")[2], "" if key else middle_digest(location)
        if text and not (name or digest):
            digest = fingerprint(text)
        return cls(name, offset or 0.0, duration or None, channel, digest)

    def is_as_long(self, other: "AudioIdentity") -> bool:
        return not (self.duration and other.duration) or abs(self.duration - other.duration) <= _TOLERANCE_SECONDS

    def matches(self, other: "AudioIdentity") -> bool:
        """A file that was renamed is known by its bytes, and one that was converted by its stem."""
        one, two = PurePosixPath(self.file), PurePosixPath(other.file)
        are_named = bool(self.file and other.file)
        is_same_file = not are_named or one.stem == two.stem
        if self.digest and other.digest:
            is_same_file = self.digest == other.digest or (are_named and is_same_file and one.suffix != two.suffix)
        is_same_span = abs(self.offset - other.offset) <= _TOLERANCE_SECONDS and self.is_as_long(other)
        return is_same_file and is_same_span and self.channel == other.channel

    def __str__(self) -> str:
        channel = "" if self.channel is None else f", channel {self.channel}"
        end = f"{self.offset + self.duration:.2f} s" if self.duration else "the end"
        return f"{self.file or 'a clip'} from {self.offset:.2f} s to {end}{channel}"


@dataclass(frozen=True, kw_only=True)
class Correction:
    """One line. With neither `text` nor `exclude`, it takes back the earlier ones."""

    id: str
    text: str | None = None
    exclude: bool = False
    audio: AudioIdentity | None = None  # a line that was typed has none, and fits any row with its id
    line: int = 0

    @property
    def is_undo(self) -> bool:
        return self.text is None and not self.exclude

    def fits(self, audio: AudioIdentity) -> bool:
        return self.audio is None or self.audio.matches(audio)

    def is_baked_into(self, audio: AudioIdentity, text: str | None) -> bool:
        """An export has the new text, and may have cut or encoded the audio anew."""
        return bool(self.audio and text is not None and self.text == text and self.audio.is_as_long(audio))


class CorrectionFile:
    """The lines that still count, by id. An id has several only where they were made for different audio."""

    def __init__(self, path: str | Path) -> None:
        self.path, self.by_id, self._lines = Path(path), dict[str, list[Correction]](), 0
        try:
            data = self.path.read_bytes()
        except OSError as error:
            raise DataError(f"corpus.corrections: cannot read {path}: {error.strerror}.") from None
        if is_torn := bool(_torn_bytes(data)):
            log.warning("%s: the last line is unfinished, and is ignored.", path)
        for self._lines, line in enumerate(islice(raw_lines(path), data.count(b"\n") if is_torn else None), 1):
            if line.strip():
                self._add(_parsed(line, f"{path}:{self._lines}", self._lines))

    def lines_for(self, name: str, prefix: str = "") -> list[Correction]:
        """Return them last first. In a mix, a line may name the row without its part's `prefix`."""
        lines = (line for one in {name, name.removeprefix(prefix)} for line in self.by_id.get(one, ()))
        return sorted(lines, key=lambda line: -line.line)

    def rows_in(self, manifest: Manifest, prefix: str = "") -> list[int]:
        """Return the rows whose ids some line has."""
        hashes = (hash_text(start + name) for start in {"", prefix} for name in self.by_id)
        return np.flatnonzero(np.isin(manifest.id_hashes, np.fromiter(hashes, np.uint64))).tolist()

    def append(self, name: str, text: str | None, exclude: bool, audio: AudioIdentity) -> None:
        """Return once the line is on the disk. If that fails, the file has the lines that it had.

        The caller keeps other writers out.
        """
        decision = {"exclude": exclude} if exclude or text is None else {"text": text}
        known = {key: value for key, value in asdict(audio).items() if value not in ("", None)}
        line = json.dumps({"version": FORMAT_VERSION, "id": name, **decision, "audio": known}, ensure_ascii=False)
        encoded = line.encode(errors="backslashreplace")
        correction = _parsed(encoded.decode(), "The correction", self._lines + 1)
        with self.path.open("a+b", buffering=0) as file:
            file.seek(0)
            kept = (data := file.readall())[: len(data) - _torn_bytes(data)]
            is_open = kept.removeprefix(codecs.BOM_UTF8)[-1:] not in (b"", b"\n")
            rest = b"\n" * is_open + encoded + b"\n"
            file.truncate(len(kept))
            try:
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(len(kept))
                raise
        sync(self.path.parent)
        self._lines += 1
        self._add(correction)

    def _add(self, new: Correction) -> None:
        earlier = self.by_id.get(new.id, ())
        self.by_id[new.id] = [*(line for line in earlier if line.audio and not new.fits(line.audio)), new]


def _torn_bytes(data: bytes) -> int:
    """Count the bytes of a last line that a crash cut short. After a power cut they may be zeros.

    A line that was typed or edited is not one, however wrong, as the next decision would remove it.
    """
    tail = data[max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 :]
    if not _LINE_START.startswith(tail.rstrip(b"\0")[: len(_LINE_START)]) or _LINE_END.search(tail):
        return 0
    return len(tail) if isinstance(json_object(tail.decode(errors="replace"), ""), DataError) else 0


def _parsed(line: str, origin: str, number: int) -> Correction:
    if isinstance(record := json_object(line, origin), DataError):
        raise record
    record = {key.strip().lower(): value for key, value in record.items()}
    if record.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise DataError(f"{origin} is from a newer asrdata. Upgrade asrdata.")
    name, text, exclude, audio = (record.get(key) for key in ("id", "text", "exclude", "audio"))
    if record.keys() & set(_MANIFEST_KEYS) or isinstance(audio, str):
        raise DataError(f"{origin} is a row of a manifest or a report. Give corpus.corrections a file of its own.")
    is_typed = type(name) in (str, int) and isinstance(text, str | None) and isinstance(exclude, bool | None)
    if not is_typed or (text is None and exclude is None):
        raise DataError(f'{origin}: expected {{"id": "...", "text": "..."}} or {{"id": "...", "exclude": true}}.')
    kinds: dict[str, Any] = {"file": str, "offset": int | float, "duration": int | float, "channel": int, "digest": str}
    is_identity = isinstance(audio, dict) and all(isinstance(audio[key], kinds.get(key, ())) for key in audio)
    if audio is not None and not is_identity:
        raise DataError(f'{origin}: its "audio" is not as task=review wrote it. Remove that key.')
    identity = AudioIdentity(**audio) if audio else None
    return Correction(id=str(name), text=None if exclude else text, exclude=bool(exclude), audio=identity, line=number)
