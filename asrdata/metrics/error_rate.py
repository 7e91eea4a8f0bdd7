"""Word and character error rates."""

from collections.abc import Sequence

import torch
from rapidfuzz.distance import Levenshtein

from asrdata.kinds.speech.batch import SpeechBatch
from asrdata.metrics.totals import Totals, ratio


class ErrorRate(Totals):
    """Compares hypotheses with `batch.texts`. The spaces between words count as characters.

    `compute` returns `wer`, `cer`, `word_errors`, `words`, `character_errors`, `characters` and `utterances`.
    """

    names = ("word_errors", "words", "character_errors", "characters", "utterances")

    def update(self, batch: SpeechBatch, hypotheses: Sequence[str]) -> None:
        self._add(batch, (count_errors(*pair) for pair in zip(batch.texts, hypotheses, strict=True)))

    def compute(self) -> dict[str, torch.Tensor]:
        return error_rates(self._named())


def count_errors(reference: str, hypothesis: str) -> tuple[int, ...]:
    expected, said = reference.split(), hypothesis.split()
    characters = " ".join(expected)
    character_errors = Levenshtein.distance(characters, " ".join(said))
    return Levenshtein.distance(expected, said), len(expected), character_errors, len(characters), 1


def error_rates(totals: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    rates = {
        "wer": ratio(totals["word_errors"], totals["words"]),
        "cer": ratio(totals["character_errors"], totals["characters"]),
    }
    return rates | {name: totals[name] for name in ErrorRate.names}
