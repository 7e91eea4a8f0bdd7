import json
import shutil

import pytest
import torch

import asrdata
from asrdata import AsrDataError
from helpers import TINY, cli, job, read_jsonl, result_of, write_jsonl


def test_the_demo_learns(tmp_path):
    done = cli(tmp_path, "trainer.max_epochs=5", "trainer.accelerator=cpu")
    result = result_of(done.folder)
    assert result["version"] == 1 and result["objective"] == result["splits"]["dev"]["wer"]
    assert result["splits"]["test"]["wer"] < 0.15 and result["splits"]["test"]["utterances"] == 80
    for label in (
        "synthetic speech",
        "hours",
        "excluded",
        "per rank",
        "in all",
        "padding",
        "size 80",
        "vocabulary",
        "unknown tokens",
        "32 steps",
    ):
        assert label in done.output
    rows = [row for row in read_jsonl(done.folder / "hypotheses.jsonl") if row["split"] == "test"]
    assert sum(len(row["reference"].split()) for row in rows) == result["splits"]["test"]["words"]


@pytest.mark.parametrize("tokenizer", ["character", "subword", "word"])
def test_real_librispeech(shared, tmp_path, tokenizer):
    corpus = ["corpus=librispeech", f"corpus.root={shared}/LibriSpeech", "corpus.test=[test-other]"]
    scores = job(tmp_path, *corpus, *TINY, f"tokenizer={tokenizer}", "trainer.limit_train_batches=3")["splits"][
        "test-other"
    ]
    assert (scores["utterances"], scores["words"]) == (100, 1892) and scores["wer"] == scores["word_errors"] / 1892


@pytest.fixture(scope="module")
def trained(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    job(folder, *small, *TINY, "tokenizer=subword", "features.normalize=global", "features.deltas=1")
    return folder


def test_eval_needs_only_the_checkpoint(small, trained, tmp_path, capsys):
    checkpoint = shutil.copy(trained / "checkpoints/best.ckpt", tmp_path)
    root = shutil.copytree(small[1].partition("=")[2], tmp_path / "corpus", ignore=shutil.ignore_patterns("train*"))
    variants = [[], [f"corpus.root={root}", "tokenizer=word", "features.num_bins=7"], [*small, "corpus.train=[]"]]
    for overrides in variants:
        assert (
            job(tmp_path / "out", "task=eval", f"ckpt_path={checkpoint}", *overrides)["splits"]
            == result_of(trained)["splits"]
        )
        assert read_jsonl(tmp_path / "out/hypotheses.jsonl") == read_jsonl(trained / "hypotheses.jsonl")
    assert "no effect       tokenizer, features.num_bins" in capsys.readouterr().out
    assert job(tmp_path / "out", "task=eval", f"ckpt_path={checkpoint}", "corpus.dev=[]")["objective"] is None
    saved = asrdata.load(f"tokenizer.path={trained}/tokenizer.json").tokenizer
    assert saved.encode("PLAY JAZZ") == asrdata.load(*small, "tokenizer=subword").tokenizer.encode("PLAY JAZZ")


def test_eval_needs_a_checkpoint(tmp_path):
    with pytest.raises(AsrDataError, match="needs ckpt_path"):
        job(tmp_path, "task=eval")


def test_a_checkpoint_cannot_choose_code(trained, tmp_path):
    contents = torch.load(trained / "checkpoints/best.ckpt")
    contents["asrdata"]["config"]["recipe"]["_target_"] = "builtins.print"
    torch.save(contents, tmp_path / "edited.ckpt")
    torch.save({"object": tmp_path}, tmp_path / "pickled.ckpt")
    (tmp_path / "junk.ckpt").write_text("junk")
    for name, cause in {
        "edited": "never imported",
        "pickled": "more than tensors",
        "junk": "damaged",
        "absent": "not a file",
    }.items():
        with pytest.raises(AsrDataError, match=cause):
            job(tmp_path, "task=eval", f"ckpt_path={tmp_path}/{name}.ckpt")


@pytest.mark.parametrize(
    "change, cause", [("tokenizer=word", "the tokenizer changed"), ("recipe.width=9", "differs from this one")]
)
def test_a_resume_that_does_not_fit(small, trained, tmp_path, change, cause):
    same = [*small, *TINY, "tokenizer=subword", "features.normalize=global", "features.deltas=1"]
    with pytest.raises(AsrDataError, match=cause):
        job(tmp_path, *same, change, f"ckpt_path={trained}/checkpoints/last.ckpt")


@pytest.mark.parametrize(
    "overrides, cause",
    [
        (["corpus=librispeech", "corpus.root=nowhere"], "nowhere does not exist"),
        (["batching.size=3"], "batching.size"),
        (["store=null"], "Choose one of: lmdb, none"),
        (["corpus.root=/data/été"], "needs inner quotes"),
        (["corpus.train=[a-{0..7}.tar]"], "a brace range needs inner quotes"),
        (["+trainer.max_epoch=3"], "Did you mean 'max_epochs'"),
    ],
)
def test_a_mistake_is_a_few_lines(tmp_path, overrides, cause):
    error = cli(tmp_path, *overrides, ok=False).stderr
    assert cause in error and len(error.splitlines()) < 8


@pytest.mark.parametrize("mistake", ["trainer.precision=17", "recipe.kernel_frames=4", "corpus.test=[absent]"])
def test_a_mistake_is_found_before_a_store_is_built(small, tmp_path, mistake):
    with pytest.raises(AsrDataError):
        job(tmp_path, *small, "store=lmdb", f"store.dir={tmp_path}/stores", mistake)
    assert not (tmp_path / "stores").exists()


@pytest.mark.parametrize("key, value", [("val_check_interval", 1000), ("limit_test_batches", 0.001)])
def test_a_trainer_setting_that_does_not_fit_the_data(small, tmp_path, key, value):
    with pytest.raises(asrdata.ConfigError, match=f"trainer: .*{key}"):
        job(tmp_path, *small, *TINY, f"trainer.{key}={value}")


def test_a_terminated_job_does_not_pass_for_a_finished_one(small, tmp_path):
    done = cli(tmp_path, *small, *TINY, "trainer.callbacks=[{_target_:own_parts.Terminate}]", ok=False)
    assert done.returncode == 143 and not (done.folder / "result.json").exists()


def test_relative_paths_with_chdir_and_repeating_a_job(small, tmp_path):
    shutil.copytree(small[1].partition("=")[2], tmp_path / "corpus")
    first = cli(
        tmp_path, *small, *TINY, "corpus.root=corpus", "cache_dir=cache", "hydra.job.chdir=true", "augment=full"
    ).folder
    second = cli(tmp_path / "elsewhere", "--config-dir", first, "--config-name", "resolved").folder
    assert (tmp_path / "cache/manifests").is_dir()
    for name in ("result.json", "run.json", "resolved.yaml", "hypotheses.jsonl"):
        assert (first / name).read_text() == (second / name).read_text()
    record = json.loads((first / "run.json").read_text())
    assert record["versions"]["torch"] and set(record["fingerprints"]["splits"]) == {"train", "dev", "test"}


def test_a_plan_from_lengths_alone(shared, tmp_path):
    pairs = [line.split() for line in (shared / "librispeech-lengths/train-clean-100.tsv").read_text().splitlines()]
    rows = [
        {"audio_filepath": f"absent/{name}.flac", "duration": int(samples) / 16000, "text": "A"}
        for name, samples in pairs
    ]
    listing = write_jsonl(tmp_path / "lengths.jsonl", rows)
    options = [
        "task=plan",
        "task.world_size=8",
        "batching.max_batch_seconds=200",
        "features.normalize=global",
        "store=lmdb",
    ]
    result = job(tmp_path, "corpus=manifest", f"corpus.train=[{listing}]", *options)
    lines, seconds = read_jsonl(tmp_path / "plan.jsonl"), {name: int(samples) / 16000 for name, samples in pairs}
    assert [(line["epoch"], line["step"], line["rank"]) for line in lines] == [
        (epoch, step, rank) for epoch in range(2) for step in range(result["steps"]) for rank in range(8)
    ]
    assert sorted(name for line in lines if line["epoch"] for name in line["ids"]) == sorted(seconds)
    costs = [len(line["ids"]) * max(map(seconds.get, line["ids"])) for line in lines]
    assert result["largest_batch_cost"] == pytest.approx(max(costs)) and max(costs) <= 200
    assert result["padding"] == pytest.approx(1 - 2 * sum(seconds.values()) / sum(costs), abs=1e-5)


def test_the_plan_page_keeps_text_as_text(small, tmp_path):
    root = shutil.copytree(small[1].partition("=")[2], tmp_path / "corpus")
    rows = [row | {"id": f"<b>{n}", "text": "<script>&"} for n, row in enumerate(read_jsonl(root / "train.jsonl"))]
    write_jsonl(root / "train.jsonl", rows)
    job(
        tmp_path,
        *small,
        f"corpus.root={root}",
        "task=plan",
        "augment=full",
        "filter.min_seconds=1",
        "task.world_size=2",
    )
    page = (tmp_path / "plan.html").read_text()
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;&amp;" in page
    # Two of the three examples drew another speed, and are played before and after.
    assert (page.count("<audio"), page.count("<img")) == (5, 6) and "filter.min_seconds=1" in page
    assert page.count("src=") == page.count('src="data:')


def test_a_terminal_that_lacks_a_character_still_gets_the_summary(small, tmp_path):
    done = cli(tmp_path, *small, "task=plan", "corpus.exclude=['été']", env={"PYTHONIOENCODING": "ascii"}, fresh=True)
    assert r"has the id '\xe9t\xe9'" in done.stdout
