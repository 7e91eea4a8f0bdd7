"""The audio in a folder and below it, with whatever transcripts lie beside it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from asrdata.audio import MEDIA_SUFFIXES
from asrdata.corpora import sidecars
from asrdata.corpora.audio_paths import by_stem
from asrdata.corpora.columns import ColumnOptions
from asrdata.corpora.corpus import Utterance, bad_row, find_entry, visible_names
from asrdata.corpora.manifest_files import ManifestFiles
from asrdata.corpora.records import RecordReader
from asrdata.errors import AbsentError, ConfigError, DataError, check_choice

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.tsv", "metadata.json")
_EVALUATED = ("dev", "valid", "validation", "val", "test", "eval")
_NOT_TRANSCRIPTS = ("readme", "license", "licence", "copying")


@dataclass(frozen=True, kw_only=True)
class Folder(ColumnOptions):
    """Each split is a folder or one recording, found from `root`. Where `root` has no `train`, it is that split.

    A recording's transcript is its rows in an AudioFolder's `metadata.csv` or `.jsonl`, or else the `.srt`,
    `.vtt`, `.txt` or `.lab` file with its stem, or None. `transcripts` allows only one of those, or "none".
    An id is the path below the split, less its suffix, and the column `folder` is that path's folder.

        texts = {utterance.id: utterance.text for utterance in Folder(root="recordings").read("train")}
    """

    root: str | Path | None = None
    transcripts: str | None = None
    dev: Sequence[str] = field(default=(), compare=False)  # these two must not lie within the training split
    test: Sequence[str] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.transcripts is not None:
            check_choice("corpus.transcripts", self.transcripts, ("metadata", "srt", "vtt", "txt", "lab", "none"))

    def folders(self, split: str) -> list[Path]:
        top = self._find(split)
        return [min((file.parent for file in self._metadata_above(top)), default=top if top.is_dir() else top.parent)]

    def read(self, split: str) -> Iterator[Utterance]:
        top = self._find(split)
        base = top if top.is_dir() else top.parent
        reader, described, count = RecordReader(_sidecar_options(self)), set(), 0
        for folder, names in _walk(top):
            lists = [*(self._metadata_above(top) if folder == base else ()), *self._metadata(folder, names)]
            for utterance in (row for file in lists for row in self._described(file, top, base)):
                described.add(os.path.normpath(str(utterance.audio)).rpartition(".")[0])
                count += 1
                yield utterance
            recordings = by_stem(names, MEDIA_SUFFIXES)
            paired, orphans = sidecars.pair(names, recordings, self._suffixes())
            for stem, (name, *_) in recordings.items():
                if os.path.normpath(folder / stem) not in described and (top == base or name == top.name):
                    count += 1
                    yield from _recording(folder / name, paired.get(stem, []), base, reader)
            for name in (name for name in orphans if top == base and not name.lower().endswith(".txt")):
                yield Utterance(id=_id(folder / name, base), audio=None, text="", origin=str(folder / name))
        if not count:
            raise AbsentError(f"{top} holds no audio, such as .wav, .flac, .mp3 or .m4a files. Check corpus.root.")

    def warnings(self, split: str) -> Iterator[str]:
        if not (top := self._find(split)).is_dir():
            return
        twins: list[Path] = []
        strays: list[Path] = []
        for folder, names in _walk(top):
            recordings = by_stem(names, MEDIA_SUFFIXES)
            twins += [folder / name for forms in recordings.values() for name in forms[1:]]
            _, orphans = sidecars.pair(names, recordings, self._suffixes())
            strays += [folder / name for name in orphans if _may_be_transcript(name.lower())]
        if twins:
            yield f"{len(twins):,} file(s) such as {twins[0]} are left out, as another audio file has their stem."
        if strays:
            yield f"{len(strays):,} text file(s) such as {strays[0]} are not read, as no audio has their stem."
        if split == "train" and (inner := [name for name in _EVALUATED if (top / name).is_dir()]):
            yield f"The split train includes the folder {top / inner[0]}. If it should not, set corpus.train."

    def _find(self, split: str) -> Path:
        root = Path(self.root or ".").expanduser().absolute()
        if split != "train" or os.path.isdir(root / split):  # noqa: PTH112 (pathlib raises without permission)
            return Path(os.path.normpath(find_entry(root, split)))
        try:
            root.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise AbsentError(f"corpus.root: {root} does not exist. Point it at the folder of recordings.") from None
        except OSError as error:
            raise DataError(f"Cannot read {root}: {error.strerror}.") from None
        for other in (*self.dev, *self.test):
            if root in (root / other).parents and (root / other).exists() and ".." not in other:
                raise ConfigError(
                    f"{root} has no folder train, so all of it would be trained on, the split {other!r} included. "
                    "Name the folders to train on in corpus.train, or set 'corpus.train=[]'."
                )
        return Path(os.path.normpath(root))

    def _suffixes(self) -> list[str]:
        return [suffix for suffix in sidecars.SUFFIXES if self.transcripts in (None, suffix[1:])]

    def _metadata(self, folder: Path, names: Sequence[str]) -> list[Path]:
        found = [folder / name for name in names if name.lower() in _METADATA]
        if self.transcripts not in (None, "metadata"):
            return []
        if len(found) > 1:
            raise DataError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one.")
        return found

    def _metadata_above(self, top: Path) -> list[Path]:
        """One list in the root may describe the audio of every split's folder."""
        root = Path(os.path.normpath(Path(self.root or ".").expanduser().absolute()))
        above = [folder for folder in top.parents if folder.is_relative_to(root)]
        above = [folder for folder in above if top.is_dir() or folder != top.parent]
        return [file for folder in above for file in self._metadata(folder, visible_names(folder))]

    def _described(self, file: Path, top: Path, base: Path) -> Iterator[Utterance]:
        options = {option.name: getattr(self, option.name) for option in fields(ColumnOptions)}
        for utterance in ManifestFiles(**options).read(str(file)):
            audio = Path(os.path.normpath(utterance.audio or file))
            if not (file.is_relative_to(top) or audio.is_relative_to(top)):
                continue
            if utterance.audio and audio.is_relative_to(base):
                if utterance.id_is_file_name:
                    utterance.id = _id(audio, base).removesuffix(audio.stem) + utterance.id
                    utterance.id_is_file_name = False
                if utterance.text is None and utterance.offset is None:
                    utterance.text = self._text_beside(audio)
            yield utterance

    def _text_beside(self, audio: Path) -> str | None:
        """A list may give the speakers and the like, and leave the words to a file for each recording."""
        files = (audio.with_suffix(suffix) for suffix in self._suffixes() if suffix not in sidecars.SUBTITLES)
        for _, record in (row for file in files if file.is_file() for row in sidecars.read_sidecar(file, audio)):
            return None if isinstance(record, DataError) or "end_s" in record else record["text"]
        return None


def _sidecar_options(folder: Folder) -> ColumnOptions:
    """The other column settings are for a metadata file."""
    by_folder = {name: "folder" for name in ("speaker_column", "language_column") if getattr(folder, name) == "folder"}
    return ColumnOptions(**by_folder)  # type: ignore[arg-type]


def _recording(audio: Path, transcripts: list[str], base: Path, reader: RecordReader) -> Iterator[Utterance]:
    name = _id(audio, base)
    common = {"folder": name.rpartition("/")[0]} if "/" in name else {}
    if len(transcripts) > 1:
        fault = DataError(f"{audio} has several transcripts: {', '.join(transcripts)}. Keep one.")
        yield bad_row(fault, str(audio), name)
        return
    records = sidecars.read_sidecar(audio.parent / transcripts[0], audio) if transcripts else [(str(audio), {})]
    starts: set[str] = set()
    for origin, record in records:
        if isinstance(record, DataError):
            yield bad_row(record, origin, name + origin.removeprefix(str(audio.parent / transcripts[0])))
            continue
        utterance = reader.utterance(record | common, origin, audio=str(audio), name=name)
        utterance.id_is_file_name = False
        if utterance.id in starts:  # two people begin at once
            utterance.id += f"#{origin.rpartition(':')[2]}"
        starts.add(utterance.id)
        yield utterance


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder with the names of its files, parents first. Links are followed, to each folder once."""
    pending, seen = [top if top.is_dir() else top.parent], set()
    while pending:
        if (real := (folder := pending.pop()).resolve()) in seen:
            continue
        seen.add(real)
        names = visible_names(folder)
        inner = {name for name in names if os.path.isdir(f"{folder}/{name}")}  # noqa: PTH112
        yield folder, [name for name in names if name not in inner]
        pending += [folder / name for name in sorted(inner, reverse=True) if top.is_dir()]


def _id(file: Path, base: Path) -> str:
    return file.relative_to(base).with_suffix("").as_posix()


def _may_be_transcript(name: str) -> bool:
    return name.endswith(".txt") and not name.startswith(_NOT_TRANSCRIPTS)
