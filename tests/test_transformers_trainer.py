"""`asrdata.transformers.Trainer`, with tiny random models."""

import json
import shutil
import string

import pytest
import soundfile
import torch
import transformers
from test_machine import DEVICES
from tiny_models import ctc_tokenizer, numbered, write_family, write_wav2vec2

import asrdata
from asrdata import ConfigError, DataError, ResumeError
from helpers import PROGRAMS, ROOT, read_jsonl, run, write_manifest
from manual import blocks
from programs.trainer_ranks import build

ONE_ROW = "batching.max_rows=1"
PLAIN_STEP = {"optim": "sgd", "learning_rate": 1.0, "lr_scheduler_type": "constant", "max_grad_norm": 0, "max_steps": 1}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for seed, (name, count) in enumerate({"train": 15, "three": 3, "dev": 3}.items()):
        write_manifest(folder, name, count, seed=seed)
    return folder


@pytest.fixture(scope="module")
def files(corpus):
    return ["corpus=manifest", f"corpus.root={corpus}", "corpus.train=[train.jsonl]", "corpus.dev=[dev.jsonl]"]


@pytest.fixture(scope="module")
def ctc(tmp_path_factory):
    """Without dropout or masks."""
    tokenizer = ctc_tokenizer(folder := tmp_path_factory.mktemp("ctc"), numbered(string.ascii_uppercase))
    still = {f"{name}_dropout": 0.0 for name in ("hidden", "activation", "attention", "final")}
    still |= {"layerdrop": 0.0, "mask_time_prob": 0.0}
    write_wav2vec2(folder, tokenizer.vocab_size, pad_token_id=tokenizer.pad_token_id, **still)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def moonshine(tmp_path_factory):
    return write_family(tmp_path_factory.mktemp("models") / "moonshine", "moonshine")


def after_one_step(trainer):
    """The weights after one step of SGD on the mean over all labels, by the model's own loss on each row."""
    model, total = trainer.model, 0
    for batch in trainer.data.train_dataloader():
        labels = batch.tokens[:, : batch.label_lengths[0]] if "CTC" in type(model).__name__ else batch.tokens[:, 1:]
        loss = model(batch.features[..., 0], labels=labels).loss
        (loss if "CTC" in type(model).__name__ else loss * labels.numel()).backward()
        total += labels.numel()
    return {name: weight - weight.grad / total for name, weight in model.named_parameters() if weight.requires_grad}


def test_accumulation_weights_every_label_equally(moonshine, files, tmp_path):
    overrides = [*files, "corpus.train=[three.jsonl]", ONE_ROW]
    trainer = build(moonshine, overrides, tmp_path, gradient_accumulation_steps=4, **PLAIN_STEP)
    trainer.train()
    expected = after_one_step(build(moonshine, overrides, tmp_path))
    torch.testing.assert_close(dict(trainer.model.named_parameters()), expected, atol=1e-4, rtol=1e-4)


def test_batch_normalisation_keeps_its_statistics(files, tmp_path):
    trainer = build(write_family(tmp_path / "parakeet", "parakeet"), files, tmp_path, save_strategy="no", **PLAIN_STEP)
    trainer.train()
    means = [buffer for name, buffer in trainer.model.named_buffers() if name.endswith("running_mean")]
    assert means and not any(mean.any() for mean in means)


def test_two_ranks_are_killed_and_resume_with_the_same_batches(ctc, moonshine, files, tmp_path):
    moonshine = shutil.copytree(moonshine, tmp_path / "with_dropout")
    transformers.AutoConfig.from_pretrained(moonshine, attention_dropout=0.3).save_pretrained(moonshine)
    packed = [*files, "batching.pack=true", "batching.pack_seconds=3", ONE_ROW, "augment=specaugment"]
    arguments = {"num_train_epochs": 2, "gradient_accumulation_steps": 2, "save_steps": 1, "learning_rate": 0.01}
    whole = {"model": str(moonshine), "overrides": packed, "arguments": arguments, "folder": str(tmp_path / "whole")}
    again = whole | {"folder": str(tmp_path / "again")}
    filled = {"model": str(ctc), "overrides": [*files, "corpus.train=[three.jsonl]", ONE_ROW]}
    filled |= {"arguments": PLAIN_STEP | {"gradient_accumulation_steps": 2}, "folder": str(tmp_path / "filled")}
    runs = [whole, again | {"kill_at": 1}, again | {"resumes": True}, filled]
    run(PROGRAMS / "trainer_ranks.py", json.dumps(runs), extras=True)

    def results(name):
        return [torch.load(tmp_path / name / f"rank{rank}.pt") for rank in range(2)]

    def rows(*batches):
        return [row for some in batches for batch in some for row in batch["members"]]

    for one, resumed in zip(ranks := results("whole"), results("again"), strict=True):
        assert resumed["seen"] == one["seen"][2:] and resumed["scores"][0] == one["scores"][0]
        torch.testing.assert_close(resumed["weights"], one["weights"], rtol=0, atol=0)
    seen, twice = rows(*(rank["seen"] for rank in ranks)), sorted(f"train{n}" for n in [*range(15)] * 2)
    assert sorted(name for row in seen for name in row) == twice and max(map(len, seen)) > 1

    # One process finishes that run, and scores as two do.
    alone = build(moonshine, packed, tmp_path / "alone", **arguments | {"save_steps": 100})
    alone.train(resume_from_checkpoint=tmp_path / "whole/checkpoint-1")
    assert sorted(name for row in rows(alone.seen, *(rank["seen"][:2] for rank in ranks)) for name in row) == twice
    assert (alone.state.epoch, alone.state.global_step) == (2, alone.state.max_steps)
    alone.model.load_state_dict(ranks[0]["weights"])
    (texts, scores), (their_texts, their_scores) = alone.predict("dev")[::2], ranks[1]["scores"]
    assert texts == their_texts and scores["test_utterances"] == 3
    assert all(scores[f"test_{name}"] == their_scores[f"test_{name}"] for name in ("loss", "wer", "cer", "words"))

    first, second = results("filled")
    assert len(rows(first["seen"], second["seen"])) == 3 and len(first["seen"] + second["seen"]) == 4
    expected = after_one_step(build(ctc, filled["overrides"], tmp_path))
    torch.testing.assert_close({name: first["weights"][name] for name in expected}, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.usefixtures("usual_allocator")
def test_the_best_model_is_saved_for_the_pipeline_with_its_history(ctc, corpus, files, tmp_path, device):
    best = {"eval_strategy": "epoch", "save_strategy": "epoch", "metric_for_best_model": "cer"}
    best |= {"load_best_model_at_end": True, "learning_rate": 0.01, "use_cpu": device == "cpu", "bf16": device != "cpu"}
    trainer = build(ctc, [*files, "batching.max_batch_seconds=auto", "batching.max_rows=4"], tmp_path, **best)
    trainer.train()
    rates = [line["eval_cer"] for line in trainer.state.log_history if "eval_cer" in line]
    assert trainer.state.global_step == 3 * 4 and trainer.evaluate()["eval_cer"] == min(rates) < max(rates)
    trainer.save_model(folder := str(tmp_path / "model"))
    pipeline = transformers.pipeline("automatic-speech-recognition", folder, device="cpu")
    for row in build(folder, files, tmp_path).predict("dev").predictions:
        assert pipeline(soundfile.read(corpus / f"{row['id']}.wav")[0])["text"].split() == row["hypothesis"].split()
    with pytest.raises(DataError, match="train"):
        build(folder, [*files, "corpus.train=[]", "corpus.dev=[train.jsonl]"], tmp_path).evaluate()


def test_a_resume_passes_over_a_half_written_checkpoint_and_refuses_other_data(ctc, corpus, files, tmp_path):
    def trainer(*more, steps=6):
        return build(ctc, [*files, "batching.max_rows=4", *more], tmp_path, max_steps=steps, save_steps=2)

    with pytest.raises(ResumeError, match="no complete checkpoint"):
        trainer().train(resume_from_checkpoint=True)
    (whole := trainer()).train()
    (finished := trainer()).train(resume_from_checkpoint=True)
    assert not hasattr(finished, "seen")
    (tmp_path / "checkpoint-6/trainer_state.json").write_text('{"global_st')
    (resumed := trainer()).train(resume_from_checkpoint=True)  # from the end of the first epoch
    assert resumed.seen == whole.seen[4:]
    with pytest.raises(ResumeError, match="the corpus"):
        trainer("corpus.train=[three.jsonl]").train(resume_from_checkpoint=True)
    with pytest.raises(ResumeError, match="no complete checkpoint of asrdata's Trainer"):
        trainer().train(resume_from_checkpoint=ctc)
    text = read_jsonl(corpus / "dev.jsonl")[0]["text"]
    assert (saved := asrdata.load_tokenizer(tmp_path / "checkpoint-2/asrdata.ckpt")).decode(saved.encode(text)) == text


@pytest.mark.parametrize(
    "overrides, arguments, message",
    [
        ([], {"per_device_train_batch_size": 4}, "give asrdata.load batching=bucket batching.batch_size=4"),
        ([], {"auto_find_batch_size": True}, "max_batch_seconds=auto"),
        ([], {"ignore_data_skip": True}, "a seek"),
        ([], {"data_seed": 3}, "seed=3"),
        (["corpus.dev=[]"], {"eval_strategy": "epoch"}, "corpus.dev_fraction"),
        (["tokenizer=word"], {}, "vocab_size=data.vocab_size"),
        (["features=fbank"], {}, "experiment=pretrained"),
    ],
)
def test_what_contradicts_the_data_stops_with_the_remedy(ctc, files, tmp_path, overrides, arguments, message):
    with pytest.raises(ConfigError, match=message):
        build(ctc, [*files, *overrides], tmp_path, **arguments).train()


def test_arguments_that_agree_or_have_no_effect(ctc, files, tmp_path):
    with pytest.warns(match=r"no effect: args.dataloader_num_workers \(loader.num_workers decides\)$"):
        bucket = [*files, "batching=bucket", "batching.batch_size=4"]
        trainer = build(ctc, bucket, tmp_path, per_device_train_batch_size=4, dataloader_num_workers=2)
    with pytest.raises(ConfigError, match="Leave out data_collator"):
        asrdata.transformers.Trainer(model=trainer.model, args=trainer.args, data=trainer.data, data_collator=list)


def test_the_manuals_script_tunes_whisper(corpus, tmp_path, monkeypatch):
    for name, listed in {"train": "three", "dev": "dev"}.items():
        rows = (
            f"{corpus / row['audio_filepath']},{row['text'].lower()},de\n"
            for row in read_jsonl(corpus / f"{listed}.jsonl")
        )
        (tmp_path / f"{name}.csv").write_text("audio,text,language\n" + "".join(rows))
    script = blocks(ROOT / "docs/moving.md", "python")[0].replace("num_train_epochs=2", "num_train_epochs=1")
    monkeypatch.chdir(tmp_path)
    exec(script.replace("openai/whisper-tiny", str(write_family(tmp_path / "whisper", "whisper"))), names := {})
    assert names["trainer"].state.best_metric > 0
    assert transformers.pipeline("automatic-speech-recognition", "tuned").model.generation_config.language == "de"
