from types import SimpleNamespace

import pytest
import torch

import asrdata


def batch(*texts, fillers=(), split="dev", **fields):
    return SimpleNamespace(
        texts=texts, is_filler=torch.tensor([n in fillers for n in range(len(texts))]), split=split, **fields
    )


def test_errors_are_summed_before_dividing_and_fillers_are_skipped():
    metric = asrdata.ErrorRate("dev")
    metric.update(batch("A B C D", "E", "F", fillers=[2]), ["A X C", "E", "WRONG"])
    metric.update(batch(""), ["G"])
    metric.update(batch("H", split="test"), ["WRONG"])
    scores = {name: value.item() for name, value in metric.compute().items()}
    assert scores == {
        "wer": 3 / 5,
        "cer": 4 / 8,
        "word_errors": 3,
        "words": 5,
        "substitutions": 1,
        "deletions": 1,
        "insertions": 1,
        "character_errors": 4,
        "characters": 8,
        "utterances": 3,
    }


@pytest.mark.parametrize(
    "reference, hypothesis, f1, cer",
    [
        (
            "B-artist ADELE E-artist ON B-service SPOTIFY E-service",
            "B-artist ADEL E-artist B-playlist X E-playlist",
            0.5,
            8 / 12,
        ),
        ("NO SLOTS", "B-SIDE", 1, float("nan")),
        ("B-artist AB E-artist", "B-artist AB E-service", 0, 1),
        ("B-artist AB E-artist", "B-artist XY E-artist B-artist AB E-artist", 1, 0),
    ],
)
def test_slot_scores(reference, hypothesis, f1, cer):
    scores = asrdata.SlotScores(["artist", "service", "playlist"])(batch(reference), [hypothesis])
    assert (scores["slot_type_f1"].item(), scores["slot_value_cer"].item()) == pytest.approx((f1, cer), nan_ok=True)


def test_perplexity_of_a_uniform_model():
    lengths = torch.tensor([3, 5, 9])
    scores = asrdata.Perplexity()(
        batch("", "", "", fillers=[2], token_lengths=lengths), lengths * torch.tensor(7.0).log()
    )
    assert (scores["perplexity"].item(), scores["tokens"].item()) == (pytest.approx(7), 8)
