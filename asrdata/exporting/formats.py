"""What each format's files are called, and how one is written."""

import io
import json
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

from asrdata.corpora.manifest import Manifest
from asrdata.disk import replacing
from asrdata.exporting.columns import Columns, file_stem
from asrdata.exporting.recordings import Recording, picks_channel, recording_of, seconds_of
from asrdata.fingerprints import fingerprint
from asrdata.storage import is_url

WORK = ".export"  # the folder of locks, unfinished files and each split's state


class Item(NamedTuple):
    record: dict[str, Any]
    recording: Recording | None = None


@dataclass(frozen=True)
class Format(ABC):
    """Paths are from `folder`. A file's name gives the count, so that a reader notices when one is lacking."""

    folder: Path
    columns: Columns
    manifests: Sequence[Manifest]  # of all the splits

    name: ClassVar[str]  # of `task.format`, and of the corpus that reads it
    is_shuffled: ClassVar[bool] = True

    @abstractmethod
    def files(self, split: str, count: int) -> list[str]: ...

    @abstractmethod
    def write(self, file: BinaryIO, items: Iterable[Item]) -> None: ...

    def item(self, split: str, manifest: Manifest, row: int) -> Item:
        """Any thread may call this."""
        recording = recording_of(manifest.clip(row), manifest.place(row))
        return Item(self.columns.record(manifest, row, recording.seconds), recording)

    def joined(self, split: str) -> str | None:
        """Return the one file that the others are only pieces of, if they are."""
        return None

    def settings(self) -> object:
        """Return what else the files depend on."""
        return None

    def describe(self, files: dict[str, list[str]]) -> None:  # noqa: B027
        """Write whatever tells a reader of the splits that the folder has."""


class Tars(Format):
    name = "webdataset"

    def files(self, split: str, count: int) -> list[str]:
        return [f"{split}-{number:05}-of-{count:05}.tar" for number in range(count)]

    def write(self, file: BinaryIO, items: Iterable[Item]) -> None:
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
        place, clip = manifest.place(row), manifest.clip(row)
        if not (place.span or place.is_command or is_url(place.path) or picks_channel(clip)):
            offset = {} if clip.offset is None else {"offset": clip.offset}
            return Item({"audio_filepath": place.path, **offset} | self.columns.record(manifest, row, seconds_of(clip)))
        recording, name = recording_of(clip, place), manifest.ids.text(row)
        # Ids that differ only in case are one name to some file systems, so the row's number comes first.
        path = self.folder / "audio" / split / f"{row // 1000:05}" / f"{row}-{file_stem(name)}{recording.suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, self.folder / WORK / f"{fingerprint(split, row)}.partial") as file:
            file.write(recording.data)
        return Item({"audio_filepath": str(path)} | self.columns.record(manifest, row, recording.seconds))

    def write(self, file: BinaryIO, items: Iterable[Item]) -> None:
        file.writelines(to_json(record) + b"\n" for record, _ in items)


def to_json(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False)
    for separator in "\x85\u2028\u2029":  # `str.splitlines` would end a line there
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text.encode(errors="backslashreplace")
