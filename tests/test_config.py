import dataclasses
import subprocess
import sys

import pytest

import asrdata
from asrdata import AsrDataError
from asrdata.config.compose import compose
from asrdata.config.instantiate import find_target, parameters
from asrdata.config.settings import packaged, packaged_choices
from helpers import ROOT, TINY, cli, ids_of, job, run, write_manifest


@pytest.mark.parametrize(
    "overrides, cause",
    [
        (["batching.max_secnds=3"], "max_secnds"),
        (["+batching.max_batch_secnds=3"], "max_batch_secnds is unknown. Did you mean 'max_batch_seconds'"),
        ([{"features.num_bin": 3}], "features.num_bin is unknown"),
        (["+sed=1"], "Did you mean 'seed'"),
        (["batching=bucktes"], "bucktes"),
        (["loader=3"], "loader"),
        (["store=null"], "must be a string"),
        (["~sampler"], "sampler needs a choice: one of balanced, strided"),
        (["seed=abc"], "seed=abc"),
        (["batching.max_batch_seconds=lots"], "batching.max_batch_seconds=lots must be a number"),
        (["batching.max_batch_seconds=0"], "above 0"),
        (["batching=bucket", "batching.batch_size=1.5"], "must be a whole number"),
        (["augment.speeds=[fast]"], "augment.speeds=fast"),
        (["features.normalize=cmvn"], "not one of: utterance"),
        (["features.high_hz=9000"], "features.high_hz"),
        (["features=precomputed"], "holds audio"),
        (["corpus=librispeech"], "corpus.root is not set"),
        (["corpus=mix"], "corpus.parts"),
        (["corpus.train=[tarin]"], "tarin"),
        (["corpus.train=[train,train]"], "twice"),
        (["corpus.weights=[1,2]"], "one weight per split"),
        (["corpus._target_=no.such.Thing"], "cannot be imported"),
        (["corpus.root=${nowhere}"], "nowhere"),
        (["corpus=chain_egs"], "data=chain"),
        (["cache_dir=/dev/null/cache"], "Set cache_dir"),
    ],
)
def test_a_mistake_names_its_key(overrides, cause):
    with pytest.raises(AsrDataError, match=cause):
        asrdata.load(*overrides).prepare_data()


def test_a_missing_key_takes_its_default():
    assert compose("~seed", "~loader", "~batching.oversize", {"experiment": None}).values == compose().values


def test_an_exclusion_list_that_matches_nothing_is_named(small, tmp_path, capsys):
    for name, is_named in {"nobody": True, "train3": False}.items():
        job(tmp_path, *small, "task=plan", f"corpus.exclude=[{name}]")
        assert (f"has the id '{name}'" in capsys.readouterr().out) == is_named


def test_a_mapping_needs_no_quoting(tmp_path):
    listing = write_manifest(tmp_path / "été [a=b], ${oc.env:HOME}", "my set", 2)
    loader = asrdata.load(
        {"corpus": "manifest", "corpus.train": listing, "features": {"num_bins": 9}}
    ).train_dataloader()
    assert sorted(ids_of(loader)) == ["my set0", "my set1"] and next(iter(loader)).features.shape[2] == 9


@pytest.mark.parametrize("preset", sorted(path.stem for path in (ROOT / "conf/experiment").iterdir()))
def test_any_choice_can_be_swapped_in_over_any_preset(preset):
    groups = ("batching", "features", "tokenizer", "augment", "sampler", "store", "recipe", "corpus")
    choices = {group: list(packaged_choices(group).items()) for group in groups}
    for turn in range(max(map(len, choices.values()))):
        chosen = {group: some[turn % len(some)] for group, some in choices.items()}
        values = compose(f"experiment={preset}", {group: name for group, (name, _) in chosen.items()}).values
        assert all(values[group]["_target_"] == choice["_target_"] for group, (_, choice) in chosen.items())


def test_the_config_and_the_classes_have_the_same_defaults():
    for group in ("batching", "features", "augment", "store", "corpus"):
        for choice in packaged_choices(group).values():
            if choice["_target_"] and dataclasses.is_dataclass(target := find_target(choice, group)):
                values = packaged("config")[group] | choice
                for name in parameters(target).keys() & values.keys() - {"root", "parts", *choice}:
                    default = parameters(target)[name].default
                    assert values[name] == (list(default) if isinstance(default, tuple) else default), (target, name)


def test_the_summary_names_keys_without_effect(small, tmp_path, capsys):
    unused = [
        "batching.batch_size=3",
        "store.dtype=float32",
        "augment.time_masks=4",
        "tokenizer.vocab_size=50",
        "features.num_ceps=5",
    ]
    job(tmp_path, *small, "task=plan", "seed=1", *unused)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("no effect"))
    assert line.split(maxsplit=2)[2].startswith(", ".join(override.partition("=")[0] for override in unused) + " (")


def test_help_does_not_import_torch():
    done = run("-X", "importtime", "-m", "asrdata", "--help", fresh=True)
    assert "batching: blocks, bucket, budget" in done.stdout and " torch\n" not in done.stderr
    assert len(done.stdout.splitlines()) <= 48 and "max_batch_seconds" not in done.stdout
    assert "max_batch_seconds: 45" in run("-m", "asrdata", "experiment=an4", "--cfg", "job").stdout
    completed = subprocess.run(
        [sys.executable, "-m", "asrdata", "-sc", "query=bash"],
        env={"COMP_LINE": "asrdata batching=bu"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert completed.stdout.split() == ["batching=bucket", "batching=budget"]


@pytest.mark.parametrize("task", [["task=plan", "task.examples=0"], ["task=check"]])
def test_planning_and_checking_import_no_torch(small, tmp_path, task):
    options = [*small, "tokenizer=subword", "augment=full", "features.normalize=global"]
    done = run("-X", "importtime", "-m", "asrdata", *task, *options, cwd=tmp_path, fresh=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "asrdata.cli" in imported and not imported & {"torch", "pytorch_lightning", "lightning", "numba"}


def test_a_signed_url_is_written_nowhere(small, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(
        "# @package _global_\ncorpus: {url: 'https://127.0.0.1/a?sig=SECRET'}"
    )
    signed = "corpus.index_dir=https://me:SECRET@127.0.0.1/index?X-Amz-Signature=SECRET&b=1"
    done = cli(tmp_path, "--config-dir", ".", "-m", *small, "experiment=mine", "task=check", signed)
    written = [path.read_text() for path in done.folder.rglob("*") if path.is_file()]
    assert "SECRET" not in "".join([done.output, *written]) and "127.0.0.1/index" in "".join(written)


def test_the_data_layer_imports_no_hydra_and_no_recipe():
    program = "import sys, asrdata.datamodules; assert not {'hydra', 'asrdata.recipes'} & set(sys.modules)"
    assert run("-c", program, fresh=True).returncode == 0


@pytest.mark.parametrize(
    "overrides", [["features=waveform"], ["features=spectrogram", "augment=full"], ["trainer.precision=bf16-mixed"]]
)
def test_the_recipe_takes_other_features(small, tmp_path, overrides):
    assert job(tmp_path, *small, *TINY, *overrides)["splits"]["dev"]["utterances"] == 7


@pytest.mark.parametrize(
    "overrides",
    [
        "seed=3 experiment=an4 corpus.train=[a,b] tokenizer=subword +trainer.min_steps=2 ~batching.order",
        "batching=bucket batching=sorted ++recipe.width=4 cache_dir=${corpus.root} corpus.root=x",
        "filter.where={accent:[us]} experiment=whisper tokenizer.language=de loader={num_workers:2}",
    ],
)
def test_choices_that_are_composed_once_give_what_hydra_does(tmp_path, overrides):
    by_hydra = compose(*overrides.split(), config_dir=tmp_path).values
    for _ in range(2):
        values = compose(*overrides.split()).values
        assert values == by_hydra
        values["augment"]["speeds"].clear()
