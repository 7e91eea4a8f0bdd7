"""The audio in a folder and below it, with whatever transcripts lie beside it."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from asrdata.audio.likeness import distinct_recordings
from asrdata.core.fingerprints import fingerprint, settings_of
from asrdata.core.outputs import LEDGER
from asrdata.core.parallel import map_threads
from asrdata.corpora.lists.columns import ColumnOptions
from asrdata.corpora.lists.manifest_files import ManifestFiles
from asrdata.corpora.lists.mismatches import ListCorpus
from asrdata.corpora.paths import by_stem, find_entry, is_evaluation, training_folder, visible_names, walk
from asrdata.corpora.sidecars import PLAIN, SUBTITLES, FolderFiles, composed, language_of
from asrdata.corpora.transcript_rows import TranscriptRows, audio_folders, is_transcript_split
from asrdata.errors import AbsentError, ConfigError, DataError, check_choice
from asrdata.formats.transcripts import SUFFIXES
from asrdata.io import is_url
from asrdata.manifest.blocks import Block
from asrdata.manifest.corpus import TRANSCRIPT_COLUMN, Utterance, stem_of
from asrdata.manifest.listing import Findings, Listing

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.tsv", "metadata.json", "metadata.parquet")
_UNREAD_AUDIO = (".raw", ".pcm", ".shn", ".gsm", ".wv1", ".dss", ".ds2", ".ul", ".al", ".vox", ".dts", ".rm", ".ra")
_NOT_TRANSCRIPTS = ("readme", "license", "licence", "copying", "metadata.")


@dataclass(frozen=True, kw_only=True)
class Folder(ListCorpus):
    """Each split is a folder, a recording or a transcript file, found from `root`. Without a training folder, `root`
    is `train`.

    A recording's transcript is its rows in an AudioFolder's `metadata.csv` or `.jsonl`, or else the transcript
    file with its stem, or None. `transcripts` allows only "metadata", one suffix such as "srt", or "none".
    An id is the path below the split, less its suffix, and the column `folder` is that path's folder.

        texts = {utterance.id: utterance.text for utterance in Folder(root="recordings").read("train")}
    """

    root: str | Path | None = None
    transcripts: str | None = None
    tier: str | Sequence[str] | None = None
    audio_dir: str | Path | None = None  # of a metadata file, or of a split that is a transcript file
    dev: Sequence[str] = field(default=(), compare=False)  # these two must not lie within the training split
    test: Sequence[str] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.transcripts is not None:
            check_choice("corpus.transcripts", self.transcripts, ("metadata", *(one[1:] for one in SUFFIXES), "none"))

    def recordings(self, splits: Sequence[str] = (), *, with_files: bool = False) -> "Recordings":
        """Return a corpus whose one split, `train`, has each recording below the root, or in `splits`, whole.

        `with_files` gives a recording that has a transcript file its path, in the column `transcript_file`.
        """
        folder = replace(self, dev=(), test=())
        options = fingerprint(settings_of(folder))
        return Recordings(root=self.root, splits=tuple(splits), folder=folder, options=options, with_files=with_files)

    def folders(self, split: str) -> list[Path]:
        top = self._find(split)
        if is_transcript_split(top):
            return [top.parent, *audio_folders(top, self.root, self.audio_dir)[-1:]]
        return [min((file.parent for file in self._metadata_above(top)), default=top if top.is_dir() else top.parent)]

    def read(self, split: str) -> Iterator[Utterance]:
        top, rows = self._find(split), TranscriptRows.for_corpus(self, self.tier)
        if is_transcript_split(top):
            yield from rows.split(top, audio_folders(top, self.root, self.audio_dir))
            return
        base = top if top.is_dir() else top.parent
        described, count = set(), 0
        for folder, names in walk(top):
            for file in self._lists(top, folder, names):
                for utterance in self._described(file, top, base, rows):
                    described.add(os.path.normpath(str(utterance.audio)))
                    count += 1
                    yield utterance
            found = self._files(top, folder, names)
            files = {
                stem: sorted(map(folder.joinpath, forms), key=lambda file: str(file) not in described)
                for stem, forms in found.recordings.items()
            }
            distinct = _distinct({stem: some for stem, some in files.items() if stem not in found.transcripts})
            for stem, (first, *_) in files.items():
                for audio in (audio for audio in distinct.get(stem, [first]) if str(audio) not in described):
                    count += 1
                    name = _id(audio, base) + audio.suffix * (audio != first)
                    if stem in found.transcripts:
                        yield from rows.beside(audio, name, [folder / one for one in found.transcripts[stem]])
                    else:
                        yield rows.untranscribed(audio, name, found.unread_beside(stem))
            for name in found.orphans if top == base else ():
                if name.lower().endswith((*SUBTITLES, ".lab")) and not _is_output(folder, top):
                    yield Utterance(id=_id(folder / name, base), audio=None, text="", origin=str(folder / name))
        if not count:
            raise _no_audio(top)

    def checked(self, listing: Listing, rows: Iterator[Block], findings: Findings) -> Iterator[Block]:
        yield from super().checked(listing, rows, findings)
        if not (top := self._find(listing.split)).is_dir():
            return
        risks: dict[str, str] = {}
        strays: list[Path] = []
        others: list[Path] = []
        marked: dict[Path, str] = {}  # the folders at or below a dev or test set's, with its name
        for folder, names in walk(top):
            found = self._files(top, folder, names)
            lone = {name for name in found.orphans if not name.lower().endswith((*SUBTITLES, ".lab"))}
            strays += _passed_over(found, top, sorted(lone))
            others += _passed_over(found, top, _not_text(found.unread))
            shared = (stem for stem in found.transcripts if found.recordings[stem][1:])
            transcribed = {stem: [folder / name for name in found.recordings[stem]] for stem in shared}
            for stem, files in _distinct(transcribed).items():
                if files[1:] and "same_stem" not in risks:
                    risks["same_stem"] = (
                        f"{files[0]} and {files[1].name} are different recordings, or one cannot be read, and "
                        f"{found.transcripts[stem][0]} could be the transcript of either. Rename one. Otherwise the "
                        "first is read."
                    )
            orphaned = by_stem(found.orphans, SUFFIXES)
            for stem, (name, *_) in by_stem(found.unread, _UNREAD_AUDIO).items():
                if stem in orphaned:
                    risks.setdefault("unread_audio", _unread(folder / name))
            if folder.parent in marked or (folder != top and is_evaluation(folder)):
                marked[folder] = marked.get(folder.parent, folder.name)
            if folder in marked and found.recordings:
                risks.setdefault(
                    "evaluation_folder",
                    f"The split {listing.split!r} includes {folder}, and {marked[folder]!r} is the name of a dev or "
                    "test set. Name the folders to train on in corpus.train.",
                )
        findings.risks += risks.items()
        if strays:
            findings.warnings.append(
                f"{len(strays):,} text file(s) such as {strays[0]} are not read, as no audio has their stem."
                + " To read one that names its recordings, name it in corpus.train." * (strays[0].suffix not in PLAIN)
            )
        findings.warnings += _counted(others)

    def _files(self, top: Path, folder: Path, names: Sequence[str]) -> FolderFiles:
        """A split that is one recording is read whatever its suffix."""
        if top.is_dir():
            return FolderFiles(folder, names, self._suffixes())
        stem = composed(top.stem)
        return FolderFiles(folder, [n for n in names if composed(n).startswith(stem)], self._suffixes(), top.name)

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
        if training := training_folder(root):
            return Path(os.path.normpath(training))
        for other in (*self.dev, *self.test):
            if root in (root / other).parents and (root / other).exists() and ".." not in other:
                raise ConfigError(
                    f"{root} has no folder train, so all of it would be trained on, the split {other!r} included. "
                    "Name the folders to train on in corpus.train, or set 'corpus.train=[]'."
                )
        return Path(os.path.normpath(root))

    def _suffixes(self) -> list[str]:
        return [suffix for suffix in SUFFIXES if self.transcripts in (None, suffix[1:])]

    def _lists(self, top: Path, folder: Path, names: Sequence[str]) -> list[Path]:
        return [*(self._metadata_above(top) if folder in (top, top.parent) else ()), *self._metadata(folder, names)]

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

    def _described(self, file: Path, top: Path, base: Path, rows: TranscriptRows) -> Iterator[Utterance]:
        options = {option.name: getattr(self, option.name) for option in fields(ColumnOptions)}
        for utterance in ManifestFiles(**options, audio_dir=self.audio_dir).read(str(file)):
            audio = Path(os.path.normpath(utterance.audio or file))
            if not (file.is_relative_to(top) or audio.is_relative_to(top)):
                continue
            if utterance.audio and audio.is_relative_to(base):
                if utterance.id_is_file_name:
                    utterance.id = _id(audio, base).removesuffix(audio.stem) + utterance.id
                    utterance.id_is_file_name = False
                if utterance.text is None and utterance.offset is None:
                    utterance.text = self._text_beside(audio, rows)
            yield utterance

    def _text_beside(self, audio: Path, rows: TranscriptRows) -> str | None:
        """A list may give the speakers and the like, and leave the words to a file for each recording."""
        files = (audio.with_suffix(suffix) for suffix in self._suffixes() if suffix in PLAIN)
        return next((rows.whole_text(file, audio) for file in files if file.is_file()), None)


@dataclass(frozen=True, kw_only=True)
class Recordings:
    """A folder's audio for transcribing: no transcript cuts a recording, hides one or stops the listing.

    A recording keeps the id that `Folder` gives it, unless another has that too. It is then its path from the root.
    """

    root: str | Path | None
    splits: Sequence[str]
    folder: Folder
    options: str  # stands for `folder` in the cache's keys
    with_files: bool = False

    def folders(self, split: str) -> list[Path]:
        return [folder for name in self.splits for folder in self.folder.folders(name)] or [self._root()]

    def read(self, split: str) -> Iterator[Utterance]:
        tops = self._tops()
        rows: dict[object, Utterance] = {}
        for row in (row for top in tops for row in self._below(top)):
            rows.setdefault((_real(row), row.span, row.channel), row)
        if not rows:
            raise _no_audio(tops[0])
        for with_suffix in (False, True):
            uses = Counter(row.id for row in rows.values())
            for row in (row for row in rows.values() if uses[row.id] > 1):
                path = Path(os.path.relpath(str(row.audio), self._root()))
                row.id = (path if with_suffix else path.with_suffix("")).as_posix()
                row.id += (f"-{row.span[0]}" if row.span else "") + (f"-ch{row.channel}" if row.channel else "")
        yield from rows.values()

    def checked(self, listing: Listing, rows: Iterator[Block], findings: Findings) -> Iterator[Block]:
        yield from rows
        others: list[Path] = []
        for top, (folder, names) in ((one, step) for one in self._tops() if one.is_dir() for step in walk(one)):
            found = self.folder._files(top, folder, names)
            others += _passed_over(found, top, _not_text(found.unread))
            for stem, (name, *_) in by_stem(found.unread, _UNREAD_AUDIO).items():
                if composed(stem) not in found.recordings and not findings.risks:
                    findings.risks.append(("unread_audio", _unread(folder / name)))
        findings.warnings += _counted(others)

    def _tops(self) -> list[Path]:
        return [self.folder._find(name) for name in self.splits] or [self._root()]

    def _root(self) -> Path:
        self.folder._find("train")  # which names a root that is missing
        return Path(os.path.normpath(Path(self.root or ".").expanduser().absolute()))

    def _below(self, top: Path) -> Iterator[Utterance]:
        corpus, base = self.folder, top if top.is_dir() else top.parent
        reader, train = TranscriptRows.for_corpus(corpus, corpus.tier), corpus._find("train")
        if is_transcript_split(top):
            yield from self._named_in(top, reader)
            return
        listed: dict[str, list[Utterance]] = {}
        found: list[tuple[Path, list[str], list[str]]] = []
        for folder, names in walk(top):
            with suppress(DataError):  # a faulty list costs only the references that it would give
                for file in [
                    *(corpus._metadata_above(top) if folder == base else ()),
                    *corpus._metadata(folder, names),
                ]:
                    for row in corpus._described(file, top, base, reader):
                        if row.audio and (is_url(row.audio) or os.path.exists(row.audio)):  # noqa: PTH110
                            listed.setdefault(_real(row), []).append(row)
            files = corpus._files(top, folder, names)
            found += [(folder, forms, files.transcripts.get(stem, [])) for stem, forms in files.recordings.items()]
        for folder, forms, transcripts in found:
            start = train if not self.splits and folder.is_relative_to(train) else base
            forms.sort(key=lambda name: str(folder.resolve() / name) not in listed)
            distinct = distinct_recordings(folder / name for name in forms)
            for audio in distinct:
                name = _id(audio, start) + audio.suffix * (audio != distinct[0])
                if rows := listed.pop(str(folder.resolve() / audio.name), None):
                    given = _id(audio, base)
                    yield from (replace(row, id=name) if row.id == given else row for row in _whole(rows, name))
                    continue
                row = reader.untranscribed(audio, name)
                beside = [folder / name for name in transcripts if len(distinct) == 1]
                if len({file.stem for file in beside}) == 1:
                    row.text = next(filter(None, (reader.whole_text(file, audio) for file in beside)), None)
                    row.language = row.language or language_of(beside[0], audio)
                if self.with_files and beside:
                    row.columns = {**row.columns, TRANSCRIPT_COLUMN: str(beside[0])}
                yield row
            for name in forms:
                listed.pop(str(folder.resolve() / name), None)
        for rows in listed.values():  # a list may name audio that lies elsewhere
            yield from rows if rows[0].span else _whole(rows, stem_of(str(rows[0].audio)))

    def _named_in(self, file: Path, reader: TranscriptRows) -> Iterator[Utterance]:
        for audio, name, _ in reader.recordings(file, audio_folders(file, self.root, self.folder.audio_dir)):
            if isinstance(audio, DataError):
                raise audio
            row = reader.untranscribed(audio, name)
            row.columns = {**row.columns, **({TRANSCRIPT_COLUMN: str(file)} if self.with_files else {})}
            yield row


def _whole(rows: list[Utterance], name: str) -> list[Utterance]:
    """From a list's rows for one file to a row for all of it, or for each channel that the list takes whole."""
    if len({row.channel for row in rows}) == len(rows) and not any(row.offset is not None or row.fault for row in rows):
        return [replace(row, duration=None) for row in rows]
    speaker, language = (
        values.pop() if len(values) == 1 else "" for values in ({r.speaker for r in rows}, {r.language for r in rows})
    )
    return [Utterance(id=name, audio=rows[0].audio, text=None, speaker=speaker, language=language)]


def _real(row: Utterance) -> str:
    """A link to a folder is the same folder, but a link to a file is a recording under another name."""
    folder, name = os.path.split(str(row.audio))
    return str(row.audio) if is_url(str(row.audio)) else os.path.join(os.path.realpath(folder), name)  # noqa: PTH118


def _distinct(groups: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """Keep the first file of each recording in each group of files that share a stem."""
    several = [key for key, files in groups.items() if files[1:]]
    compared = map_threads(distinct_recordings, [groups[key] for key in several], "Comparing files of one stem")
    return groups | dict(zip(several, compared, strict=True)) if several else groups


def _unread(file: Path) -> str:
    return f"{file} is in a format that is not read, so it would be left out. Convert it to FLAC or WAV."


def _no_audio(top: Path) -> AbsentError:
    return AbsentError(f"{top} holds no audio, such as .wav, .flac, .mp3 or .m4a files. Check corpus.root.")


def _id(file: Path, base: Path) -> str:
    return "/".join((*file.parts[len(base.parts) : -1], file.stem))


def _is_output(folder: Path, top: Path) -> bool:
    """A job that ran in the corpus's folder has left its files below it."""
    return any((one / LEDGER).exists() for one in (folder, *folder.parents) if top in one.parents)


def _not_text(names: Sequence[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(".json") or not name.lower().endswith(SUFFIXES)]


def _passed_over(found: FolderFiles, top: Path, names: Sequence[str]) -> list[Path]:
    files = [found.folder / name for name in names if not name.lower().startswith(_NOT_TRANSCRIPTS)]
    return [] if files and _is_output(found.folder, top) else files


def _counted(files: Sequence[Path]) -> list[str]:
    if not files:
        return []
    counts = Counter(file.suffix.lower() or "without a suffix" for file in files).most_common(8)
    kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in counts)
    return [f"{len(files):,} file(s) such as {files[0]} are passed over, as neither audio nor its transcript: {kinds}."]
