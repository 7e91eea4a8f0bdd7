"""A split's utterances under their final ids."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from asrdata.corpora.columns import ColumnOptions
from asrdata.corpora.corpus import Corpus, Utterance
from asrdata.corpora.doubts import Doubts
from asrdata.storage import bare

Callback = Callable[[str], object]


@runtime_checkable
class Warns(Protocol):
    """A corpus that passes over files which a user may have meant it to read."""

    def warnings(self, split: str) -> Iterable[str]: ...


@dataclass(frozen=True, kw_only=True)
class Listing:
    """One split of one corpus, less the excluded ids."""

    corpus: Corpus
    split: str
    id_prefix: str = ""
    excluded_ids: Collection[str] = frozenset()
    recheck: bool = False  # look at every file for changes, and not at a sample

    def utterances(
        self, on_excluded: Callback = lambda _: None, on_warning: Callback = lambda _: None
    ) -> Iterator[Utterance]:
        """The warnings come after the last utterance, as does the error for rows that may lack their times."""
        doubts = Doubts(self.corpus) if isinstance(self.corpus, ColumnOptions) else None
        for utterance in self._kept(on_excluded):
            if doubts:
                doubts.see(utterance)
            yield utterance
        for warning in doubts.warnings(bare(self.split), lambda: self._kept(lambda _: None)) if doubts else ():
            on_warning(warning)
        for warning in self.corpus.warnings(self.split) if isinstance(self.corpus, Warns) else ():
            on_warning(warning)

    def _kept(self, on_excluded: Callback) -> Iterator[Utterance]:
        for utterance in self._with_distinct_file_names():
            utterance.id = self.id_prefix + utterance.id
            if utterance.id in self.excluded_ids:
                on_excluded(utterance.id)
            else:
                yield utterance

    def _with_distinct_file_names(self) -> Iterator[Utterance]:
        """Where ids are file names and a name recurs in another folder, put that folder before it."""
        first_folder: dict[int, int] = {}
        for utterance in self.corpus.read(self.split):
            if utterance.id_is_file_name:
                folder = bare(str(utterance.audio)).replace("\\", "/").rpartition("/")[0]
                if first_folder.setdefault(hash(utterance.id), hash(folder)) != hash(folder):
                    folders = [step for step in folder.split("/") if step not in ("", ".")]
                    for depth in range(1, len(folders) + 1):
                        name = "/".join([*folders[-depth:], utterance.id])
                        if first_folder.setdefault(hash(name), hash(folder)) == hash(folder):
                            utterance.id = name
                            break
            yield utterance
