"""The tokens and normalised texts of a batch's rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from asrdata.cache import Cache
from asrdata.errors import DataError
from asrdata.kinds.speech.rows import SpeechSplit
from asrdata.loading.rows import Rows
from asrdata.text import DictionaryTokenizer, Tokenizer
from asrdata.text.slots import SlotTokenizer
from asrdata.text.tokenized import Tokenized, tokenize


@dataclass(frozen=True)
class Member:
    """One utterance in a batch's row, with where it starts and ends there, in seconds."""

    row: int
    start: float
    end: float


@dataclass(frozen=True)
class Labels:
    rows: Rows[SpeechSplit]
    tokenizer: Tokenizer
    tokenized: Sequence[Tokenized]  # one for each split

    def lengths(self) -> np.ndarray:
        return np.concatenate([some.tokens.lengths() for some in self.tokenized])

    def ctc_frames(self) -> np.ndarray:
        return np.concatenate([some.ctc_frames for some in self.tokenized])

    def text(self, members: Sequence[Member]) -> str:
        with_slots = isinstance(self.tokenizer, SlotTokenizer)
        places = (self.rows.locate(member.row) for member in members)
        texts = (self.tokenizer.normalize(split.manifest.transcript(row, with_slots)) for split, row in places)
        return " ".join(filter(None, texts))

    def tokens(self, members: Sequence[Member], epoch: int | None) -> np.ndarray:
        """`epoch` is None outside training."""
        if len(members) > 1:
            return np.array(self.tokenizer.encode(self.text(members)), np.int64)
        number, row = self.rows.position(members[0].row)
        return self.tokenized[number].tokens[row]


def tokenize_split(split: SpeechSplit, transcripts: Iterable[str], tokenizer: Tokenizer, cache: Cache) -> Tokenized:
    """A dictionary takes the labels that are stored with the corpus, where there are any."""
    labels = split.manifest.labels
    texts: Iterable[str | np.ndarray] = transcripts
    if is_stored := isinstance(tokenizer, DictionaryTokenizer) and len(labels.values) > 0:
        if labels.values.max() >= tokenizer.vocab_size:
            row = int(labels.offsets.searchsorted(labels.values.argmax(), "right")) - 1
            raise DataError(
                f"{split.id(row)} has the stored label {labels.values.max()}, but the dictionary has only "
                f"{tokenizer.vocab_size} symbols. Set tokenizer.path to the database's dictionary."
            )
        texts = (labels[row] for row in range(len(labels)))
    return tokenize(split.name, enumerate(texts, 1), [split.fingerprint, is_stored], tokenizer, cache)
