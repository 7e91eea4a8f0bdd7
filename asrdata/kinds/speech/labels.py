"""The tokens and normalised texts of a batch's rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from asrdata.cache import Cache
from asrdata.errors import DataError
from asrdata.kinds.speech.rows import SpeechSplit
from asrdata.kinds.styles import Styles
from asrdata.loading.rows import Rows
from asrdata.seeding import generator
from asrdata.text import DictionaryTokenizer, Style, Tokenizer
from asrdata.text.huggingface import whisper_labels
from asrdata.text.slots import SlotTokenizer
from asrdata.text.tokenized import Text, Tokenized, tokenize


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
    styles: Styles = field(default_factory=Styles)
    seed: int = 0

    def lengths(self) -> np.ndarray:
        return np.concatenate([some.tokens.lengths() for some in self.tokenized])

    def ctc_frames(self) -> np.ndarray:
        return np.concatenate([some.ctc_frames for some in self.tokenized])

    @property
    def token_limit(self) -> int | None:
        """The most tokens that the model takes in one row."""
        whisper = whisper_labels(self.tokenizer)
        return whisper.token_limit if whisper else None

    @property
    def shared_tokens(self) -> int:
        """Of each utterance's tokens, those that a packed row holds only once."""
        if (whisper := whisper_labels(self.tokenizer)) is None:
            return self.tokenizer.appends_eos - 1  # a space joins two utterances
        has_form = whisper.applies(self.tokenizer.normalizer.language) or all(map(has_languages, self.rows.splits))
        return whisper.prompt_length + 1 if has_form else 0

    @property
    def extra_tokens(self) -> int:
        """What training may add to each utterance's tokens: its two timestamps."""
        whisper = whisper_labels(self.tokenizer)
        return 2 if whisper and whisper.timestamps else 0

    def text(self, members: Sequence[Member]) -> str:
        with_slots = isinstance(self.tokenizer, SlotTokenizer)
        places = (self.rows.locate(member.row) for member in members)
        texts = (
            self.tokenizer.styled(self.styles.of(split.manifest, row)).normalize(
                split.manifest.transcript(row, with_slots)
            )
            for split, row in places
        )
        return " ".join(filter(None, texts))

    def tokens(self, members: Sequence[Member], epoch: int | None) -> np.ndarray:
        """`epoch` is None outside training, where no row has timestamps."""
        own = [self.tokenized[number].tokens[row] for number, row in (self.rows.position(m.row) for m in members)]
        if (whisper := whisper_labels(self.tokenizer)) is None and len(members) == 1:
            return own[0]
        split, row = self.rows.locate(members[0].row)
        language = self.styles.of(split.manifest, row).language
        if whisper and whisper.applies(language or self.tokenizer.normalizer.language):
            ids = [some.tolist() for some in own]
            if epoch is not None and generator(self.seed, "times", epoch, split.id(row)).random() < whisper.timestamps:
                timed = whisper.join(ids, [(member.start, member.end) for member in members])
                if len(timed) <= whisper.token_limit:
                    return np.array(timed, np.int64)
            return np.array(whisper.join(ids), np.int64)
        if len(members) == 1:
            return own[0]
        as_it_is = Style(language=language, case="keep", strip_punctuation=False)  # each is normalised already
        return np.array(self.tokenizer.styled(as_it_is).encode(self.text(members)), np.int64)


def has_languages(split: SpeechSplit) -> bool:
    return bool(split.manifest.languages.lengths().all())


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
        texts = (labels[row] for row in range(len(labels)))
    return tokenize(split.name, enumerate(texts, 1), [split.fingerprint, is_stored, *styled], tokenizer, cache)
