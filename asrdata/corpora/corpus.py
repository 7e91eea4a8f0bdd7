"""What a corpus reader is, and what it yields."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from asrdata.audio import AUDIO_SUFFIXES
from asrdata.errors import AbsentError, ConfigError, DataError, suggest


@dataclass(slots=True, kw_only=True)
class Utterance:
    """One utterance on its way into a manifest. Times are in seconds.

    A reader yields a transcript without audio, or the reverse, with None in the missing place. It is an
    error for speech, but text data needs no audio, and `task=check` lists all such cases at once.
    """

    id: str
    audio: str | Path | None
    text: str | None
    speaker: str = ""
    offset: float | None = None  # with an offset, `duration` selects a segment of the file
    duration: float | None = None  # None: read from the file's header
    channel: int | None = None  # None: all channels mixed
    intent: str = ""
    slots: Sequence[str] = ()  # one label per word
    origin: str = ""  # the file and line, for messages
    id_is_file_name: bool = False  # so it may be prefixed with its folder where the name recurs
    is_command: bool = False  # `audio` is a shell command that prints audio
    frames: int = 0  # above 0, `audio` holds features, which the corpus's `read_features` returns
    key: str = ""  # where in `audio` those features are
    labels: Sequence[int] = ()  # token ids stored with the corpus
    fault: DataError | None = None  # what is wrong with its row: raised unless it is excluded or being checked


def bad_row(fault: DataError, origin: str, name: str = "") -> Utterance:
    """Stand in for a row that cannot be read, so that the rows after it can. Without an id it is `file:line`."""
    return Utterance(id=name or Path(origin).name, audio=None, text=None, origin=origin, fault=fault)


@runtime_checkable
class Corpus(Protocol):
    """A reader may also have any of these:

    - `sources(split)`: the files that alone decide what `read` yields, so that the result can be cached;
    - `slot_names()`: its slots, for slot tokenizers;
    - `read_features(path, key)`: the features of an utterance whose `frames` is set.
    """

    def read(self, split: str) -> Iterable[Utterance]: ...


def check_split(corpus: str, split: str, known: Collection[str]) -> None:
    if split not in known:
        raise ConfigError(f"{corpus} has no split {split!r}. Its splits are: {', '.join(known)}.")


def find_root(root: str | Path | None, name: str, inner: Sequence[str] = ()) -> Path:
    """Return the corpus folder, which may be `root` or one of the folders `inner` just below it."""
    if root is None:
        raise AbsentError(f"corpus.root is not set. Point it at the {name} folder: corpus.root=/path/to/it.")
    folder = Path(root).expanduser().absolute()
    if not folder.is_dir():
        raise AbsentError(f"corpus.root: the folder {folder} does not exist. Point it at the {name} folder.")
    return next((folder / child for child in inner if (folder / child).is_dir()), folder)


def find_entry(root: str | Path | None, entry: str) -> Path:
    """Return the file or folder that a split names, starting from `root` or the working directory."""
    path = (Path(root or ".").expanduser() / Path(entry).expanduser()).absolute()
    if not path.exists():
        beside = visible_names(path.parent) if path.parent.is_dir() else []
        raise AbsentError(f"The split {entry!r} is not there: {path} does not exist.{suggest(path.name, beside)}")
    return path


def visible_names(folder: Path) -> list[str]:
    """List a folder in order, without hidden files such as macOS's `._x.flac`."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))  # noqa: PTH208
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from None


def audio_by_stem(folder: Path, names: Iterable[str] | None = None) -> dict[str, str]:
    """Map stems to a folder's audio files. Where one was converted beside its original, one counts."""
    found: dict[str, list[tuple[int, str]]] = {}
    for name in visible_names(folder) if names is None else names:
        stem, dot, suffix = name.rpartition(".")
        if (kind := dot + suffix.lower()) in AUDIO_SUFFIXES:
            found.setdefault(stem, []).append((AUDIO_SUFFIXES.index(kind), name))
    return {stem: f"{folder}{os.sep}{min(forms)[1]}" for stem, forms in found.items()}
