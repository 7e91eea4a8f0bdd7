"""From Whisper's tokens to hypotheses: timed words, without repetition loops and without skipped speech."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from asrdata.formats.segments import TimedWord, join_words, split_words
from asrdata.text import Tokenizer
from asrdata.transcribing.ctc import written_characters
from asrdata.transcribing.transcriber import Hypothesis
from asrdata.transcribing.vad.silero import runs
from asrdata.transcribing.whisper_model import ConvertedWhisper

_FRAME_SECONDS = 0.01
_WINDOW_FRAMES = 3000
_LOG_MEL_RANGE, _LOG_MEL_SILENCE = 2.0, -1.5  # how far features reach below their peak, and their value for zeros
_NO_SPEECH = 0.6
_LOOP_REPEATS, _LOOP_TOKENS = 3, 12
_LOOP_TOKEN_FRAMES = 4  # people repeat themselves too, but take longer than this over a token
LOOP_CONFIDENCE = 0.5  # scales that of the words before a loop
_PUNCTUATION = ".,;:!?…\"'”»)。、，！？"
_NEIGHBOURS = 3  # words
_SKIPPED_FRAMES, _UNFINISHED_FRAMES = 150, 70  # loud frames that one token cannot account for, and that the eos cannot
_LEAST_FRAMES = 20  # by which what is decoded again must be shorter than its window
_MAX_ROUNDS = 8
_LEAST_CONFIDENCE = 0.3  # of words for a sound that the model first passed over


@dataclass(frozen=True)
class _Window:
    features: np.ndarray  # (frames, bins), without padding
    language: str
    offset: int = 0  # frames from the row's start

    def padded(self) -> np.ndarray:
        floor = max(self.features.max() - _LOG_MEL_RANGE, _LOG_MEL_SILENCE)
        padding = ((0, _WINDOW_FRAMES - len(self.features)), (0, 0))
        return np.pad(self.features.clip(floor), padding, constant_values=floor)

    def part(self, start: int, end: int) -> "_Window":
        return _Window(self.features[start:end], self.language, self.offset + start)

    def seconds(self, start: int, end: int) -> tuple[float, float]:
        """Return a word's times in its row, without quiet frames at its ends: warping gives each frame a token."""
        if len(loud := start + np.flatnonzero(self.is_loud[start:end])):
            start, end = loud[0], loud[-1] + 1
        first, last = (round(float(self.offset + frame) * _FRAME_SECONDS, 2) for frame in (start, end))
        return first, last

    @cached_property
    def is_loud(self) -> np.ndarray:
        """Whether each frame is nearer to the window's speech than to its pauses, and within 30 dB of the speech."""
        decibels = 10 * np.log10((10 ** (4 * self.features.astype(float))).sum(1))
        pauses, speech = np.percentile(decibels, [5, 95])
        return decibels >= max(speech - 30, pauses + 0.3 * (speech - pauses))


class _Gap(NamedTuple):
    """Audio to decode again."""

    window: _Window
    words: slice  # those that its words replace, if they are more
    least_confidence: float = _LEAST_CONFIDENCE


@dataclass
class _Decoded:
    words: list[TimedWord] = field(default_factory=list)
    token_counts: list[int] = field(default_factory=list)  # of each word
    gaps: list[_Gap] = field(default_factory=list)

    @property
    def confidence(self) -> float:
        logs = np.log([max(word.probability, 1e-10) for word in self.words])
        return math.exp(np.average(logs, weights=self.token_counts)) if self.words else 0.0


@dataclass(frozen=True)
class WhisperDecoder:
    """Whisper may stop early, skip a sentence, run out of tokens or repeat itself. Each leaves speech to which no
    token is aligned, and that is decoded again as a window of its own.
    """

    model: ConvertedWhisper
    tokenizer: Tokenizer
    beams: int = 1

    def transcribe(
        self, features: np.ndarray, encoded: np.ndarray, frames: Sequence[int], languages: Sequence[str]
    ) -> list[Hypothesis]:
        """`features` is (rows, 3000, bins), and `encoded` is from `model.encode`. An empty language is detected."""
        codes = list(languages)
        if unknown := [row for row, code in enumerate(codes) if not code]:
            for row, code in zip(unknown, self.model.detect_languages(encoded[unknown]), strict=True):
                codes[row] = code
        windows = [_Window(row[: max(n, 1)], code) for row, n, code in zip(features, frames, codes, strict=True)]
        return [
            Hypothesis(join_words(word.word for word in one.words), one.confidence, code, words=one.words)
            for one, code in zip(self._decode(windows, encoded, _MAX_ROUNDS), codes, strict=True)
        ]

    def _decode(self, windows: list[_Window], encoded: np.ndarray, rounds: int) -> list[_Decoded]:
        languages, frames = [window.language for window in windows], [len(window.features) for window in windows]
        generated = self.model.generate(encoded, languages, frames, self.beams)
        decoded = [self._read(window, row, *one) for window, row, one in zip(windows, encoded, generated, strict=True)]
        gaps = [(one, gap) for one in decoded for gap in reversed(one.gaps)] if rounds > 1 else []
        for first in range(0, len(gaps), len(windows)):  # never a larger batch than the user chose
            parts = [gap.window for _, gap in gaps[first : first + len(windows)]]
            again = self._decode(parts, self.model.encode([part.padded() for part in parts]), rounds - 1)
            for (one, gap), new in zip(gaps[first:], again, strict=False):
                if new.confidence >= gap.least_confidence and len(new.words) > len(one.words[gap.words]):
                    one.words[gap.words], one.token_counts[gap.words] = new.words, new.token_counts
        return decoded

    def _read(self, window: _Window, encoded: np.ndarray, tokens: list[int], no_speech: float) -> _Decoded:
        if window.features.max() <= _LOG_MEL_SILENCE + 1e-3:
            return _Decoded()
        align = partial(self.model.align, encoded, window.language, frames=len(window.features))
        is_cut, loop = len(tokens) >= self.model.prompts.token_limit // 2 - 1, find_loop(tokens)
        if loop and (is_cut or np.median(np.diff(align(tokens)[0])[loop.start : loop.stop]) <= _LOOP_TOKEN_FRAMES):
            tokens, is_cut, trust = tokens[: loop.start], True, LOOP_CONFIDENCE
        else:
            loop, trust = None, 1.0
        if not (texts := split_words(self.tokenizer.decode(tokens))):
            return _Decoded()
        starts, probabilities = align(tokens)
        written, offsets = written_characters(tokens, "".join(texts), self.tokenizer), np.cumsum([0, *map(len, texts)])
        firsts, lasts = written.searchsorted(offsets[:-1], "right"), written.searchsorted(offsets[1:]) + 1
        # The token of a word's punctuation takes the pause after it.
        spoken = written.searchsorted(offsets[:-1] + [len(text.rstrip(_PUNCTUATION) or text) for text in texts]) + 1
        decoded, logs = _Decoded(), np.log(probabilities.clip(1e-10))
        for n, text in enumerate(texts[:-1] if is_cut and not loop and len(texts) > 1 else texts):  # not half a word
            probability = trust * (1 - no_speech) * math.exp(logs[firsts[n] : lasts[n]].mean())
            start = max(starts[firsts[n]], starts[spoken[n - 1]] if n else 0)  # one token may write two words
            decoded.words.append(TimedWord(text, *window.seconds(start, starts[spoken[n]]), probability))
            decoded.token_counts.append(lasts[n] - firsts[n])
        if no_speech > _NO_SPEECH and decoded.confidence <= no_speech * (1 - no_speech):  # it is surer of no speech
            return _Decoded()
        decoded.gaps = _gaps(window, starts, np.r_[firsts, lasts[-1]][: len(decoded.words) + 1], is_cut)
        return decoded


def _gaps(window: _Window, starts: np.ndarray, firsts: np.ndarray, is_cut: bool) -> list[_Gap]:
    """`starts` has the first frame of each token and of the eos, and `firsts` the token at each word boundary."""
    starts = np.r_[0, starts[1:]]
    count, frames, edges = len(firsts) - 1, len(window.features), starts[firsts]
    loud = np.r_[0, window.is_loud.cumsum()]
    skipping = np.flatnonzero(np.diff(loud[starts[: firsts[-1] + 1]]) > _SKIPPED_FRAMES)
    is_redone = np.zeros(count, bool)
    for word in firsts.searchsorted(skipping, "right") - 1:  # its neighbours are drawn into the gap too
        is_redone[max(word - _NEIGHBOURS, 0) : word + _NEIGHBOURS + 1] = True
    gaps = [_Gap(window.part(edges[a], edges[b]), slice(a, b)) for a, b in runs(is_redone)]
    if loud[-1] - loud[edges[-1]] > (_LEAST_FRAMES if is_cut else _UNFINISHED_FRAMES):
        gaps.append(_Gap(window.part(edges[-1], frames), slice(count, None), 0 if is_cut else _LEAST_CONFIDENCE))
    return [gap for gap in gaps if len(gap.window.features) <= frames - _LEAST_FRAMES]


def find_loop(tokens: Sequence[int]) -> range | None:
    """Return the positions of the earliest long run of tokens that repeat the phrase before them.

    >>> find_loop([9, *[1, 2, 3] * 6, 8])
    range(4, 19)
    """
    ids, loops = np.array(tokens), []
    for period in range(1, len(ids) // _LOOP_REPEATS + 1):
        repeats = (range(*edges) for edges in runs(ids[period:] == ids[:-period]) + period)
        loops += [run for run in repeats if len(run) >= max((_LOOP_REPEATS - 1) * period, _LOOP_TOKENS)]
    return min(loops, key=lambda run: run.start, default=None)
