import re
import subprocess
import sys
from importlib import metadata

import pytest
from omegaconf import OmegaConf

import asrdata
from asrdata import AsrDataError
from asrdata.config.choices import _parsed, group_comments, group_defaults, packaged, packaged_choices, top_level_keys
from asrdata.config.compose import compose
from asrdata.config.instantiate import find_target, parameters
from helpers import ROOT, TINY, cli, ids_of, job, result_of, run, write_manifest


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
    assert compose("~seed", "~loader", "~batching.window_chunks", {"experiment": None}).as_dict() == compose().as_dict()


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
    for group in ("features", "recipe"):  # the model chooses the class of `pretrained`
        choices[group] = [pair for pair in choices[group] if pair[0] != "pretrained"]
    for turn in range(max(map(len, choices.values()))):
        chosen = {group: some[turn % len(some)] for group, some in choices.items()}
        values = compose(f"experiment={preset}", {group: name for group, (name, _) in chosen.items()}).as_dict()
        assert all(values[group]["_target_"] == choice["_target_"] for group, (_, choice) in chosen.items())


@pytest.mark.parametrize("group", ["batching", "features", "augment", "store", "corpus", "task", "data", "tokenizer"])
def test_a_choice_has_the_keys_and_the_defaults_of_its_class(group):
    for name, choice in packaged_choices(group).items():
        if choice["_target_"] not in (None, "model"):
            taken, keys = parameters(find_target(choice, group)), packaged("config").get(group, {}) | choice
            others = taken.keys() & group_defaults(group).keys() - keys.keys()
            assert not others and set(choice) <= {"_target_", *taken, *packaged("config").get(group, ())}, name
            presets = {"root", "path", *(choice if group == "augment" else ())}
            for key in taken.keys() & {key for key in keys if keys[key] is not None} - presets:
                default = taken[key].default
                assert keys[key] == (list(default) if isinstance(default, tuple) else default), (name, key)


def test_every_key_has_a_comment():
    for group in top_level_keys() - {"trainer", "logger"}:
        assert {key for key in group_defaults(group) if key not in group_comments(group, None)} == set(), group


def test_settings_have_a_field_for_each_key_and_cannot_be_changed():
    settings = compose("seed=3", "resume.on_change=new_epoch", "checkpoint.every_n_steps=1e3", "features.deltas=1")
    assert (settings.seed, settings.resume.on_change, settings.checkpoint.every_n_steps) == (3, "new_epoch", 1000)
    assert settings.with_keys("features", deltas=2).features["deltas"] == 2 and settings.features["deltas"] == 1
    with pytest.raises(TypeError):
        settings.features["deltas"] = 2
    with pytest.raises(AttributeError):
        settings.seed = 4


def test_a_choice_holds_only_its_own_keys_and_accepts_those_of_the_others(small, tmp_path):
    assert compose("task=plan").task.keys() == {"_target_", "world_size", "epochs", "examples"}
    sweep = ["-m", "task=plan", "task.examples=0", "batching=random,budget", "batching.max_batch_seconds=3"]
    done = cli(tmp_path, *sweep, *small)
    assert re.findall(r"no effect +(\S+)", done.output) == ["batching.max_batch_seconds"]
    rows = [result_of(done.folder / number)["largest_batch_rows"] for number in "01"]
    assert rows[0] == 16 > rows[1]


def test_a_job_of_the_first_release_repeats(small, tmp_path):
    saved = ["--config-dir", ROOT / "tests/frozen/resolved-1", "--config-name", "resolved"]
    result = result_of(cli(tmp_path, *saved, f"cache_dir={tmp_path}/cache").folder)
    expected = result_of(ROOT / "tests/frozen/resolved-1")
    assert {key: result[key] for key in expected} == expected


@pytest.mark.parametrize(
    "mistake", ["recipe.lr=1", "+recipe.widht=3", "+trainer.max_epoch=3", "+batching.size=3", "+loader.workers=2"]
)
def test_a_mistyped_key_is_reported_before_torch_is_imported(tmp_path, mistake):
    done = run("-X", "importtime", "-m", "asrdata", mistake, cwd=tmp_path, fresh=True, ok=False)
    assert f"The key {mistake.lstrip('+').partition('=')[0]} is unknown" in done.stderr
    assert " torch\n" not in done.stderr


def test_no_argument_of_the_trainer_passes_for_a_mistyped_key():
    from pytorch_lightning import Trainer

    added = {f"trainer.{name}": None for name in parameters(Trainer)}
    assert compose(added).trainer.keys() == parameters(Trainer).keys()


def test_paths_start_from_the_working_directory_and_names_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = compose(
        "task=compare", "task.runs=[a,b]", "tokenizer.path=v.txt", "augment.noise=n", "cache_dir=c"
    ).as_dict()
    found = [*values["task"]["runs"], values["tokenizer"]["path"], *values["augment"]["noise"], values["cache_dir"]]
    assert found == [str(tmp_path / name) for name in ("a", "b", "v.txt", "n", "c")]
    values = compose("experiment=whisper", "recipe.pretrained=org/model").as_dict()
    assert values["tokenizer"]["path"] == values["recipe"]["pretrained"] == "org/model"


def test_the_help_of_a_task_and_the_version():
    shown = re.findall(r"^  (\S+)=", run("-m", "asrdata", "task=plan", "--help").stdout, re.MULTILINE)
    assert shown == ["task.world_size", "task.epochs", "task.examples"]
    assert run("-m", "asrdata", "--version").stdout == f"asrdata {metadata.version('asrdata')}\n"


@pytest.mark.parametrize(
    "key, without, with_",
    [
        ("augment.snr_db=3", "augment=full", "augment=noise"),
        ("augment.freq_masks=1", "augment=full features=waveform", "augment=full"),
        ("batching.window_chunks=4", "batching.windowed=false", "batching.windowed=true"),
        ("batching.half_batch_tokens=9", "batching=random", "batching=random data=text"),
        ("loader.max_skipped=1", "loader.on_error=stop", "loader.on_error=skip"),
    ],
)
def test_a_key_has_no_effect_only_while_its_condition_fails(recwarn, key, without, with_):
    asrdata.load(key, *with_.split())
    assert not [warning for warning in recwarn if "no effect" in str(warning.message)]
    with pytest.warns(UserWarning, match=f"no effect: {key.partition('=')[0]} "):
        asrdata.load(key, *without.split())


def test_an_app_may_add_its_own_keys_to_the_groups_that_load_does_not_build(small):
    config = compose(*small, "features.num_bins=9").as_dict()
    config["checkpoint"]["dirpath"], config["recipe"]["heads"] = "saved", 4
    assert asrdata.load(config).feature_dim == 9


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
    assert "asrdata.cli" in imported and not imported & {"torch", "pytorch_lightning", "lightning"}
    assert ("numba" in imported) == (task == ["task=check"])  # which searches for copies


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
        "seed=3 experiment=an4 corpus.train=[a,b] tokenizer=subword +trainer.min_steps=2 ~batching.oversize",
        "batching=bucket batching=sorted ++recipe.width=4 cache_dir=${corpus.root} corpus.root=x",
        "filter.where={accent:[us]} experiment=whisper tokenizer.language=de loader={num_workers:2}",
    ],
)
def test_choices_that_are_composed_once_give_what_hydra_does(tmp_path, overrides):
    by_hydra = compose(*overrides.split(), config_dir=tmp_path).as_dict()
    for _ in range(2):
        values = compose(*overrides.split()).as_dict()
        assert values == by_hydra
        values["augment"]["speeds"].clear()


@pytest.mark.parametrize(
    "choice, keys",
    [
        ("task=train", "cache_dir ckpt_path init_from resume.dir loader.spool_dir corpus.exclude tokenizer.path"),
        ("corpus=parquet", "corpus.root corpus.index_dir"),
        ("corpus=manifest", "corpus.root corpus.audio_dir"),
        ("tokenizer=word_slot", "tokenizer.path tokenizer.slots_path"),
        ("store=lmdb", "store.dir"),
        ("task=export", "task.dir"),
        ("recipe=chain", "recipe.den_fst"),
    ],
)
def test_the_keys_that_their_comments_mark_as_paths_are_made_absolute(choice, keys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = compose(choice, *(f"{key}=here" for key in keys.split())).as_dict()
    for group, _, key in (name.rpartition(".") for name in keys.split()):
        assert (values[group] if group else values)[key] == str(tmp_path / "here")


def test_the_packaged_files_are_read_as_hydra_reads_them():
    """PyYAML alone takes 1e-3 for text."""
    for path in ROOT.glob("conf/**/*.yaml"):
        name = str(path.relative_to(ROOT / "conf").with_suffix(""))
        assert _parsed(name) == OmegaConf.to_container(OmegaConf.load(path)), name
