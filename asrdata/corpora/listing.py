"""A split's utterances under their final ids."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from asrdata.corpora.corpus import Corpus, Utterance


@dataclass(frozen=True, kw_only=True)
class Listing:
    """One split of one corpus, less the excluded ids."""

    corpus: Corpus
    split: str
    id_prefix: str = ""
    excluded_ids: Collection[str] = frozenset()

    def utterances(self, on_excluded: Callable[[str], object] = lambda _: None) -> Iterator[Utterance]:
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
                folder = str(utterance.audio).rpartition(os.sep)[0]
                if first_folder.setdefault(hash(utterance.id), hash(folder)) != hash(folder):
                    for depth in range(1, len(parts := Path(folder).parts) + 1):
                        name = "/".join([*parts[-depth:], utterance.id])
                        if first_folder.setdefault(hash(name), hash(folder)) == hash(folder):
                            utterance.id = name
                            break
            yield utterance
