"""An export's columns, what each format's files are called, and how one is written."""

import io
import json
import re
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple, Self

from asrdata.audio import Clip
from asrdata.core.fingerprints import fingerprint
from asrdata.corpora.lists.columns import NAMES
from asrdata.formats.delimited import column_key
from asrdata.formats.lines import read_json_lines
from asrdata.io import is_url
from asrdata.manifest.fields import FIELDS
from asrdata.manifest.manifest import Manifest
from asrdata.manifest.words import with_shifted_words
from asrdata.tasks.export.recordings import EncodedAudio, mono_recording_of, recording_of, seconds_of, suits_nemo
from asrdata.tasks.export.state import WORK, State

_EXPORTED = {field.source: name for name, field in FIELDS.items() if field.is_exported}
# A reader would take an extra column of such a name for the row's own, and might cut the exported audio by it.
_MEANINGFUL = {"id", "text", "audio", "audio_filepath", "duration", *NAMES["offset"], *NAMES["end"], *NAMES["channel"]}
_KEY_LENGTH = 80


@dataclass(frozen=True)
class ExportColumns:
    """They are the same for all the splits of an export, as `datasets` requires."""

    fields: list[str]  # those that some row has, besides the id, the text and the duration
    extras: dict[str, str]  # from the corpus's name to the export's

    @classmethod
    def of(cls, manifests: Sequence[Manifest]) -> Self:
        fields = [column for column, name in _EXPORTED.items() if any(one.has(name) for one in manifests)]
        names = list(dict.fromkeys(name for manifest in manifests for name in manifest.column_names))
        extras: dict[str, str] = {}
        for name in names:
            new = name
            while column_key(new) in (*_MEANINGFUL, *fields) or (new != name and new in (*names, *extras.values())):
                new = f"source_{new}"
            extras[name] = new
        return cls(fields, extras)

    def record(self, manifest: Manifest, row: int, seconds: float, *, is_copy: bool = True) -> dict[str, Any]:
        """A value that the row lacks is left out. A copy of the audio starts where the row does."""
        text = {"text": manifest.texts.text(row)} if manifest.has_text[row] else {}
        fields = {name: value for name in self.fields if (value := manifest.value(_EXPORTED[name], row)) is not None}
        columns, offset = manifest.columns(row), manifest.value("offsets", row)
        if is_copy and offset is not None:
            columns = with_shifted_words(columns, offset, seconds)
        extras = {self.extras[name]: value for name, value in columns.items()}
        return {"id": manifest.ids.text(row), **text, "duration": float(seconds), **fields, **extras}


def file_stem(name: str) -> str:
    """Return an id as it is if it suits a file and a tar's key, and else a form of it that no other id has."""
    safe = re.sub(r"[^A-Za-z0-9_-]|^_", "-", name)[-_KEY_LENGTH:]
    return name if safe == name else f"{safe}-{fingerprint(name)}"


Staging = Callable[[Path], Path]  # from a file's path in the export to where it is to be written first


class Item(NamedTuple):
    record: dict[str, Any]
    recording: EncodedAudio | None = None


@dataclass(frozen=True)
class Format(ABC):
    """Paths are from `folder`. A file's name gives the count, so that a reader notices when one is lacking."""

    folder: Path
    columns: ExportColumns
    manifests: Sequence[Manifest]  # of all the splits

    name: ClassVar[str]  # of `task.format`, and of the corpus that reads it
    is_shuffled: ClassVar[bool] = True

    @abstractmethod
    def files(self, split: str, count: int) -> list[str]: ...

    @abstractmethod
    def write(self, file: BinaryIO, items: Iterable[Item], stage: Staging) -> None: ...

    def item(self, split: str, manifest: Manifest, row: int) -> Item:
        """Any thread may call this."""
        recording = recording_of(manifest.clip(row), manifest.location(row))
        return Item(self.columns.record(manifest, row, recording.seconds), recording)

    def joined(self, split: str) -> str | None:
        """Return the one file that the others are only pieces of, if they are."""
        return None

    def settings(self) -> object:
        """Return what else the files depend on."""
        return None

    def outputs(self, state: State) -> list[Path]:
        """Return the files and folders in which an earlier export of a split wrote."""
        return [self.folder / name for name in state.files]

    def unrecorded(self, state: State) -> list[Path]:
        """Return the files of an export that kept no ledger."""
        return [path for name in state.files if (path := self.folder / name).is_file() and not path.is_symlink()]

    def is_outdated(self, path: Path) -> bool:
        """Whether a file of an export that kept no ledger must be written anew."""
        return False

    def describe(self, files: dict[str, list[str]]) -> None:  # noqa: B027
        """Write whatever tells a reader of the splits that the folder has."""


class Tars(Format):
    name = "webdataset"

    def files(self, split: str, count: int) -> list[str]:
        return [f"{split}-{number:05}-of-{count:05}.tar" for number in range(count)]

    def write(self, file: BinaryIO, items: Iterable[Item], stage: Staging) -> None:
        with tarfile.open(fileobj=file, mode="w") as tar:
            for record, recording in items:
                assert recording
                text = {".txt": record["text"].encode(errors="replace")} if "text" in record else {}
                for suffix, data in {recording.suffix: recording.data, **text, ".json": to_json(record)}.items():
                    member = tarfile.TarInfo(file_stem(record["id"]) + suffix)
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))


class NemoManifest(Format):
    """Rows point at the corpus's own files where NeMo can read them there. The other audio is written out."""

    name = "manifest"
    is_shuffled = False

    def files(self, split: str, count: int) -> list[str]:
        return [f"{WORK}/{split}-{number:05}-of-{count:05}.piece" for number in range(count)]

    def joined(self, split: str) -> str:
        return f"{split}.jsonl"

    def settings(self) -> object:
        return self.folder

    def item(self, split: str, manifest: Manifest, row: int) -> Item:
        location, clip = manifest.location(row), manifest.clip(row)
        if not (location.span or location.is_command or is_url(location.path) or clip.channel) and suits_nemo(clip):
            offset = {} if clip.offset is None else {"offset": clip.offset}
            record = self._renamed(self.columns.record(manifest, row, seconds_of(clip), is_copy=False))
            return Item({"audio_filepath": location.path, **offset} | record)
        recording, name = mono_recording_of(clip, location), manifest.ids.text(row)
        # Ids that differ only in case are one name to some file systems, so the row's number comes first.
        path = self.folder / "audio" / split / f"{row // 1000:05}" / f"{row}-{file_stem(name)}{recording.suffix}"
        record = self._renamed(self.columns.record(manifest, row, recording.seconds))
        return Item({"audio_filepath": str(path)} | record, recording)

    def write(self, file: BinaryIO, items: Iterable[Item], stage: Staging) -> None:
        for record, recording in items:
            if recording:
                stage(Path(record["audio_filepath"])).write_bytes(recording.data)
            file.write(to_json(record) + b"\n")

    def outputs(self, state: State) -> list[Path]:
        return [*super().outputs(state), *sorted((self.folder / "audio" / state.split).glob("[0-9]" * 5))]

    def unrecorded(self, state: State) -> list[Path]:
        """Its audio has the names that `item` gives and, once the manifest is finished, is listed there."""
        found = sorted((self.folder / "audio" / state.split).glob("[0-9]" * 5 + "/*"))
        audio = [path for path in found if re.fullmatch(r"\d+-[\w-]+\.\w+", path.name) and not path.is_symlink()]
        if (joined := self.folder / self.joined(state.split)).is_file():
            listed = {Path(record["audio_filepath"]).parts[-3:] for record in _records(joined)}
            audio = [path for path in audio if path.parts[-3:] in listed]
        return [*super().unrecorded(state), *audio]

    def is_outdated(self, path: Path) -> bool:
        return any("language" in row or not suits_nemo(Clip(row["audio_filepath"])) for row in _records(path))

    def _renamed(self, record: dict[str, Any]) -> dict[str, Any]:
        names = {"language": "lang", "lang": "source_lang"} if "language" in self.columns.fields else {}
        return {names.get(name, name): value for name, value in record.items()}


def _records(path: Path) -> Iterator[dict[str, Any]]:
    rows = (row for _, row in read_json_lines(path) if isinstance(row, dict))
    return (row for row in rows if isinstance(row.get("audio_filepath"), str))


def to_json(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False)
    for separator in "\x85\u2028\u2029":  # `str.splitlines` would end a line there
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text.encode(errors="backslashreplace")
