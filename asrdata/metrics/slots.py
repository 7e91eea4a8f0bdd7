"""SUPERB's slot filling scores."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from rapidfuzz.distance import Levenshtein

from asrdata.kinds.speech.batch import SpeechBatch
from asrdata.metrics.error_rate import ErrorRate, count_errors, error_rates
from asrdata.metrics.totals import QUANTUM, Totals, quanta, ratio


class SlotScores(Totals):
    """Compares tagged hypotheses with `batch.texts`, given the tokenizer's `slots`.

    `slot_type_f1` compares the sets of slot types in each utterance, and is averaged. `slot_value_cer` pairs
    each reference value with the closest hypothesis value of its type, or with nothing. The error rates
    are those of the words without their tags.
    """

    names = (*ErrorRate.names, "f1", "value_errors", "value_characters")

    def __init__(self, slots: Collection[str], split: str | None = None, **options: Any) -> None:
        super().__init__(split, **options)
        self.slots = frozenset(slots)

    def update(self, batch: SpeechBatch, hypotheses: Sequence[str]) -> None:
        self._add(batch, (self._count(*pair) for pair in zip(batch.texts, hypotheses, strict=True)))

    def compute(self) -> dict[str, torch.Tensor]:
        totals = self._named()
        return {
            "slot_type_f1": ratio(totals["f1"], totals["utterances"]) * QUANTUM,
            "slot_value_cer": ratio(totals["value_errors"], totals["value_characters"]),
        } | error_rates(totals)

    def _count(self, reference: str, hypothesis: str) -> tuple[int, ...]:
        (expected_words, expected), (said_words, said) = self._parse(reference), self._parse(hypothesis)
        types = len(expected) + len(said)
        f1 = 2 * len(expected.keys() & said.keys()) / types if types else 1.0
        values = [(value, said.get(slot, [""])) for slot, some in expected.items() for value in some]
        errors = sum(min(Levenshtein.distance(value, other) for other in others) for value, others in values)
        return (*count_errors(expected_words, said_words), quanta(f1), errors, sum(len(value) for value, _ in values))

    def _parse(self, text: str) -> tuple[str, dict[str, list[str]]]:
        """Return the plain words, and each slot's values. A value counts only between its own two tags."""
        words: list[str] = []
        values: dict[str, list[str]] = {}
        slot, start = None, 0
        for word in text.split():
            if word[:2] not in ("B-", "E-") or word[2:] not in self.slots:
                words.append(word)
                continue
            if slot and word == f"E-{slot}" and words[start:]:
                values.setdefault(slot, []).append(" ".join(words[start:]))
            slot, start = word[2:] if word[0] == "B" else None, len(words)
        return " ".join(words), values
