"""Each choice in `conf/` is built and used."""

import pytest

import asrdata
from asrdata.config.choices import config_groups, packaged, packaged_choices
from asrdata.config.instantiate import find_target, parameters
from helpers import digest, ids_of

# These need data, a model or a launcher of their own, and have tests of their own.
ELSEWHERE = {"corpus", "data", "engine", "experiment", "logger", "recipe", "task", "trainer"}
NOT_FOR_PLAIN_SPEECH = {
    "features=precomputed",
    "features=pretrained",
    "tokenizer=huggingface",
    *(f"tokenizer={unit}_slot" for unit in ("character", "subword", "word")),
}


def choices(group):
    return [f"{group}={name}" for name in packaged_choices(group)]


@pytest.mark.parametrize("group", sorted(config_groups() - ELSEWHERE))
def test_each_choice_gives_a_whole_epoch_of_its_own(small, group):
    needs = {"features=whisper": ["features.num_bins=80"]}
    epochs = {}
    for choice in set(choices(group)) - NOT_FOR_PLAIN_SPEECH:
        sizes = ["batching.batch_size=4", "batching.half_batch_frames=150", "batching.max_rows=4"]
        data = asrdata.load(*small, *sizes, choice, *needs.get(choice, []))
        if group == "sampler":  # which shows only among ranks
            epochs[choice] = data.pipeline.planner.plan(0, 3).grid.tolist()
            continue
        loader = data.train_dataloader()
        first, second = list(loader), list(loader)
        assert sorted(ids_of(first)) == sorted(f"train{number}" for number in range(23)), choice
        epochs[choice] = list(map(digest, first + second))
    alike = [(a, b) for a in epochs for b in epochs if a < b and epochs[a] == epochs[b]]
    assert len(epochs) > 1 and not alike


@pytest.mark.parametrize("group", sorted(ELSEWHERE - {"experiment", "logger", "trainer"}))
def test_each_other_choice_names_its_own_class_which_takes_the_choices_keys(group):
    classes, choices = set(), {n: c for n, c in packaged_choices(group).items() if c["_target_"] != "model"}
    for name, choice in choices.items():
        classes.add(target := find_target(choice, group))
        assert choice.keys() <= {"_target_", *parameters(target), *packaged("config").get(group, ())}, name
    assert len(classes) == len(choices)
