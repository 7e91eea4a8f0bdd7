"""The audio in a folder and below it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from asrdata.corpora.corpus import Utterance, audio_by_stem, find_entry, visible_names


@dataclass(frozen=True, kw_only=True)
class Folder:
    """Each split is a folder, found from `root` or the working directory. An id is a path in it, less the suffix."""

    root: str | Path | None = None
    transcripts: str | None = None

    def read(self, split: str) -> Iterator[Utterance]:
        return self._below(find_entry(self.root, split), "")

    def _below(self, folder: Path, prefix: str) -> Iterator[Utterance]:
        names = visible_names(folder)
        for stem, audio in audio_by_stem(folder, names).items():
            yield Utterance(id=prefix + stem, audio=audio, text=None, origin=audio)
        for name in names:
            if (folder / name).is_dir():
                yield from self._below(folder / name, f"{prefix}{name}/")
