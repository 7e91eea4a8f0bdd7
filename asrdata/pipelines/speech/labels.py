"""The tokens and normalised texts of a batch's rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from asrdata.core.cache import Cache
from asrdata.core.seeding import generator
from asrdata.errors import DataError
from asrdata.loading.rows import Rows
from asrdata.manifest.correcting import CORRECTED
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.pipelines.styles import Styles
from asrdata.text import DictionaryTokenizer, Style, Tokenizer
from asrdata.text.slots import SlotTokenizer
from asrdata.text.tokenized import Text, Tokenized, tokenize


class Member(NamedTuple):
    """One utterance in a batch's row, with where it starts and ends there, in seconds."""

    row: int
    start: float
    end: float


@dataclass(frozen=True)
class Labels:
    rows: Rows[SpeechSplit]
    tokenizer: Tokenizer
    tokenized: Sequence[Tokenized]  # one for each split
    styles: Styles = field(default_factory=Styles)
    seed: int = 0
    _by_style: dict[Style, Tokenizer] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def token_limit(self) -> int | None:
        """The most tokens that the model takes in one row."""
        return prompts.token_limit if (prompts := self.tokenizer.prompt_format) else None

    @property
    def shared_tokens(self) -> int:
        """Of each utterance's tokens, those that a packed row holds only once."""
        if (prompts := self.tokenizer.prompt_format) is None:
            return self.tokenizer.appends_eos - 1  # a space joins two utterances
        return prompts.prompt_length + 1

    @property
    def extra_tokens(self) -> int:
        """What training may add to each utterance's tokens: its two timestamps."""
        return 2 if (prompts := self.tokenizer.prompt_format) and prompts.timestamps else 0

    def text(self, members: Sequence[Member]) -> str:
        if len(members) > 1:
            return " ".join(filter(None, (self.text([member]) for member in members)))
        split, row = self.rows.locate(members[0].row)
        tokenizer = self._styled(self.styles.of(split.manifest, row))
        return tokenizer.normalize(split.manifest.transcript(row, self._has_slots))

    def tokens(self, members: Sequence[Member], epoch: int | None) -> np.ndarray:
        """`epoch` is None outside training, where no row has timestamps."""
        if (prompts := self.tokenizer.prompt_format) is None and len(members) == 1:
            return self._own_tokens(members[0])
        split, row = self.rows.locate(members[0].row)
        if prompts:
            ids = [self._own_tokens(member).tolist() for member in members]
            if epoch is not None and generator(self.seed, "times", epoch, split.id(row)).random() < prompts.timestamps:
                timed = prompts.join(ids, [(member.start, member.end) for member in members])
                if len(timed) <= prompts.token_limit:
                    return np.array(timed, np.int64)
            return np.array(prompts.join(ids), np.int64)
        language = self.styles.of(split.manifest, row).language
        as_it_is = Style(language=language, case="keep", strip_punctuation=False)  # each is normalised already
        return np.array(self._styled(as_it_is).encode(self.text(members)), np.int64)

    def _own_tokens(self, member: Member) -> np.ndarray:
        number, row = self.rows.position(member.row)
        return self.tokenized[number].tokens[row]

    @cached_property
    def _has_slots(self) -> bool:
        return isinstance(self.tokenizer, SlotTokenizer)

    def _styled(self, style: Style) -> Tokenizer:
        if (tokenizer := self._by_style.get(style)) is None:
            tokenizer = self._by_style[style] = self.tokenizer.styled(style)
        return tokenizer


def tokenize_split(
    split: SpeechSplit, transcripts: Iterable[str], tokenizer: Tokenizer, cache: Cache, styles: Styles | None = None
) -> Tokenized:
    """A dictionary takes the labels that are stored with the corpus, where there are any."""
    labels, styled = split.manifest.labels, styles.key(split.manifest) if styles else []
    texts: Iterable[Text] = styles.attach(split.manifest, transcripts) if styles and styled else transcripts
    if is_stored := isinstance(tokenizer, DictionaryTokenizer) and len(labels.values) > 0:
        if labels.values.max() >= tokenizer.vocab_size:
            row = int(labels.offsets.searchsorted(labels.values.argmax(), "right")) - 1
            raise DataError(
                f"{split.id(row)} has the stored label {labels.values.max()}, but the dictionary has only "
                f"{tokenizer.vocab_size} symbols. Set tokenizer.path to the database's dictionary."
            )
        marks = (split.manifest.reviewed == CORRECTED).tolist()
        texts = (split.manifest.texts.text(row) if is_new else labels[row] for row, is_new in enumerate(marks))
    return tokenize(
        split.name, enumerate(texts, 1), [split.fingerprint, is_stored, "speech", *styled], tokenizer, cache
    )
