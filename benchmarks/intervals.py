"""How often the intervals and `task=compare` are wrong on simulated systems, and the intervals beside kaldialign's."""

import kaldialign
import numpy as np
from tabulate import tabulate

from asrdata.scoring.uncertainty import LEVEL, Units, interval, paired_test

TRIALS = 1000
TRUE_RATE = 0.2
# Speakers, and the utterances of each. With one each, they are independent utterances without a speaker.
TEST_SETS = ((30, 1), (130, 1), (8, 10), (10, 13), (40, 10))


def simulate(rng: np.random.Generator, speakers: int, each: int) -> tuple[np.ndarray, ...]:
    """Two equal systems, each with its own good and bad speakers."""
    owners = np.arange(speakers).repeat(each)
    words = rng.integers(3, 20, len(owners))
    return *(rng.binomial(words, rng.beta(4, 16, speakers)[owners]) for _ in "ab"), words, owners


def main() -> None:
    rng, rows = np.random.default_rng(0), []
    for speakers, each in TEST_SETS:
        claims = covered = 0
        for _ in range(TRIALS):
            a, b, words, owners = simulate(rng, speakers, each)
            names = [f"s{owner}" if each > 1 else None for owner in owners]
            claims += paired_test(Units.of(b - a, words, names))[1] < LEVEL
            low, high = interval(Units.of(a, words, names))
            covered += low <= TRUE_RATE <= high
        name = f"{speakers} speakers of {each} utterances" if each > 1 else f"{speakers} utterances"
        rows.append([name, f"{claims / TRIALS:.1%}", f"{covered / TRIALS:.1%}"])
    print(tabulate(rows, ["test set", "a difference is claimed", "the interval holds the true WER"]))

    gaps = []
    for count in (30, 100, 300, 1000):
        errors, _, words, _ = simulate(rng, count, 1)
        hypotheses = [["x"] * wrong + ["a"] * (length - wrong) for wrong, length in zip(errors, words, strict=True)]
        theirs = kaldialign.bootstrap_wer_ci([["a"] * length for length in words], hypotheses)
        ours = interval(Units.of(errors, words, [None] * count))
        gaps.append(np.abs(np.subtract(ours, [theirs["ci95min"], theirs["ci95max"]])).max() / (2 * theirs["ci95"]))
    print(f"The ends are within {max(gaps):.1%} of the interval's width of kaldialign's.")


if __name__ == "__main__":
    main()
