"""From a CTC model's outputs to hypotheses: text, word times, confidence and loss gap."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from rapidfuzz.distance import Prefix
from torch import Tensor
from torch.nn.functional import ctc_loss

from asrdata.formats.segments import TimedWord, split_words
from asrdata.pipelines.speech.batch import SpeechBatch
from asrdata.text import Tokenizer
from asrdata.transcribing.terms import TermCorrector
from asrdata.transcribing.transcriber import Hypothesis

log = logging.getLogger(__name__)

_TERM_BONUS = 8.0  # nats. On test-other, 10 began to write terms that were not said
# A word's first spike comes after its start, and its last one before its end.
_LATE_SECONDS, _EARLY_SECONDS = 0.05, 0.03
_FADE_SECONDS = 0.07  # from its last spike to the end of a word before a pause
_PAUSE_SECONDS = 0.3  # words whose spikes are nearer than this have no silence between them


def decode(
    logits: Tensor, lengths: Tensor, batch: SpeechBatch, tokenizer: Tokenizer, terms: TermCorrector | None = None
) -> list[Hypothesis]:
    """The confidence is the geometric mean probability of the path's labels, and 0 where it writes nothing."""
    gaps, hypotheses = loss_gaps(logits, lengths, batch, tokenizer), []
    for row, (path, scores) in enumerate(best_paths(logits, lengths, tokenizer)):
        text, own = path_text(path, tokenizer), scores[np.arange(len(path)), path]
        confidence = math.exp(own[path != tokenizer.blank_id].mean()) if text else 0.0
        words = path_words(path, own, tokenizer, batch.durations[row]) if batch.durations else []
        one = Hypothesis(text, math.nan if np.isnan(own).any() else confidence, loss_gap=gaps[row], words=words)
        hypotheses.append(terms.correct(one, partial(score_texts, scores, tokenizer)) if terms else one)
    return hypotheses


def term_corrector(terms: Sequence[str], tokenizer: Tokenizer) -> TermCorrector:
    """The terms are spelled as the model writes, such as in capitals."""

    def spell(term: str) -> str:
        encoded = map(tokenizer.encode, (term, term.lower(), term.upper()))
        return next((tokenizer.decode(ids).strip() for ids in encoded if tokenizer.unk_id not in ids), "")

    spelled = {term: spell(term) for term in terms}
    if lost := [term for term, text in spelled.items() if not text]:
        log.warning("The model has no labels for %d of recipe.terms, such as %r. Spell them out.", len(lost), lost[0])
    return TermCorrector(list(dict.fromkeys(filter(None, spelled.values()))), _TERM_BONUS)


def score_texts(log_probabilities: np.ndarray, tokenizer: Tokenizer, texts: list[str], _: list[str]) -> list[float]:
    """A `Scorer` for one row: the log probability of each text, over all of its alignments."""
    frames, blank = torch.from_numpy(log_probabilities), tokenizer.blank_id or 0
    rows = (
        torch.tensor([n for n in tokenizer.encode(text) if n != tokenizer.eos_id], dtype=torch.long) for text in texts
    )
    return [
        -ctc_loss(frames, row, torch.tensor(len(frames)), torch.tensor(len(row)), blank, "sum").item() for row in rows
    ]


def best_paths(logits: Tensor, lengths: Tensor, tokenizer: Tokenizer) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each row's id at each frame, with its log probabilities of shape (frames, vocabulary)."""
    for row, length in zip(logits, lengths.tolist(), strict=True):
        scores = row[:length].to(torch.float32, copy=True)
        if tokenizer.eos_id is not None:  # never a label, and it would cut the hypothesis short
            scores[:, tokenizer.eos_id] = -math.inf
        values = scores.detach().log_softmax(-1).cpu().numpy()
        yield values.argmax(-1), values


def path_text(path: np.ndarray, tokenizer: Tokenizer) -> str:
    return " ".join(tokenizer.decode(path, collapse_repeats=True).split())


def path_words(path: np.ndarray, scores: np.ndarray, tokenizer: Tokenizer, seconds: float) -> list[TimedWord]:
    """Return the words of a path that lasts `seconds`. `scores` has the log probability of each of its frames."""
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    is_label = ~np.isin(path[edges[:-1]], [n for n in (tokenizer.blank_id, tokenizer.pad_id) if n is not None])
    starts, ends = edges[:-1][is_label], edges[1:][is_label]
    if not (words := split_words(path_text(path, tokenizer))):
        return []
    # Labels and words are matched by how many characters other than spaces have been written.
    written = written_characters(path[starts].tolist(), "".join(words), tokenizer)
    offsets = np.cumsum([0, *map(len, words)])
    firsts, lasts = written.searchsorted(offsets[:-1], "right"), written.searchsorted(offsets[1:])
    before = np.r_[0, written]

    def times(labels: np.ndarray, positions: np.ndarray) -> np.ndarray:
        share = (positions - before[labels]) / (written - before[:-1])[labels]  # one label may write several words
        return (starts[labels] + share * (ends - starts)[labels]) * seconds / len(path)

    probabilities = (math.exp(scores[starts[a : b + 1]].mean()) for a, b in zip(firsts, lasts, strict=True))
    timed = list(map(TimedWord, words, times(firsts, offsets[:-1]), times(lasts, offsets[1:]), probabilities))
    return close_gaps(timed, seconds)


def close_gaps(words: Sequence[TimedWord], seconds: float) -> list[TimedWord]:
    """Widen words from their spikes to what was said, within 0 and `seconds`. They meet unless there is a pause."""
    starts = [max(word.start - _LATE_SECONDS, 0.0) for word in words]
    ends = [min(word.end + _FADE_SECONDS, seconds) for word in words]
    for n, (left, right) in enumerate(pairwise(words)):
        if (gap := right.start - left.end) < _PAUSE_SECONDS:
            boundary = min(starts[n + 1], left.end + gap * _EARLY_SECONDS / (_EARLY_SECONDS + _LATE_SECONDS))
            ends[n] = starts[n + 1] = max(boundary, (starts[n] + left.end) / 2)
    times = zip(words, starts, ends, strict=True)
    return [word._replace(start=round(float(start), 3), end=round(float(end), 3)) for word, start, end in times]


def written_characters(labels: list[int], characters: str, tokenizer: Tokenizer) -> np.ndarray:
    """Return how many of `characters` there are after each label. One that is only begun counts half."""
    pieces = {label: "".join(tokenizer.decode([label]).split()) for label in set(labels)}
    if "".join(pieces[label] for label in labels) == characters:
        return np.cumsum([len(pieces[label]) for label in labels])
    # What a label writes depends on its neighbours, as where a character has a label for each byte.
    texts = ("".join(tokenizer.decode(labels[: n + 1]).split()) for n in range(len(labels)))
    counts = [(done := Prefix.similarity(text, characters)) + 0.5 * (len(text) > done) for text in texts]
    return np.minimum.accumulate(counts[::-1])[::-1]


def loss_gaps(logits: Tensor, lengths: Tensor, batch: SpeechBatch, tokenizer: Tokenizer) -> list[float | None]:
    """Return `Hypothesis.loss_gap` for each row. Unknown tokens, which are mostly punctuation, do not count."""
    if not any(batch.texts):
        return [None] * len(logits)
    blank, frames = tokenizer.blank_id or 0, lengths.cpu()
    log_probabilities = logits.float().log_softmax(-1).cpu()  # not every accelerator has the CTC loss

    def losses(rows: Sequence[Tensor]) -> Tensor:
        sizes = torch.tensor(list(map(len, rows)))
        return ctc_loss(log_probabilities.transpose(0, 1), torch.cat(list(rows)), frames, sizes, blank, "none")

    paths = (path[:n].unique_consecutive() for path, n in zip(log_probabilities.argmax(-1), frames, strict=True))
    labels = (row[:n] for row, n in zip(batch.tokens.cpu(), batch.label_lengths.tolist(), strict=True))
    unknown = -1 if tokenizer.unk_id is None else tokenizer.unk_id
    gaps = losses([row[row != unknown] for row in labels]) - losses([path[path != blank] for path in paths])
    return [max(gap, 0.0) if math.isfinite(gap) else None for gap in gaps.tolist()]


def ctc_losses(batch: SpeechBatch, logits: Tensor, lengths: Tensor, blank_id: int) -> Tensor:
    """Return each row's loss, which is 0 where its labels do not fit its frames."""
    log_probabilities = logits.float().log_softmax(-1).transpose(0, 1)
    # CUDA's has no deterministic gradient, and older torch has none on MPS.
    is_here = logits.device.type == "cuda" and not torch.are_deterministic_algorithms_enabled()
    arguments = (log_probabilities, batch.tokens, lengths, batch.label_lengths)
    scores, tokens, frames, labels = (tensor if is_here else tensor.cpu() for tensor in arguments)
    return ctc_loss(scores, tokens, frames, labels, blank_id, "none", zero_infinity=True).to(logits.device)
