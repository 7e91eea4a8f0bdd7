"""Checking every utterance of a corpus, and the splits against each other."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from asrdata.checking.audio import Heard, hear
from asrdata.checking.problem import Problem
from asrdata.corpora.corpus import Corpus, Utterance
from asrdata.corpora.scan import pairing_fault
from asrdata.corpora.splits import ROLES
from asrdata.datamodules import SpeechDataModule
from asrdata.errors import ConfigError, DataError
from asrdata.features import Precomputed
from asrdata.parallel import map_threads
from asrdata.text import Tokenizer
from asrdata.text.slots import SlotTokenizer

# Wide enough for any language and for one word in a second of silence.
_CHARACTERS_PER_SECOND = (0.5, 35.0)


@dataclass(slots=True)
class _Entry:
    split: str
    is_training: bool
    corpus: Corpus
    utterance: Utterance
    heard: Heard = field(default_factory=Heard)

    def problem(self, kind: str, message: str) -> Problem:
        file = str(self.utterance.audio or self.utterance.origin)
        return Problem(kind=kind, split=self.split, id=self.utterance.id, file=file, message=message)

    def transcript(self, tokenizer: Tokenizer) -> str:
        slots = f"\t{' '.join(self.utterance.slots)}" if isinstance(tokenizer, SlotTokenizer) else ""
        return f"{self.utterance.text}{slots}"


def check_corpus(data: SpeechDataModule) -> tuple[list[Problem], int]:
    """Return every problem, and the number of utterances. One fault never hides another."""
    entries, problems = _list(data)
    for entry, heard in zip(
        entries, map_threads(lambda e: hear(e.corpus, e.utterance), entries, "Decoding"), strict=True
    ):
        entry.heard = heard
        problems += [entry.problem(*fault) for fault in heard.faults]
        if fault := pairing_fault(entry.utterance):
            problems.append(
                entry.problem("missing_transcript" if entry.utterance.text is None else "missing_audio", fault)
            )
    written = [entry for entry in entries if entry.utterance.text is not None]
    tokenizer = _tokenizer(data, written)
    problems += [problem for entry in written for problem in _text_problems(entry, tokenizer, data)]
    return [*problems, *_duplicates(entries), *_mixed_rates(entries), *_shared(entries, data)], len(entries)


def _list(data: SpeechDataModule) -> tuple[list[_Entry], list[Problem]]:
    entries: list[_Entry] = []
    problems = []
    splits = dict.fromkeys(split for role in ROLES for split in data.splits.entries(role))
    if not splits:
        raise ConfigError("No split is named. Set corpus.train, corpus.dev or corpus.test.")
    for split in splits:
        listing, name, before = data.listing(split), data.splits.name(split), len(entries)
        try:
            for utterance in listing.utterances():
                entries.append(_Entry(name, split in data.splits.entries("train"), listing.corpus, utterance))
            if len(entries) == before:
                raise DataError(f"The split {name!r} is empty.")
        except DataError as error:
            problems.append(Problem(kind="unreadable_split", split=name, message=str(error)))
    return entries, problems


def _tokenizer(data: SpeechDataModule, entries: list[_Entry]) -> Tokenizer | None:
    """Learn it here, since the data module would first refuse a corpus with faults."""
    tokenizer = data.given_tokenizer
    if isinstance(tokenizer, SlotTokenizer) and entries:
        if not hasattr(entries[0].corpus, "slot_names"):
            raise ConfigError("A slot tokenizer needs slot labels, but this corpus has no slots.")
        tokenizer.set_slots(tokenizer.slots or entries[0].corpus.slot_names())
    training = [entry for entry in entries if entry.is_training] or entries
    if tokenizer.learning is not None and any(entry.utterance.text for entry in training):
        tokenizer.learn(entry.transcript(tokenizer) for entry in training)
    return tokenizer if tokenizer.learning is None else None


def _text_problems(entry: _Entry, tokenizer: Tokenizer | None, data: SpeechDataModule) -> Iterator[Problem]:
    text, heard, extractor = (" ".join((entry.utterance.text or "").split()), entry.heard, data.features.extractor)
    if not text:
        yield entry.problem("empty_text", "its transcript is empty")
        return
    if isinstance(extractor, Precomputed) or not heard.rate:
        frames, seconds = heard.length, heard.length * getattr(extractor, "frame_shift_ms", 10) / 1000
    else:
        seconds = heard.length / heard.rate
        frames = int(extractor.num_frames(np.array(round(seconds * extractor.sample_rate))))
    if seconds and not _CHARACTERS_PER_SECOND[0] <= len(text) / seconds <= _CHARACTERS_PER_SECOND[1]:
        yield entry.problem("speaking_rate", f"{len(text) / seconds:.1f} characters per second is implausible")
    if tokenizer is None:
        return
    try:
        ids = [number for number in tokenizer.encode(entry.transcript(tokenizer)) if number != tokenizer.eos_id]
    except DataError as error:
        yield entry.problem("unencodable_text", str(error))
        return
    if unknown := sum(number == tokenizer.unk_id for number in ids):
        yield entry.problem("unknown_tokens", f"{unknown} unknown token(s) in {text[:80]!r}")
    needed, subsampling = len(ids) + sum(a == b for a, b in pairwise(ids)), data.filter.ctc_subsampling or 1
    if seconds and frames // subsampling < needed:
        yield entry.problem(
            "too_long_for_ctc", f"its labels need {needed} CTC frames, and it has {frames // subsampling}"
        )


def _duplicates(entries: list[_Entry]) -> Iterator[Problem]:
    first: dict[tuple[str, str], Utterance] = {}
    for entry in entries:
        earlier = first.setdefault(("" if entry.is_training else entry.split, entry.utterance.id), entry.utterance)
        if earlier is not entry.utterance:
            yield entry.problem(
                "duplicate_id", f"its id is a duplicate of the one at {earlier.origin or earlier.audio}"
            )


def _mixed_rates(entries: list[_Entry]) -> Iterator[Problem]:
    for usual, _ in Counter(entry.heard.rate for entry in entries if entry.heard.rate).most_common(1):
        for entry in entries:
            if entry.heard.rate not in (0, usual):
                yield entry.problem("mixed_rates", f"its sample rate is {entry.heard.rate} Hz, and most are {usual} Hz")


def _shared(entries: list[_Entry], data: SpeechDataModule) -> Iterator[Problem]:
    """Reported on the training side, so that excluding it leaves the evaluation whole."""
    evaluated_splits = {data.splits.name(split) for role in ("dev", "test") for split in data.splits.entries(role)}
    evaluated = [entry for entry in entries if entry.split in evaluated_splits]
    recordings = {entry.heard.digest: entry for entry in evaluated if entry.heard.digest}
    speakers = {(id(entry.corpus), entry.utterance.speaker): entry for entry in evaluated if entry.utterance.speaker}
    for entry in entries:
        if entry.is_training and (twin := recordings.get(entry.heard.digest)):
            message = f"the same audio is evaluated as {twin.utterance.id} ({twin.utterance.audio}) in {twin.split}"
            yield entry.problem("shared_audio", message)
        if entry.is_training and (other := speakers.pop((id(entry.corpus), entry.utterance.speaker), None)):
            yield entry.problem("shared_speaker", f"the speaker {entry.utterance.speaker} is also in {other.split}")
